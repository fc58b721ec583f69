"""Validation rules that several backends share."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from grove.api.core import Builtin
from grove.plan.core.fields import FieldError
from grove.plan.model.accepted import SchedulerSubset


class Choice(NamedTuple):
    """A value that the user gave, with its field's path."""

    path: str
    value: str


def queues_in_use(made: Iterable[Builtin], chosen: str | None) -> list[str]:
    """The queues of existing objects, or else the chosen one. A gang may keep its first queue."""
    named = {str(queue) for obj in made if (queue := obj.spec.get("queue"))}
    return sorted(named or filter(None, [chosen]))


def disagreements(choices: list[Choice], what: str) -> Iterator[FieldError]:
    """Refuses each choice that differs from the first."""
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
