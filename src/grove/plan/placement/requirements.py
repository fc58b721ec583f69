"""What a pod needs of a node, counted as kube-scheduler counts it."""

import math
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from grove.api import labels
from grove.api.base import Manifest
from grove.api.core import Demands, Quantities, Resources, Toleration, Usage
from grove.api.scalars import parse_quantity

UNIT = 1000
"""Amounts are whole thousandths."""
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
NODE_NAME = "node name"

Amounts = tuple[tuple[str, int], ...]


class Requirement(NamedTuple):
    key: str
    """A label, or `NODE_NAME`."""
    operator: str
    values: frozenset[str]


class Filter(NamedTuple):
    """Which nodes a pod may use, however full they are."""

    selector: frozenset[tuple[str, str]] = frozenset()
    terms: tuple[tuple[Requirement, ...], ...] = ()
    """If there are any, all requirements of one must hold."""
    tolerations: tuple[Toleration, ...] = ()


class PodRequirements(NamedTuple):
    """Pods of one shape are interchangeable."""

    requests: Amounts
    filter: Filter = Filter()
    opaque: bool = False
    """It also has wishes that only the scheduler can judge, such as pod affinity or a claim."""

    @property
    def wants_devices(self) -> bool:
        return any(is_device(resource) for resource, _ in self.requests)


def is_device(resource: str) -> bool:
    return "/" in resource and not is_exclusive(resource)


def is_exclusive(resource: str) -> bool:
    """Every node has one of each of these. No real resource has a space in its name."""
    return " " in resource


def requirements_of(spec: Demands) -> PodRequirements:
    affinity = spec.affinity or {}
    node_affinity = affinity.get("nodeAffinity") or {}
    terms = (node_affinity.get(REQUIRED) or {}).get("nodeSelectorTerms") or ()
    selector = frozenset((spec.node_selector or {}).items())
    opaque = (
        node_affinity.get(PREFERRED)
        or affinity.get("podAffinity")
        or affinity.get("podAntiAffinity")
        or spec.topology_spread_constraints
        or any(claim.name != labels.MNNVL_CLAIM for claim in spec.resource_claims)
    )
    filter_ = Filter(selector, tuple(map(_requirements, terms)), spec.tolerations)
    return PodRequirements(requests_of(spec), filter_, bool(opaque))


def requests_of(spec: Usage) -> Amounts:
    """Init containers run one at a time, each beside the sidecars that began before it."""
    running, peak = Counter[str](), Counter[str]()
    lasting = list(spec.containers)
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            running += _requested(container.resources)
            lasting.append(container)
        else:
            peak |= running + _requested(container.resources)
    for container in spec.containers:
        running += _requested(container.resources)
    total = Counter({**(running | peak), **amounts(spec.resources.requests)})
    total += amounts(spec.overhead)
    total["pods"] = UNIT
    for port in (port for each in lasting for port in each.ports if port.host_port):
        total[f"host port {port.host_port}/{port.protocol}"] = UNIT
    if any(claim.name == labels.MNNVL_CLAIM for claim in spec.resource_claims):
        total["NVLink channel"] = UNIT
    return tuple(sorted(total.items()))


def amounts(quantities: Quantities | None) -> Counter[str]:
    return Counter({name: _amount(each) for name, each in (quantities or {}).items()})


def _requested(resources: Resources) -> Counter[str]:
    return amounts((resources.limits or {}) | (resources.requests or {}))


@lru_cache(maxsize=4096)
def _amount(quantity: str | float) -> int:
    with suppress(ValueError):  # Only in a template, whose pods the server will refuse.
        return math.ceil(parse_quantity(quantity) * UNIT)
    return 0


def _requirements(term: Manifest) -> tuple[Requirement, ...]:
    keyed = [(each["key"], each) for each in term.get("matchExpressions") or ()]
    keyed += [(NODE_NAME, each) for each in term.get("matchFields") or ()]
    return tuple(
        Requirement(key, each["operator"], frozenset(each.get("values") or ()))
        for key, each in keyed
    )
