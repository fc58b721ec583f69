"""Rolling updates: decides which outdated units to replace next, in the replica being updated.

A unit is a pod of a standalone clique, or a replica of a group. Availability is read from pods,
since the counts in a status lag. Coherent replaces all changed components together, in steps that
keep their proportions. No plan is stored: the steps follow from the live sizes, and the next is the
first that the counts of updated units have not reached. So scaling, a second edit and a crash need
no special care."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from grove.api.podcliqueset import UpdateType
from grove.api.podgang import HoldReason
from grove.api.scalinggroup import ScalingGroupStatus
from grove.plan.core.incarnations import Recovery, last_recovery, resumption
from grove.plan.core.writes import Plan, earliest
from grove.plan.gang.holds import Hold
from grove.plan.model.replicas import SetReplicaState
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.versions import is_suspended
from grove.plan.rollout.components import Component, Memo, components
from grove.plan.rollout.units import Unit

_MAX_HOLD = timedelta(minutes=2)
"""Pods that a quota refuses must not keep the others, which may be replacements, gated for good."""
_MAX_SUSPENSION, _MAX_SUSPENSION_IN_TROUBLE = timedelta(hours=1), timedelta(minutes=5)
"""How long a recovery suspends an update. New pods find no node while the old ones terminate, so
even pods in trouble get some time."""


def is_running(resolved: ResolvedSet, replica: int) -> bool:
    return resolved.is_updating(replica) and not resolved.paused


def is_stepping(resolved: ResolvedSet, replica: int) -> bool:
    return resolved.strategy is UpdateType.COHERENT and is_running(resolved, replica)


def plan_rollout(set_replica: SetReplicaState, memo: Memo, now: datetime) -> Plan:
    """Replaces the units that `maxUnavailable` allows, unless a recovery suspends the update."""
    if not is_running(set_replica.resolved, set_replica.replica):
        return Plan()
    all_components = list(components(set_replica, memo, now))
    if recovery := _suspension(set_replica):
        resumes = _resumes_at(recovery, all_components)
        if now < resumes:
            return Plan(requeue_at=resumes)
        return Plan(resumption(set_replica.children, recovery))
    units = due_units(set_replica.resolved.strategy, all_components)
    writes = [unit.replacement for unit in units if unit.replacement]
    writes += [w for c in all_components for unit in c.updated for w in unit.in_place_updates]
    return Plan(writes, earliest(component.requeue_at for component in all_components))


def due_units(strategy: UpdateType, all_components: Sequence[Component]) -> list[Unit]:
    if strategy is UpdateType.COHERENT:
        return _coherent_units(changed_components(all_components))
    opened = (component for component in all_components if component.opened)
    return [u for c in opened for u in (*c.down_to_replace, *c.still_serving[: max(0, c.budget)])]


def step_hold(set_replica: SetReplicaState, memo: Memo, now: datetime) -> Hold | None:
    """Keeps the new pods of a Coherent step gated until all of them exist, in whichever gangs."""
    if _suspension(set_replica):
        return None
    changed = changed_components(list(components(set_replica, memo, now)))
    complete = all(u.has_its_pods or u.never_placed for c in changed for u in c.updated)
    if complete and not _coherent_units(changed):
        return None
    units = (unit for component in changed for unit in component.units)
    recent = [u for u in units if u.gated_since and now < u.gated_since + _MAX_HOLD]
    first = earliest(unit.gated_since for unit in recent)
    names = {name for unit in recent for name in unit.cliques}
    message = "all new pods of the Coherent step exist"
    return Hold(HoldReason.UPDATE_STEP, message, names, first + _MAX_HOLD) if first else None


def _suspension(set_replica: SetReplicaState) -> Recovery | None:
    recovery = last_recovery(set_replica.children)
    return recovery if is_suspended(set_replica.resolved, recovery) else None


def _resumes_at(recovery: Recovery, all_components: Sequence[Component]) -> datetime:
    """A suspended update resumes once the replica serves, or on a timeout: it may be the fix."""
    short = [c for c in all_components if c.available < c.quorum]
    if not short:
        return recovery.at
    in_trouble = any(unit.in_trouble for component in short for unit in component.units)
    return recovery.at + (_MAX_SUSPENSION_IN_TROUBLE if in_trouble else _MAX_SUSPENSION)


def _coherent_units(changed: Sequence[Component]) -> list[Unit]:
    """The units that a Coherent update replaces now."""
    if not all(component.opened for component in changed):
        return []
    down = [unit for component in changed for unit in component.down_to_replace]
    parts = _next_step(changed)
    if not all(part.may_go for part in parts):
        return down
    serving = [unit for c, due, _ in parts for unit in c.still_serving[: min(due, c.budget)]]
    return down + serving


class ComponentSize(NamedTuple):
    replicas: int
    quorum: int
    max_unavailable: int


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
        counts = [min(n, size.max_unavailable) for n, size in zip(left, sizes, strict=True)]
        yield CoherentStep(tuple(counts), indivisible=False)
        left = [n - count for n, count in zip(left, counts, strict=True)]


def changed_components(components: Sequence[Component]) -> list[Component]:
    return [c for c in components if c.units and (c.opened or len(c.updated) < len(c.units))]


def blocking_components(changed: Sequence[Component]) -> list[Component]:
    """The components that the next Coherent step waits for."""
    return [part.component for part in _next_step(changed) if not part.may_go]


class _StepPart(NamedTuple):
    component: Component
    due: int
    may_go: bool


def _next_step(changed: Sequence[Component]) -> list[_StepPart]:
    """Each component's part in the next step. A unit that has never had nodes is in no step."""
    changed = [component for component in changed if _placed(component.units)]
    placed = ((c, _placed(c.units)) for c in changed)
    sizes = [ComponentSize(n, min(n, c.quorum), c.params.max_unavailable) for c, n in placed]
    taken = [_placed([*c.updated, *c.down_to_replace]) for c in changed]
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


def _placed(units: Sequence[Unit]) -> int:
    return sum(not unit.never_placed for unit in units)


def _may_go(component: Component, earlier: int, due: int, step: CoherentStep) -> bool:
    """Earlier steps must be scheduled. The first tests the template, so must be available too."""
    placed = sum(unit.scheduled for unit in component.updated) >= earlier
    tried = component.updated_available >= min(earlier, component.quorum)
    return placed and tried and component.budget >= (due if step.indivisible else min(due, 1))
