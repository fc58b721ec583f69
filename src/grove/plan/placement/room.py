"""What is free on each node while pods are being planned.

It keeps one list for each resource, in the order of the nodes. Work on a whole cluster is then a
few passes over flat lists, which is what makes thousands of nodes affordable in Python.
"""

import copy
from collections.abc import Mapping

from grove.plan.placement.hosts import Hosts
from grove.plan.placement.shapes import UNIT, Amounts, Shape, is_exclusive

_NOTHING: Mapping[str, int] = {}


class Room:
    def __init__(self, hosts: Hosts, used: Mapping[str, Mapping[str, int]]) -> None:
        """`used` has the requests of bound pods, by node."""
        self.hosts = hosts
        self._used = [used.get(host.name, _NOTHING) for host in hosts.all]
        self._free: dict[str, list[int]] = {}
        self._whole: Room | None = None

    def copy(self) -> "Room":
        twin = copy.copy(self)
        twin._free = {resource: list(column) for resource, column in self._free.items()}
        return twin

    def within(self, key: str, value: str | None) -> "Room":
        """The part that has one label, for a short use: what it takes, the whole does not lose."""
        part = Room(self.hosts.within(key, value), {})
        part._whole = self
        return part

    def free(self, resource: str) -> list[int]:
        """Negative where a node is overcommitted."""
        if resource not in self._free and self._whole:
            column, positions = self._whole.free(resource), self._whole.hosts.positions
            self._free[resource] = [column[positions[host.name]] for host in self.hosts.all]
        elif resource not in self._free:
            default = UNIT if is_exclusive(resource) else 0
            self._free[resource] = [
                host.allocatable.get(resource, default) - used.get(resource, 0)
                for host, used in zip(self.hosts.all, self._used, strict=True)
            ]
        return self._free[resource]

    def slots(self, shape: Shape) -> list[int]:
        """How many such pods each node could take."""
        limits = [[free // need for free in self.free(name)] for name, need in shape.requests]
        most = map(min, zip(*limits, strict=True))
        admitting = self.hosts.admitting(shape.filter)
        return [count if ok and count > 0 else 0 for count, ok in zip(most, admitting, strict=True)]

    def fitting(self, node: int, requests: Amounts) -> int:
        """The same for one node, which is taken to admit them."""
        return max(0, min(self.free(name)[node] // need for name, need in requests))

    def take(self, node: int, requests: Amounts, count: int = 1) -> None:
        """A negative count gives back."""
        for name, need in requests:
            self.free(name)[node] -= need * count
