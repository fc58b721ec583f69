"""The backend of lpx-scheduler, which places pods on LPUs."""

from collections.abc import Iterable

from grove.plan.core.fields import FieldError
from grove.plan.model.accepted import SchedulerSubset
from grove.plan.model.backend import Backend, no_topology
from grove.plan.model.cluster_info import ClusterInfo


class Lpx(Backend):
    """lpx-scheduler reads PodGangs itself, and so needs no objects."""

    name = "lpx-scheduler"

    def validate(
        self, subset: SchedulerSubset, previous: SchedulerSubset | None, cluster_info: ClusterInfo
    ) -> Iterable[FieldError]:
        return no_topology(subset)
