"""Plain kube-scheduler.

It binds pods one at a time, so a gang is released together but may be placed only in part.
"""

from collections.abc import Iterator

from grove.api.base import Manifest
from grove.api.config import DEFAULT_SCHEDULER
from grove.api.podcliqueset import SetTemplate
from grove.plan.environment import Problem
from grove.plan.validation import paths


class DefaultScheduler:
    name = DEFAULT_SCHEDULER

    def __init__(self, config: Manifest) -> None:
        self._wants_gangs = bool(config.get("gangScheduling"))

    def validate(self, template: SetTemplate) -> Iterator[Problem]:
        for path, part in [(paths.TEMPLATE, template), *paths.components(template)]:
            if part.topology_constraint is not None:
                message = f"is not enforced by {self.name}"
                yield Problem(f"{path}.topologyConstraint", message, fatal=False)
        if self._wants_gangs:
            message = f"{self.name} may place a gang in part: gangScheduling has no effect yet"
            yield Problem(paths.CLIQUES, message, fatal=False)

    def prepare_pod(self, pod: Manifest) -> Manifest:
        return pod | {"spec": pod["spec"] | {"schedulerName": self.name}}
