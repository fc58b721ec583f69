"""lpx-scheduler reads PodGangs itself."""

from collections.abc import Iterable

from grove.backends import rules
from grove.plan.core.fields import FieldError
from grove.plan.model.accepted import SchedulerSubset
from grove.plan.model.backend import Backend
from grove.plan.model.cluster_info import ClusterInfo


class Lpx(Backend):
    name = "lpx-scheduler"

    def validate(
        self, subset: SchedulerSubset, previous: SchedulerSubset | None, cluster_info: ClusterInfo
    ) -> Iterable[FieldError]:
        return rules.no_topology(subset)
