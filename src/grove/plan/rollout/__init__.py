"""Which outdated units to replace next, in the set replica whose turn it is.

What is available is read from pods, since the counts in a status lag. No plan is stored.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from grove.api.podcliqueset import UpdateType
from grove.plan.core.incarnations import Recovery, last_recovery, resumption
from grove.plan.core.writes import Plan, earliest
from grove.plan.gang.release import Hold
from grove.plan.model.replicas import Inventory
from grove.plan.model.resolved import Blueprint
from grove.plan.model.revisions import is_suspended
from grove.plan.rollout import coherent
from grove.plan.rollout.components import Component, Memo, Unit, components

_LONGEST_HOLD = timedelta(minutes=2)
"""Pods that a quota refuses must not keep the others, which may be replacements, gated for good."""
_PATIENCE, _PATIENCE_WITH_TROUBLE = timedelta(hours=1), timedelta(minutes=5)
"""New pods find no node while the old ones terminate, so trouble does not count at once."""


def is_running(blueprint: Blueprint, replica: int) -> bool:
    return blueprint.is_updating(replica) and not blueprint.paused


def is_stepping(blueprint: Blueprint, replica: int) -> bool:
    return blueprint.strategy is UpdateType.COHERENT and is_running(blueprint, replica)


def plan_rollout(inventory: Inventory, memo: Memo, now: datetime) -> Plan:
    if not is_running(inventory.blueprint, inventory.replica):
        return Plan()
    everything = list(components(inventory, memo, now))
    if recovery := _suspension(inventory):
        resumes = _resumes_at(recovery, everything)
        if now < resumes:
            return Plan(look_again=resumes)
        return Plan(resumption(inventory.leaders, recovery))
    units = due_units(inventory.blueprint.strategy, everything)
    writes = [unit.replacement for unit in units if unit.replacement]
    writes += [write for c in everything for unit in c.updated for write in unit.relabelling]
    return Plan(writes, earliest(component.look_again for component in everything))


def due_units(strategy: UpdateType, everything: Sequence[Component]) -> list[Unit]:
    if strategy is UpdateType.COHERENT:
        return _together(coherent.scope_of(everything))
    opened = (each for each in everything if each.opened)
    return [u for c in opened for u in (*c.expendable, *c.still_serving[: max(0, c.room)])]


def step_hold(inventory: Inventory, memo: Memo, now: datetime) -> Hold | None:
    """Keeps the new pods of a Coherent step gated until all of them exist, in whichever gangs."""
    if _suspension(inventory):
        return None
    scope = coherent.scope_of(list(components(inventory, memo, now)))
    complete = all(u.has_its_pods or u.never_placed for c in scope for u in c.updated)
    if complete and not _together(scope):
        return None
    units = (unit for component in scope for unit in component.units)
    recent = [u for u in units if u.gated_since and now < u.gated_since + _LONGEST_HOLD]
    first = earliest(unit.gated_since for unit in recent)
    names = {name for unit in recent for name in unit.cliques}
    return Hold(names, first + _LONGEST_HOLD) if first else None


def _suspension(inventory: Inventory) -> Recovery | None:
    recovery = last_recovery(inventory.leaders)
    return recovery if is_suspended(inventory.blueprint, recovery) else None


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
