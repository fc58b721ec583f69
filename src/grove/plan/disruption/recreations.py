"""Recreates the units that have lost their ComputeDomain, as many at a time as a budget allows.

A unit that serves first gets a grant, as for an eviction. If the budget can never spare a unit,
`Moves.requests` asks for a substitute instead. Units that share a channel can only go together, so
the others follow the first, whatever the budget."""

from collections.abc import Iterator

from grove.plan.core.disruptions import Grant
from grove.plan.core.keys import kind_of
from grove.plan.core.writes import Update, annotating
from grove.plan.disruption.observe import Moves
from grove.plan.rollout.units import Unit


def grants(moves: Moves) -> Iterator[Update]:
    waiting = [unit for unit in moves.awaiting_budget if unit.id not in moves.record.granted]
    due = waiting[: max(0, _spare(moves))] if waiting and _has_turn(moves, begun=False) else []
    if due:
        record = moves.record.granting({unit.id: Grant(at=moves.component.now) for unit in due})
        live = moves.state.live
        yield Update(kind_of(live), live.metadata, annotating(record.annotation))


def is_due(moves: Moves, unit: Unit) -> bool:
    if unit.id not in moves.lost:
        return False
    if not unit.ready_since or any(map(moves.holds_up_a_peer, unit.pods)):
        return True
    return unit.id in moves.record.granted and _spare(moves) >= 0 and _has_turn(moves, begun=True)


def _spare(moves: Moves) -> int:
    """How many more units may go down. One with a grant counts as down."""
    c = moves.component
    serving = sum(c.is_available(u) and u.id not in moves.record.granted for u in c.units)
    return serving - moves.fewest_available


def _has_turn(moves: Moves, *, begun: bool) -> bool:
    """An update spends the same budget. Like one, this takes one set replica at a time.

    A disruption budget is the exception, since it holds for each set replica on its own.
    """
    c, resolved, own = moves.component, moves.set_replica.resolved, moves.set_replica.replica
    if c.opened and c.due and not resolved.paused:
        return False
    # Two set replicas may get grants at the same moment. The lower one then goes first.
    rivals = (n for n in moves.replicas_with_grants if (n < own if begun else n != own))
    return moves.budget is not None or next(rivals, None) is None
