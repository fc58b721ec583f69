"""Views of what nodes offer, and of what pods ask of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from grove.api.base import Manifest, View
from grove.api.meta import ObjectMeta
from grove.api.scalars import Time

Quantities = dict[str, str | int | float]


@dataclass(frozen=True, slots=True)
class Resources(View):
    requests: Quantities | None = None
    limits: Quantities | None = None


@dataclass(frozen=True, slots=True)
class Port(View):
    host_port: int = 0
    protocol: str = "TCP"


@dataclass(frozen=True, slots=True)
class Container(View):
    resources: Resources = Resources()
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""


@dataclass(frozen=True, slots=True)
class PodClaim(View):
    name: str
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


@dataclass(frozen=True, slots=True)
class Toleration(View):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


@dataclass(frozen=True, slots=True)
class Usage(View):
    """The part of a pod's spec that says what it takes up, and where."""

    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = Resources()
    overhead: Quantities | None = None
    resource_claims: tuple[PodClaim, ...] = ()


@dataclass(frozen=True, slots=True)
class Demands(Usage):
    """With the part that says which nodes will do."""

    scheduler_name: str = ""
    priority: int = 0
    node_selector: dict[str, str] | None = None
    affinity: Manifest | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[Manifest, ...] = ()


@dataclass(frozen=True, slots=True)
class Identity(View):
    """The least metadata that a cache needs. A cluster has many pods that are not ours."""

    name: str
    uid: str
    resource_version: str
    namespace: str = ""
    deletion_timestamp: Time | None = None

    @property
    def labels(self) -> Mapping[str, str]:
        return {}

    @property
    def owner_references(self) -> tuple[()]:
        return ()


@dataclass(frozen=True, slots=True)
class Phase(View):
    phase: str = "Pending"


@dataclass(frozen=True, slots=True)
class ForeignPod(View):
    metadata: Identity
    spec: Usage
    status: Phase = Phase()


@dataclass(frozen=True, slots=True)
class Taint(View):
    key: str
    effect: str
    value: str = ""


@dataclass(frozen=True, slots=True)
class NodeSpec(View):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


@dataclass(frozen=True, slots=True)
class NodeStatus(View):
    allocatable: Quantities = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Node(View):
    metadata: ObjectMeta
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = field(default_factory=NodeStatus)
