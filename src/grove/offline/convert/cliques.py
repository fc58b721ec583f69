"""Turns a pod template into a clique whose containers see the variables that LWS gave them."""

import json
import re
from collections.abc import Iterator, Sequence

from grove.api import kueue
from grove.api.base import Manifest, part_of
from grove.offline.convert.exclusive import add_exclusive_placement
from grove.offline.convert.leftovers import leftovers, ordinal_leftovers
from grove.offline.convert.members import GROUP_INDEX, GROUP_KEY, OVERWRITTEN, SET_NAME, Member
from grove.offline.convert.remarks import Remark, field_path, mappings_in
from grove.offline.convert.selectors import rewrite_selectors
from grove.offline.convert.sources import LWS_PREFIX
from grove.plan.core.pod_specs import CONTAINER_LISTS, containers_of, requests_any

_SIZE = "$(GROVE_PCSG_TEMPLATE_NUM_PODS)"
_SIZE_FIELD = f"metadata.annotations['{LWS_PREFIX}size']"
_LABEL_FIELD = re.compile(r"metadata\.labels\['(.*)'\]")
_KUEUE_TOPOLOGY = f"{kueue.GROUP}/podset-"
_TPU = "google.com/tpu"


def clique_of(
    member: Member, leader: Member, everyone: Sequence[Member], remarks: list[Remark]
) -> Manifest:
    """Returns a member's clique. `everyone` has the members of all the sets being converted."""
    pod_spec, path = copied(member.template.spec), f"{member.path}.spec"
    remarks += rewrite_selectors(pod_spec, path, member.source.namespace, everyone)
    remarks += _rewrite_own_labels(pod_spec, path, member)
    remarks += leftovers(pod_spec, path, everyone)
    remarks += ordinal_leftovers(pod_spec, path)
    remarks += _add_variables(pod_spec, path, leader)
    remarks += _metadata_remarks(member)
    if any(requests_any(container, [_TPU]) for container in containers_of(pod_spec)):
        message = "Grove sets no TPU_WORKER_HOSTNAMES, TPU_WORKER_ID or TPU_NAME; add them"
        remarks.append(Remark("warning", path, message))
    remarks += add_exclusive_placement(pod_spec, member)

    template = member.role.template
    waits = member is not leader and member.role.spec.startup_policy == "LeaderReady"
    if waits and pod_spec.get("initContainers"):
        message = "these now run before the leader is ready; only the main containers wait"
        remarks.append(Remark("warning", f"{path}.initContainers", message))
    annotations = member.template.metadata.get("annotations", {}).items()
    spec = {
        "replicas": member.replicas,
        "startsAfter": [leader.name] if waits else [],
        "podSpec": pod_spec,
        "volumeClaimTemplates": list(map(_claim_template, template.volume_claim_templates)),
        "persistentVolumeClaimRetentionPolicy": template.persistent_volume_claim_retention_policy,
    }
    clique = {
        "name": member.name,
        "labels": queue_labels(member) | member.labels,
        "annotations": {key: value for key, value in annotations if not _is_dropped(key)},
        "spec": without_empty(spec),
    }
    return without_empty(clique)


def queue_labels(member: Member) -> dict[str, str]:
    """Kueue's labels of a role. A group has no labels, so its cliques take them."""
    given = member.role.metadata.get("labels", {}) if member.role.name else {}
    return {key: value for key, value in given.items() if key.startswith(f"{kueue.GROUP}/")}


def copied(manifest: Manifest) -> Manifest:
    """Returns a copy in which, unlike in one by `deepcopy`, YAML's aliases share nothing."""
    return dict(json.loads(json.dumps(manifest)))


def without_empty(manifest: Manifest) -> Manifest:
    return {key: value for key, value in manifest.items() if value not in (None, {}, [])}


def _claim_template(claim: Manifest) -> Manifest:
    return {key: claim[key] for key in claim if key not in ("apiVersion", "kind", "status")}


def _rewrite_own_labels(pod_spec: Manifest, path: str, member: Member) -> Iterator[Remark]:
    """Edits the places where a pod reads its own labels: the downward API, and label keys."""
    renamed = member.renamed
    for at, holder in mappings_in(pod_spec, path):
        for keys in holder.keys() & {"matchLabelKeys", "mismatchLabelKeys"}:
            if isinstance(holder[keys], list):
                holder[keys] = [renamed.get(key, key) for key in holder[keys]]
        if part_of(holder, "valueFrom", "fieldRef").get("fieldPath") == _SIZE_FIELD:
            del holder["valueFrom"]
            holder["value"] = _SIZE
        found = _LABEL_FIELD.fullmatch(str(holder.get("fieldPath")))
        if found and (new := renamed.get(old := found[1])):
            holder["fieldPath"] = f"metadata.labels['{new}']"
            if old in (SET_NAME, GROUP_INDEX, GROUP_KEY):
                message = f"now reads {new}; check any hostname or selector that is built from it"
                yield Remark("warning", f"{at}.fieldPath", message)


def _add_variables(pod_spec: Manifest, path: str, leader: Member) -> Iterator[Remark]:
    """As in LWS, these variables come first, and the first of two with one name counts."""
    host = f"$(GROVE_PCSG_NAME)-$(GROVE_PCSG_INDEX)-{leader.name}-0"
    values = {
        "LWS_LEADER_ADDRESS": f"{host}.$(GROVE_HEADLESS_SERVICE)",
        "LWS_GROUP_SIZE": _SIZE,
        "LWS_WORKER_INDEX": "$(GROVE_PCSG_POD_INDEX)",
    }
    for key in CONTAINER_LISTS:
        for position, container in enumerate(pod_spec.get(key, ())):
            env = {name: {"name": name, "value": value} for name, value in values.items()}
            for index, variable in enumerate(container.get("env", ())):
                if env.setdefault(variable["name"], variable) is not variable:
                    message = f"left out, since LWS overrode this value of {variable['name']} too"
                    yield Remark("note", f"{path}.{key}[{position}].env[{index}]", message)
            container["env"] = list(env.values())


def _is_dropped(annotation: str) -> bool:
    return annotation.startswith((LWS_PREFIX, _KUEUE_TOPOLOGY))


def _metadata_remarks(member: Member) -> Iterator[Remark]:
    metadata, path = member.template.metadata, f"{member.path}.metadata"
    for key in metadata.get("labels", {}):
        at = field_path(f"{path}.labels", key)
        if key in OVERWRITTEN:
            message = f"Grove sets this label itself, so the value is now in {OVERWRITTEN[key]}"
            yield Remark("warning", at, f"{message}; check all selectors of it")
        elif key == "app" and member.role.name:
            yield Remark("note", at, "left out, since the DisaggregatedSet overwrote it too")
        elif key.startswith(LWS_PREFIX):
            yield Remark("warning", at, "left out, since only LWS may set it")
    for key in filter(_is_dropped, metadata.get("annotations", {})):
        is_kueues = key.startswith(_KUEUE_TOPOLOGY)
        advice = "; give the group a topologyConstraint" if is_kueues else ""
        yield Remark(
            "warning", field_path(f"{path}.annotations", key), f"has no equivalent{advice}"
        )
    for key in sorted(metadata.keys() - {"labels", "annotations", "name"}):
        yield Remark("warning", field_path(path, key), "has no equivalent on a clique")
