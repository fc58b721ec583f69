"""Rules that several backends share."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from grove.api.core import Builtin
from grove.plan.core.fields import FieldError
from grove.plan.model.accepted import SchedulerSubset


class Choice(NamedTuple):
    """A value that the user gave, and where."""

    path: str
    value: str


def queues_in_use(made: Iterable[Builtin], chosen: str | None) -> list[str]:
    """A gang may stay in the queue that it began in, whatever its set says now."""
    named = {str(queue) for each in made if (queue := each.spec.get("queue"))}
    return sorted(named or filter(None, [chosen]))


def disagreements(choices: list[Choice], what: str) -> Iterator[FieldError]:
    """All must equal the first."""
    for choice in choices[1:]:
        if choice.value != choices[0].value:
            yield FieldError(
                choice.path,
                f"{choice.value!r} differs from {choices[0].value!r} at {choices[0].path}; "
                f"a gang has one {what}, so use the same",
            )


def no_topology(subset: SchedulerSubset) -> Iterator[FieldError]:
    for path in subset.topology_constraints():
        yield FieldError(path, f"{subset.scheduler} cannot place by topology; remove it")
