"""Coherent: replaces the changed components together, in steps that keep their proportions.

The steps follow from the live sizes, and the next is the first that the counts of updated units
have not reached."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from grove.api.scalinggroup import ScalingGroupStatus
from grove.plan.core.layouts import Role
from grove.plan.rollout.components import Component
from grove.plan.rollout.steps import Step, begin, by_surge, promote
from grove.plan.rollout.units import Unit


def next_steps(components: Sequence[Component]) -> list[Step]:
    changed = changed_components(components)
    if not all(component.opened for component in changed):
        return []
    if promotions := [step for step in map(promote, changed) if step.acts]:
        return promotions
    parts = _next_step(changed)
    counts = (
        {Role.of(c.template): due for c, due, _ in parts}
        if all(part.may_go for part in parts)
        else {}
    )
    return [begin(component, counts.get(Role.of(component.template), 0)) for component in changed]


class ComponentSize(NamedTuple):
    replicas: int
    quorum: int
    pace: int


class CoherentStep(NamedTuple):
    counts: tuple[int, ...]
    """How many units of each component the step replaces."""
    indivisible: bool
    """The step is the least that can serve, and so is taken whole or not at all."""


def coherent_steps(sizes: Sequence[ComponentSize], *, has_group: bool) -> Iterator[CoherentStep]:
    """Yields all steps. A round replaces each component's minimum, then a share of its surplus."""
    rounds = min(size.replicas // size.quorum for size in sizes) if has_group else 1
    for _ in range(rounds):
        yield CoherentStep(tuple(size.quorum for size in sizes), indivisible=True)
        yield from _slices(sizes, [size.replicas // rounds - size.quorum for size in sizes])
    yield from _slices(sizes, [size.replicas % rounds for size in sizes])


def _slices(sizes: Sequence[ComponentSize], left: list[int]) -> Iterator[CoherentStep]:
    while any(left):
        counts = [min(n, size.pace) for n, size in zip(left, sizes, strict=True)]
        yield CoherentStep(tuple(counts), indivisible=False)
        left = [n - count for n, count in zip(left, counts, strict=True)]


def changed_components(components: Sequence[Component]) -> list[Component]:
    return [c for c in components if c.units and (c.opened or c.due)]


def blocking_components(changed: Sequence[Component]) -> list[Component]:
    """The components that the next Coherent step waits for."""
    return [part.component for part in _next_step(changed) if not part.may_go]


class _StepPart(NamedTuple):
    component: Component
    due: int
    may_go: bool


def _next_step(changed: Sequence[Component]) -> list[_StepPart]:
    """Each component's part in the next step. A unit that has never had nodes is in no step."""
    changed = [component for component in changed if size_of(component).replicas]
    sizes, taken = list(map(size_of, changed)), list(map(begun, changed))
    has_group = any(isinstance(c.status, ScalingGroupStatus) for c in changed)
    before = [0] * len(changed)
    for step in coherent_steps(sizes, has_group=has_group) if changed else ():
        after = [done + count for done, count in zip(before, step.counts, strict=True)]
        due = [max(0, goal - count) for goal, count in zip(after, taken, strict=True)]
        if any(due):
            parts = zip(changed, before, due, strict=True)
            return [_StepPart(c, count, _may_go(c, done, count, step)) for c, done, count in parts]
        before = after
    return []


def size_of(c: Component) -> ComponentSize:
    """What the steps divide up: the units that have had nodes, and are not held back."""
    replicas = min(_placed(c.units), len(c.updated) + c.due)
    return ComponentSize(replicas, min(replicas, c.quorum, c.pace), c.pace)


def begun(c: Component) -> int:
    """How many new units a component has, or gets for those that are down."""
    return _placed([*c.updated, *c.down_to_replace]) + len(c.successors)


def _placed(units: Sequence[Unit]) -> int:
    return sum(not unit.never_placed for unit in units)


def _may_go(component: Component, earlier: int, due: int, step: CoherentStep) -> bool:
    """Earlier steps must be scheduled. The first tests the template, so must be available too."""
    c, least = component, due if step.indivisible else min(due, 1)
    placed = sum(unit.scheduled for unit in (*c.updated, *c.successors)) >= earlier
    tried = c.new_available >= min(earlier, size_of(c).quorum)
    return placed and tried and c.budget >= least - by_surge(c, least)
