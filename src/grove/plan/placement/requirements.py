"""What a pod requests and which nodes admit it, as kube-scheduler's filter plugins work it out."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from pydantic import TypeAdapter

from grove.api import labels
from grove.api.base import Manifest
from grove.api.core import (
    RESIZE_PENDING,
    Container,
    Demands,
    ForeignPod,
    Node,
    Pod,
    Quantities,
    Taint,
    Toleration,
    Usage,
)
from grove.api.scalars import EPOCH, parse_quantity
from grove.plan.core.pod_specs import PREFERRED, REQUIRED

UNIT = 1000
"""Amounts are whole thousandths."""
NODE_NAME = "node name"
_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
_EVERY_ADDRESS = ("", "0.0.0.0")
_DEMANDS = TypeAdapter(Demands)

Amounts = tuple[tuple[str, int], ...]


class Requirement(NamedTuple):
    key: str
    """A label, or `NODE_NAME`."""
    operator: str
    values: frozenset[str]


Terms = tuple[tuple[Requirement, ...], ...]
"""Node selector terms. If there are any, one of them must match."""


class Filter(NamedTuple):
    """Which nodes a pod may use, however full they are."""

    selector: frozenset[tuple[str, str]] = frozenset()
    terms: Terms = ()
    tolerations: tuple[Toleration, ...] = ()
    volumes: frozenset[Terms] = frozenset()
    """Where each of its volumes can be attached."""
    peer_volumes: tuple[tuple[str, frozenset[Terms]], ...] = ()
    """By the label of a level, the volumes of all the pods that must share its domain there."""


class PodRequirements(NamedTuple):
    """What a pod needs of a node. Pods with equal requirements are interchangeable."""

    requests: Amounts
    filter: Filter = Filter()
    has_unknowns: bool = False
    """Whether it has constraints that only the scheduler can check, such as pod affinity."""

    @property
    def wants_devices(self) -> bool:
        return any(is_device(resource) for resource, _ in self.requests)


def is_device(resource: str) -> bool:
    return "/" in resource and not is_exclusive(resource)


def is_exclusive(resource: str) -> bool:
    """Whether each node has exactly one, such as a host port. No real resource name has a space."""
    return " " in resource


def requirements_of(spec: Demands) -> PodRequirements:
    affinity = spec.affinity or {}
    node_affinity = affinity.get("nodeAffinity") or {}
    selector = frozenset((spec.node_selector or {}).items())
    has_unknowns = (
        node_affinity.get(PREFERRED)
        or affinity.get("podAffinity")
        or affinity.get("podAntiAffinity")
        or spec.topology_spread_constraints
        or any(claim.name != labels.MNNVL_CLAIM for claim in spec.resource_claims)
    )
    filter_ = Filter(selector, terms_of(node_affinity.get(REQUIRED) or {}), spec.tolerations)
    return PodRequirements(requests_of(spec), filter_, bool(has_unknowns))


def template_requirements(pod_spec: Manifest) -> PodRequirements:
    """No API server has checked a template. One that cannot be read requires nothing."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        return requirements_of(_DEMANDS.validate_python(pod_spec))
    return requirements_of(Demands())


def usage_of(pod: Pod | ForeignPod) -> Amounts:
    """What a bound pod takes of its node. During a resize, that is the larger of old and new."""
    status = pod.status
    allocated = {
        found.name: amounts(found.resources.requests) | amounts(found.allocated_resources)
        for found in (*status.init_container_statuses, *status.container_statuses)
        if found.resources
    }
    is_refused = any(
        (c.type, c.reason) == (RESIZE_PENDING, "Infeasible") for c in status.conditions
    )

    def requested(container: Container) -> Counter[str]:
        if container.name not in allocated:
            return _requested(container)
        return allocated[container.name] | (Counter() if is_refused else _requested(container))

    return _sum(pod.spec, requested)


def requests_of(spec: Usage) -> Amounts:
    return _sum(spec, _requested)


def _sum(spec: Usage, requested: Callable[[Container], Counter[str]]) -> Amounts:
    """Init containers run in turn, each beside the sidecars before it."""
    running, peak = Counter[str](), Counter[str]()
    lasting = list(spec.containers)
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            running += requested(container)
            lasting.append(container)
        else:
            peak |= running + _requested(container)
    for container in spec.containers:
        running += requested(container)
    total = Counter({**(running | peak), **amounts(spec.resources.requests)})
    total += amounts(spec.overhead)
    total["pods"] = UNIT
    for port in (port for c in lasting for port in c.ports if port.host_port):
        name = f"host port {port.host_port}/{port.protocol}"
        if port.host_ip in _EVERY_ADDRESS:
            total[name] = UNIT
        else:  # A share of the port conflicts with a pod that binds every address, and no other.
            total[name], total[f"{name} on {port.host_ip}"] = total[name] or 1, UNIT
    if any(claim.name == labels.MNNVL_CLAIM for claim in spec.resource_claims):
        total["NVLink channel"] = UNIT
    return _shared(tuple(sorted(total.items())))


@lru_cache(maxsize=1024)
def _shared(requests: Amounts) -> Amounts:
    """Returns one object for equal requests, since the node cache keeps those of every pod."""
    return requests


def amounts(quantities: Quantities | None) -> Counter[str]:
    return Counter({name: _amount(value) for name, value in (quantities or {}).items()})


def _requested(container: Container) -> Counter[str]:
    resources = container.resources
    return amounts((resources.limits or {}) | (resources.requests or {}))


@lru_cache(maxsize=4096)
def _amount(quantity: str | float) -> int:
    with suppress(ValueError):  # Only in a template, whose pods the server will refuse.
        return math.ceil(parse_quantity(quantity) * UNIT)
    return 0


def terms_of(selector: Manifest) -> Terms:
    return tuple(map(_requirements, selector.get("nodeSelectorTerms") or ()))


def _requirements(term: Manifest) -> tuple[Requirement, ...]:
    keyed = [(e["key"], e) for e in term.get("matchExpressions") or ()]
    keyed += [(NODE_NAME, e) for e in term.get("matchFields") or ()]
    return tuple(Requirement(k, e["operator"], frozenset(e.get("values") or ())) for k, e in keyed)


class NodeInfo(NamedTuple):
    name: str
    labels: Mapping[str, str]
    allocatable: Mapping[str, int]
    taints: tuple[Taint, ...] = ()
    """The taints that keep pods out. A cordon counts as one."""
    by_dra: frozenset[str] = frozenset()
    """The resources of `allocatable` that the node does not list itself."""
    created: datetime = EPOCH

    def with_devices(self, devices: Mapping[str, int]) -> "NodeInfo":
        """Adds DRA devices. The scheduler uses them only for a resource that the node lacks."""
        added = {name: count for name, count in devices.items() if not self.allocatable.get(name)}
        if not added:
            return self
        return self._replace(allocatable={**self.allocatable, **added}, by_dra=frozenset(added))


def node_info(node: Node) -> NodeInfo:
    taints = [taint for taint in node.spec.taints if taint.effect != "PreferNoSchedule"]
    taints += [_CORDON] if node.spec.unschedulable else []
    metadata, allocatable = node.metadata, amounts(node.status.allocatable)
    created = metadata.creation_timestamp
    return NodeInfo(metadata.name, metadata.labels, allocatable, tuple(taints), created=created)


def admits(info: NodeInfo, filter_: Filter) -> bool:
    """Leaves out volumes, for which `NodeIndex.admitting` need not try every node."""
    selector, terms, tolerations = filter_.selector, filter_.terms, filter_.tolerations
    if selector and not info.labels.items() >= selector:
        return False
    for taint in info.taints:
        if not any(_tolerates(toleration, taint) for toleration in tolerations):
            return False
    return not terms or matches(info, terms)


def matches(info: NodeInfo, terms: Terms) -> bool:
    return any(term and all(_meets(info, r) for r in term) for term in terms)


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
