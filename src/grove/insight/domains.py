"""The topology domains that nodes are in, for showing them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from grove.api.capacity import Node
from grove.api.topology import DEFAULT_BINDING, BindingSpec

_HOSTNAME = "kubernetes.io/hostname"
_WELL_KNOWN = {"zone": "topology.kubernetes.io/zone", "nvlink": "nvidia.com/gpu.clique"}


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
