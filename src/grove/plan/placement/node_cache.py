"""The cache of nodes and of the pods on them, which informers update."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from itertools import compress
from typing import NamedTuple

from grove.api import labels
from grove.api.config import DEFAULT_SCHEDULER
from grove.api.core import FINAL_PHASES, ForeignPod, Pod
from grove.plan.core.writes import earliest
from grove.plan.placement.nodes import NOTHING, BoundPod, NodeIndex, NodeSnapshot, Reservation
from grove.plan.placement.pod_tree import record_of
from grove.plan.placement.requirements import (
    NodeInfo,
    PodRequirements,
    requirements_of,
    usage_of,
)

_OVERDUE = timedelta(minutes=1)
"""A pod that outlasts its grace period by this much may stay for good."""
_UNSCHEDULABLE_ASSUMED_FOR = timedelta(seconds=30)
"""Three times kube-scheduler's longest backoff."""


class _UnboundPod(NamedTuple):
    requirements: PodRequirements
    pin: tuple[str, str] | None
    planned_node: str | None
    unschedulable: bool
    priority: int
    victims: tuple[str, ...] | None
    """Set if its gang preempts, which ties it to its planned node."""


class Assumed(NamedTuple):
    rooms: list[Reservation]
    until: datetime | None
    """When the next of the pods loses its room."""


class NodeCache:
    """Sums what pods use of each node. Its setters return whether a waiting gang might now fit."""

    def __init__(self) -> None:
        self._nodes: dict[str, NodeInfo] = {}
        self._devices: dict[str, Mapping[str, int]] = {}
        self._index: NodeIndex | None = None
        self._bound: dict[Hashable, BoundPod] = {}
        self._released: dict[Hashable, _UnboundPod] = {}
        self._used: dict[str, Mapping[str, int]] = {}
        self._used_at: dict[int, dict[str, Mapping[str, int]]] = {}  # Live pods, by priority.
        self._terminating: dict[Hashable, BoundPod] = {}
        self._unbound: Counter[_UnboundPod] = Counter()
        self._assumed_since: dict[tuple[_UnboundPod, int], datetime] = {}

    def labels_of(self, node: str) -> Mapping[str, str] | None:
        return self._nodes[node].labels if node in self._nodes else None

    def set_node(self, name: str, info: NodeInfo | None) -> bool:
        if self._nodes.get(name) == info:
            return False
        self._nodes.pop(name, None)
        self._nodes.update({name: info} if info else {})
        self._index = None
        return True

    def set_devices(self, node: str, devices: Mapping[str, int]) -> None:
        """`devices` are the extended resources that DRA provides on the node."""
        if self._devices.pop(node, NOTHING) != devices:
            self._index = None
        self._devices.update({node: devices} if devices else {})

    def set_pod(self, pod: Pod | ForeignPod, *, gone: bool = False, foreign: bool = False) -> bool:
        own = pod if isinstance(pod, Pod) and not foreign else None
        # A pod whose label is edited is in both caches for a moment.
        key = (pod.metadata.uid,) if own else pod.metadata.uid
        old = self._bound.pop(key, None) or self._released.pop(key, None)
        new = None if gone else _entry(pod, own)
        if isinstance(new, BoundPod):
            self._bound[key] = new
        elif new:
            self._released[key] = new
        if _counted(old) == _counted(new):
            return False
        self._count(key, old, -1)
        self._count(key, new, 1)
        return old is not None

    def terminating(self, now: datetime) -> list[BoundPod]:
        return [p for p in self._terminating.values() if p.overdue_at and now < p.overdue_at]

    def bound(self) -> list[BoundPod]:
        return list(self._bound.values())

    def used_by_priority(self) -> dict[int, Mapping[str, Mapping[str, int]]]:
        """What the pods of each priority use of each node, without those that are terminating."""
        return {priority: dict(used) for priority, used in self._used_at.items()}

    def has_changed(self, snapshot: NodeSnapshot, nodes: Iterable[str]) -> bool:
        """Whether a pod on one of the nodes has come, gone or begun to terminate since then."""
        return any(self._used.get(node, NOTHING) is not snapshot.used_on(node) for node in nodes)

    def snapshot(self) -> NodeSnapshot:
        """Returns what bound pods leave free."""
        devices = self._devices
        self._index = self._index or NodeIndex(
            info.with_devices(devices[name]) if name in devices else info
            for name, info in self._nodes.items()
        )
        return NodeSnapshot(self._index, self._used)

    def assume_unbound(self, snapshot: NodeSnapshot, now: datetime) -> Assumed:
        """Takes room for released pods that the scheduler has yet to bind, since they come first.

        An unschedulable pod keeps its room only briefly, since the scheduler may know a reason that
        Grove does not. One that preempts keeps its node, where its victims may still be.
        """
        rooms, assumed_since = list[Reservation](), {}
        order = sorted(self._unbound, key=lambda pod: (-pod.priority, pod.planned_node is None))
        for entry in sorted(order, key=lambda pod: pod.victims is None):
            count, requests = self._unbound[entry], entry.requirements.requests
            since = self._assumed_since.get((entry, count), now)
            if entry.victims is not None and entry.planned_node:
                room = Reservation(
                    entry.planned_node, requests, None, entry.priority, entry.victims
                )
                snapshot.vacate([room], -count)
                rooms += [room] * count
                continue
            if entry.unschedulable and since + _UNSCHEDULABLE_ASSUMED_FOR <= now:
                assumed = next(_nodes_with_room(snapshot, entry), None) is not None
            else:
                rooms += (taken := list(_assume(snapshot, entry, count)))
                assumed = bool(taken)
            if entry.unschedulable and assumed:
                assumed_since[entry, count] = since
        self._assumed_since = assumed_since
        ends = (since + _UNSCHEDULABLE_ASSUMED_FOR for since in assumed_since.values())
        return Assumed(rooms, earliest(end for end in ends if now < end))

    def _count(self, key: Hashable, entry: BoundPod | _UnboundPod | None, sign: int) -> None:
        if isinstance(entry, _UnboundPod):
            self._unbound[entry] += sign
            if not self._unbound[entry]:
                del self._unbound[entry]
        elif entry is not None:
            _add(self._used, entry, sign)
            self._terminating.pop(key, None)
            if not entry.overdue_at:
                _add(self._used_at.setdefault(entry.priority, {}), entry, sign)
                if not self._used_at[entry.priority]:
                    del self._used_at[entry.priority]
            elif sign > 0:
                self._terminating[key] = entry


def _add(sums: dict[str, Mapping[str, int]], pod: BoundPod, sign: int) -> None:
    """A node's sums are replaced, not changed, since snapshots in use refer to the old ones."""
    used = dict(sums.pop(pod.node, NOTHING))
    for name, amount in pod.requests:
        used[name] = used.get(name, 0) + amount * sign
    if used["pods"]:
        sums[pod.node] = {name: amount for name, amount in used.items() if amount}


def _counted(entry: BoundPod | _UnboundPod | None) -> Hashable:
    if isinstance(entry, BoundPod):
        return entry.node, entry.requests, entry.overdue_at, entry.priority
    return entry


def takes_room(pod: Pod) -> bool:
    """Whether the cache counts a live pod.

    It counts an unbound one only for kube-scheduler, which may have any name if Grove placed the
    pod. Another scheduler may keep a pod waiting for a queue, however much is free.
    """
    is_placed = labels.PLACEMENT in pod.metadata.annotations and not record_of(pod).may_queue
    is_next = is_placed or pod.spec.scheduler_name == DEFAULT_SCHEDULER
    return pod.scheduled or (is_next and not pod.gated)


def _entry(pod: Pod | ForeignPod, own: Pod | None) -> BoundPod | _UnboundPod | None:
    if pod.status.phase in FINAL_PHASES:
        return None
    if pod.spec.node_name:
        deadline = pod.metadata.deletion_timestamp
        return BoundPod(
            pod.spec.node_name, usage_of(pod), deadline and deadline + _OVERDUE, pod, own
        )
    if own is None or own.spec.scheduling_gates or own.metadata.terminating or not takes_room(own):
        return None
    record, requirements = record_of(own), requirements_of(own.spec)
    pin = next(reversed(record.required.items()), None)
    victims = None if record.victims is None else tuple(record.victims)
    return _UnboundPod(
        requirements, pin, record.node, own.unschedulable, own.spec.priority, victims
    )


def _assume(snapshot: NodeSnapshot, pods: _UnboundPod, count: int) -> Iterator[Reservation]:
    """Takes room for up to `count` like pods."""
    requests = pods.requirements.requests
    for node in _nodes_with_room(snapshot, pods):
        assumed = min(count, snapshot.fitting(node, requests))
        snapshot.take(node, requests, assumed)
        room = Reservation(snapshot.index.all[node].name, requests, priority=pods.priority)
        yield from [room] * assumed
        if not (count := count - assumed):
            break


def _nodes_with_room(snapshot: NodeSnapshot, pods: _UnboundPod) -> Iterator[int]:
    planned = snapshot.index.positions.get(pods.planned_node or "")
    if planned is not None and snapshot.fitting(planned, pods.requirements.requests):
        yield planned
    near = snapshot.within(*pods.pin) if pods.pin else snapshot
    for info in compress(near.index.all, near.slots(pods.requirements)):
        yield snapshot.index.positions[info.name]
