"""A pod's Events and whole spec, and the choice of the few pods for which they are read.

The API server goes through all Events of a namespace to find those of one pod.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, islice, zip_longest

from grove.api.base import Manifest, View
from grove.api.core import Pod
from grove.api.scalars import EPOCH, Time
from grove.plan.core.grouping import grouped
from grove.plan.core.pod_specs import containers_of
from grove.plan.model.health import crash_of, failing_container, is_in_trouble

MOST_PODS_READ = 10


@dataclass(frozen=True, slots=True)
class _Subject(View):
    name: str = ""
    uid: str = ""
    field_path: str = ""


@dataclass(frozen=True, slots=True)
class _Series(View):
    last_observed_time: Time | None = None


@dataclass(frozen=True, slots=True)
class Event(View):
    involved_object: _Subject = _Subject()
    reason: str = ""
    message: str = ""
    last_timestamp: Time | None = None
    event_time: Time | None = None
    series: _Series | None = None

    @property
    def last_seen(self) -> datetime:
        """Writers of the older Events API and of the newer one use different fields."""
        repeated = self.series and self.series.last_observed_time
        return repeated or self.last_timestamp or self.event_time or EPOCH

    @property
    def container(self) -> str:
        """The name in a path such as `spec.containers{main}`. Empty for the pod as a whole."""
        return self.involved_object.field_path.partition("{")[2].removesuffix("}")


@dataclass(frozen=True)
class PodDetails:
    """Whatever could not be read is empty."""

    spec: Manifest = field(default_factory=dict)
    events: Sequence[Event] = ()

    def latest(self, container: str, reason: str, words: str = "") -> Event | None:
        """The container's newest Event with this reason that has `words` in its message."""
        found = (e for e in self.events if (e.container, e.reason) == (container, reason))
        return newest(event for event in found if words in event.message)

    def container(self, name: str) -> Manifest:
        return next((c for c in containers_of(self.spec) if c.get("name") == name), {})


def newest(events: Iterable[Event]) -> Event | None:
    return max(events, key=lambda event: event.last_seen, default=None)


def symptom_of(pod: Pod) -> Hashable:
    """Equal for pods of one template whose statuses show the same trouble."""
    if container := failing_container(pod):
        state = crash_of(container) or container.state.waiting
        return pod.template_hash, container.name, state and (state.reason, state.exit_code)
    states = tuple((c.ready, c.started, bool(c.state.running)) for c in pod.containers)
    return pod.template_hash, states


def sample(pods: Iterable[Pod], size: int) -> list[Pod]:
    """Takes one pod of each symptom in turn. Neighbours often share a node, so it skips some."""
    alike = sorted(grouped(pods, symptom_of).values(), key=lambda own: not is_in_trouble(own[0]))
    spread = (own[:: max(1, len(own) // MOST_PODS_READ)] for own in alike)
    return list(islice(filter(None, chain.from_iterable(zip_longest(*spread))), size))
