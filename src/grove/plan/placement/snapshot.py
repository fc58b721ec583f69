"""The cluster's nodes, the domains that they form, and what is free on each during planning.

What is free is kept in one list for each resource, in the order of the nodes. Work on a whole
cluster is then a few passes over flat lists, so thousands of nodes are affordable in Python."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from grove.api.core import Taint, Toleration
from grove.plan.placement.requirements import (
    NODE_NAME,
    UNIT,
    Amounts,
    Filter,
    PodRequirements,
    Requirement,
    is_exclusive,
)

Level = tuple[str, ...]
"""A level's node label, after those of all broader ones: two zones may each have a `rack-1`."""
Domain = tuple[str | None, ...]
"""The values of those labels. A broader one may be missing."""

_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
_FILTERS_REMEMBERED = 256

_NOTHING: Mapping[str, int] = {}


class NodeInfo(NamedTuple):
    name: str
    labels: Mapping[str, str]
    allocatable: Mapping[str, int]
    taints: tuple[Taint, ...] = ()
    """Those that keep pods out. A cordon is one."""


class NodeIndex:
    """Nodes are known by their position here. It never changes, so what it works out is kept."""

    def __init__(self, nodes: Iterable[NodeInfo]) -> None:
        self.all = sorted(nodes, key=lambda info: info.name)
        self.positions = {info.name: position for position, info in enumerate(self.all)}
        self._admitting: dict[Filter, list[bool]] = {}
        self._values: dict[str, list[str | None]] = {}
        self._members: dict[str, dict[Domain, list[int]]] = {}
        self._parts: dict[tuple[str, str | None], NodeIndex] = {}

    def admitting(self, filter_: Filter) -> list[bool]:
        if filter_ not in self._admitting:
            if len(self._admitting) >= _FILTERS_REMEMBERED:
                self._admitting.clear()
            self._admitting[filter_] = [_admits(info, filter_) for info in self.all]
        return self._admitting[filter_]

    def domains(self, nodes: Sequence[int], level: Level) -> dict[Domain, list[int]]:
        """A node that lacks the level's own label is in none."""
        if not level:
            return {(): list(nodes)}
        columns = (map(self._values_of(key).__getitem__, nodes) for key in level)
        found: dict[Domain, list[int]] = {}
        for node, domain in zip(nodes, zip(*columns, strict=True), strict=True):
            if domain[-1] is not None:
                found.setdefault(domain, []).append(node)
        return found

    def within(self, key: str, value: str | None) -> "NodeIndex":
        """Those with one label. A pod that is tied to a rack need not cost a look at all nodes."""
        if key not in self._members:
            self._members[key] = self.domains(range(len(self.all)), (key,))
        if (key, value) not in self._parts:
            nodes = self._members[key].get((value,), ())
            self._parts[key, value] = NodeIndex(self.all[node] for node in nodes)
        return self._parts[key, value]

    def _values_of(self, key: str) -> list[str | None]:
        if key not in self._values:
            self._values[key] = [info.labels.get(key) for info in self.all]
        return self._values[key]


def _admits(info: NodeInfo, filter_: Filter) -> bool:
    selector, terms, tolerations = filter_
    if selector and not info.labels.items() >= selector:
        return False
    for taint in info.taints:
        if not any(_tolerates(each, taint) for each in tolerations):
            return False
    return not terms or any(term and all(_meets(info, each) for each in term) for term in terms)


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.key not in ("", taint.key) or toleration.effect not in ("", taint.effect):
        return False
    return _compare(taint.value, toleration.operator or "Equal", frozenset({toleration.value}))


def _meets(info: NodeInfo, requirement: Requirement) -> bool:
    key, operator, values = requirement
    return _compare(info.name if key == NODE_NAME else info.labels.get(key), operator, values)


def _compare(value: str | None, operator: str, values: frozenset[str]) -> bool:
    match operator:
        case "In" | "Equal":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists" | "DoesNotExist":
            return (value is not None) == (operator == "Exists")
        case "Gt" | "Lt":
            with suppress(ValueError):
                (bound,) = values
                difference = int(value or "") - int(bound)
                return difference > 0 if operator == "Gt" else difference < 0
    return False


class NodeSnapshot:
    def __init__(self, node_index: NodeIndex, used: Mapping[str, Mapping[str, int]]) -> None:
        """`used` has the requests of bound pods, by node."""
        self.node_index = node_index
        self._used = [used.get(info.name, _NOTHING) for info in node_index.all]
        self._free: dict[str, list[int]] = {}
        self._whole: NodeSnapshot | None = None

    def copy(self) -> "NodeSnapshot":
        twin = copy.copy(self)
        twin._free = {resource: list(column) for resource, column in self._free.items()}
        return twin

    def within(self, key: str, value: str | None) -> "NodeSnapshot":
        """The part that has one label, for a short use: what it takes, the whole does not lose."""
        part = NodeSnapshot(self.node_index.within(key, value), {})
        part._whole = self
        return part

    def free(self, resource: str) -> list[int]:
        """Negative where a node is overcommitted."""
        if resource not in self._free and self._whole:
            column, positions = self._whole.free(resource), self._whole.node_index.positions
            self._free[resource] = [column[positions[info.name]] for info in self.node_index.all]
        elif resource not in self._free:
            default = UNIT if is_exclusive(resource) else 0
            self._free[resource] = [
                info.allocatable.get(resource, default) - used.get(resource, 0)
                for info, used in zip(self.node_index.all, self._used, strict=True)
            ]
        return self._free[resource]

    def slots(self, requirements: PodRequirements) -> list[int]:
        """How many such pods each node could take."""
        limits = [
            [free // need for free in self.free(name)] for name, need in requirements.requests
        ]
        most = map(min, zip(*limits, strict=True))
        admitting = self.node_index.admitting(requirements.filter)
        return [count if ok and count > 0 else 0 for count, ok in zip(most, admitting, strict=True)]

    def fitting(self, node: int, requests: Amounts) -> int:
        """The same for one node, which is taken to admit them."""
        return max(0, min(self.free(name)[node] // need for name, need in requests))

    def take(self, node: int, requests: Amounts, count: int = 1) -> None:
        """A negative count gives back."""
        for name, need in requests:
            self.free(name)[node] -= need * count
