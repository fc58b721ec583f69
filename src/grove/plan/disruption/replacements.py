"""Replaces units without a substitute. Their successors may need the nodes that they give up."""

from collections.abc import Iterator

from grove.api import kinds
from grove.plan.core import incarnations
from grove.plan.core.surge import MoveCause, surge_of
from grove.plan.core.writes import Delete, Notice, Update, Write, annotating
from grove.plan.disruption import recreations
from grove.plan.disruption.observe import Moves
from grove.plan.model.replicas import CliqueState
from grove.plan.rollout.units import Unit

_CRASH_LOOP = 3
"""Restarts. After fewer, a pod may well come back, and its successor may find no room."""


def replacements(moves: Moves) -> Iterator[Write]:
    for unit in moves.by_id.values():
        if not (found := why_replaced(moves, unit)):
            continue
        if isinstance(moves.state, CliqueState):
            yield Delete(kinds.POD, unit.pods[0].metadata, if_unchanged=True)
            continue
        (cause, why), replica = found, moves.state.replica_cliques(unit.index or 0)
        patch = annotating(incarnations.annotation(replica.next_incarnation))
        notice = Notice("Move", f"Moving {moves.name(unit.index)}: {why}", cause)
        yield Update(kinds.CLIQUE, replica.cliques[0].metadata, patch, notice=notice)


def why_replaced(moves: Moves, unit: Unit) -> tuple[MoveCause, str] | None:
    if evicted := moves.evicted_from(unit):
        # An engine's ranks may look ready again, although the new one has not joined them.
        is_counted = unit.ready_since and unit.index not in surge_of(moves.state.live).indices
        must_wait = is_counted and (moves.is_short or not moves.budget)
        return None if must_wait else (MoveCause.EVICTION, f"pod {evicted} was evicted")
    if recreations.is_due(moves, unit):
        return MoveCause.LOST_DOMAIN, moves.lost[unit.id]
    request = moves.requests.get(unit.id)
    if request is None or unit.ready_since:
        return None
    for pod in (
        p for p in unit.pods if p.live and not p.ready and p.spec.node_name in request.nodes
    ):
        is_broken = any(c.restart_count >= _CRASH_LOOP and not c.ready for c in pod.containers)
        if is_broken and moves.signals.keeps_out(pod.spec.node_name, pod):
            return request.cause, request.why
    return None
