"""AllComponents: orders a Coherent update so that some revision always has every role.

First each component gets its minimum of new units, while an old revision keeps all its roles. Then
the components move on in proportion, and keep their minimum of that old revision. Those last units
go together."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from grove.api.podcliqueset import RevisionData
from grove.plan.core.layouts import Role, unit_version
from grove.plan.rollout.coherent import begun, changed_components, size_of
from grove.plan.rollout.components import Component
from grove.plan.rollout.steps import Step, begin, by_surge, promote, unbegun
from grove.plan.rollout.units import Unit


def sparing_a_revision(
    components: Sequence[Component], earlier: Sequence[RevisionData]
) -> list[Component]:
    """Spares the last units of the old revision that serves best."""
    roles = [component for component in components if component.units]
    found = ([_units_of(c, revision) for c in roles] for revision in reversed(earlier))
    best = max(filter(any, found), key=_worth, default=[None] * len(roles))
    spared = {
        Role.of(c.template): {unit.index for unit in (units or [])[: max(1, size_of(c).quorum)]}
        for c, units in zip(roles, best, strict=True)
    }
    return [replace(c, spared=spared.get(Role.of(c.template), ())) for c in components]


def _units_of(c: Component, revision: RevisionData) -> list[Unit] | None:
    """A revision's healthy units, best first. None if it lacks the component or shares its pods."""
    version = unit_version(revision, c.template)
    if version is None or any(unit.version == version for unit in c.updated):
        return None
    healthy = (u for u in reversed(c.outdated) if u.scheduled and not u.in_trouble)
    own = sorted((u for u in healthy if u.version == version), key=lambda u: not u.ready_since)
    # An extra unit that stays takes the place of a new one, so it counts only if no other serves.
    extras = [unit for unit in c.extras if unit.version == version and unit.ready_since]
    return own if (own and own[0].ready_since) or not extras else extras[:1]


def _worth(by_role: Sequence[list[Unit] | None]) -> tuple[int, int, int]:
    serving = [sum(bool(u.ready_since) for u in units) for units in by_role if units is not None]
    return -serving.count(0), -by_role.count([]), sum(serving)


def next_steps(components: Sequence[Component]) -> list[Step]:
    """`components` are as `sparing_a_revision` returns them."""
    changed = changed_components(components)
    if not all(component.opened for component in changed):
        return []
    if not all(map(_serves_newest, components)):
        return _first_step(changed)
    if ahead := [component for component in changed if component.replaceable]:
        return _proportional_step(changed, ahead)
    return _last_step(components)


def _first_count(c: Component) -> int:
    """A component that an edit has added has yet to get nodes, and counts all the same."""
    return min(len(c.updated) + c.due, c.quorum, c.pace)


def _serves_newest(c: Component) -> bool:
    count = _first_count(c)
    return not count or (c.new_available >= count and not c.is_in_doubt)


def _first_step(changed: Sequence[Component]) -> list[Step]:
    """Nothing that serves goes until all extra units have nodes, and all components can begin."""
    has_gap = any(len(c.units) <= c.quorum and not c.params.max_surge for c in changed)
    steps, may_go = [], True
    for component in changed:
        # A component gives up its last old unit only if one without surge must do so anyway.
        spared = set(component.spared)
        kept = [unit.index for unit in reversed(component.outdated) if unit.index in spared]
        c = replace(component, spared=() if has_gap else kept[:1])
        count = min(unbegun(c), max(0, _first_count(c) - begun(c)))
        step = begin(c, count)
        serving = len(step.replaced) - len(c.down_to_replace)
        may_go &= serving >= count and all(unit.scheduled for unit in c.successors)
        steps.append(step)
    if may_go:
        return steps
    return [Step(s.component, s.component.down_to_replace, s.added) for s in steps]


def _proportional_step(changed: Sequence[Component], ahead: Sequence[Component]) -> list[Step]:
    """`ahead` still have units to replace before their last. The slowest of them sets the pace."""

    def share(c: Component, units: int) -> Fraction:
        return Fraction(units, max(1, size_of(c).replicas))

    done = min(share(c, c.new_available) for c in ahead)
    goal = min(share(c, c.new_available + c.pace) for c in ahead)
    steps = []
    for c in changed:
        size = size_of(c).replicas
        placed = sum(not unit.never_placed for unit in c.updated)
        step = promote(c, max(0, math.floor(size * done) - placed))
        steps.append(step if step.acts else begin(c, math.ceil(size * goal) - begun(c)))
    return steps


def _last_step(components: Sequence[Component]) -> list[Step]:
    """Once every component can give up its last old units at once, all do."""
    freed = [replace(component, spared=()) for component in components]
    if all(map(_can_finish, freed)):
        return list(map(_finish, freed))
    steps = ((promote(c), begin(c, by_surge(c, unbegun(c)))) for c in components)
    return [promotion if promotion.acts else addition for promotion, addition in steps]


def _can_finish(c: Component) -> bool:
    step = _finish(c)
    is_ready = all(map(c.is_available, c.successors)) and not by_surge(c, len(step.replaced))
    serving = sum(bool(unit.ready_since) for unit in step.replaced)
    regained = sum(not (p.retired.ready_since or p.retired.never_placed) for p in step.promotions)
    return not c.due or (is_ready and (not serving or serving <= c.budget + regained))


def _finish(c: Component) -> Step:
    promotions = promote(c).promotions
    retired = {promotion.retired.index for promotion in promotions}
    promoted = {promotion.extra.index for promotion in promotions}
    others = [unit for unit in c.extras if unit.index not in promoted]
    return Step(c, [u for u in c.replaceable if u.index not in retired], 0, promotions, others)
