"""One scheduling cycle: the free room, from which each answered request takes its share."""

from collections.abc import Hashable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from grove.api.podgang import Shortfall
from grove.plan.core.writes import earliest
from grove.plan.placement.nodes import NodeCache, NodeSnapshot
from grove.plan.placement.pod_tree import Assignment, PodTree
from grove.plan.placement.requirements import Amounts
from grove.plan.placement.search import FailedDomains, place, shortfall


class Reservation(NamedTuple):
    """Room for a pod that is not released yet."""

    node: str
    requests: Amounts
    until: datetime | None = None
    """Set for a soft reservation: its pod comes later, and others avoid the room if they can."""


Reservations = Mapping[str, Reservation]
"""By pod ID."""


class Cycle:
    def __init__(
        self, cache: NodeCache, reservations: Reservations, nominations: Reservations, now: datetime
    ) -> None:
        """A nomination is the room that a deleted pod leaves. Only its replacement may use it."""
        self._bound_only = cache.snapshot()
        self._snapshot = self._bound_only.copy()
        assumed_until = cache.assume_unbound(self._snapshot, now)
        self._with_soft: NodeSnapshot | None = None  # Also counts soft reservations.
        # Many gangs are alike, and what did not fit earlier in the cycle does not fit later.
        self._shortfalls: dict[Hashable, Shortfall] = {}
        self._unfit_after_terminations: set[Hashable] = set()
        terminating = cache.terminating(now)
        self.requeue_at = earliest((assumed_until, *(pod.overdue_at for pod in terminating)))
        self.has_terminating_pods = bool(terminating)
        self._terminating = [Reservation(bound.node, bound.requests) for bound in terminating]
        self._after_terminations = (
            _freed(self._snapshot, self._terminating) if terminating else None
        )
        self._nominations = dict(nominations)
        for nomination in nominations.values():
            self._take(nomination)
        for pod, reservation in reservations.items():
            self.reserve(pod, reservation)

    def reserve(self, pod: str, reservation: Reservation) -> None:
        """Takes the room. A reservation that replaces the pod's nomination is never soft."""
        if nomination := self._nominations.pop(pod, None):
            self._take(nomination, -1)
            if reservation.until:
                reservation = self._nominations[pod] = reservation._replace(until=None)
        self._take(reservation)

    def find(
        self, options: Sequence[PodTree], failed: FailedDomains, vacated: Sequence[Reservation] = ()
    ) -> dict[str, Assignment] | None:
        """Returns assignments for the first option that fits. `vacated` room counts as free."""
        if not vacated and self._cache_key(options[-1]) in self._shortfalls:
            return None
        attempts = [(options[0], self._with_soft), *((tree, self._snapshot) for tree in options)]
        rooms = ((tree, self._open_to(tree, room, vacated)) for tree, room in attempts if room)
        return next(filter(None, (place(tree, room, failed) for tree, room in rooms)), None)

    def lasting_shortfall(self, tree: PodTree, level_names: Mapping[str, str]) -> Shortfall | None:
        """What the tree lacks even once terminating pods are gone and nothing is reserved."""
        room = self._lasting
        return None if place(tree, room) else shortfall(tree, room, level_names)

    @cached_property
    def _lasting(self) -> NodeSnapshot:
        return _freed(self._bound_only, self._terminating)

    def explain(self, tree: PodTree, level_names: Mapping[str, str]) -> Shortfall:
        if (key := self._cache_key(tree)) not in self._shortfalls:
            snapshot = self._open_to(tree, self._snapshot)
            self._shortfalls[key] = shortfall(tree, snapshot, level_names, self._bound_only)
        return self._shortfalls[key]

    def set_aside(self, tree: PodTree) -> bool:
        """Reserves room for this cycle, if the tree fits once terminating pods are gone.

        Otherwise smaller gangs from further back would take each node as it came free.
        """
        if (key := self._cache_key(tree)) in self._unfit_after_terminations:
            return False
        assignments = place(tree, self._open_to(tree, self._after_terminations or self._snapshot))
        if assignments is None:
            self._unfit_after_terminations.add(key)
            return False
        for pod, requirements in tree.all_pods():
            self.reserve(pod, Reservation(assignments[pod].node, requirements.requests))
        return True

    def _own_nominations(self, tree: PodTree) -> tuple[Reservation, ...]:
        return tuple(filter(None, (self._nominations.get(pod) for pod, _ in tree.all_pods())))

    def _cache_key(self, tree: PodTree) -> Hashable:
        return tree.signature, self._own_nominations(tree)

    def _open_to(
        self, tree: PodTree, snapshot: NodeSnapshot, vacated: Sequence[Reservation] = ()
    ) -> NodeSnapshot:
        return _freed(snapshot, [*self._own_nominations(tree), *vacated])

    def _take(self, reservation: Reservation, count: int = 1) -> None:
        if reservation.until and self._with_soft is None:
            self._with_soft = self._snapshot.copy()
        firm = () if reservation.until else (self._snapshot, self._after_terminations)
        for snapshot in (self._with_soft, *firm):
            _take(snapshot, reservation, count)


def _freed(snapshot: NodeSnapshot, rooms: Sequence[Reservation]) -> NodeSnapshot:
    snapshot = snapshot.copy() if rooms else snapshot
    for room in rooms:
        _take(snapshot, room, -1)
    return snapshot


def _take(snapshot: NodeSnapshot | None, reservation: Reservation, count: int) -> None:
    if snapshot and (position := snapshot.index.positions.get(reservation.node)) is not None:
        snapshot.take(position, reservation.requests, count)
