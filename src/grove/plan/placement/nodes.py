"""Adds up what pods take of each node, one change at a time."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from datetime import datetime, timedelta
from itertools import compress
from typing import NamedTuple

from grove.api.config import DEFAULT_SCHEDULER
from grove.api.core import FINAL_PHASES, ForeignPod, Node, Pod
from grove.plan.core.writes import earliest
from grove.plan.placement.pod_tree import record_of
from grove.plan.placement.requirements import (
    Amounts,
    PodRequirements,
    amounts,
    requests_of,
    requirements_of,
)
from grove.plan.placement.snapshot import _CORDON, NodeIndex, NodeInfo, NodeSnapshot

_OVERDUE = timedelta(minutes=1)
"""A pod that outlasts its grace period by this much may stay for good."""
_PATIENCE = timedelta(seconds=30)
"""Three times kube-scheduler's longest pause between attempts."""


def node_info(node: Node) -> NodeInfo:
    taints = [taint for taint in node.spec.taints if taint.effect != "PreferNoSchedule"]
    taints += [_CORDON] if node.spec.unschedulable else []
    metadata = node.metadata
    return NodeInfo(metadata.name, metadata.labels, amounts(node.status.allocatable), tuple(taints))


class BoundPod(NamedTuple):
    node: str
    requests: Amounts
    overdue_at: datetime | None
    """Set if it is terminating."""


class _Unbound(NamedTuple):
    requirements: PodRequirements
    pin: tuple[str, str] | None
    planned_node: str | None
    refused: bool


class NodeCache:
    """Its setters return whether a gang that was refused might now get another answer."""

    def __init__(self) -> None:
        self._nodes: dict[str, NodeInfo] = {}
        self._node_index: NodeIndex | None = None
        self._entries: dict[Hashable, BoundPod | _Unbound] = {}
        self._used: dict[str, Mapping[str, int]] = {}
        self._leaving: dict[Hashable, BoundPod] = {}
        self._unbound: Counter[_Unbound] = Counter()
        self._seated_since: dict[tuple[_Unbound, int], datetime] = {}

    def labels_of(self, node: str) -> Mapping[str, str] | None:
        return self._nodes[node].labels if node in self._nodes else None

    def set_node(self, name: str, info: NodeInfo | None) -> bool:
        if self._nodes.get(name) == info:
            return False
        self._nodes.pop(name, None)
        self._nodes.update({name: info} if info else {})
        self._node_index = None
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

    def leaving(self, now: datetime) -> list[BoundPod]:
        return [
            each for each in self._leaving.values() if each.overdue_at and now < each.overdue_at
        ]

    def snapshot(self) -> NodeSnapshot:
        """What bound pods leave free."""
        self._node_index = self._node_index or NodeIndex(self._nodes.values())
        return NodeSnapshot(self._node_index, self._used)

    def seat_unbound(self, snapshot: NodeSnapshot, now: datetime) -> datetime | None:
        """Takes room for the pods that the scheduler has already, since they come first.

        But not for long if it has refused them, for it may know a reason that we do not. Returns
        when the next of those loses its room.
        """
        seated_since = {}
        for entry in sorted(self._unbound, key=lambda each: each.planned_node is None):
            count = self._unbound[entry]
            since = self._seated_since.get((entry, count), now)
            if entry.refused and since + _PATIENCE <= now:
                seated = next(_seats(snapshot, entry), None) is not None
            else:
                seated = _seat(snapshot, entry, count)
            if entry.refused and seated:
                seated_since[entry, count] = since
        self._seated_since = seated_since
        return earliest(end for since in seated_since.values() if now < (end := since + _PATIENCE))

    def _count(self, key: Hashable, entry: BoundPod | _Unbound | None, sign: int) -> None:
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


def _entry(pod: Pod | ForeignPod) -> BoundPod | _Unbound | None:
    if pod.status.phase in FINAL_PHASES:
        return None
    if pod.spec.node_name:
        deadline = pod.metadata.deletion_timestamp
        return BoundPod(pod.spec.node_name, requests_of(pod.spec), deadline and deadline + _OVERDUE)
    if not isinstance(pod, Pod) or pod.spec.scheduling_gates or pod.metadata.terminating:
        return None
    if pod.spec.scheduler_name != DEFAULT_SCHEDULER:
        return None  # Another scheduler may keep it waiting for a queue, however much is free.
    record = record_of(pod)
    narrowest = next(reversed(record.required.items()), None)
    return _Unbound(requirements_of(pod.spec), narrowest, record.node, pod.unschedulable)


def _seats(snapshot: NodeSnapshot, pods: _Unbound) -> Iterator[int]:
    """The nodes that have room for one of them."""
    planned = snapshot.node_index.positions.get(pods.planned_node or "")
    if planned is not None and snapshot.fitting(planned, pods.requirements.requests):
        yield planned
    near = snapshot.within(*pods.pin) if pods.pin else snapshot
    for info in compress(near.node_index.all, near.slots(pods.requirements)):
        yield snapshot.node_index.positions[info.name]


def _seat(snapshot: NodeSnapshot, pods: _Unbound, count: int) -> bool:
    """Returns whether any found room."""
    left = count
    for node in _seats(snapshot, pods):
        seated = min(left, snapshot.fitting(node, pods.requirements.requests))
        snapshot.take(node, pods.requirements.requests, seated)
        if not (left := left - seated):
            break
    return left < count
