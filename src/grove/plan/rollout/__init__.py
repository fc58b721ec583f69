"""Which outdated units to replace next, in the set replica whose turn it is.

What is available is read from pods, since the counts in a status lag. No plan is stored."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from grove.api.podcliqueset import UpdateType
from grove.api.scalinggroup import ScalingGroupStatus
from grove.plan.core.incarnations import Recovery, last_recovery, resumption
from grove.plan.core.writes import Plan, earliest
from grove.plan.gang.release import Hold
from grove.plan.model.replicas import SetReplicaState
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.revisions import is_suspended
from grove.plan.rollout.components import Component, Memo, Unit, components

_LONGEST_HOLD = timedelta(minutes=2)
"""Pods that a quota refuses must not keep the others, which may be replacements, gated for good."""
_PATIENCE, _PATIENCE_WITH_TROUBLE = timedelta(hours=1), timedelta(minutes=5)
"""New pods find no node while the old ones terminate, so trouble does not count at once."""


def is_running(resolved: ResolvedSet, replica: int) -> bool:
    return resolved.is_updating(replica) and not resolved.paused


def is_stepping(resolved: ResolvedSet, replica: int) -> bool:
    return resolved.strategy is UpdateType.COHERENT and is_running(resolved, replica)


def plan_rollout(set_replica: SetReplicaState, memo: Memo, now: datetime) -> Plan:
    if not is_running(set_replica.resolved, set_replica.replica):
        return Plan()
    everything = list(components(set_replica, memo, now))
    if recovery := _suspension(set_replica):
        resumes = _resumes_at(recovery, everything)
        if now < resumes:
            return Plan(requeue_at=resumes)
        return Plan(resumption(set_replica.leaders, recovery))
    units = due_units(set_replica.resolved.strategy, everything)
    writes = [unit.replacement for unit in units if unit.replacement]
    writes += [write for c in everything for unit in c.updated for write in unit.relabelling]
    return Plan(writes, earliest(component.requeue_at for component in everything))


def due_units(strategy: UpdateType, everything: Sequence[Component]) -> list[Unit]:
    if strategy is UpdateType.COHERENT:
        return _together(changed_components(everything))
    opened = (each for each in everything if each.opened)
    return [u for c in opened for u in (*c.expendable, *c.still_serving[: max(0, c.room)])]


def step_hold(set_replica: SetReplicaState, memo: Memo, now: datetime) -> Hold | None:
    """Keeps the new pods of a Coherent step gated until all of them exist, in whichever gangs."""
    if _suspension(set_replica):
        return None
    scope = changed_components(list(components(set_replica, memo, now)))
    complete = all(u.has_its_pods or u.never_placed for c in scope for u in c.updated)
    if complete and not _together(scope):
        return None
    units = (unit for component in scope for unit in component.units)
    recent = [u for u in units if u.gated_since and now < u.gated_since + _LONGEST_HOLD]
    first = earliest(unit.gated_since for unit in recent)
    names = {name for unit in recent for name in unit.cliques}
    return Hold(names, first + _LONGEST_HOLD) if first else None


def _suspension(set_replica: SetReplicaState) -> Recovery | None:
    recovery = last_recovery(set_replica.leaders)
    return recovery if is_suspended(set_replica.resolved, recovery) else None


def _resumes_at(recovery: Recovery, everything: Sequence[Component]) -> datetime:
    """Once the recreated replica serves. But the update may be what it needs for that."""
    short = [c for c in everything if c.available < c.quorum]
    if not short:
        return recovery.at
    in_trouble = any(unit.in_trouble for component in short for unit in component.units)
    return recovery.at + (_PATIENCE_WITH_TROUBLE if in_trouble else _PATIENCE)


def _together(scope: Sequence[Component]) -> list[Unit]:
    if not all(component.opened for component in scope):
        return []
    expendable = [unit for component in scope for unit in component.expendable]
    return expendable + next_units(scope)


class ComponentSize(NamedTuple):
    replicas: int
    quorum: int
    max_unavailable: int


class CoherentStep(NamedTuple):
    counts: tuple[int, ...]
    """How many units of each component it replaces."""
    indivisible: bool
    """It is the least that can serve, and so goes whole or not at all."""


def coherent_steps(sizes: Sequence[ComponentSize], *, has_group: bool) -> Iterator[CoherentStep]:
    """Each round replaces every component's minimum, and then its share of the surplus."""
    rounds = min(size.replicas // size.quorum for size in sizes) if has_group else 1
    for _ in range(rounds):
        yield CoherentStep(tuple(size.quorum for size in sizes), indivisible=True)
        yield from _slices(sizes, [size.replicas // rounds - size.quorum for size in sizes])
    yield from _slices(sizes, [size.replicas % rounds for size in sizes])


def _slices(sizes: Sequence[ComponentSize], left: list[int]) -> Iterator[CoherentStep]:
    while any(left):
        counts = [min(n, size.max_unavailable) for n, size in zip(left, sizes, strict=True)]
        yield CoherentStep(tuple(counts), indivisible=False)
        left = [n - count for n, count in zip(left, counts, strict=True)]


def changed_components(components: Sequence[Component]) -> list[Component]:
    return [c for c in components if c.units and (c.opened or len(c.updated) < len(c.units))]


def next_units(scope: Sequence[Component]) -> list[Unit]:
    """The serving units to replace now."""
    shares = _next_step(scope)
    if not all(share.may_go for share in shares):
        return []
    return [unit for c, due, _ in shares for unit in c.still_serving[: min(due, c.room)]]


def blocking_components(scope: Sequence[Component]) -> list[Component]:
    """Those that the next step waits for."""
    return [share.component for share in _next_step(scope) if not share.may_go]


class _StepPart(NamedTuple):
    component: Component
    due: int
    may_go: bool


def _next_step(scope: Sequence[Component]) -> list[_StepPart]:
    """What has never had nodes is in no step."""
    scope = [component for component in scope if _placed(component.units)]
    sizes = [
        ComponentSize(n := _placed(c.units), min(n, c.quorum), c.params.max_unavailable)
        for c in scope
    ]
    taken = [_placed([*c.updated, *c.expendable]) for c in scope]
    has_group = any(isinstance(c.status, ScalingGroupStatus) for c in scope)
    before = [0] * len(scope)
    for step in coherent_steps(sizes, has_group=has_group) if scope else ():
        after = [done + count for done, count in zip(before, step.counts, strict=True)]
        due = [max(0, goal - count) for goal, count in zip(after, taken, strict=True)]
        if any(due):
            shares = zip(scope, before, due, strict=True)
            return [_StepPart(c, count, _may_go(c, done, count, step)) for c, done, count in shares]
        before = after
    return []


def _placed(units: Sequence[Unit]) -> int:
    return sum(not unit.never_placed for unit in units)


def _may_go(component: Component, earlier: int, due: int, step: CoherentStep) -> bool:
    """Earlier steps must have their nodes. The first must also serve: it tries the template."""
    placed = sum(unit.scheduled for unit in component.updated) >= earlier
    tried = component.proven >= min(earlier, component.quorum)
    return placed and tried and component.room >= (due if step.indivisible else min(due, 1))
