"""Counts the units of a set's components: instances, and pods of standalone cliques."""

from grove.api.podclique import PodClique
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core import conditions
from grove.plan.core.children import replicas_for
from grove.plan.core.conditions import Reason
from grove.plan.core.fields import scaling_of
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.sizes import capped_clique, capped_group
from grove.plan.status.aggregate import Units


def units_of(
    resolved: ResolvedSet,
    template: CliqueTemplate | GroupTemplate,
    child: PodClique | PodCliqueScalingGroup | None,
    incarnation: int,
) -> Units:
    """`incarnation` is that of the set replica. A status of an earlier one counts lost pods."""
    if child is None:
        return Units(template.sizes.replicas)
    if isinstance(child, PodClique):
        size, serving = capped_clique(resolved, child).spec.replicas, child.status.ready_replicas
    else:
        size, serving = capped_group(resolved, child).spec.replicas, child.status.available_replicas
    # The template may have a size that has yet to reach the child.
    autoscaled = scaling_of(template) is not None
    size = replicas_for(template.sizes.replicas, (child.metadata, size), autoscaled=autoscaled)
    serving = min(size, serving) if child.status.incarnation >= incarnation else 0
    had = min(size, child.status.most_serving_replicas)
    if serving >= had:
        return Units(size, serving)
    # A minimum often equals the size, and then a pod that is only starting is no outage.
    is_breached = serving < child.spec.quorum <= had and child.status.says(conditions.BREACHED)
    down = max(0, had - serving - _being_updated(resolved, template, child))
    return Units(size, serving, down, stopped_components=int(is_breached or not serving))


def _being_updated(
    resolved: ResolvedSet,
    template: CliqueTemplate | GroupTemplate,
    child: PodClique | PodCliqueScalingGroup,
) -> int:
    """How many units may be out of service for an update that is going well."""
    progress = child.status.condition(conditions.PROGRESSING)
    is_failing = progress is not None and progress.reason == Reason.PODS_FAILING
    if is_failing or resolved.paused or not child.status.says(conditions.UPDATING):
        return 0
    return resolved.rolling_update_params(template, child).max_unavailable
