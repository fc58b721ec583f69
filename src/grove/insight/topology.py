"""Nodes within their topology domains: how many GPUs are taken, and by whose gangs."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from grove.api import labels
from grove.api.core import Node, Pod
from grove.api.topology import DEFAULT_BINDING, BindingSpec
from grove.insight.snapshot import grouped
from grove.plan.placement.requirements import UNIT, amounts, requests_of

_HOSTNAME = "kubernetes.io/hostname"
_WELL_KNOWN = {"zone": "topology.kubernetes.io/zone", "nvlink": "nvidia.com/gpu.clique"}

NODE = "node"


class Domain(NamedTuple):
    level: str
    name: str


Address = tuple[Domain, ...]
"""The domains around a node, broadest first."""


def addresses(
    nodes: Iterable[Node], bindings: Mapping[str, BindingSpec], binding: str | None = None
) -> dict[str, Address]:
    """By node. The levels are the given binding's, else the usual one's, else well-known labels."""
    names = filter(None, (binding, DEFAULT_BINDING, min(bindings, default=None)))
    spec = next(filter(None, map(bindings.get, names)), None)
    keys = {each.domain: each.key for each in spec.levels} if spec else _WELL_KNOWN
    return {
        node.metadata.name: tuple(
            Domain(level, node.metadata.labels[key])
            for level, key in keys.items()
            if key != _HOSTNAME and key in node.metadata.labels
        )
        for node in nodes
    }


def common(places: Iterable[Address]) -> Address:
    """The domains that hold them all."""
    columns = zip(*set(places), strict=False)
    shared = []
    for column in columns:
        if len(set(column)) > 1:
            break
        shared.append(column[0])
    return tuple(shared)


@dataclass
class Area:
    """A domain, or a node."""

    level: str
    name: str
    gpus: int = 0
    own: int = 0
    """GPUs that the sets in question have."""
    others: int = 0
    gangs: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The pods of those sets, by namespace and gang."""
    cordoned: bool = False
    parts: Sequence["Area"] = ()

    @classmethod
    def of(cls, level: str, name: str, parts: Sequence["Area"]) -> "Area":
        whole = cls(level, name, parts=parts)
        for part in parts:
            whole.gpus += part.gpus
            whole.own += part.own
            whole.others += part.others
            whole.gangs.update(part.gangs)
        return whole


def floor_plan(
    nodes: Iterable[Node],
    addresses: Mapping[str, Address],
    own: Iterable[Pod],
    others: Iterable[Pod],
) -> Area:
    """A terminating pod counts, since it still has its GPUs."""
    areas = {
        node.metadata.name: Area(
            NODE,
            node.metadata.name,
            _gpus(amounts(node.status.allocatable).items()),
            cordoned=node.spec.unschedulable,
        )
        for node in nodes
    }
    for pod in own:
        if (area := areas.get(pod.spec.node_name)) and not pod.finished:
            area.own += _gpus(requests_of(pod.spec))
            area.gangs[pod.metadata.namespace, pod.metadata.labels.get(labels.GANG, "")] += 1
    for pod in others:
        if (area := areas.get(pod.spec.node_name)) and not pod.finished:
            area.others += _gpus(requests_of(pod.spec))
    return _area("cluster", "", [(addresses[name], areas[name]) for name in sorted(areas)])


def _area(level: str, name: str, nodes: Sequence[tuple[Address, Area]]) -> Area:
    """Each node comes with the part of its address that lies within this area."""
    within = grouped(nodes, lambda entry: entry[0][0] if entry[0] else None)
    parts = [
        _area(*domain, [(address[1:], node) for address, node in within[domain]])
        for domain in sorted(within)
    ]
    parts += [node for address, node in nodes if not address]
    return Area.of(level, name, parts)


def _gpus(resources: Iterable[tuple[str, int]]) -> int:
    return sum(amount for name, amount in resources if name.endswith("/gpu")) // UNIT
