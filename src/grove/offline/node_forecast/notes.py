"""Says where the real cluster may well differ from a forecast for nodes, or goes on after it."""

from collections.abc import Iterator, Sequence

from grove.api import kueue
from grove.api.meta import is_open
from grove.insight.snapshot import Snapshot
from grove.offline.node_forecast.inputs import Action, ClusterState, Scenario
from grove.offline.node_forecast.outcome import Cause, ComponentForecast, Note
from grove.plan.core.conditions import count
from grove.plan.core.grouping import grouped
from grove.plan.model.environment import Environment
from grove.plan.model.topology import binding_of
from grove.plan.placement.requirements import template_requirements
from grove.runtime.objects import key_of


def notes(
    scenario: Scenario,
    state: ClusterState,
    components: Sequence[ComponentForecast],
    environment: Environment,
) -> Iterator[Note]:
    if scenario.action is Action.DRAIN and components and not state.has_webhook:
        yield Note("NoWebhook", "Grove's eviction webhook is not registered, so no budget holds.")
    by_set = grouped(components, lambda c: c.replica.parent_key)
    for snapshot in state.sets:
        if own := by_set[key_of(snapshot.pcs)]:
            yield from _about_set(snapshot, own, environment)
    if scenario.action is Action.DRAIN and any(map(_is_a_race, components)):
        yield Note(
            "EvictionOrder",
            "Which units a budget lets go first, and which get a substitute, depends on the order "
            "in which evictions arrive and pods become ready.",
        )


def _is_a_race(component: ComponentForecast) -> bool:
    """Whether its budget has let some units go at once, and not all."""
    leaving = sum(move.cause in (Cause.EVICTED, Cause.SUBSTITUTED) for move in component.moves)
    return component.exposure is None and 0 < component.before - component.lowest < leaving


def _about_set(
    snapshot: Snapshot, components: Sequence[ComponentForecast], environment: Environment
) -> Iterator[Note]:
    name, template = key_of(snapshot.pcs), (snapshot.resolved or snapshot.pcs.spec).template
    if is_open(snapshot.pcs.status.update_progress):
        message = "is being updated. The counts include what the update takes down meanwhile."
        yield Note("Updating", f"{name} {message}")
    if down := sum(c.size - c.before for c in components):
        assumed = "Pods that are starting are assumed to become ready, and failing ones not to."
        yield Note("NotServing", f"{name} has {count(down, 'unit')} not serving now. {assumed}")
    if any(template_requirements(c.spec.pod_spec).has_unknowns for c in template.cliques):
        unchecked = "pod affinity, topology spread or claims, which are not checked"
        yield Note("UncheckedConstraints", f"{name} may have {unchecked}.")
    if any(pod.spec.volumes for pod in snapshot.pods):
        unchecked = "Whether they can be attached on other nodes is not checked."
        yield Note("UncheckedVolumes", f"{name} has persistent volumes. {unchecked}")
    if any(map(kueue.is_queued, snapshot.pods)):
        yield Note("UncheckedQuota", f"{name} needs quota from Kueue, which is not checked.")
    binding = binding_of(template)
    if binding and environment.topology.enabled and binding not in environment.bindings:
        unread = f"the ClusterTopologyBinding {binding} cannot be read"
        yield Note("UnknownTopology", f"The topology of {name} is not checked, since {unread}.")
    if snapshot.resolved and any(c.after < c.minimum <= c.before for c in components):
        delay = template.termination_delay
        yield Note(
            "GangTermination",
            f"{name} would stay below a minAvailable. After its terminationDelay of {delay}, Grove "
            "recreates that set replica, with the pods that still serve.",
        )
