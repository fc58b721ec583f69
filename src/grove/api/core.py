"""Views of built-in kinds."""

from dataclasses import dataclass, field

from grove.api import labels
from grove.api.base import Manifest, View
from grove.api.meta import ObjectMeta


@dataclass(frozen=True, slots=True)
class Builtin(View):
    """Any object with a small spec, such as a Service."""

    metadata: ObjectMeta
    spec: Manifest = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Named(View):
    name: str


@dataclass(frozen=True, slots=True)
class PodSpec(View):
    hostname: str = ""
    node_name: str = ""
    scheduling_gates: tuple[Named, ...] = ()


@dataclass(frozen=True, slots=True)
class PodCondition(View):
    type: str
    status: str
    reason: str = ""
    message: str = ""


@dataclass(frozen=True, slots=True)
class StateDetail(View):
    reason: str = ""
    exit_code: int = 0


@dataclass(frozen=True, slots=True)
class ContainerState(View):
    waiting: StateDetail | None = None
    terminated: StateDetail | None = None


@dataclass(frozen=True, slots=True)
class ContainerStatus(View):
    name: str
    ready: bool = False
    started: bool | None = None
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()


@dataclass(frozen=True, slots=True)
class PodStatus(View):
    phase: str = "Pending"
    reason: str = ""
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
        """Read from the hostname, which unlike the index label cannot be edited."""
        return labels.parse_index(self.spec.hostname.rpartition("-")[2])

    @property
    def template_hash(self) -> str | None:
        return self.metadata.labels.get(labels.TEMPLATE_HASH)

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Failed", "Succeeded")

    @property
    def live(self) -> bool:
        """Whether the pod runs or may yet run."""
        return not self.metadata.terminating and not self.finished

    @property
    def gated(self) -> bool:
        """Whether Grove's own gate is still on."""
        return any(gate.name == labels.GATE for gate in self.spec.scheduling_gates)

    @property
    def scheduled(self) -> bool:
        return bool(self.spec.node_name)

    @property
    def ready(self) -> bool:
        condition = self.condition("Ready")
        return condition is not None and condition.status == "True"
