"""Validates what a set asks of Kueue."""

from collections.abc import Iterator

from grove.api import kueue
from grove.api.base import entries_of
from grove.plan.core import fields
from grove.plan.core.fields import FieldError, unchecked
from grove.plan.model.accepted import AcceptedTemplate, SchedulerSubset
from grove.plan.model.backend import Choice, disagreements
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.model.queue import queue_of

_SET_QUEUE = f"metadata.labels[{kueue.QUEUE_KEY}]"


def check_queues(accepted: AcceptedTemplate, cluster_info: ClusterInfo) -> Iterator[FieldError]:
    """Every problem is external, since a new LocalQueue can make any stored set a queued one."""
    subsets = accepted.by_scheduler.values()
    if cluster_info.offline:
        if kueue.PROFILE in accepted.by_scheduler:
            name = accepted.metadata.labels.get(kueue.QUEUE_KEY) or kueue.DEFAULT_QUEUE
            yield unchecked(_SET_QUEUE, f"whether the namespace has a LocalQueue {name!r}")
        return
    choices = [choice for subset in subsets for choice in _choices(subset, cluster_info)]
    for problem in disagreements(choices, "queue"):
        yield problem._replace(fatal=False, external=True)
    namespace = accepted.metadata.namespace
    for path, name in choices[:1] if kueue.LOCAL_QUEUE in cluster_info.served else ():
        if not cluster_info.has_local_queue(namespace, name):
            message = f"pods will stay gated: the namespace has no LocalQueue {name!r}"
            yield FieldError(path, f"{message}; create it, or name another", False, external=True)
    if choices and _shares_claims(accepted):
        message = "Kueue cannot count shared ResourceClaims, so their devices use no quota"
        yield FieldError(fields.CLIQUES, message, fatal=False, external=True)


def _choices(subset: SchedulerSubset, cluster_info: ClusterInfo) -> Iterator[Choice]:
    for path, clique in subset.cliques:
        if queue := queue_of(subset, clique, cluster_info):
            is_own = kueue.QUEUE_KEY in clique.labels
            yield Choice(f"{path}.labels[{kueue.QUEUE_KEY}]" if is_own else _SET_QUEUE, queue.name)


def _shares_claims(accepted: AcceptedTemplate) -> bool:
    template = accepted.template
    claims = (c for t in template.cliques for c in entries_of(t.spec.pod_spec, "resourceClaims"))
    is_named = any(claim.get("resourceClaimName") for claim in claims)
    return is_named or any(level.resource_sharing for _, level in fields.levels(template))
