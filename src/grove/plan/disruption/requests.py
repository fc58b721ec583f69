"""Finds the units of a component that must move, and the nodes that their substitutes avoid."""

import itertools
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from grove.plan.core.disruptions import LIFETIME, Disruptions, Refusal
from grove.plan.core.surge import AvoidedNodes, MoveCause
from grove.plan.disruption.nodes import NodeSignals
from grove.plan.model.resolved import ResolvedSet
from grove.plan.rollout.components import Component
from grove.plan.rollout.units import Unit

_MOST_NAMED = 64
"""Nodes in the affinity of one substitute. Each pod has a copy of it."""
URGENCY = {cause: rank for rank, cause in enumerate(MoveCause)}


class MoveRequest(NamedTuple):
    unit: Unit
    cause: MoveCause
    nodes: tuple[str, ...]
    """The nodes that the unit is to leave."""
    why: str

    def avoiding_all(self, signals: NodeSignals) -> AvoidedNodes:
        """Keeps a substitute off every node with a signal, from which it would move again."""
        others = (n for n in signals.open_to(self.unit.pods) if not signals.is_labelled(n))
        names = dict.fromkeys(itertools.chain(self.nodes, others))
        return AvoidedNodes(names=tuple(names)[:_MOST_NAMED], labelled=True)

    def avoiding_least(self, signals: NodeSignals) -> AvoidedNodes | None:
        """For when that leaves no room. None if it would open no node, or the move can wait.

        A driver upgrade may have queued every node, and drain them one at a time.
        """
        needed = self.nodes[:_MOST_NAMED] if self.cause is MoveCause.EVICTION else ()
        is_wider = needed != self.nodes or any(
            n not in needed for n in signals.open_to(self.unit.pods)
        )
        return (
            AvoidedNodes(names=needed)
            if is_wider and self.cause is not MoveCause.NODE_SIGNAL
            else None
        )


def move_requests(
    resolved: ResolvedSet, c: Component, record: Disruptions, signals: NodeSignals
) -> dict[str, MoveRequest]:
    """By the ID of the unit, the most urgent first."""
    has_budget = resolved.budget_of(c.template) is not None

    def requests_of(unit: Unit) -> Iterator[MoveRequest]:
        bound = [pod for pod in unit.pods if pod.live and pod.scheduled]
        nodes = tuple(sorted({pod.spec.node_name for pod in bound}))
        refusal = record.refused.get(unit.id) if has_budget and unit.ready_since else None
        if refusal and stands(refusal, signals, c.now):
            why = f"an eviction from node {refusal.nodes[0]} waits"
            yield MoveRequest(unit, MoveCause.EVICTION, refusal.nodes, why)
        if any(pod.metadata.name in resolved.pods_to_move for pod in bound):
            yield MoveRequest(unit, MoveCause.REQUEST, nodes, "a user has asked for it")
        if has_budget and (marked := tuple(node for node in nodes if node in signals.by_node)):
            why = f"node {marked[0]} has the {signals.by_node[marked[0]]}"
            yield MoveRequest(unit, MoveCause.NODE_SIGNAL, marked, why)

    is_open = resolved.pods_to_move or signals.by_node
    units = (unit for unit in c.units if is_open or unit.id in record.refused)
    found = filter(None, (next(requests_of(unit), None) for unit in units))
    ordered = sorted(found, key=lambda r: (URGENCY[r.cause], r.unit.index or 0))
    return {request.unit.id: request for request in ordered}


def stands(refusal: Refusal, signals: NodeSignals, now: datetime) -> bool:
    """A drainer that has run out of patience leaves its node cordoned, and will be back."""
    return now < refusal.at + LIFETIME or any(map(signals.is_cordoned, refusal.nodes))
