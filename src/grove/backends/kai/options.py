"""What a set tells KAI in labels and annotations, as it would tell KAI's own pod grouper."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import NamedTuple

from grove.api.scalars import parse_duration
from grove.backends import rules
from grove.backends.kai.objects import QUEUE_KEY
from grove.backends.rules import Choice
from grove.plan.core.fields import FieldError
from grove.plan.model.accepted import SchedulerSubset


def choices(subset: SchedulerSubset, key: str) -> list[Choice]:
    """The set's, then its cliques'. On each, a label wins over an annotation."""
    found = []
    for path, holder in subset.labelled:
        if value := holder.labels.get(key):
            found.append(Choice(f"{path}.labels[{key}]", value))
        elif value := holder.annotations.get(key):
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
