"""The condition Moving, which says what a component's moves wait for."""

import itertools
from collections.abc import Iterator

from grove.api.podgang import HoldReason
from grove.plan.core.conditions import MOVING, WAITING_FOR_ROOM, ConditionUpdate, MoveReason
from grove.plan.core.keys import gang_key_of
from grove.plan.core.surge import MoveCause
from grove.plan.disruption.observe import Moves
from grove.plan.disruption.recreations import exceeded_budget
from grove.plan.disruption.requests import MOST_NAMED, URGENCY
from grove.plan.model.health import is_in_trouble, pod_refusals
from grove.plan.model.view import View
from grove.plan.rollout.units import Unit
from grove.plan.status.gang import hold_of
from grove.plan.status.pod import blocker_of
from grove.runtime.objects import Key


def moving_condition(moves: Moves, view: View) -> ConditionUpdate | None:
    """Describes the most urgent move, and counts the others."""
    waits = sorted(_waits(moves, view), key=lambda wait: URGENCY[wait[0]])
    if not waits:
        return None
    _, reason, message = waits[0]
    without_move = sum(unit.id not in moves.requests for unit in moves.awaiting_budget)
    others = len(moves.substitutes) + len(moves.queued) + without_move - 1
    return ConditionUpdate(
        MOVING, True, reason, f"{message}; {others} more to move" if others else message
    )


def _waits(moves: Moves, view: View) -> Iterator[tuple[MoveCause, MoveReason, str]]:
    c = moves.component
    yield from itertools.islice(_beyond_budget(moves), 1)
    # A queued move waits for the substitutes before it, so it makes theirs as urgent as itself.
    queued = [request.cause for request in moves.queued[:1]]
    for substitute, move in sorted(moves.substitutes, key=lambda entry: entry[0].scheduled):
        request, subject = moves.requests.get(move.unit), f"{moves.name(move.unit_index)} is moving"
        subject += f", since {request.why}" if request else ""
        cause = min([request.cause if request else move.cause, *queued], key=URGENCY.__getitem__)
        own = f"its substitute, {c.noun} {substitute.index},"
        if not substitute.scheduled and (c.lacks_room_since(substitute) or c.is_stuck(substitute)):
            detail = _obstacle(moves, substitute, view)
            yield cause, MoveReason.WAITING_FOR_ROOM, f"{subject}; {own} waits for room: {detail}"
        elif substitute.in_trouble and not substitute.ready_since:
            detail = _obstacle(moves, substitute, view)
            yield cause, MoveReason.SUBSTITUTE_FAILING, f"{subject}; {own} fails: {detail}"
        else:
            yield cause, MoveReason.SUBSTITUTE_STARTING, f"{subject}; {own} has yet to serve"
    for request in () if moves.substitutes else moves.queued[:1]:
        subject = f"{moves.name(request.unit.index)} is moving, since {request.why}"
        reason, detail = MoveReason.SUBSTITUTE_STARTING, "its substitute is about to be started"
        if c.repairs_go_first:
            reason = MoveReason.WAITING_FOR_REPAIR
            detail = "its substitute starts once the units that have lost their nodes have new ones"
        elif moves.gives_way(request):
            reason, detail = MoveReason.WAITING_FOR_ROOM, "a drain needs the room first"
        elif request.avoiding_all(moves.signals) is None:
            reason = MoveReason.WAITING_FOR_ROOM
            detail = f"a substitute cannot avoid more than {MOST_NAMED} tainted nodes that admit it"
        yield request.cause, reason, f"{subject}; {detail}"
    for unit in moves.awaiting_budget[:1]:
        subject = f"{moves.name(unit.index)} is to be recreated, since {moves.lost[unit.id]}"
        detail = "it waits for other units to serve, or for an update to end"
        yield MoveCause.LOST_DOMAIN, MoveReason.WAITING_FOR_BUDGET, f"{subject}; {detail}"


def _beyond_budget(moves: Moves) -> Iterator[tuple[MoveCause, MoveReason, str]]:
    for sharers in dict.fromkeys(moves.sharing[unit.id] for unit in moves.awaiting_budget):
        if exceeded := exceeded_budget(sharers):
            (short, down), unit = exceeded, sharers.serving[moves][0]
            enough = down if down < short.in_service else "100%"
            message = (
                f"{moves.name(unit.index)} is not recreated, although {moves.lost[unit.id]}; all "
                f"pods of its NVLink channel must stop together, which needs a disruptionBudget "
                f"with maxUnavailable {enough} for {short.state.live.metadata.name}"
            )
            yield MoveCause.LOST_DOMAIN, MoveReason.EXCEEDS_BUDGET, message


def _obstacle(moves: Moves, substitute: Unit, view: View) -> str:
    """What the API server, Grove's placement, the scheduler or the kubelet says."""
    namespace = moves.state.live.metadata.namespace
    cliques = [c for name in substitute.cliques if (c := view.cliques.get(Key(namespace, name)))]
    # The cliques may have changed since the substitute was observed.
    refusals = (error for clique in cliques for error in pod_refusals(clique))
    if substitute.refused_since and (refusal := next(refusals, None)):
        return refusal.description
    gangs = (g for key in map(gang_key_of, cliques) if key for g in view.pod_gangs_by_gang[key])
    for pod_gang in gangs if substitute.gated_since else ():
        if room := pod_gang.status.condition(WAITING_FOR_ROOM):
            return room.message.partition(": ")[2]
        if quota := hold_of(pod_gang, HoldReason.QUOTA):
            return quota.message
    down = (pod for pod in substitute.pods if not (pod.ready and pod.live))
    for pod in sorted(down, key=lambda pod: (not is_in_trouble(pod), pod.scheduled)):
        for clique in (c for c in cliques if pod.metadata.controlled_by(c.metadata)):
            return blocker_of(pod, clique).message
    return "its pods have not been created"
