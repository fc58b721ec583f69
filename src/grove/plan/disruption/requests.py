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

MOST_NAMED = 64
"""Nodes in the affinity of one substitute. Each pod has a copy of it."""
URGENCY = {cause: rank for rank, cause in enumerate(MoveCause)}


class MoveRequest(NamedTuple):
    unit: Unit
    cause: MoveCause
    nodes: tuple[str, ...]
    """The nodes that the unit is to leave."""
    why: str

    def avoiding_all(self, signals: NodeSignals) -> AvoidedNodes | None:
        """Keeps a substitute off every node with a signal, from which it would move again.

        None if there are too many to name, and the move can wait.
        """
        others = (node for node in sorted(signals.by_node) if not signals.is_labelled(node))
        own = (node for node in self.nodes if not signals.is_labelled(node))
        candidates = signals.open_to(self.unit.pods, dict.fromkeys(itertools.chain(own, others)))
        names = tuple(itertools.islice(candidates, MOST_NAMED + 1))
        if len(names) > MOST_NAMED and self.cause is MoveCause.NODE_SIGNAL:
            return None
        return AvoidedNodes(names=names[:MOST_NAMED], labelled=True)

    def avoiding_least(self, signals: NodeSignals) -> AvoidedNodes | None:
        """For when that leaves no room. None if it would open no node, or the move can wait.

        A driver upgrade may have queued every node, and drain them one at a time.
        """
        drained = self.nodes if self.cause is MoveCause.EVICTION else ()
        opened = signals.open_to(self.unit.pods, {*self.nodes, *signals.by_node} - {*drained})
        if self.cause is MoveCause.NODE_SIGNAL or not any(opened):
            return None
        return AvoidedNodes(names=tuple(signals.open_to(self.unit.pods, drained)))


def move_requests(
    resolved: ResolvedSet, c: Component, record: Disruptions, signals: NodeSignals
) -> dict[str, MoveRequest]:
    """By the ID of the unit, the most urgent first."""
    has_budget = resolved.budget_of(c.template) is not None

    def requests_of(unit: Unit) -> Iterator[MoveRequest]:
        bound = [pod for pod in unit.pods if pod.live and pod.scheduled]
        nodes = tuple(sorted({pod.spec.node_name for pod in bound}))
        refusal = record.refused.get(unit.id) if has_budget and unit.ready_since else None
        drained = tuple(node for node in refusal.nodes if node in nodes) if refusal else ()
        if refusal and drained and stands(refusal, signals, c.now):
            why = f"an eviction from node {drained[0]} waits"
            yield MoveRequest(unit, MoveCause.EVICTION, drained, why)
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
