"""One scheduling cycle: the free room, from which each answered request takes its share."""

from collections.abc import Callable, Generator, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from datetime import datetime
from functools import cached_property
from typing import TypeVar

from grove.api.podgang import Shortfall
from grove.plan.core.writes import earliest
from grove.plan.placement.narrowing import IdleRoom, idle_room
from grove.plan.placement.node_cache import NodeCache
from grove.plan.placement.nodes import NodeSnapshot, Reservation
from grove.plan.placement.pod_tree import Assignment, PodTree
from grove.plan.placement.preemption import Rooms
from grove.plan.placement.search import FailedDomains, place, shortfall

Reservations = Mapping[str, Reservation]
"""By pod ID."""

R = TypeVar("R")
Job = Callable[[], None]
Work = Generator[Job | None, None, R]
"""Yields None to let other work run, and a job to have it run off the event loop."""


def computed(function: Callable[[], R]) -> Work[R]:
    """Returns the result of a slow function, or raises its error in the caller."""
    outcome: Future[R] = Future()

    def job() -> None:
        try:
            outcome.set_result(function())
        except Exception as error:
            outcome.set_exception(error)

    yield job
    return outcome.result()


def reservations_for(
    tree: PodTree, assignments: Mapping[str, Assignment]
) -> dict[str, Reservation]:
    pods = ((pod, needs) for pod, needs in tree.all_pods() if pod in assignments)
    return {pod: Reservation(assignments[pod].node, needs.requests) for pod, needs in pods}


class Cycle:
    def __init__(
        self, cache: NodeCache, reservations: Reservations, nominations: Reservations, now: datetime
    ) -> None:
        """A nomination is the room that a deleted pod leaves. Only its replacement may use it."""
        self._cache, self._bound_only = cache, cache.snapshot()
        self.bound, self._used_by_priority = cache.bound(), cache.used_by_priority()
        self._snapshot = self._bound_only.copy()
        self._assumed, assumed_until = cache.assume_unbound(self._snapshot, now)
        self.doomed = {uid for room in self._assumed for uid in room.victims}
        """The UIDs of the pods that are being preempted."""
        self._awaited: dict[int, set[str]] = {}
        """By priority, the nodes of the pods that are yet to be released."""
        self._with_soft: NodeSnapshot | None = None  # Also counts soft reservations.
        # Many gangs are alike, and what did not fit earlier in the cycle does not fit later.
        self._shortfalls: dict[Hashable, Shortfall] = {}
        self._idle: dict[Hashable, IdleRoom] = {}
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
        self.doomed.update(reservation.victims)
        if reservation.priority is not None and not reservation.until:
            self._awaited.setdefault(reservation.priority, set()).add(reservation.node)
        if nomination := self._nominations.pop(pod, None):
            self._take(nomination, -1)
            if reservation.until:
                reservation = self._nominations[pod] = reservation._replace(until=None)
        self._take(reservation)

    def find(
        self,
        options: Sequence[PodTree],
        failed: FailedDomains,
        vacated: Sequence[Reservation] = (),
        kept: Sequence[Reservation] = (),
    ) -> dict[str, Assignment] | None:
        """Returns assignments for the first option that fits.

        `vacated` room counts as free, and `kept` room as taken.
        """
        if not vacated and self.key_of(options[-1]) in self._shortfalls:
            return None
        attempts = [(options[0], self._with_soft), *((tree, self._snapshot) for tree in options)]
        rooms = ((t, self._open_to(t, room, vacated, kept)) for t, room in attempts if room)
        return next(filter(None, (place(tree, room, failed) for tree, room in rooms)), None)

    def lasting_shortfall(self, tree: PodTree, level_names: Mapping[str, str]) -> Shortfall | None:
        """What the tree lacks even once terminating pods are gone and nothing is reserved."""
        room = self.lasting
        return None if place(tree, room) else shortfall(tree, room, level_names)

    @cached_property
    def lasting(self) -> NodeSnapshot:
        """What is free once terminating pods are gone, if nothing is reserved."""
        return _freed(self._bound_only, self._terminating)

    def explain(self, tree: PodTree, level_names: Mapping[str, str]) -> Shortfall:
        if (key := self.key_of(tree)) not in self._shortfalls:
            snapshot = self._open_to(tree, self._snapshot)
            self._shortfalls[key] = shortfall(tree, snapshot, level_names, self._bound_only)
        return self._shortfalls[key]

    def idle_room(self, tree: PodTree) -> IdleRoom:
        if (key := self.key_of(tree)) not in self._idle:
            self._idle[key] = idle_room(tree, self._open_to(tree, self._snapshot))
        return self._idle[key]

    def set_aside(
        self, tree: PodTree, priority: int | None, kept: Sequence[Reservation] = ()
    ) -> bool:
        """Reserves room for this cycle, if the tree fits once terminating pods are gone.

        Otherwise smaller gangs from further back would take each node as it came free. `priority`
        is None for pods that could not be released then.
        """
        if (key := (self.key_of(tree), bool(kept))) in self._unfit_after_terminations:
            return False
        room = self._open_to(tree, self._after_terminations or self._snapshot, kept=kept)
        if (assignments := place(tree, room)) is None:
            self._unfit_after_terminations.add(key)
            return False
        for pod, reservation in reservations_for(tree, assignments).items():
            self.reserve(pod, reservation._replace(priority=priority))
        return True

    def is_awaited_above(self, priority: int, tree: PodTree) -> bool:
        """Whether gated pods of a higher priority are to get a node that the tree could use."""
        index = self._snapshot.index
        names = (
            name for above, nodes in self._awaited.items() if above > priority for name in nodes
        )
        nodes = [index.positions[name] for name in names if name in index.positions]
        return any(index.admitting(need.filter)[node] for need in tree.needs for node in nodes)

    def rooms_above(
        self, priority: int, tree: PodTree, kept: Sequence[Reservation]
    ) -> Rooms | None:
        """The room that a preemptor sees. None if no lower priority has any."""
        own = dict(tree.all_pods())
        others = (*self._assumed, *(room for p, room in self._nominations.items() if p not in own))
        lower = [room for room in others if room.priority is not None and room.priority < priority]
        if not lower and min(self._used_by_priority, default=priority) >= priority:
            return None
        snapshots = self._snapshot, self._after_terminations or self._snapshot
        now, later = (self._open_to(tree, snapshot, lower, kept) for snapshot in snapshots)
        return Rooms(now, later, self._bound_only)

    def without_pods_below(self, priority: int, tree: PodTree, room: NodeSnapshot) -> NodeSnapshot:
        """Frees what lower priorities have of the tree's resources, without reading each pod."""
        room, positions = room.copy(), room.index.positions
        for used in (used for below, used in self._used_by_priority.items() if below < priority):
            sums = [
                (positions[node], amounts) for node, amounts in used.items() if node in positions
            ]
            for resource in tree.totals:
                free = room.free(resource)
                for node, amounts in sums:
                    free[node] += amounts.get(resource, 0)
        return room

    def has_changed(self, nodes: Iterable[str]) -> bool:
        return self._cache.has_changed(self._bound_only, nodes)

    def key_of(self, tree: PodTree) -> Hashable:
        """A key that is equal for trees that fit the same room."""
        return tree.signature, self._own_nominations(tree)

    def _own_nominations(self, tree: PodTree) -> tuple[Reservation, ...]:
        return tuple(filter(None, (self._nominations.get(pod) for pod, _ in tree.all_pods())))

    def _open_to(
        self,
        tree: PodTree,
        snapshot: NodeSnapshot,
        vacated: Sequence[Reservation] = (),
        kept: Sequence[Reservation] = (),
    ) -> NodeSnapshot:
        return _freed(_freed(snapshot, [*self._own_nominations(tree), *vacated]), kept, -1)

    def _take(self, reservation: Reservation, count: int = 1) -> None:
        if reservation.until and self._with_soft is None:
            self._with_soft = self._snapshot.copy()
        firm = () if reservation.until else (self._snapshot, self._after_terminations)
        for snapshot in filter(None, (self._with_soft, *firm)):
            snapshot.vacate([reservation], -count)


def _freed(snapshot: NodeSnapshot, rooms: Sequence[Reservation], count: int = 1) -> NodeSnapshot:
    snapshot = snapshot.copy() if rooms else snapshot
    snapshot.vacate(rooms, count)
    return snapshot
