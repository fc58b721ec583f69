"""Replaces the changed components together, in steps that keep their proportions.

No plan is stored. The steps follow from the live sizes, and the next is the first that the counts
of updated units have not reached. So scaling, a second edit and a crash need no special care.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from grove.api.scalinggroup import ScalingGroupStatus
from grove.plan.rollout.components import Component, Unit


class Size(NamedTuple):
    replicas: int
    quorum: int
    max_unavailable: int


class Step(NamedTuple):
    counts: tuple[int, ...]
    """How many units of each component it replaces."""
    indivisible: bool
    """It is the least that can serve, and so goes whole or not at all."""


def steps(sizes: Sequence[Size], *, has_group: bool) -> Iterator[Step]:
    """Each round replaces every component's minimum, and then its share of the surplus."""
    rounds = min(size.replicas // size.quorum for size in sizes) if has_group else 1
    for _ in range(rounds):
        yield Step(tuple(size.quorum for size in sizes), indivisible=True)
        yield from _slices(sizes, [size.replicas // rounds - size.quorum for size in sizes])
    yield from _slices(sizes, [size.replicas % rounds for size in sizes])


def _slices(sizes: Sequence[Size], left: list[int]) -> Iterator[Step]:
    while any(left):
        counts = [min(n, size.max_unavailable) for n, size in zip(left, sizes, strict=True)]
        yield Step(tuple(counts), indivisible=False)
        left = [n - count for n, count in zip(left, counts, strict=True)]


def scope_of(components: Sequence[Component]) -> list[Component]:
    return [c for c in components if c.units and (c.opened or len(c.updated) < len(c.units))]


def next_units(scope: Sequence[Component]) -> list[Unit]:
    """The serving units to replace now."""
    shares = _next_step(scope)
    if not all(share.may_go for share in shares):
        return []
    return [unit for c, due, _ in shares for unit in c.still_serving[: min(due, c.room)]]


def holding_up(scope: Sequence[Component]) -> list[Component]:
    """Those that the next step waits for."""
    return [share.component for share in _next_step(scope) if not share.may_go]


class _Share(NamedTuple):
    component: Component
    due: int
    may_go: bool


def _next_step(scope: Sequence[Component]) -> list[_Share]:
    """What has never had nodes is in no step."""
    scope = [component for component in scope if _placed(component.units)]
    sizes = [Size(n := _placed(c.units), min(n, c.quorum), c.params.max_unavailable) for c in scope]
    taken = [_placed([*c.updated, *c.expendable]) for c in scope]
    has_group = any(isinstance(c.status, ScalingGroupStatus) for c in scope)
    before = [0] * len(scope)
    for step in steps(sizes, has_group=has_group) if scope else ():
        after = [done + count for done, count in zip(before, step.counts, strict=True)]
        due = [max(0, goal - count) for goal, count in zip(after, taken, strict=True)]
        if any(due):
            shares = zip(scope, before, due, strict=True)
            return [_Share(c, count, _may_go(c, done, count, step)) for c, done, count in shares]
        before = after
    return []


def _placed(units: Sequence[Unit]) -> int:
    return sum(not unit.never_placed for unit in units)


def _may_go(component: Component, earlier: int, due: int, step: Step) -> bool:
    """Earlier steps must have their nodes. The first must also serve: it tries the template."""
    placed = sum(unit.scheduled for unit in component.updated) >= earlier
    tried = component.proven >= min(earlier, component.quorum)
    return placed and tried and component.room >= (due if step.indivisible else min(due, 1))
