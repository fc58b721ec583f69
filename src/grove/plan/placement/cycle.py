"""The room during one cycle of answers."""

from collections.abc import Hashable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from grove.api.podgang import Shortfall
from grove.plan.core.writes import earliest
from grove.plan.placement.nodes import NodeCache
from grove.plan.placement.pod_tree import Assignment, PodTree
from grove.plan.placement.requirements import Amounts
from grove.plan.placement.search import Tried, place
from grove.plan.placement.shortfall import shortfall
from grove.plan.placement.snapshot import NodeSnapshot


class Reservation(NamedTuple):
    """Room for a pod that is not released yet."""

    node: str
    requests: Amounts
    until: datetime | None = None
    """Set for a mere earmark, which others avoid if they can: its pod is to follow later."""


class Cycle:
    def __init__(
        self,
        node_cache: NodeCache,
        reservations: Mapping[str, Reservation],
        nominations: Mapping[str, Reservation],
        now: datetime,
    ) -> None:
        """Both are by pod. A nomination is what its predecessor has left, and open only to it."""
        self._unpromised = node_cache.snapshot()
        self._snapshot = self._unpromised.copy()
        patience_ends = node_cache.seat_unbound(self._snapshot, now)
        self._beside_soft_reservations: NodeSnapshot | None = None
        self._after_departures: NodeSnapshot | None = None
        # Many gangs are alike, and what did not fit before will not now.
        self._shortfalls: dict[Hashable, Shortfall] = {}
        self._hopeless: set[Hashable] = set()
        leaving = node_cache.leaving(now)
        self.requeue_at = earliest(
            (patience_ends, *(bound_pod.overdue_at for bound_pod in leaving))
        )
        if leaving:
            self._after_departures = self._snapshot.copy()
            for bound_pod in leaving:
                _take(self._after_departures, Reservation(bound_pod.node, bound_pod.requests), -1)
        self._nominations = dict(nominations)
        for nomination in nominations.values():
            self._take(nomination)
        for pod, reservation in reservations.items():
            self.reserve(pod, reservation)

    @property
    def has_departures(self) -> bool:
        return self._after_departures is not None

    def reserve(self, pod: str, reservation: Reservation) -> None:
        """It takes the place of the pod's nomination. An earmark is then as firm as that was."""
        if nomination := self._nominations.pop(pod, None):
            self._take(nomination, -1)
            if reservation.until:
                reservation = self._nominations[pod] = reservation._replace(until=None)
        self._take(reservation)

    def find(self, options: Sequence[PodTree], tried: Tried) -> dict[str, Assignment] | None:
        """Assignments for the first option that fits."""
        if self._likeness(options[-1]) in self._shortfalls:
            return None
        attempts = [
            (options[0], self._beside_soft_reservations),
            *((each, self._snapshot) for each in options),
        ]
        found = (
            place(tree, self._open_to(tree, snapshot), tried)
            for tree, snapshot in attempts
            if snapshot
        )
        return next(filter(None, found), None)

    def explain(self, tree: PodTree, level_names: Mapping[str, str]) -> Shortfall:
        if (likeness := self._likeness(tree)) not in self._shortfalls:
            snapshot = self._open_to(tree, self._snapshot)
            self._shortfalls[likeness] = shortfall(tree, snapshot, level_names, self._unpromised)
        return self._shortfalls[likeness]

    def set_aside(self, tree: PodTree) -> bool:
        """Keeps room from the rest of this cycle, if the unit fits once terminating pods are gone.

        Smaller gangs from further back would take each node as it came free.
        """
        if (likeness := self._likeness(tree)) in self._hopeless:
            return False
        assignments = place(tree, self._open_to(tree, self._after_departures or self._snapshot))
        if assignments is None:
            self._hopeless.add(likeness)
            return False
        for pod, requirements in tree.everything():
            self.reserve(pod, Reservation(assignments[pod].node, requirements.requests))
        return True

    def _own_nominations(self, tree: PodTree) -> tuple[Reservation, ...]:
        return tuple(
            self._nominations[pod] for pod, _ in tree.everything() if pod in self._nominations
        )

    def _likeness(self, tree: PodTree) -> Hashable:
        return tree.signature, self._own_nominations(tree)

    def _open_to(self, tree: PodTree, snapshot: NodeSnapshot) -> NodeSnapshot:
        if own := self._own_nominations(tree):
            snapshot = snapshot.copy()
            for nomination in own:
                _take(snapshot, nomination, -1)
        return snapshot

    def _take(self, reservation: Reservation, count: int = 1) -> None:
        if reservation.until and self._beside_soft_reservations is None:
            self._beside_soft_reservations = self._snapshot.copy()
        firm = () if reservation.until else (self._snapshot, self._after_departures)
        for snapshot in filter(None, (self._beside_soft_reservations, *firm)):
            _take(snapshot, reservation, count)


def _take(snapshot: NodeSnapshot, reservation: Reservation, count: int) -> None:
    if (position := snapshot.node_index.positions.get(reservation.node)) is not None:
        snapshot.take(position, reservation.requests, count)
