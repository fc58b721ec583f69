"""Counts the units of a set's components: instances, and pods of standalone cliques."""

from grove.api.podclique import PodClique
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core import conditions
from grove.plan.core.children import replicas_for
from grove.plan.core.conditions import RANKS, Reason
from grove.plan.core.disruptions import disruptions_of
from grove.plan.core.fields import scaling_of
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.sizes import capped_clique, capped_group
from grove.plan.status.aggregate import Units

_Component = PodClique | PodCliqueScalingGroup


def units_of(
    resolved: ResolvedSet,
    template: CliqueTemplate | GroupTemplate,
    child: _Component | None,
    incarnation: int,
) -> Units:
    """`incarnation` is that of the set replica. A status of an earlier one counts lost pods."""
    if child is None:
        size = template.sizes.replicas
        lost = size if resolved.has_been_ready else 0
        return Units(size, down=lost, stopped_components=int(lost > 0))
    if isinstance(child, PodClique):
        size, serving = capped_clique(resolved, child).spec.replicas, child.status.ready_replicas
    else:
        size, serving = capped_group(resolved, child).spec.replicas, child.status.available_replicas
    # The template may have a size that has yet to reach the child.
    autoscaled = scaling_of(template) is not None
    size = replicas_for(template.sizes.replicas, (child.metadata, size), autoscaled=autoscaled)
    serving = min(size, serving) if child.status.incarnation >= incarnation else 0
    had = min(size, _recorded(resolved, child))
    if serving >= had:
        return Units(size, serving)
    lost = max(0, had - serving - _being_updated(resolved, template, child))
    evicted = min(lost, _being_replaced_after_eviction(child))
    down = lost - evicted
    # A minimum often equals the size, and then a pod that is only starting is no outage.
    is_breached = serving < child.spec.quorum <= had and child.status.says(conditions.BREACHED)
    has_stopped = not serving or (is_breached and down > 0)
    return Units(size, serving, down, evicted, stopped_components=int(has_stopped))


def most_serving(resolved: ResolvedSet, component: _Component, serving: int, likely: int) -> int:
    """The next `mostServingReplicas`. `likely` stands in where an older release stored none."""
    return min(component.spec.replicas, max(serving, _recorded(resolved, component) or likely))


def _recorded(resolved: ResolvedSet, component: _Component) -> int:
    """A component that replaces a deleted one begins with all its units down."""
    is_replacement = resolved.has_been_ready and not component.status.observed_generation
    return component.spec.replicas if is_replacement else component.status.most_serving_replicas


def _being_updated(
    resolved: ResolvedSet, template: CliqueTemplate | GroupTemplate, child: _Component
) -> int:
    """How many units may be out of service for an update that is going well."""
    is_failing = _progress_of(child) == Reason.PODS_FAILING
    if is_failing or resolved.paused or not child.status.says(conditions.UPDATING):
        return 0
    return resolved.rolling_update_params(template, child).max_unavailable


def _being_replaced_after_eviction(child: _Component) -> int:
    """How many units were evicted within the budget, unless pods fail or find no nodes."""
    if (reason := _progress_of(child)) and RANKS[reason] <= RANKS[Reason.SCHEDULING_GATED]:
        return 0
    return sum(bool(grant.pods) for grant in disruptions_of(child).granted.values())


def _progress_of(child: _Component) -> Reason | None:
    progress = child.status.condition(conditions.PROGRESSING)
    return Reason(progress.reason) if progress and progress.reason in RANKS else None
