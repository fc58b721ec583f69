"""Kueue's kinds and keys, and views of its objects."""

from dataclasses import dataclass, field

from grove.api import labels
from grove.api.base import Manifest, View, entries_of
from grove.api.core import Builtin, Pod
from grove.api.kinds import Kind
from grove.api.meta import ObjectMeta

PROFILE = "kueue"
GROUP = "kueue.x-k8s.io"

WORKLOAD = Kind(f"{GROUP}/v1beta2", "Workload", "workloads")
LOCAL_QUEUE = Kind(f"{GROUP}/v1beta2", "LocalQueue", "localqueues")
FLAVOR = Kind(f"{GROUP}/v1beta2", "ResourceFlavor", "resourceflavors")
PRIORITY_CLASS = Kind(f"{GROUP}/v1beta2", "WorkloadPriorityClass", "workloadpriorityclasses")

DEFAULT_QUEUE = "default"
"""In a namespace that has a LocalQueue of this name, Kueue queues every pod."""

# Labels.
QUEUE_KEY = f"{GROUP}/queue-name"
PRIORITY_KEY = f"{GROUP}/priority-class"
POD_GROUP_KEY = f"{GROUP}/pod-group-name"
POD_SET_KEY = f"{GROUP}/podset"

# Annotations.
WORKLOAD_KEY = f"{GROUP}/workload"
PARENT_KEY = f"{GROUP}/pod-suspending-parent"
UNCONSTRAINED_KEY = f"{GROUP}/podset-unconstrained-topology"
PROVISIONING_PREFIX = f"provreq.{GROUP}/"

ADMISSION_GATE = f"{GROUP}/admission"
TOPOLOGY_GATE = f"{GROUP}/topology"
GATES = frozenset({ADMISSION_GATE, TOPOLOGY_GATE})


@dataclass(frozen=True, slots=True)
class PodSet(View):
    name: str = ""
    count: int = 1


@dataclass(frozen=True, slots=True)
class WorkloadSpec(View):
    queue_name: str = ""
    active: bool = True
    pod_sets: tuple[PodSet, ...] = ()


@dataclass(frozen=True, slots=True)
class Workload(View):
    metadata: ObjectMeta
    spec: WorkloadSpec = WorkloadSpec()
    status: Manifest = field(default_factory=dict)

    def condition(self, type_: str) -> Manifest:
        """Empty if the Workload has no condition of that type."""
        found = (c for c in entries_of(self.status, "conditions") if c.get("type") == type_)
        return next(found, {})

    def says(self, type_: str) -> bool:
        return self.condition(type_).get("status") == "True"

    @property
    def must_stop(self) -> bool:
        return self.says("Evicted") or self.says("Finished")

    @property
    def admitted(self) -> bool:
        return self.says("Admitted") and not self.must_stop


@dataclass(frozen=True, slots=True)
class WorkloadPriorityClass(View):
    metadata: ObjectMeta
    value: int = 0


MODELS: dict[Kind, type[Workload | Builtin | WorkloadPriorityClass]] = {
    WORKLOAD: Workload,
    LOCAL_QUEUE: Builtin,
    FLAVOR: Builtin,
    PRIORITY_CLASS: WorkloadPriorityClass,
}


def is_queued(pod: Pod) -> bool:
    """Whether Grove gets the pod its quota from Kueue."""
    return labels.QUEUE in pod.metadata.annotations


def workload_of(pod: Pod) -> str | None:
    """The name of the Workload that a queued pod was admitted under."""
    return pod.metadata.annotations.get(WORKLOAD_KEY) if is_queued(pod) else None


def awaits_admission(pod: Pod) -> bool:
    return is_queued(pod) and pod.live and pod.gated and workload_of(pod) is None


def foreign_gates(pod: Pod) -> list[str]:
    """The scheduling gates that are for other controllers than Grove to remove."""
    return [gate for gate in pod.other_gates if not (gate in GATES and awaits_admission(pod))]
