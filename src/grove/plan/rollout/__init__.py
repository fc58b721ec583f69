"""Rolling updates: decides what to replace next, in the set replica that is being updated.

A unit is a pod of a standalone clique, or a replica of a group. Availability is read from pods,
since the counts in a status lag. No plan is stored, so scaling, a second edit and a crash need no
special care."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from grove.api.podcliqueset import UpdateType
from grove.api.podgang import HoldReason
from grove.plan.core.incarnations import Recovery, completion, last_recovery
from grove.plan.core.layouts import Role
from grove.plan.core.writes import Plan, Write, earliest
from grove.plan.gang.holds import Hold
from grove.plan.model.lost_levels import lacks_level
from grove.plan.model.replicas import SetReplicaState
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.versions import is_suspended
from grove.plan.rollout import all_components, coherent
from grove.plan.rollout.components import Component
from grove.plan.rollout.observe import Memo
from grove.plan.rollout.records import grant_writes, surge_writes
from grove.plan.rollout.repairs import RestOfSet, components_with_repairs
from grove.plan.rollout.retirement import retirements
from grove.plan.rollout.steps import Step, begin, promote, withdraw

_MAX_HOLD = timedelta(minutes=2)
"""Pods that a quota refuses must not keep the others, which may be replacements, gated for good."""
_MAX_SUSPENSION, _MAX_SUSPENSION_IN_TROUBLE = timedelta(hours=1), timedelta(minutes=5)
"""How long a recovery suspends an update. New pods find no node while the old ones terminate, so
even pods in trouble get some time."""


def is_running(resolved: ResolvedSet, replica: int) -> bool:
    return resolved.is_updating(replica) and not resolved.paused


def is_stepping(resolved: ResolvedSet, replica: int) -> bool:
    return resolved.strategy is UpdateType.COHERENT and is_running(resolved, replica)


def plan_rollout(set_replica: SetReplicaState, rest: RestOfSet, memo: Memo, now: datetime) -> Plan:
    """Takes the next steps, unless a recovery suspends the update.

    In a replica that is paused or not being updated, it only gives up extra units. The same holds
    while new units would stay gated for lack of a topology level.
    """
    resolved, number = set_replica.resolved, set_replica.replica
    found = components_with_repairs(set_replica, rest, memo, now)
    is_blocked = any(c.due and lacks_level(resolved, c.template) for c in found)
    running = is_running(resolved, number) and not is_blocked
    if running and (recovery := _suspension(set_replica)):
        resumes = _resumes_at(recovery, found)
        if now < resumes:
            return Plan(requeue_at=resumes)
        return Plan(completion(set_replica.children, recovery))
    steps = next_steps(resolved, found) if running else withdrawals(resolved, number, found)
    writes = _writes(set_replica, found, steps)
    writes += [w for c in found if running for unit in c.updated for w in unit.in_place_updates]
    if resolved.layout.retiring and resolved.takes_layout(number):
        writes += retirements(set_replica, found)
    return Plan(writes, earliest(component.requeue_at for component in found))


def next_steps(resolved: ResolvedSet, found: Sequence[Component]) -> list[Step]:
    """What a running update does now, at most one step for each component."""
    found = _guarded(resolved, found)
    steps = list(map(withdraw, found))
    if not any(step.acts for step in steps):
        if resolved.replaces_all:
            steps = all_components.next_steps(found)
        elif resolved.strategy is UpdateType.COHERENT:
            steps = coherent.next_steps(found)
        else:
            steps = [_on_its_own(component) for component in found if component.opened]
    return [step for step in steps if step.acts]


def withdrawals(resolved: ResolvedSet, replica: int, found: Sequence[Component]) -> list[Step]:
    """What happens in a set replica that is paused or not being updated."""
    # A set that was restored from a backup has yet to name the replica again.
    has_turn = resolved.updating_replica in (replica, None) and replica >= resolved.partition
    is_updating = resolved.rolls and has_turn
    guarded = _guarded(resolved, found) if is_updating else found
    return [withdraw(component, is_updating=is_updating) for component in guarded]


def _guarded(resolved: ResolvedSet, found: Sequence[Component]) -> Sequence[Component]:
    if not resolved.replaces_all:
        return found
    return all_components.sparing_a_revision(found, resolved.earlier)


def _on_its_own(component: Component) -> Step:
    step = promote(component)
    return step if step.acts else begin(component, component.due)


def _writes(
    set_replica: SetReplicaState, found: Sequence[Component], steps: Sequence[Step]
) -> list[Write]:
    """Records come first, so that a withdrawn unit does not get the room of a replaced one.

    A serving unit with a disruption budget is replaced only by the next reconcile, once its grant
    is stored. An eviction that was granted meanwhile makes that write fail.
    """
    taken = {Role.of(step.component.template): step for step in steps}
    step_of = {Role.of(c.template): Step(c) for c in found} | taken
    states = [(state, step_of[Role.of(state.template)]) for state in set_replica.component_states]
    protected = (entry for entry in states if set_replica.resolved.budget_of(entry[0].template))
    grants: list[Write] = [w for state, step in protected for w in grant_writes(state.live, step)]
    return grants or [
        *(write for state, step in states for write in surge_writes(set_replica, state, step)),
        *(unit.replacement for step in steps for unit in step.replaced if unit.replacement),
    ]


def step_hold(
    set_replica: SetReplicaState, rest: RestOfSet, memo: Memo, now: datetime
) -> Hold | None:
    """Keeps the new pods of a Coherent step gated until all of them exist, in whichever gangs."""
    if _suspension(set_replica):
        return None
    found = components_with_repairs(set_replica, rest, memo, now)
    changed = coherent.changed_components(found)
    complete = all(u.has_its_pods or u.never_placed for c in changed for u in c.updated)
    if complete and not any(step.replaced for step in next_steps(set_replica.resolved, found)):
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


def _resumes_at(recovery: Recovery, found: Sequence[Component]) -> datetime:
    """A suspended update resumes once the replica serves, or on a timeout: it may be the fix."""
    short = [c for c in found if c.available < c.quorum]
    if not short:
        return recovery.at
    in_trouble = any(unit.in_trouble for component in short for unit in component.units)
    return recovery.at + (_MAX_SUSPENSION_IN_TROUBLE if in_trouble else _MAX_SUSPENSION)
