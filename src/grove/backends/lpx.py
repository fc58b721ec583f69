"""lpx-scheduler reads PodGangs itself."""

from collections.abc import Iterable

from grove.backends import rules
from grove.plan.backend import Backend
from grove.plan.facts import Facts
from grove.plan.intent import Share
from grove.plan.problems import Problem


class Lpx(Backend):
    name = "lpx-scheduler"

    def validate(self, share: Share, previous: Share | None, facts: Facts) -> Iterable[Problem]:
        return rules.no_topology(share)
