"""The cluster's nodes, and snapshots of what is free on each.

A snapshot has one list for each resource, in the order of the nodes. Work on a whole cluster is
then a few loops over flat lists, so thousands of nodes are affordable in Python."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from grove.api.core import ForeignPod, Pod
from grove.plan.placement.pod_tree import DomainValues, LevelKeys
from grove.plan.placement.requirements import (
    NODE_NAME,
    UNIT,
    Amounts,
    Filter,
    NodeInfo,
    PodRequirements,
    Requirement,
    Terms,
    admits,
    is_exclusive,
    matches,
)

_MAX_CACHED_FILTERS = 256
NOTHING: Mapping[str, int] = {}


class BoundPod(NamedTuple):
    node: str
    requests: Amounts
    overdue_at: datetime | None
    """Set if the pod is terminating."""
    pod: Pod | ForeignPod
    own: Pod | None
    """The same pod, if it is Grove's."""

    @property
    def uid(self) -> str:
        return self.pod.metadata.uid

    @property
    def priority(self) -> int:
        return self.pod.spec.priority


class Reservation(NamedTuple):
    """Room for a pod that is not bound yet."""

    node: str
    requests: Amounts
    until: datetime | None = None
    """Set for a soft reservation: its pod comes later, and others avoid the room if they can."""
    priority: int | None = None
    victims: tuple[str, ...] = ()
    """The UIDs of the pods that are preempted for it."""


class NodeIndex:
    """An immutable list of nodes, with cached lookups. A node is known by its position in it."""

    def __init__(self, nodes: Iterable[NodeInfo], whole: "NodeIndex | None" = None) -> None:
        """`whole` has all nodes of the cluster, if these are only some."""
        self._whole = whole
        self.all = sorted(nodes, key=lambda info: info.name)
        self.positions = {info.name: position for position, info in enumerate(self.all)}
        self._admitting: dict[Filter, list[bool]] = {}
        self._values: dict[str, list[str | None]] = {}
        self._members: dict[str, dict[DomainValues, list[int]]] = {}
        self._parts: dict[tuple[str, str | None], NodeIndex] = {}

    def admitting(self, filter_: Filter) -> list[bool]:
        if filter_ not in self._admitting:
            if len(self._admitting) >= _MAX_CACHED_FILTERS:
                self._admitting.clear()
            self._admitting[filter_] = self._admitted(filter_)
        return self._admitting[filter_]

    def _admitted(self, filter_: Filter) -> list[bool]:
        """With local volumes, each pod has a filter of its own. They share the rest of the work."""
        if filter_.volumes:
            others = self.admitting(filter_._replace(volumes=frozenset()))
            admitted = [False] * len(self.all)
            for node in set.intersection(*map(self._attaching, filter_.volumes)):
                admitted[node] = others[node]
            return admitted
        admitted = [admits(info, filter_) for info in self.all]
        for key, volumes in filter_.peer_volumes:
            if suited := (self._whole or self).domains_for(key, volumes):
                values = self._values_of(key)
                admitted = [ok and v in suited for ok, v in zip(admitted, values, strict=True)]
        return admitted

    def domains_for(self, key: str, volumes: Iterable[Terms]) -> set[str | None]:
        """The values of a label where all volumes can be attached, but those that nowhere can."""
        values = self._values_of(key)
        each = [
            {values[node] for node in nodes} for nodes in map(self._attaching, volumes) if nodes
        ]
        return set.intersection(*each) - {None} if each else set()

    def _attaching(self, terms: Terms) -> set[int]:
        candidates = (node for term in terms for node in self._candidates(term))
        return {node for node in candidates if matches(self.all[node], terms)}

    def _candidates(self, term: Iterable[Requirement]) -> Iterable[int]:
        for key, operator, values in term:
            if operator == "In" and key == NODE_NAME:
                return (self.positions[name] for name in values if name in self.positions)
            if operator == "In":
                return (node for value in values for node in self._with_label(key, value))
        return range(len(self.all))

    def _with_label(self, key: str, value: str | None) -> Sequence[int]:
        if key not in self._members:
            self._members[key] = self.domains(range(len(self.all)), (key,))
        return self._members[key].get((value,), ())

    def part(self, nodes: Iterable[int]) -> "NodeIndex":
        return NodeIndex((self.all[node] for node in nodes), self._whole or self)

    def domains(self, nodes: Sequence[int], level: LevelKeys) -> dict[DomainValues, list[int]]:
        """Groups nodes by domain. A node that lacks the level's own label is left out."""
        if not level:
            return {(): list(nodes)}
        columns = (map(self._values_of(key).__getitem__, nodes) for key in level)
        found: dict[DomainValues, list[int]] = {}
        for node, domain in zip(nodes, zip(*columns, strict=True), strict=True):
            if domain[-1] is not None:
                found.setdefault(domain, []).append(node)
        return found

    def within(self, key: str, value: str | None) -> "NodeIndex":
        """Returns the nodes with one label, so a pod pinned to a rack costs no scan of all."""
        if (key, value) not in self._parts:
            self._parts[key, value] = self.part(self._with_label(key, value))
        return self._parts[key, value]

    def _values_of(self, key: str) -> list[str | None]:
        if key not in self._values:
            self._values[key] = [info.labels.get(key) for info in self.all]
        return self._values[key]


class NodeSnapshot:
    def __init__(self, index: NodeIndex, used: Mapping[str, Mapping[str, int]]) -> None:
        """`used` has the requests of bound pods, by node."""
        self.index = index
        self._used = [used.get(info.name, NOTHING) for info in index.all]
        self._free: dict[str, list[int]] = {}
        self._parent: NodeSnapshot | None = None

    def copy(self) -> "NodeSnapshot":
        clone = copy.copy(self)
        clone._free = {resource: list(column) for resource, column in self._free.items()}
        return clone

    def within(self, key: str, value: str | None) -> "NodeSnapshot":
        """Returns a scratch copy of the nodes with one label. Taking from it leaves this as is."""
        return self._part(self.index.within(key, value))

    def of(self, nodes: Iterable[str]) -> "NodeSnapshot":
        """The same for the nodes with these names."""
        positions = self.index.positions
        return self._part(self.index.part(positions[name] for name in nodes if name in positions))

    def _part(self, index: NodeIndex) -> "NodeSnapshot":
        part = NodeSnapshot(index, {})
        part._parent = self
        return part

    def used_on(self, node: str) -> Mapping[str, int]:
        return self._used[self.index.positions[node]]

    def free(self, resource: str) -> list[int]:
        """What each node has free. It is negative where a node is overcommitted."""
        if resource not in self._free and self._parent:
            column, positions = self._parent.free(resource), self._parent.index.positions
            self._free[resource] = [column[positions[info.name]] for info in self.index.all]
        elif resource not in self._free:
            default = UNIT if is_exclusive(resource) else 0
            self._free[resource] = [
                info.allocatable.get(resource, default) - used.get(resource, 0)
                for info, used in zip(self.index.all, self._used, strict=True)
            ]
        return self._free[resource]

    def slots(self, requirements: PodRequirements) -> list[int]:
        """How many such pods each node could take."""
        limits = [[n // need for n in self.free(name)] for name, need in requirements.requests]
        most = map(min, zip(*limits, strict=True))
        admitting = self.index.admitting(requirements.filter)
        return [count if ok and count > 0 else 0 for count, ok in zip(most, admitting, strict=True)]

    def fitting(self, node: int, requests: Amounts) -> int:
        """How many pods with these requests one node could take, if it admits them."""
        return max(0, min(self.free(name)[node] // need for name, need in requests))

    def take(self, node: int, requests: Amounts, count: int = 1) -> None:
        """Takes room for `count` pods. A negative count frees it."""
        for name, need in requests:
            self.free(name)[node] -= need * count

    def vacate(self, rooms: Iterable[BoundPod | Reservation], count: int = 1) -> None:
        """Frees the room of pods. A negative count takes it."""
        for room in rooms:
            if (node := self.index.positions.get(room.node)) is not None:
                self.take(node, room.requests, -count)

    def lacks(self, node: str, demand: Mapping[str, int]) -> set[str]:
        """The resources of which a node has less free than the demand."""
        positions = self.index.positions
        return {name for name, need in demand.items() if self.free(name)[positions[node]] < need}
