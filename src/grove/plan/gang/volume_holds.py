"""Keeps a pod gated until it can have the claims from its `volumeClaimTemplates`.

Released earlier, it would fail to be scheduled while the rest of its gang took nodes, or would take
a node and wait there for the volume."""

from collections.abc import Iterator
from datetime import datetime

from grove.api import kinds, labels
from grove.api.core import Pod, by_index
from grove.api.podgang import HoldReason
from grove.api.volumes import VolumeClaim
from grove.plan.gang.holds import Hold
from grove.plan.model.gang import Gang
from grove.plan.model.health import has_stopped, stops_at
from grove.plan.model.view import View
from grove.plan.model.volume_claims import is_for_another, templated_claims
from grove.runtime.objects import Key, key_of


def volume_holds(gang: Gang, view: View, now: datetime) -> Iterator[Hold]:
    """One hold for each pod that waits. A dead node must not hold up the rest of a clique."""
    for member in gang.members.values():
        for pod in by_index(pod for pod in member.pods if pod.gated):
            waits = (_wait(view, pod, claim.key, now) for claim in templated_claims(pod))
            if wait := next(filter(None, waits), None):
                yield Hold(HoldReason.VOLUME, wait[0], [member.name], wait[1], pod.metadata.name)


def _wait(view: View, pod: Pod, key: Key, now: datetime) -> tuple[str, datetime | None] | None:
    """What a pod waits for, and when that is to be worded anew."""
    claim, subject = view.volume_claims.get(key), f"{kinds.VOLUME_CLAIM.kind} {key.name}"
    if claim is None:
        return f"{subject} exists", None
    if is_for_another(claim, pod):
        found = claim.metadata.labels
        other = f"PodClique {found[labels.CLIQUE]} of set {found.get(labels.PART_OF)}"
        return f"{subject} is no longer that of {other}; rename the claim's template", None
    is_going = claim.metadata.terminating
    if (is_going or claim.is_exclusive) and (user := other_user(view, claim, pod)):
        return _behind(user, subject, now)
    if is_going:
        return f"{subject}, which is being deleted, is gone and made again", None
    binding = _binding(view, claim, subject)
    return (binding, None) if binding else None


def other_user(view: View, claim: VolumeClaim, pod: Pod) -> Pod | None:
    """A pod that has finished has given its volumes up, and one without a node never had them."""
    users = (p for p in view.pods_with_claim(key_of(claim)) if p.scheduled and not p.finished)
    return next((user for user in users if user.spec.hostname == pod.spec.hostname), None)


def _behind(old: Pod, subject: str, now: datetime) -> tuple[str, datetime | None]:
    """The wait has no end: Kubernetes, too, leaves the volume on a node that does not answer."""
    message = f"pod {old.metadata.name} has given up {subject}"
    if not has_stopped(old, now):
        return message, stops_at(old)
    cure = "if that node is shut down, delete it or taint it node.kubernetes.io/out-of-service"
    return f"{message}; the pod is overdue on node {old.spec.node_name}, and {cure}", None


def _binding(view: View, claim: VolumeClaim, subject: str) -> str | None:
    """A claim that does not wait for its pod decides where the pod can run, so it goes first."""
    if claim.spec.volume_name or kinds.STORAGE_CLASS not in view.environment.cluster_info.served:
        return None
    if not (name := claim.class_name):
        return f"{subject}, which has no StorageClass, is bound to a volume"
    if (storage_class := view.storage_classes.get(Key("", name))) is None:
        return f"{subject} is bound to a volume; its StorageClass {name} does not exist"
    return None if storage_class.waits_for_pod else f"{subject} is bound to a volume"
