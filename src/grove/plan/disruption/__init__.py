"""Keeps whole units serving through evictions and node maintenance.

1. `admission` grants an eviction within the component's budget, or refuses it, and records which.
2. `requests` finds the units that must move: for a refused eviction, a node's signal or a user.
3. `substitutes` gives each an extra unit, as an update does, and promotes that once it serves.
4. `replacements` recreates an instance that has lost a rank to an eviction.
5. `recreations` does the same, within a budget, for units that have lost their ComputeDomain.
6. `report` says what the moves wait for.

No plan is stored beyond the substitutes themselves, so each step is chosen from what exists."""

from datetime import datetime

from grove.api import labels
from grove.plan.core.disruptions import LIFETIME, Disruptions
from grove.plan.core.keys import kind_of
from grove.plan.core.writes import Update, Write, annotating, earliest
from grove.plan.disruption import recreations
from grove.plan.disruption.observe import Moves
from grove.plan.disruption.replacements import replacements
from grove.plan.disruption.requests import stands
from grove.plan.disruption.substitutes import addition, conclusion
from grove.plan.rollout.records import surge_writes


def next_writes(moves: Moves) -> list[Write]:
    """Each of these causes another reconcile, which takes the next step."""
    conclusions = (conclusion(moves, *entry) for entry in moves.substitutes)
    if step := next(filter(None, conclusions), None):
        return list(surge_writes(moves.set_replica, moves.state, step))
    if writes := list(replacements(moves)) or list(recreations.grants(moves)):
        return writes
    if step := addition(moves):
        return list(surge_writes(moves.set_replica, moves.state, step))
    live, annotation = moves.state.live, _still_needed(moves).annotation
    if live.metadata.annotations.get(labels.DISRUPTIONS) == annotation[labels.DISRUPTIONS]:
        return []
    return [Update(kind_of(live), live.metadata, annotating(annotation))]


def requeue_at(moves: Moves) -> datetime | None:
    c, entries = moves.component, (*moves.record.granted.values(), *moves.record.refused.values())
    times = [moves.evictions_end_at, *(entry.at + LIFETIME for entry in entries)]
    times += [c.requeue_at] if moves.requests or moves.lost or c.substitutes else []
    return earliest(time for time in times if time and time > c.now)


def _still_needed(moves: Moves) -> Disruptions:
    """A grant outlasts its unit while units are down, for operator replicas whose caches lag.

    The newest stay for good, one for each unit that is down.
    """
    c, known = moves.component, moves.by_id
    granted, refused = moves.record.granted, moves.record.refused
    down = max(0, moves.in_service - c.available)
    spent = sorted(granted.keys() - known.keys(), key=lambda unit: (granted[unit].at, unit))
    kept = {
        unit
        for unit, grant in granted.items()
        if (down or unit in known) and c.now < grant.at + LIFETIME
    }
    kept.update(spent[::-1][:down])
    if moves.budget:  # The replacement of such an instance may have to wait for the budget.
        kept.update(unit for unit in granted if unit in known and moves.evicted_from(known[unit]))
    return Disruptions(
        granted={unit: grant for unit, grant in granted.items() if unit in kept},
        refused={
            u: r for u, r in refused.items() if u in known and stands(r, moves.signals, c.now)
        },
    )
