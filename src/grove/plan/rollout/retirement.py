"""Deletes the components that an edit has removed, once the others can do without them."""

from collections.abc import Iterator, Sequence

from grove.api import kinds
from grove.plan.core.layouts import Role, components_of
from grove.plan.core.writes import Delete
from grove.plan.model.replicas import SetReplicaState
from grove.plan.model.resolved import ResolvedSet
from grove.plan.rollout.components import Component


def retirements(set_replica: SetReplicaState, components: Sequence[Component]) -> Iterator[Delete]:
    due = {Role.of(c.template) for c in may_retire(set_replica.resolved, components)}
    for template, clique in set_replica.standalone.clique_states:
        if Role.of(template) in due:
            yield Delete(kinds.CLIQUE, clique.metadata)
    for state in set_replica.group_states:
        if Role.of(state.template) in due:
            yield Delete(kinds.GROUP, state.group.metadata)


def may_retire(resolved: ResolvedSet, components: Sequence[Component]) -> Iterator[Component]:
    """Old units may need a retiring component, and an added one may be meant to take its place.

    One that is broken, or was only just added, goes at once if it does not serve,
    since it may hold the room that the others need.
    """
    staying = {Role.of(c.template): c for c in components if not resolved.is_retiring(c.template)}
    exist = len(staying) == len(components_of(resolved.layout.staying))
    are_updated = not (resolved.rolls and any(c.outdated or c.extras for c in staying.values()))
    for c in (c for c in components if resolved.is_retiring(c.template)):
        before = components_of(resolved.layout.source_of(c.template).template)
        added = (other for role, other in staying.items() if role not in before)
        is_needed = not (exist and are_updated and all(map(_can_take_over, added)))
        is_new = Role.of(c.template) not in components_of(resolved.settled.template)
        is_useless = not c.available and (is_new or all(unit.in_trouble for unit in c.units))
        if is_useless or not is_needed:
            yield c


def _can_take_over(c: Component) -> bool:
    size = len(c.units) + c.absent
    available = sum(map(c.is_available, c.units))
    return available >= max(c.quorum, size - c.params.max_unavailable)
