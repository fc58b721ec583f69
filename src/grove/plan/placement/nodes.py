"""Adds up what pods take of each node, one change at a time."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from datetime import datetime, timedelta
from itertools import compress
from typing import NamedTuple

from grove.api.capacity import ForeignPod, Node
from grove.api.config import DEFAULT_SCHEDULER
from grove.api.core import FINAL_PHASES, Pod
from grove.plan.core.writes import earliest
from grove.plan.placement.pod_tree import record_of
from grove.plan.placement.requirements import Amounts, Shape, amounts, requests_of, shape_of
from grove.plan.placement.snapshot import _CORDON, Host, Hosts, Room

_OVERDUE = timedelta(minutes=1)
"""A pod that outlasts its grace period by this much may stay for good."""
_PATIENCE = timedelta(seconds=30)
"""Three times kube-scheduler's longest pause between attempts."""


def host_of(node: Node) -> Host:
    taints = [taint for taint in node.spec.taints if taint.effect != "PreferNoSchedule"]
    taints += [_CORDON] if node.spec.unschedulable else []
    metadata = node.metadata
    return Host(metadata.name, metadata.labels, amounts(node.status.allocatable), tuple(taints))


class Tenant(NamedTuple):
    node: str
    requests: Amounts
    overdue_at: datetime | None
    """Set if it is terminating."""


class _Unbound(NamedTuple):
    shape: Shape
    pin: tuple[str, str] | None
    planned_node: str | None
    refused: bool


class Ledger:
    """Its setters return whether a gang that was refused might now get another answer."""

    def __init__(self) -> None:
        self._nodes: dict[str, Host] = {}
        self._hosts: Hosts | None = None
        self._entries: dict[Hashable, Tenant | _Unbound] = {}
        self._used: dict[str, Mapping[str, int]] = {}
        self._leaving: dict[Hashable, Tenant] = {}
        self._unbound: Counter[_Unbound] = Counter()
        self._seated_since: dict[tuple[_Unbound, int], datetime] = {}

    def labels_of(self, node: str) -> Mapping[str, str] | None:
        return self._nodes[node].labels if node in self._nodes else None

    def set_node(self, name: str, host: Host | None) -> bool:
        if self._nodes.get(name) == host:
            return False
        self._nodes.pop(name, None)
        self._nodes.update({name: host} if host else {})
        self._hosts = None
        return True

    def set_pod(self, pod: Pod | ForeignPod, *, gone: bool = False) -> bool:
        # A pod whose label is edited is in both caches for a moment.
        key = isinstance(pod, Pod), pod.metadata.uid
        old, new = self._entries.pop(key, None), None if gone else _entry(pod)
        if new is not None:
            self._entries[key] = new
        if old == new:
            return False
        self._count(key, old, -1)
        self._count(key, new, 1)
        return old is not None

    def leaving(self, now: datetime) -> list[Tenant]:
        return [
            each for each in self._leaving.values() if each.overdue_at and now < each.overdue_at
        ]

    def room(self) -> Room:
        """What bound pods leave free."""
        self._hosts = self._hosts or Hosts(self._nodes.values())
        return Room(self._hosts, self._used)

    def seat_unbound(self, room: Room, now: datetime) -> datetime | None:
        """Takes room for the pods that the scheduler has already, since they come first.

        But not for long if it has refused them, for it may know a reason that we do not. Returns
        when the next of those loses its room.
        """
        seated_since = {}
        for entry in sorted(self._unbound, key=lambda each: each.planned_node is None):
            count = self._unbound[entry]
            since = self._seated_since.get((entry, count), now)
            if entry.refused and since + _PATIENCE <= now:
                seated = next(_seats(room, entry), None) is not None
            else:
                seated = _seat(room, entry, count)
            if entry.refused and seated:
                seated_since[entry, count] = since
        self._seated_since = seated_since
        return earliest(end for since in seated_since.values() if now < (end := since + _PATIENCE))

    def _count(self, key: Hashable, entry: Tenant | _Unbound | None, sign: int) -> None:
        if isinstance(entry, _Unbound):
            self._unbound[entry] += sign
            if not self._unbound[entry]:
                del self._unbound[entry]
        elif entry is not None:
            # Replaced, not changed: rooms that are in use still refer to the old sums.
            used = Counter(self._used.pop(entry.node, {}))
            used.update({name: amount * sign for name, amount in entry.requests})
            self._used.update({entry.node: +used} if used["pods"] else {})
            self._leaving.pop(key, None)
            if entry.overdue_at and sign > 0:
                self._leaving[key] = entry


def _entry(pod: Pod | ForeignPod) -> Tenant | _Unbound | None:
    if pod.status.phase in FINAL_PHASES:
        return None
    if pod.spec.node_name:
        deadline = pod.metadata.deletion_timestamp
        return Tenant(pod.spec.node_name, requests_of(pod.spec), deadline and deadline + _OVERDUE)
    if not isinstance(pod, Pod) or pod.spec.scheduling_gates or pod.metadata.terminating:
        return None
    if pod.spec.scheduler_name != DEFAULT_SCHEDULER:
        return None  # Another scheduler may keep it waiting for a queue, however much is free.
    record = record_of(pod)
    narrowest = next(reversed(record.required.items()), None)
    return _Unbound(shape_of(pod.spec), narrowest, record.node, pod.unschedulable)


def _seats(room: Room, pods: _Unbound) -> Iterator[int]:
    """The nodes that have room for one of them."""
    planned = room.hosts.positions.get(pods.planned_node or "")
    if planned is not None and room.fitting(planned, pods.shape.requests):
        yield planned
    near = room.within(*pods.pin) if pods.pin else room
    for host in compress(near.hosts.all, near.slots(pods.shape)):
        yield room.hosts.positions[host.name]


def _seat(room: Room, pods: _Unbound, count: int) -> bool:
    """Returns whether any found room."""
    left = count
    for node in _seats(room, pods):
        seated = min(left, room.fitting(node, pods.shape.requests))
        room.take(node, pods.shape.requests, seated)
        if not (left := left - seated):
            break
    return left < count
