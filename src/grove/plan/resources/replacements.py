"""Replaces a pod resource that only pods on a dead node still hold.

Kubernetes keeps a claim allocated until its last bound pod has ended, which a pod on a dead node
never does. So Grove creates a claim with the next `replacement_name`. New pods refer to the newest,
and unbound pods that refer to another are recreated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from grove.api.core import Pod, Stateful
from grove.plan.model.feature import Feature, original_of, replacement_name
from grove.plan.model.health import has_lost_its_node

_SLOW_TO_END = timedelta(minutes=1)
"""How long after a pod's grace period a kubelet that works may take to report the pod's end."""


@dataclass(frozen=True)
class ResourceHistory:
    """A pod resource and its replacements."""

    feature: Feature
    original: str
    existing: Sequence[Stateful]
    """Oldest first."""
    users: Mapping[str, Sequence[Pod]]
    """By the name that they refer to, which need not exist."""
    now: datetime

    @cached_property
    def name(self) -> str:
        """The name of the one that pods are to have."""
        names = [resource.metadata.name for resource in self.existing]
        # If the old one came free and was given to a pod just in time, its peers must follow it.
        for name in reversed(names):
            if any(pod.live and pod.scheduled for pod in self.users.get(name, ())):
                return name
        if self._abandoned_at and self._abandoned_at <= self.now:
            return replacement_name(self.original, original_of(names[-1]).number + 1)
        return names[-1] if names else self.original

    @property
    def needless(self) -> list[str]:
        """The replacements that are newer than the one in use."""
        names, number = (r.metadata.name for r in self.existing), original_of(self.name).number
        return [name for name in names if original_of(name).number > number]

    @property
    def outdated(self) -> list[Pod]:
        """The unbound pods that refer to another name than new pods get."""
        if not self.existing or self.existing[-1].metadata.name != self.name:
            return []
        others = (pod for name, pods in self.users.items() if name != self.name for pod in pods)
        return [pod for pod in others if pod.live and not pod.scheduled]

    @property
    def requeue_at(self) -> datetime | None:
        return self._abandoned_at if self._abandoned_at and self.now < self._abandoned_at else None

    @cached_property
    def _abandoned_at(self) -> datetime | None:
        """If the newest is in the way of pods, from when only pods on dead nodes will hold it."""
        if not self.existing:
            return None
        newest = self.existing[-1]
        users = self.users.get(newest.metadata.name, ())
        # A device that other nodes can reach stays in use, since there may be no second one.
        is_refused = any(pod.live and pod.unschedulable for pod in users)
        if not (newest.metadata.terminating or (is_refused and self.feature.ties_to_nodes(newest))):
            return None
        times = [_given_up_at(pod) for pod in users if pod.scheduled and not pod.finished]
        return max(filter(None, times)) if times and all(times) else None


def _given_up_at(pod: Pod) -> datetime | None:
    deadline = pod.metadata.deletion_timestamp
    return deadline if deadline is None or has_lost_its_node(pod) else deadline + _SLOW_TO_END
