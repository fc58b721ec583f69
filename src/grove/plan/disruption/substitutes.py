"""Adds, promotes and withdraws the extra units that take the place of those which move."""

from grove.api import labels
from grove.plan.core.layouts import unit_version
from grove.plan.core.pace import most_substitutes
from grove.plan.core.surge import AvoidedNodes, Substitute
from grove.plan.core.writes import Notice
from grove.plan.disruption.observe import Moves
from grove.plan.disruption.replacements import why_replaced
from grove.plan.disruption.requests import URGENCY, MoveRequest
from grove.plan.model.revisions import routing_revision_of
from grove.plan.rollout.steps import Promotion, Step
from grove.plan.rollout.units import Unit


def addition(moves: Moves) -> Step | None:
    """Substitutes get their nodes one after the other, so that two do not each hold half."""
    c = moves.component
    if not moves.queued or len(c.substitutes) >= most_substitutes(moves.budget, moves.in_service):
        return None
    room_is_needed = c.now < (moves.evictions_end_at or c.now) or c.repairs_go_first
    if (
        room_is_needed
        or moves.gives_way(moves.queued[0])
        or not all(unit.scheduled for unit in c.substitutes)
    ):
        return None
    avoids = moves.queued[0].avoiding_all(moves.signals)
    return _adding(moves, moves.queued[0], avoids) if avoids else None


def conclusion(moves: Moves, substitute: Unit, move: Substitute) -> Step | None:
    """Promotes a substitute, withdraws it or places it anew. None leaves it to start."""
    unit, is_sound = moves.by_id.get(move.unit), _is_sound(moves, substitute)
    if is_sound and (retired := _place_for(moves, substitute, move, unit)):
        return _promoting(moves, substitute, move, retired)
    if unit is None:
        return _withdrawing(moves, substitute, "what it was for has been replaced")
    if is_sound:  # One that is loading its model is worth finishing, even if nothing asks for it.
        return None
    if (request := moves.requests.get(unit.id)) is None:
        return _withdrawing(moves, substitute, "the move was called off")
    if move.newest != moves.set_replica.resolved.revision.generation_hash:
        return _withdrawing(moves, substitute, "an edit of the set may be its fix")
    if not substitute.scheduled:
        return _without_nodes(moves, substitute, move, request)
    for pod in (pod for pod in substitute.pods if pod.spec.node_name in moves.signals.by_node):
        if moves.signals.keeps_out(node := pod.spec.node_name, pod):
            return _withdrawing(
                moves, substitute, f"node {node} has the {moves.signals.by_node[node]}"
            )
    return None


def _is_sound(moves: Moves, substitute: Unit) -> bool:
    is_failing = substitute.in_trouble and not substitute.ready_since
    return substitute.scheduled and not (is_failing or moves.record.is_evicting(substitute.id))


def _place_for(moves: Moves, substitute: Unit, move: Substitute, unit: Unit | None) -> Unit | None:
    """The unit whose place a sound substitute takes now. `unit` is its own, unless that is gone."""
    c = moves.component

    def is_alike(other: Unit) -> bool:
        return other.version == substitute.version or not other.id

    down = [other for other in c.units if not other.ready_since and other.index not in c.spared]
    down.sort(key=lambda other: other.index != move.unit_index)
    if unit is None and substitute.ready_since:
        return next(
            (u for u in down if is_alike(u) or not (c.held and u.version == c.held_version)), None
        )
    if unit is None:
        return next(
            (u for u in down if is_alike(u) and (u.index == move.unit_index or not u.scheduled)),
            None,
        )
    if why_replaced(moves, unit) or (substitute.ready_since and not unit.ready_since):
        return unit
    if not c.is_available(substitute):
        return None
    # While the component is short, a unit that has lost its nodes needs the substitute more.
    lost = (
        u for u in down if moves.is_short and is_alike(u) and not (u.scheduled or u.never_placed)
    )
    return next(lost, unit)


def _without_nodes(
    moves: Moves, substitute: Unit, move: Substitute, request: MoveRequest
) -> Step | None:
    c = moves.component
    if c.repairs_go_first and c.lacks_room_since(substitute):
        return _withdrawing(moves, substitute, "a repair needs room first")
    is_outranked = moves.queued and URGENCY[moves.queued[0].cause] < URGENCY[request.cause]
    if is_outranked or moves.gives_way(request):
        return _withdrawing(moves, substitute, "another move is more urgent")
    if not c.is_stuck(substitute):
        return None
    # A pod's affinity cannot be changed, so other nodes take another substitute.
    wanted = request.avoiding_least(moves.signals) or request.avoiding_all(moves.signals)
    if wanted is None or (
        move.avoids.labelled == wanted.labelled and {*move.avoids.names} <= {*wanted.names}
    ):
        return None
    return _adding(moves, request, wanted)._replace(withdrawn=[substitute])


def _adding(moves: Moves, request: MoveRequest, avoids: AvoidedNodes) -> Step:
    substitute = Substitute(
        unit=request.unit.id,
        unit_index=request.unit.index or 0,
        cause=request.cause,
        generation=_generation_of(moves, request.unit),
        newest=moves.set_replica.resolved.revision.generation_hash,
        avoids=avoids,
        added_at=moves.component.now,
    )
    message = f"Starting a substitute for {moves.name(request.unit.index)}: {request.why}"
    return Step(moves.component, substitute=substitute, notice=Notice("Substitute", message))


def _generation_of(moves: Moves, unit: Unit) -> str | None:
    """A move changes no template, except that OnDelete gives every new pod the newest."""
    resolved = moves.set_replica.resolved
    history = resolved.history if resolved.rolls else ()
    alike = [r for r in history if unit_version(r, moves.state.template) == unit.version]
    routed = {pod.metadata.labels.get(labels.ROUTING_REVISION) for pod in unit.pods}
    alike.sort(key=lambda revision: routing_revision_of(revision) not in routed)
    return alike[0].generation_hash if alike else None


def _promoting(moves: Moves, substitute: Unit, move: Substitute, retired: Unit) -> Step:
    request, own = moves.requests.get(move.unit), f"{moves.component.noun} {substitute.index}"
    message = f"Moving {moves.name(move.unit_index)}: its substitute, {own}, takes its place"
    notice = Notice("Move", message, request.cause if request else move.cause)
    if move.unit in moves.by_id and retired.id != move.unit:
        notice = Notice(
            "Substitute",
            f"Substitute {moves.name(substitute.index)} takes the place of one without nodes",
        )
    return Step(moves.component, promotions=[Promotion(substitute, retired)], notice=notice)


def _withdrawing(moves: Moves, substitute: Unit, why: str) -> Step:
    message = f"Withdrawing substitute {moves.name(substitute.index)}: {why}"
    return Step(moves.component, withdrawn=[substitute], notice=Notice("Substitute", message))
