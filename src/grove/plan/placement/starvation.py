"""Keeps room for the first gang in the queue while it comes free, so that it is not starved.

Nothing says when a pod will end, so its age stands in: a gang waits only for young pods. The longer
it has waited, the older they may be. A stream of pods that do end therefore gives way in time,
and no room stays idle for long beside pods that run for good."""

from collections.abc import Hashable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from grove.plan.core.keys import GangKey, set_key_of
from grove.plan.placement.cycle import Cycle, Work, computed, reservations_for
from grove.plan.placement.nodes import BoundPod, NodeSnapshot, Reservation
from grove.plan.placement.pod_tree import Assignment, PodTree
from grove.plan.placement.requests import PlacementRequest
from grove.plan.placement.requirements import is_device
from grove.plan.placement.victims import Victim, choose, cost_of

_STARVING_AFTER = timedelta(minutes=1)
_YOUNG_AT_LEAST, _YOUNG_AT_MOST = timedelta(minutes=10), timedelta(hours=6)
"""Between these, a pod is young for half as long as the gang has waited."""
_REPLANNED_AFTER = timedelta(seconds=30)
_MAX_SHAPES = 16
"""How many unlike gangs are tried in one cycle."""


class _Target(NamedTuple):
    room: Sequence[Reservation]
    until: datetime


class Head(NamedTuple):
    """A gang for which room is kept."""

    gang: GangKey
    name: str
    room: Sequence[Reservation]
    until: datetime
    """When its room is chosen again."""


class HeadOfLine:
    def __init__(self) -> None:
        self._heads: dict[Hashable, Head] = {}
        self._tried: set[Hashable] = set()
        self._targets: dict[tuple[GangKey, Hashable], _Target] = {}

    @property
    def heads(self) -> list[Head]:
        return list(self._heads.values())

    @property
    def kept(self) -> list[Reservation]:
        return [room for head in self._heads.values() for room in head.room]

    def begin_cycle(self, now: datetime) -> None:
        self._heads, self._tried = {}, set()
        self._targets = {key: found for key, found in self._targets.items() if now < found.until}

    def consider(
        self, gang: GangKey, request: PlacementRequest, cycle: Cycle, now: datetime
    ) -> Work[None]:
        """Keeps room for a request that does not fit, if it is the first for its kind of node."""
        tree, waited = request.options[-1], now - (request.waiting_since or now)
        pool, key = _pool_of(tree), (gang, tree.signature)
        is_tried = tree.signature in self._tried or len(self._tried) >= _MAX_SHAPES
        if waited < _STARVING_AFTER or is_tried or pool in self._heads:
            return
        self._tried.add(tree.signature)
        if key not in self._targets:
            oldest = now - min(max(_YOUNG_AT_LEAST, waited / 2), _YOUNG_AT_MOST)
            search = partial(_nearest, request, gang, cycle.lasting.copy(), cycle.bound, oldest)
            found = yield from computed(search)
            room = list(reservations_for(tree, found).values()) if found else []
            self._targets[key] = _Target(room, now + _REPLANNED_AFTER)
        if (target := self._targets[key]).room:
            self._heads[pool] = Head(gang, request.gang_name, *target)


def _pool_of(tree: PodTree) -> Hashable:
    """A key that is equal for gangs that want the same devices on the same nodes."""
    devices = frozenset(filter(is_device, tree.totals))
    return devices, frozenset(n.filter for n in tree.needs if n.wants_devices or not devices)


def _nearest(
    request: PlacementRequest,
    gang: GangKey,
    room: NodeSnapshot,
    bound: Sequence[BoundPod],
    oldest: datetime,
) -> Mapping[str, Assignment] | None:
    """Where the minimum fits once the fewest young pods of other sets have ended.

    Pods that the gang can then preempt count for nothing, however old they are.
    """
    preemptor, victims, cost = request.preemptor, [], cost_of()
    for pod in bound:
        if pod.overdue_at or (pod.own and set_key_of(pod.own) == gang.set_replica.parent_key):
            continue
        if preemptor and pod.priority < preemptor.priority:
            victims.append(Victim([pod], 0))
        elif (pod.pod.status.start_time or oldest) >= oldest:
            victims.append(Victim([pod], cost))
    choice = choose(request.options[-1], room, victims)
    # If only preemption is missing, something prevents it, and waiting would not help.
    if choice is None or (choice.victims and not any(victim.cost for victim in choice.victims)):
        return None
    return choice.assignments
