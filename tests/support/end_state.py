"""All that Grove made in a namespace, without what is bound to differ between two runs."""

import json

from grove.api import kinds, labels
from grove.api.volumes import SELECTED_NODE
from grove.backends.kai.objects import POD_GROUP
from grove.features.mnnvl import COMPUTE_DOMAIN
from grove.runtime.objects import Key
from tests.support.manifests import ZONE
from tests.support.namespace import GENERATED

_KINDS = (kinds.SET, *GENERATED, POD_GROUP, COMPUTE_DOMAIN, kinds.VOLUME_CLAIM)
_VARYING = (labels.LAST_RECOVERY, labels.LAST_MOVE, labels.ROSTER, labels.PLACEMENT, SELECTED_NODE)
# Times, and the generation of an object that is written again whenever a pod comes or goes.
_OF_THE_MOMENT = ("lastScheduled", "lastReady", "fittedAt", "observedGeneration")


async def end_state(ns, further_kinds=()):
    objects = [obj for kind in (*_KINDS, *further_kinds) for obj in (await ns.list(kind)).values()]
    namespace = await ns.api(kinds.NAMESPACE).get(Key("", ns.name))
    own = {namespace["metadata"]["uid"]: "NAMESPACE", ns.name: "NAMESPACE"}
    return state_of(objects, own | {ns.pod_group_name(POD_GROUP, ""): "-HASH"})


def state_of(objects, replacements=()):
    """By kind and name. A pod's name is its hostname, and no two objects may share a name."""
    names = {
        obj["metadata"]["uid"]: obj.get("spec", {}).get("hostname", obj["metadata"]["name"])
        for obj in objects
    } | dict(replacements)
    state = {
        f"{obj['kind']} {names[obj['metadata']['uid']]}": _essence(obj, names) for obj in objects
    }
    assert len(state) == len(objects), "two pods share a hostname"
    text = json.dumps(state)
    for pod in (each["metadata"] for each in objects if each["kind"] == kinds.POD.kind):
        text = text.replace(f'"{pod["name"]}"', f'"{names[pod["uid"]]}"')
    for old in sorted(names, key=len, reverse=True):  # Annotations and volumes' names have UIDs.
        text = text.replace(old, names[old])
    state = json.loads(text)
    for podgroup in (g for each in state.values() for g in each["spec"].get("podgroups", ())):
        podgroup["podReferences"].sort(key=lambda reference: reference["name"])
    return state


def _essence(obj, names):
    metadata = obj["metadata"]
    return {
        # From 1.35 on, the API server copies the zone of its node to a pod.
        "labels": {k: v for k, v in metadata.get("labels", {}).items() if k != ZONE},
        "annotations": {k: k in _VARYING or v for k, v in metadata.get("annotations", {}).items()},
        "owners": [names.get(each["uid"], "gone") for each in metadata.get("ownerReferences", ())],
        "finalizers": sorted(metadata.get("finalizers", ())),
        "terminating": "deletionTimestamp" in metadata,
        "spec": _pod_spec(obj["spec"]) if obj["kind"] == kinds.POD.kind else _spec(obj),
        "status": _status(obj),
    }


def _spec(obj):
    return obj.get("spec", obj.get("data"))


def _pod_spec(spec):
    """Without its node, and the volume whose name the server draws."""
    own = {key: value for key, value in spec.items() if key not in ("nodeName", "volumes")}
    for key in own.keys() & {"containers", "initContainers"}:
        own[key] = [each | {"volumeMounts": None} for each in own[key]]
    return own


def _status(obj):
    status = obj.get("status", {})
    if obj["kind"] == kinds.POD.kind:
        return {each["type"]: each["status"] for each in status.get("conditions", ())}
    if not obj["apiVersion"].endswith("grove.io/v1alpha1"):
        return None
    conditions = status.get("conditions", ())
    return {key: value for key, value in status.items() if key not in _OF_THE_MOMENT} | {
        "conditions": {each["type"]: [each["status"], each["reason"]] for each in conditions},
        "current": {each["observedGeneration"] for each in conditions}
        == {obj["metadata"]["generation"]},
        # One that was over before a pass saw it leaves no record.
        "updateProgress": "updateEndedAt" not in status.get("updateProgress", {"updateEndedAt": 1}),
    }


def differences(found, wanted, path=""):
    if isinstance(found, dict) and isinstance(wanted, dict):
        for key in sorted(found.keys() | wanted.keys()):
            yield from differences(found.get(key), wanted.get(key), f"{path}/{key}")
    elif found != wanted:
        yield f"{path}: {str(found)[:150]}, not {str(wanted)[:150]}"
