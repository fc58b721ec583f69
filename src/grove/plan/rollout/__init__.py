"""Which outdated units to replace next, in the set replica whose turn it is.

What is available is read from pods, since the counts in a status lag. No plan is stored.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from grove.api.podcliqueset import UpdateType
from grove.plan.core.incarnations import Recovery, last_recovery, resumption
from grove.plan.core.writes import Plan, earliest
from grove.plan.gang.release import Hold
from grove.plan.model.replicas import SetReplicaState
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.revisions import is_suspended
from grove.plan.rollout import coherent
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
        return _together(coherent.scope_of(everything))
    opened = (each for each in everything if each.opened)
    return [u for c in opened for u in (*c.expendable, *c.still_serving[: max(0, c.room)])]


def step_hold(set_replica: SetReplicaState, memo: Memo, now: datetime) -> Hold | None:
    """Keeps the new pods of a Coherent step gated until all of them exist, in whichever gangs."""
    if _suspension(set_replica):
        return None
    scope = coherent.scope_of(list(components(set_replica, memo, now)))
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
    return expendable + coherent.next_units(scope)
