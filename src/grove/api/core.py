"""Views of built-in kinds, with only the fields that Grove reads."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from grove.api import labels
from grove.api.base import Manifest, View
from grove.api.meta import ObjectMeta
from grove.api.scalars import EPOCH, Time


@lru_cache(maxsize=1024)
def _shared(items: tuple[tuple[str, str | int | float], ...]) -> dict[str, str | int | float]:
    return dict(items)


Quantities = Annotated[
    dict[str, str | int | float], AfterValidator(lambda found: _shared(tuple(found.items())))
]
"""Equal ones are one object, since most pods have the same as many others. Never change one."""

GROUP_FIELDS = ("workloadRef", "schedulingGroup")
"""The fields of a pod spec that refer to the Workload API, in Kubernetes 1.35 and later."""
FINAL_PHASES = ("Failed", "Succeeded")
HELD_FOR_ROOM = "Grove keeps the pod gated until there is room for its gang"
"""The message of the condition PodScheduled where Grove has written it, and no scheduler."""
RESIZE_PENDING = "PodResizePending"
HOSTNAME_LABEL = "kubernetes.io/hostname"
UNREACHABLE_TAINT = "node.kubernetes.io/unreachable"


@dataclass(frozen=True, slots=True)
class Resources(View):
    requests: Quantities | None = None
    limits: Quantities | None = None


@dataclass(frozen=True, slots=True)
class Port(View):
    host_port: int = 0
    protocol: str = "TCP"
    host_ip: Annotated[str, Field(alias="hostIP")] = ""


@dataclass(frozen=True, slots=True)
class Present(View):
    """An object whose content does not matter."""


@dataclass(frozen=True, slots=True)
class Container(View):
    resources: Resources = Resources()
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""
    name: str = ""
    readiness_probe: Present | None = None
    startup_probe: Present | None = None


@dataclass(frozen=True, slots=True)
class PodClaim(View):
    name: str
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


@dataclass(frozen=True, slots=True)
class Toleration(View):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None


@dataclass(frozen=True, slots=True)
class Usage(View):
    """The part of a pod's spec that says what it takes up, and where."""

    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = Resources()
    overhead: Quantities | None = None
    resource_claims: tuple[PodClaim, ...] = ()
    priority: int = 0
    termination_grace_period_seconds: int = 0


@dataclass(frozen=True, slots=True)
class Demands(Usage):
    """With the part that says which nodes will do."""

    scheduler_name: str = ""
    preemption_policy: str = ""
    node_selector: dict[str, str] | None = None
    affinity: Manifest | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[Manifest, ...] = ()


def _as_text(found: object) -> object:
    if not isinstance(found, dict):
        return found
    return sys.intern(",".join(f"{key}={value}" for key, value in found.items()))


@dataclass(frozen=True, slots=True)
class Identity(View):
    """The least metadata that a cache needs. A cluster has many pods that are not ours."""

    name: str
    uid: str
    resource_version: str
    namespace: str = ""
    deletion_timestamp: Time | None = None
    label_text: Annotated[str, BeforeValidator(_as_text), Field(alias="labels")] = ""
    """The labels as one string, which the pods of a workload share."""

    @property
    def labels(self) -> Mapping[str, str]:
        return dict(pair.partition("=")[::2] for pair in self.label_text.split(",") if pair)

    @property
    def owner_references(self) -> tuple[()]:
        return ()


@dataclass(frozen=True, slots=True)
class Allocation(View):
    """What a container has on its node. During a resize that differs from its spec."""

    name: str
    resources: Resources | None = None
    allocated_resources: Quantities | None = None


@dataclass(frozen=True, slots=True)
class Verdict(View):
    type: str
    reason: str = ""


def _about_resizing(conditions: tuple[Verdict, ...]) -> tuple[Verdict, ...]:
    return tuple(condition for condition in conditions if condition.type == RESIZE_PENDING)


@dataclass(frozen=True, slots=True)
class ForeignStatus(View):
    phase: str = "Pending"
    start_time: Time | None = None
    conditions: Annotated[tuple[Verdict, ...], AfterValidator(_about_resizing)] = ()
    init_container_statuses: tuple[Allocation, ...] = ()
    container_statuses: tuple[Allocation, ...] = ()


@dataclass(frozen=True, slots=True)
class ForeignPod(View):
    metadata: Identity
    spec: Usage
    status: ForeignStatus = ForeignStatus()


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


@dataclass(frozen=True, slots=True)
class Builtin(View):
    """Any object with a small spec, such as a Service."""

    metadata: ObjectMeta
    spec: Manifest = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Stateful(Builtin):
    """One whose status matters too, such as a queue."""

    status: Manifest = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Named(View):
    name: str


@dataclass(frozen=True, slots=True)
class SchedulingGroup(View):
    pod_group_name: str = ""


@dataclass(frozen=True, slots=True)
class ClaimSource(View):
    claim_name: str = ""


@dataclass(frozen=True, slots=True)
class PodVolume(View):
    name: str = ""
    persistent_volume_claim: ClaimSource = ClaimSource()

    @property
    def claim_name(self) -> str:
        return self.persistent_volume_claim.claim_name


def _with_claims(volumes: tuple[PodVolume, ...]) -> tuple[PodVolume, ...]:
    return tuple(volume for volume in volumes if volume.claim_name)


@dataclass(frozen=True, slots=True)
class PodSpec(Demands):
    hostname: str = ""
    volumes: Annotated[tuple[PodVolume, ...], AfterValidator(_with_claims)] = ()
    """Only those from a PersistentVolumeClaim."""
    scheduling_gates: tuple[Named, ...] = ()
    workload_ref: Named | None = None
    scheduling_group: SchedulingGroup | None = None


@dataclass(frozen=True, slots=True)
class PodCondition(View):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: Time | None = None


@dataclass(frozen=True, slots=True)
class StateDetail(View):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    started_at: Time | None = None
    finished_at: Time | None = None


@dataclass(frozen=True, slots=True)
class ContainerState(View):
    waiting: StateDetail | None = None
    running: StateDetail | None = None
    terminated: StateDetail | None = None


@dataclass(frozen=True, slots=True)
class ContainerStatus(Allocation):
    image: str = ""
    ready: bool = False
    started: bool | None = None
    restart_count: int = 0
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()


@dataclass(frozen=True, slots=True)
class PodStatus(View):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    nominated_node_name: str = ""
    start_time: Time | None = None
    conditions: tuple[PodCondition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()


@dataclass(frozen=True, slots=True)
class Pod(View):
    metadata: ObjectMeta
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    def condition(self, type_: str) -> PodCondition | None:
        for condition in self.status.conditions:
            if condition.type == type_:
                return condition
        return None

    @property
    def index(self) -> int | None:
        """The pod's index, read from its hostname, which unlike a label cannot be edited."""
        return labels.parse_index(self.spec.hostname.rpartition("-")[2])

    @property
    def template_hash(self) -> str | None:
        return self.metadata.labels.get(labels.TEMPLATE_HASH)

    @property
    def finished(self) -> bool:
        return self.status.phase in FINAL_PHASES

    @property
    def live(self) -> bool:
        """Whether the pod runs or may yet run."""
        return not self.metadata.terminating and not self.finished

    @property
    def gated(self) -> bool:
        """Whether Grove's own gate is still on."""
        return any(gate.name == labels.GATE for gate in self.spec.scheduling_gates)

    @property
    def other_gates(self) -> list[str]:
        return [gate.name for gate in self.spec.scheduling_gates if gate.name != labels.GATE]

    @property
    def scheduled(self) -> bool:
        return bool(self.spec.node_name)

    @property
    def lacks_a_node(self) -> bool:
        """Whether its scheduler, or Grove while it holds the pod's gang, has found no room."""
        verdict = self.condition("PodScheduled")
        return not self.scheduled and verdict is not None and verdict.reason == "Unschedulable"

    @property
    def unschedulable(self) -> bool:
        """Whether its scheduler has tried the pod, and found no room."""
        verdict = self.condition("PodScheduled") if self.lacks_a_node else None
        return verdict is not None and verdict.message != HELD_FOR_ROOM

    @property
    def evicted(self) -> bool:
        """Whether the pod is stopping on its node because of a call to the eviction API."""
        target = self.condition("DisruptionTarget") if self.metadata.terminating else None
        return self.scheduled and target is not None and target.reason == "EvictionByEvictionAPI"

    @property
    def scheduling_group(self) -> str | None:
        """The Workload (Kubernetes 1.35) or PodGroup (later) that the pod refers to."""
        if self.spec.scheduling_group:
            return self.spec.scheduling_group.pod_group_name
        return self.spec.workload_ref.name if self.spec.workload_ref else None

    @property
    def ready(self) -> bool:
        condition = self.condition("Ready")
        return condition is not None and condition.status == "True"

    @property
    def ready_since(self) -> datetime | None:
        condition = self.condition("Ready")
        return (condition.last_transition_time or EPOCH) if condition and self.ready else None

    @property
    def containers(self) -> tuple[ContainerStatus, ...]:
        return self.status.init_container_statuses + self.status.container_statuses

    @property
    def sidecars(self) -> tuple[ContainerStatus, ...]:
        """The init containers that keep running beside the main ones."""
        names = {c.name for c in self.spec.init_containers if c.restart_policy == "Always"}
        return tuple(c for c in self.status.init_container_statuses if c.name in names)


def by_index(pods: Iterable[Pod]) -> list[Pod]:
    return sorted(pods, key=lambda pod: pod.index or 0)
