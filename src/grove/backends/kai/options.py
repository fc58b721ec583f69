"""Reads a set's options for KAI from the labels and annotations that KAI's pod grouper reads."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import NamedTuple

from grove.api.scalars import parse_duration
from grove.backends import rules
from grove.backends.kai.objects import NODE_POOL_KEY, QUEUE, QUEUE_KEY
from grove.backends.rules import Choice
from grove.plan.core.fields import FieldError, unchecked
from grove.plan.model.accepted import SchedulerSubset
from grove.plan.model.cluster_info import ClusterInfo


def choices(subset: SchedulerSubset, key: str) -> list[Choice]:
    """A key's values on the set, then on its cliques. A label wins over an annotation."""
    found = []
    for path, part in subset.labelled:
        if value := part.labels.get(key):
            found.append(Choice(f"{path}.labels[{key}]", value))
        elif value := part.annotations.get(key):
            found.append(Choice(f"{path}.annotations[{key}]", value))
    return found


def chosen(subset: SchedulerSubset, key: str) -> str | None:
    return next((choice.value for choice in choices(subset, key)), None)


def queue_problems(subset: SchedulerSubset) -> Iterator[FieldError]:
    queues = choices(subset, QUEUE_KEY)
    if not queues:
        message = f"{subset.scheduler} needs a queue; name one, such as default-queue"
        yield FieldError(f"metadata.labels[{QUEUE_KEY}]", message)
    yield from rules.disagreements(queues, "queue")


def _check_preemptibility(value: str) -> None:
    if value not in ("preemptible", "non-preemptible"):
        raise ValueError(f"{value!r} is neither preemptible nor non-preemptible")


def _check_delay(value: str) -> None:
    if parse_duration(value) < timedelta(0):
        raise ValueError(f"{value!r} is negative")


class _Option(NamedTuple):
    key: str
    field: str
    check: Callable[[str], object]


# The CRD takes any text for a duration, but KAI then cannot read its PodGroups.
_OPTIONS = (
    _Option("kai.scheduler/preemptibility", "preemptibility", _check_preemptibility),
    _Option("kai.scheduler/preemption-delay", "preemptionDelay", _check_delay),
    _Option("kai.scheduler/staleness-grace-period", "stalenessGracePeriod", parse_duration),
)
FIELDS = [option.field for option in _OPTIONS]


def spec_fields(subset: SchedulerSubset) -> tuple[dict[str, str], list[FieldError]]:
    """The PodGroup fields that the set asks for, and warnings about values that are ignored."""
    fields, problems = {}, []
    for option in _OPTIONS:
        for path, value in choices(subset, option.key)[:1]:
            try:
                option.check(value)
                fields[option.field] = value
            except ValueError as error:
                problems.append(FieldError(path, f"is ignored: {error}", fatal=False))
    return fields, problems


def first_label(subset: SchedulerSubset, key: str) -> str | None:
    return next(filter(None, (part.labels.get(key) for _, part in subset.labelled)), None)


def queue_warnings(
    subset: SchedulerSubset, previous: SchedulerSubset | None, cluster_info: ClusterInfo
) -> Iterator[FieldError]:
    before = previous and chosen(previous, QUEUE_KEY)
    for path, name in choices(subset, QUEUE_KEY)[:1]:
        if name == before:
            return
        if before:
            message = f"gangs that exist stay in queue {before!r}; only new ones go to {name!r}"
            yield FieldError(path, message, fatal=False)
        if cluster_info.offline:
            yield unchecked(path, f"whether KAI has a Queue {name!r}")
        elif QUEUE in cluster_info.served and (flaw := queue_flaw(name, cluster_info)):
            message = f"{flaw}, so no pod will be scheduled"
            yield FieldError(path, message, fatal=False, external=True)


def node_pool_warnings(
    subset: SchedulerSubset, previous: SchedulerSubset | None
) -> Iterator[FieldError]:
    before = first_label(previous, NODE_POOL_KEY) if previous else None
    if before and before != first_label(subset, NODE_POOL_KEY):
        message = f"gangs that exist stay in node pool {before!r} until you relabel their PodGroups"
        yield FieldError(f"metadata.labels[{NODE_POOL_KEY}]", message, fatal=False)


def queue_flaw(name: str, cluster_info: ClusterInfo) -> str | None:
    queues = cluster_info.objects[QUEUE]
    if name not in queues:
        return f"KAI has no Queue {name!r}"
    if any(queue.spec.get("parentQueue") == name for queue in queues.values()):
        return f"Queue {name!r} has child queues"
    parent = queues[name].spec.get("parentQueue")
    return f"its parent Queue {parent!r} is missing" if parent and parent not in queues else None
