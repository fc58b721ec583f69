"""Keeps KAI from evicting a gang that is within its queue's quota.

KAI takes a PodGroup without a priority class for a training job, and deletes its pods even to pack
them more tightly. It spares a non-preemptible one, but places that only within the quota. So a gang
is non-preemptible until KAI reports that it does not fit the quota.

KAI's chart creates one queue, with no quota at all. No other queue can reclaim what a gang has
there, so such a gang is preemptible only while KAI has pods of it to place."""

from grove.api import labels
from grove.api.base import part_of
from grove.api.core import Builtin, Stateful
from grove.backends.kai.objects import POD_GROUP, QUEUE
from grove.plan.model.backend import SyncInput
from grove.plan.model.cluster_info import ClusterInfo

FIELD, NON_PREEMPTIBLE = "preemptibility", "non-preemptible"
BY_DEFAULT = "default-preemptibility"
"""Stands in a PodGroup's record of chosen fields if Grove, and not the set, chose the field."""
_OVER_QUOTA = "NonPreemptibleOverQuota"
_RESOURCES, _UNLIMITED = ("gpu", "cpu", "memory"), -1


def is_protected(sync_input: SyncInput, queue: str) -> bool:
    """Whether the gang is to be non-preemptible, if its set says nothing of that or of priority.

    KAI checks the quota only when it places pods. So a preemptible gang that has released pods
    stays preemptible, or it could keep GPUs that other queues have a right to reclaim.
    """
    existing = sync_input.objects.get(POD_GROUP, ())
    if not sync_input.cluster_info.has_field(POD_GROUP, FIELD):
        return False
    if any(map(_is_set_by_others, existing)):
        return False
    if _has_no_quota(queue, sync_input.cluster_info):
        released = {pod.scheduled for pod in sync_input.subgang.pods if not pod.gated}
        return released == {True} and _is_only_leaf(queue, sync_input.cluster_info)
    if any(map(is_over_quota, existing)):
        return False
    if {each.spec.get(FIELD) for each in existing} == {NON_PREEMPTIBLE}:
        return True
    is_new = all(pod.gated for pod in sync_input.subgang.pods)
    return is_new or _is_unlimited(queue, sync_input.cluster_info)


def is_over_quota(pod_group: Stateful) -> bool:
    conditions = pod_group.status.get("schedulingConditions") or ()
    reasons = (reason for condition in conditions for reason in condition.get("reasons") or ())
    return any(reason.get("reason") == _OVER_QUOTA for reason in reasons)


def without_gpu_quota(queue: str, cluster_info: ClusterInfo) -> str | None:
    """The queue, or else an ancestor, that is given no GPU."""
    lacking = (each for each in _with_ancestors(queue, cluster_info) if _quota(each, "gpu") == 0)
    return next((each.metadata.name for each in lacking), None)


def fields_of_grove(pod_group: Builtin) -> set[str]:
    """The optional fields that Grove has written. Others may overrule its default."""
    record = set(pod_group.metadata.annotations.get(labels.CHOSEN_FIELDS, "").split(","))
    stands = BY_DEFAULT in record and pod_group.spec.get(FIELD) == NON_PREEMPTIBLE
    return record | {FIELD} if stands else record


def _is_set_by_others(pod_group: Stateful) -> bool:
    return FIELD in pod_group.spec and FIELD not in fields_of_grove(pod_group)


def _is_unlimited(queue: str, cluster_info: ClusterInfo) -> bool:
    queues = _with_ancestors(queue, cluster_info)
    return {_quota(each, resource) for each in queues for resource in _RESOURCES} == {_UNLIMITED}


def _has_no_quota(queue: str, cluster_info: ClusterInfo) -> bool:
    queues = _with_ancestors(queue, cluster_info)
    return any({_quota(each, resource) for resource in _RESOURCES} == {0} for each in queues)


def _is_only_leaf(queue: str, cluster_info: ClusterInfo) -> bool:
    return len(_with_ancestors(queue, cluster_info)) == len(cluster_info.objects[QUEUE])


def _with_ancestors(name: str, cluster_info: ClusterInfo) -> list[Stateful]:
    queues, found = cluster_info.objects.get(QUEUE, {}), dict[str, Stateful]()
    while name in queues and name not in found:
        found[name] = queues[name]
        name = str(queues[name].spec.get("parentQueue"))
    return list(found.values())


def _quota(queue: Stateful, resource: str) -> object:
    return part_of(queue.spec, "resources", resource).get("quota")
