"""Adds up what pods take of each node, one change at a time."""

from collections import Counter
from collections.abc import Hashable, Mapping
from datetime import datetime, timedelta
from itertools import compress
from typing import NamedTuple

from grove.api.capacity import ForeignPod
from grove.api.config import DEFAULT_SCHEDULER
from grove.api.core import FINAL_PHASES, Pod
from grove.plan.placement.hosts import Host, Hosts
from grove.plan.placement.pins import record_of
from grove.plan.placement.room import Room
from grove.plan.placement.shapes import Amounts, Shape, requests_of, shape_of

_OVERDUE = timedelta(minutes=1)
"""A pod that outlasts its grace period by this much may stay for good."""


class Tenant(NamedTuple):
    node: str
    requests: Amounts
    leaves_at: datetime | None


class _Unbound(NamedTuple):
    shape: Shape
    planned_node: str | None


class Ledger:
    """Its methods return whether the change may have made room."""

    def __init__(self) -> None:
        self._nodes: dict[str, Host] = {}
        self._hosts: Hosts | None = None
        self._entries: dict[Hashable, Tenant | _Unbound] = {}
        self._used: dict[str, Mapping[str, int]] = {}
        self._leaving: dict[Hashable, Tenant] = {}
        self._unbound: Counter[_Unbound] = Counter()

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
        if isinstance(old, _Unbound) and isinstance(new, Tenant):
            return new.node != old.planned_node
        return old is not None

    def leaving(self, now: datetime) -> list[Tenant]:
        tenants = self._leaving.values()
        return [each for each in tenants if each.leaves_at and now < each.leaves_at + _OVERDUE]

    def room(self) -> Room:
        """What is left once the pods that the scheduler has already have found their nodes."""
        hosts = self._hosts = self._hosts or Hosts(self._nodes.values())
        room, adrift = Room(hosts, self._used), Counter[Shape]()
        for (shape, planned), count in self._unbound.items():
            node = hosts.positions.get(planned or "")
            adrift[shape] += count - (0 if node is None else _seat(room, node, shape, count))
        for shape in +adrift:
            for node in compress(range(len(hosts.all)), room.slots(shape)):
                adrift[shape] -= _seat(room, node, shape, adrift[shape])
                if not adrift[shape]:
                    break
        return room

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
            if entry.leaves_at and sign > 0:
                self._leaving[key] = entry


def _entry(pod: Pod | ForeignPod) -> Tenant | _Unbound | None:
    if pod.status.phase in FINAL_PHASES:
        return None
    if pod.spec.node_name:
        return Tenant(pod.spec.node_name, requests_of(pod.spec), pod.metadata.deletion_timestamp)
    if not isinstance(pod, Pod) or pod.spec.scheduling_gates or pod.metadata.terminating:
        return None
    if pod.spec.scheduler_name != DEFAULT_SCHEDULER:
        return None  # Another scheduler may keep it waiting for a queue, however much is free.
    return _Unbound(shape_of(pod.spec), record_of(pod).node)


def _seat(room: Room, node: int, shape: Shape, most: int) -> int:
    seated = min(most, room.fitting(node, shape.requests))
    room.take(node, shape.requests, seated)
    return seated
