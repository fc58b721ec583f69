"""Arranges nodes in their topology domains, and counts the GPUs that each gang uses there."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from grove.api import labels
from grove.api.core import HOSTNAME_LABEL, Node, Pod
from grove.api.topology import DEFAULT_BINDING, BindingSpec
from grove.plan.core.grouping import grouped
from grove.plan.placement.requirements import UNIT, amounts, requests_of

_WELL_KNOWN = {"zone": "topology.kubernetes.io/zone", "nvlink": "nvidia.com/gpu.clique"}

NODE = "node"


class TopologyDomain(NamedTuple):
    level: str
    name: str


Address = tuple[TopologyDomain, ...]
"""The domains around a node, broadest first."""


def addresses(
    nodes: Iterable[Node], bindings: Mapping[str, BindingSpec], binding: str | None = None
) -> dict[str, Address]:
    """Returns nodes' addresses by `binding`, else the default binding, else well-known labels."""
    names = filter(None, (binding, DEFAULT_BINDING, min(bindings, default=None)))
    spec = next(filter(None, map(bindings.get, names)), None)
    keys = {level.domain: level.key for level in spec.levels} if spec else _WELL_KNOWN
    return {
        node.metadata.name: tuple(
            TopologyDomain(level, node.metadata.labels[key])
            for level, key in keys.items()
            if key != HOSTNAME_LABEL and key in node.metadata.labels
        )
        for node in nodes
    }


def common(addresses: Iterable[Address]) -> Address:
    """Returns the domains that all the addresses share."""
    columns = zip(*set(addresses), strict=False)
    return tuple(column[0] for column in takewhile(lambda c: len(set(c)) == 1, columns))


@dataclass
class GpuUsage:
    """The GPUs of a domain or a node, and who uses them."""

    level: str
    name: str
    gpus: int = 0
    own: int = 0
    """GPUs that the sets in question have."""
    others: int = 0
    gangs: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The pods of those sets, by namespace and gang."""
    cordoned: bool = False
    parts: Sequence["GpuUsage"] = ()

    @classmethod
    def of(cls, level: str, name: str, parts: Sequence["GpuUsage"]) -> "GpuUsage":
        total = cls(level, name, parts=parts)
        for part in parts:
            total.gpus += part.gpus
            total.own += part.own
            total.others += part.others
            total.gangs.update(part.gangs)
        return total


def gpu_usage(
    nodes: Iterable[Node],
    addresses: Mapping[str, Address],
    own: Iterable[Pod],
    others: Iterable[Pod],
) -> GpuUsage:
    """Returns the tree of domains. A terminating pod counts, since it still has its GPUs."""
    usages: dict[str, GpuUsage] = {}
    for node in nodes:
        name, gpus = node.metadata.name, _gpus(amounts(node.status.allocatable).items())
        usages[name] = GpuUsage(NODE, name, gpus, cordoned=node.spec.unschedulable)
    for pod in own:
        if (usage := usages.get(pod.spec.node_name)) and not pod.finished:
            usage.own += _gpus(requests_of(pod.spec))
            usage.gangs[pod.metadata.namespace, pod.metadata.labels.get(labels.GANG, "")] += 1
    for pod in others:
        if (usage := usages.get(pod.spec.node_name)) and not pod.finished:
            usage.others += _gpus(requests_of(pod.spec))
    return _usage("cluster", "", [(addresses[name], usages[name]) for name in sorted(usages)])


def _usage(level: str, name: str, nodes: Sequence[tuple[Address, GpuUsage]]) -> GpuUsage:
    """Each node comes with the part of its address that lies within this domain."""
    within = grouped(nodes, lambda entry: entry[0][0] if entry[0] else None)
    parts = [
        _usage(*domain, [(address[1:], node) for address, node in within[domain]])
        for domain in sorted(within)
    ]
    parts += [node for address, node in nodes if not address]
    return GpuUsage.of(level, name, parts)


def _gpus(resources: Iterable[tuple[str, int]]) -> int:
    return sum(amount for name, amount in resources if name.endswith("/gpu")) // UNIT
