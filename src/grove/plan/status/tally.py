"""Sums up replicas incrementally, so that a change in one costs the work of one."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal, NamedTuple

from grove.api.kinds import Kind
from grove.plan.status.conditions import Failure
from grove.plan.status.progress import Wait, most_pressing


class Mark(Enum):
    """Something that holds of a replica when it holds of all of its parts."""

    SCHEDULED = auto()
    UNBREACHED = auto()
    EXCUSED = auto()
    """Unbreached, or short only of what an update is replacing."""
    AVAILABLE = auto()
    UPDATED = auto()
    """Available, and all pods are from the newest template."""
    NOT_OUTDATED = auto()
    """Nothing that exists is known to be on an earlier template."""
    CURRENT = auto()
    """Not outdated, and no update is open or yet to be noticed."""


class Note(NamedTuple):
    """Something that holds of one clique or group, and is counted for each."""

    fact: Literal["updated", "outdated", "stalled"]
    kind: Kind | None = None
    template: str = ""


@dataclass(frozen=True, slots=True)
class Summary:
    marks: frozenset[Mark] = frozenset()
    wait: Wait | None = None
    failures: tuple[Failure, ...] = ()
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True)
class Total:
    counts: Counter[Mark | Note] = field(default_factory=Counter)
    wait: Wait | None = None
    failures: tuple[Failure, ...] = ()
    behind: Mapping[int, Summary] = field(default_factory=dict)
    """The replicas that are not current, by rising index."""


class Tally:
    """A memo of each replica's summary. Throwing it away costs time and nothing else."""

    def __init__(self, existing: Iterable[int]) -> None:
        """`existing` are the replicas that have any object. All others are alike."""
        self._marks: dict[int, tuple[Mark | Note, ...]] = {}
        self._counts: Counter[Mark | Note] = Counter()
        self._troubled: dict[int, Summary] = {}
        self._stale = set(existing)

    def invalidate(self, index: int) -> None:
        self._stale.add(index)

    def total(self, replicas: int, summarise: Callable[[int], Summary]) -> Total:
        """Calls `summarise` only for invalidated replicas, and the first that does not exist."""
        for index in [each for each in self._marks if each >= replicas]:
            self._counts.subtract(self._marks.pop(index))
            self._troubled.pop(index, None)
            self._stale.add(index)
        for index in [each for each in self._stale if each < replicas]:
            self._replace(index, summarise(index))
            self._stale.remove(index)

        counts, summaries = +self._counts, dict(self._troubled)
        if missing := replicas - len(self._marks):
            first = next(index for index in itertools.count() if index not in self._marks)
            summaries[first] = summarise(first)
            counts.update(dict.fromkeys(summaries[first].marks, missing))
        # In index order, so that the result does not depend on the order of events.
        troubled = {index: summaries[index] for index in sorted(summaries)}
        return Total(
            counts,
            most_pressing(summary.wait for summary in troubled.values()),
            tuple(failure for summary in troubled.values() for failure in summary.failures),
            {index: each for index, each in troubled.items() if Mark.CURRENT not in each.marks},
        )

    def _replace(self, index: int, summary: Summary) -> None:
        self._counts.subtract(self._marks.get(index, ()))
        self._marks[index] = *summary.marks, *summary.notes
        self._counts.update(self._marks[index])
        if summary.wait or summary.failures or Mark.CURRENT not in summary.marks:
            self._troubled[index] = summary
        else:
            self._troubled.pop(index, None)
