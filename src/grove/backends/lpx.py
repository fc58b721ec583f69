"""lpx-scheduler reads PodGangs itself."""

from collections.abc import Iterable

from grove.backends import rules
from grove.plan.core.fields import Problem
from grove.plan.model.accepted import Share
from grove.plan.model.backend import Backend
from grove.plan.model.cluster_info import Facts


class Lpx(Backend):
    name = "lpx-scheduler"

    def validate(self, share: Share, previous: Share | None, facts: Facts) -> Iterable[Problem]:
        return rules.no_topology(share)
