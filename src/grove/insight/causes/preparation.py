"""Finds what fails before a pod's first container: its volumes, its devices or its sandbox.

The pod's status then says only that its containers are being created. The cause is in its Events.
"""

import re
from datetime import datetime, timedelta

from grove.api.core import Pod
from grove.insight.causes.cause import Advice, Cause, Why, events_advice, quoted, short_duration
from grove.insight.pod_details import Event, PodDetails, newest

_ATTACH = "FailedAttachVolume"
_FAILURES = {
    _ATTACH: (Why.VOLUME_ERROR, "attach a volume"),
    "FailedMount": (Why.VOLUME_ERROR, "mount a volume"),
    "FailedMapVolume": (Why.VOLUME_ERROR, "map a volume"),
    "FailedPrepareDynamicResources": (Why.DEVICE_ERROR, "get its devices"),
    "FailedCreatePodSandBox": (Why.SANDBOX_ERROR, "get its sandbox"),
    "NetworkNotReady": (Why.SANDBOX_ERROR, "get its network"),
}
_SUSPECTS = {
    Why.VOLUME_ERROR: "the volume and its storage driver",
    Why.DEVICE_ERROR: "the claim's DRA driver",
    Why.SANDBOX_ERROR: "the node's network plugin and container runtime, and the pod's spec",
}
REPEATED_WITHIN = timedelta(minutes=15)
"""A kubelet tries again every 2 minutes or so, and may drop Events for 5 minutes at a time."""
_TIMEOUT = "Unable to attach or mount volumes"
"""This message follows that of the actual failure, and names no cause."""
_VOLUME = re.compile(r'for volume "([^"]+)"')
_MISSING_OBJECT = re.compile(r'(configmap|secret|persistentvolumeclaim) "([^"]+)" not found')
_MISSING_KEY = re.compile(r"references non-existent (config|secret) key: (\S+)")
_MISSING_VARIABLE = re.compile(r"couldn't find key (\S+) in (ConfigMap|Secret) [^/\s]+/(\S+)")
_KINDS = {
    "config": "ConfigMap",
    "configmap": "ConfigMap",
    "secret": "Secret",
    "persistentvolumeclaim": "PersistentVolumeClaim",
}


def missing_object_advice(message: str) -> Advice | None:
    """Says what to create, if the message is about an object or a key that a pod refers to."""
    if found := _MISSING_OBJECT.search(message):
        fix = f"Create {_KINDS[found[1]]} {found[2]} in the set's namespace"
    elif found := _MISSING_KEY.search(message):
        fix = f"Add the key {found[2]} to the volume's {_KINDS[found[1]]}"
    elif found := _MISSING_VARIABLE.search(message):
        fix = f"Add the key {found[1]} to {found[2]} {found[3]}"
    else:
        return None
    return Advice(
        f"{fix}, and the pod starts by itself. Or correct the name in the set's template."
    )


def of_preparation(pod: Pod, details: PodDetails, now: datetime) -> Cause | None:
    has_sandbox = pod.condition("PodReadyToStartContainers")
    if (has_sandbox and has_sandbox.status == "True") or not all(
        container.state.waiting for container in pod.containers
    ):
        return None
    current = [e for e in details.events if e.reason in _FAILURES and _lasts(e, details, now)]
    event = newest(e for e in current if _TIMEOUT not in e.message) or newest(current)
    if event is None:
        return None
    (why, action), message = _FAILURES[event.reason], quoted(event.message)
    sentence = (
        f"Pod {pod.metadata.name} cannot {action} on node {pod.spec.node_name}, as last reported "
        f"{short_duration(now - event.last_seen)} ago: {message}"
    )
    advice = [*_cures(pod, why, message), events_advice(pod)]
    return Cause(why, sentence, advice, dedup_key=advice[0].text)


def _lasts(failure: Event, details: PodDetails, now: datetime) -> bool:
    """Whether nothing shows that a failure is over. A Multi-Attach error is reported only once."""
    if failure.reason != _ATTACH and now - failure.last_seen > REPEATED_WITHIN:
        return False
    later = [event for event in details.events if event.last_seen >= failure.last_seen]
    attached = [_volume_in(event) for event in later if event.reason == "SuccessfulAttachVolume"]
    is_attached = _volume_in(failure) in attached or (attached and _TIMEOUT in failure.message)
    return not (is_attached or any(event.container for event in later))


def _volume_in(event: Event) -> str | None:
    found = _VOLUME.search(event.message)
    return found[1] if found else None


def _cures(pod: Pod, why: Why, message: str) -> list[Advice]:
    if why is Why.VOLUME_ERROR and (fix := missing_object_advice(message)):
        return [
            fix,
            Advice("If that is done, wait: the kubelet tries again every 2 minutes or so."),
        ]
    if "Multi-Attach error" in message:
        text = (
            "The volume can be on only one node, and the pod starts once the other node has let it "
            "go. If that node has shut down, give it the taint node.kubernetes.io/out-of-service. "
            "Pods that run at once on several nodes need a claim each, or ReadWriteMany."
        )
        return [Advice(text), Advice("See where it is:", ("kubectl", "get", "volumeattachments"))]
    return [
        Advice(f"Check {_SUSPECTS[why]}. The pod starts by itself once the cause is gone."),
        *relocation_advice(pod),
    ]


def relocation_advice(pod: Pod) -> list[Advice]:
    cordon = ("kubectl", "cordon", pod.spec.node_name)
    return [
        Advice("If only this node is at fault, close it:", cordon),
        Advice("Then have the pod replaced:", ("kubectl", "delete", "pod", pod.metadata.name)),
    ]
