"""Finds why a pod without a node lacks a volume, from its scheduler or its claims' Events."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime

from grove.api.core import Pod
from grove.insight.causes.cause import Advice, Cause, Why, events_advice, quoted, short_duration
from grove.insight.causes.preparation import REPEATED_WITHIN, missing_object_advice
from grove.insight.pod_details import Event, newest

_UNBOUND = re.compile(r'unbound immediate PersistentVolumeClaims|plugin "VolumeBinding"')
_AFFINITY_CONFLICT = re.compile(r"volume node affinity conflict|PersistentVolume's node affinity")
_NO_CLASS = re.compile(r'storageclass.storage.k8s.io "([^"]+)" not found')
_NEEDS_A_VOLUME = (
    "A claim needs a StorageClass that provisions it, or a PersistentVolume that fits."
)
_FAILURES = {
    "ProvisioningFailed": "Check the StorageClass, its storage driver and the storage's quota.",
    "FailedBinding": _NEEDS_A_VOLUME,
    "VolumeMismatch": _NEEDS_A_VOLUME,
}


def of_provisioning(pod: Pod, events: Mapping[str, Sequence[Event]], now: datetime) -> Cause | None:
    """The cause, if the Events of one of the pod's claims say that it gets no volume."""
    for name in (volume.claim_name for volume in pod.spec.volumes):
        if failure := _failure(events.get(name, ()), now):
            sentence = (
                f"Pod {pod.metadata.name} waits for PersistentVolumeClaim {name}, which gets no "
                f"volume, as last reported {short_duration(now - failure.last_seen)} ago: "
                f"{quoted(failure.message)}"
            )
            fix = _FAILURES[failure.reason]
            if found := _NO_CLASS.search(failure.message):
                fix = f"Create StorageClass {quoted(found[1])}, or use a claim of another class."
            return Cause(
                Why.VOLUME_ERROR, sentence, [Advice(fix), claims_advice(pod)], dedup_key=fix
            )
    return None


def _failure(events: Sequence[Event], now: datetime) -> Event | None:
    """The newest failure, unless it is old, is over, or was that of an earlier claim."""
    last = newest(events)
    own = [e for e in events if last and e.involved_object.uid == last.involved_object.uid]
    if any(event.reason == "ProvisioningSucceeded" for event in own):
        return None
    return newest(e for e in own if e.reason in _FAILURES and now - e.last_seen <= REPEATED_WITHIN)


def of_claims(pod: Pod, verdict: str) -> Cause | None:
    """The cause, if the scheduler's `verdict` is that a claim is missing or has no volume."""
    sentence = f"Pod {pod.metadata.name} lacks a volume; {pod.spec.scheduler_name} says: {verdict}"
    if fix := missing_object_advice(verdict):
        return Cause(Why.VOLUME_ERROR, sentence, [fix, events_advice(pod)])
    if not _UNBOUND.search(verdict):
        return None
    return Cause(Why.VOLUME_ERROR, sentence, [Advice(_NEEDS_A_VOLUME), claims_advice(pod)])


def volume_affinity_advice(verdict: str) -> list[Advice]:
    text = "Its volume ties it to some nodes or a zone, so only room there helps. See to which:"
    return (
        [Advice(text, ("kubectl", "describe", "pv"))] if _AFFINITY_CONFLICT.search(verdict) else []
    )


def claims_advice(pod: Pod) -> Advice:
    command = ("kubectl", "describe", "pvc", *(volume.claim_name for volume in pod.spec.volumes))
    return Advice("The Events of a claim that is Pending say why:", command)
