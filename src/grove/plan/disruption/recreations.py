"""Recreates the units that have lost their ComputeDomain, as many at a time as a budget allows.

A unit that serves first gets a grant, as for an eviction. If the budget can never spare a unit,
`Moves.requests` asks for a substitute instead. Units that share a channel can only go together, so
none of them goes until the budgets can spare them all."""

from collections.abc import Iterator

from grove.plan.core.disruptions import Grant
from grove.plan.core.keys import kind_of
from grove.plan.core.writes import Update, annotating
from grove.plan.disruption.observe import Moves, Sharers
from grove.plan.rollout.units import Unit


def grants(moves: Moves) -> Iterator[Update]:
    if not moves.awaiting_budget:
        return
    # Every component shares out all the budgets alike, and writes its own grants.
    spare, due = {each: _spare(each) for each in moves.siblings}, list[Unit]()
    waiting = (moves.sharing[u.id] for each in moves.siblings for u in each.awaiting_budget)
    for sharers in dict.fromkeys(waiting):
        needs = {each: _without_grant(each, units) for each, units in sharers.serving.items()}
        if all(len(needs[m]) <= spare[m] and _has_turn(m, sharers, begun=False) for m in needs):
            spare |= {each: spare[each] - len(units) for each, units in needs.items()}
            due += needs.get(moves, ())
    if due:
        record = moves.record.granting({unit.id: Grant(at=moves.component.now) for unit in due})
        live = moves.state.live
        yield Update(kind_of(live), live.metadata, annotating(record.annotation))


def is_due(moves: Moves, unit: Unit) -> bool:
    if unit.id not in moves.lost:
        return False
    sharers = moves.sharing[unit.id]
    if not sharers.serving:
        return not unit.ready_since or sharers.is_shared
    return all(
        not _without_grant(each, units)
        and _spare(each) >= 0
        and _has_turn(each, sharers, begun=True)
        for each, units in sharers.serving.items()
    )


def exceeded_budget(sharers: Sharers) -> tuple[Moves, int] | None:
    """A component whose budget can never spare the sharers, and how many units would be down."""
    for moves, serving in sharers.serving.items() if sharers.is_shared else ():
        down = sum(unit.id in moves.counted for unit in sharers.units[moves])
        if sharers.holds_up_a_peer:  # The units that are down may be waiting for the channel.
            down = len(serving) + max(0, moves.in_service - moves.component.available)
        if down > moves.in_service - moves.fewest_available:
            return moves, down
    return None


def _without_grant(moves: Moves, units: list[Unit]) -> list[Unit]:
    return [unit for unit in units if unit.id not in moves.record.granted]


def _spare(moves: Moves) -> int:
    """How many more units may go down. One with a grant counts as down."""
    c = moves.component
    serving = sum(c.is_available(u) and u.id not in moves.record.granted for u in c.units)
    return serving - moves.fewest_available


def _has_turn(moves: Moves, sharers: Sharers, *, begun: bool) -> bool:
    """An update spends the same budget. Like one, this takes one set replica at a time.

    A disruption budget is the exception, since it holds for each set replica on its own.
    """
    c, resolved, own = moves.component, moves.set_replica.resolved, moves.set_replica.replica
    # An update cannot end while its new pods wait for the channel.
    if c.opened and c.due and not (resolved.paused or sharers.holds_up_a_peer):
        return False
    # Two set replicas may get grants at the same moment. The lower one then goes first.
    rivals = (n for n in moves.replicas_with_grants if (n < own if begun else n != own))
    return moves.budget is not None or next(rivals, None) is None
