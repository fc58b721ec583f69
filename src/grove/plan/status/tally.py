"""Sums up replicas incrementally, so that a change in one costs the work of one."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from grove.plan.status.conditions import Failure
from grove.plan.status.progress import Wait, most_pressing


class Mark(Enum):
    """Something that holds of a replica when it holds of all of its parts."""

    SCHEDULED = auto()
    UNBREACHED = auto()
    AVAILABLE = auto()
    CONVERGED = auto()
    """All pods are from the current template."""
    UPDATED = auto()
    """Available and converged."""


@dataclass(frozen=True, slots=True)
class Summary:
    marks: frozenset[Mark] = frozenset()
    wait: Wait | None = None
    failures: tuple[Failure, ...] = ()


@dataclass(frozen=True)
class Total:
    counts: Counter[Mark]
    wait: Wait | None
    failures: tuple[Failure, ...]


class Tally:
    """A memo of each replica's summary. Throwing it away costs time and nothing else."""

    def __init__(self) -> None:
        self._marks: list[frozenset[Mark]] = []
        self._counts: Counter[Mark] = Counter()
        self._troubled: dict[int, Summary] = {}
        self._stale: set[int] = set()

    def invalidate(self, index: int) -> None:
        self._stale.add(index)

    def total(self, replicas: int, summarise: Callable[[int], Summary]) -> Total:
        """Calls `summarise` only for replicas that are new or were invalidated."""
        while len(self._marks) > replicas:
            self._counts.subtract(self._marks.pop())
            self._troubled.pop(len(self._marks), None)
        self._stale.update(range(len(self._marks), replicas))
        self._marks += [frozenset()] * (replicas - len(self._marks))
        for index in self._stale:
            if index < replicas:
                self._replace(index, summarise(index))
        self._stale.clear()

        # In index order, so that the result does not depend on the order of events.
        troubled = [self._troubled[index] for index in sorted(self._troubled)]
        return Total(
            self._counts.copy(),
            most_pressing(summary.wait for summary in troubled),
            tuple(failure for summary in troubled for failure in summary.failures),
        )

    def _replace(self, index: int, summary: Summary) -> None:
        self._counts.subtract(self._marks[index])
        self._counts.update(summary.marks)
        self._marks[index] = summary.marks
        if summary.wait or summary.failures:
            self._troubled[index] = summary
        else:
            self._troubled.pop(index, None)
