"""The backend of lpx-scheduler, which places only pods that request LPUs."""

from collections.abc import Iterator, Sequence

from grove.api.base import Manifest
from grove.api.config import DEFAULT_SCHEDULER
from grove.plan.core.fields import FieldError
from grove.plan.core.pod_specs import containers_of, requests_any
from grove.plan.model.accepted import SchedulerSubset
from grove.plan.model.backend import Backend, no_topology
from grove.plan.model.cluster_info import ClusterInfo

_LPUS = ("lpu.nvidia.com/lpu", "nvidia.com/lpu")


class Lpx(Backend):
    """lpx-scheduler reads PodGangs itself, and so needs no objects."""

    name = "lpx-scheduler"

    def fallbacks(self, pod_spec: Manifest) -> Sequence[str]:
        """Dynamo names this scheduler on GPU and CPU cliques too, and gives the set a KAI queue."""
        has_lpus = any(requests_any(container, _LPUS) for container in containers_of(pod_spec))
        return () if has_lpus else ("kai-scheduler", DEFAULT_SCHEDULER)

    def validate(
        self, subset: SchedulerSubset, previous: SchedulerSubset | None, cluster_info: ClusterInfo
    ) -> Iterator[FieldError]:
        yield from no_topology(subset)
        for path, clique in subset.cliques:
            if self.fallbacks(clique.spec.pod_spec):
                problem = f"requests no LPU, so {self.name} may never place its pods"
                advice = "create the set again to have another scheduler place them"
                yield FieldError(f"{path}.spec.podSpec", f"{problem}; {advice}", fatal=False)
