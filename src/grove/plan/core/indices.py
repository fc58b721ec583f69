"""The indices of a set's or a group's replicas. A scale-in may leave holes among them."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from grove.plan.core.limits import MAX_SET_PODS

_RUN = re.compile(r"([0-9]{1,6})(?:-([0-9]{1,6}))?")


@dataclass(frozen=True, slots=True)
class Indices:
    """A set of numbers, kept as rising runs so that its cost does not depend on its size."""

    runs: tuple[range, ...] = ()

    @classmethod
    def below(cls, size: int) -> Self:
        return cls.joining([range(size)])

    @classmethod
    def of(cls, numbers: Iterable[int]) -> Self:
        return cls.joining(range(number, number + 1) for number in numbers)

    @classmethod
    def joining(cls, runs: Iterable[range]) -> Self:
        joined: list[range] = []
        for run in sorted(filter(None, runs), key=lambda run: run.start):
            if joined and run.start <= joined[-1].stop:
                joined[-1] = range(joined[-1].start, max(joined[-1].stop, run.stop))
            else:
                joined.append(run)
        return cls(tuple(joined))

    def __contains__(self, index: int) -> bool:
        position = bisect_right(self.runs, index, key=lambda run: run.start)
        return position > 0 and index in self.runs[position - 1]

    def __len__(self) -> int:
        return sum(map(len, self.runs))

    def __iter__(self) -> Iterator[int]:
        return self.starting_at(0)

    def __str__(self) -> str:
        return ",".join(f"{r[0]}-{r[-1]}" if len(r) > 1 else str(r[0]) for r in self.runs)

    @property
    def lowest(self) -> int:
        return self.runs[0].start if self.runs else 0

    def starting_at(self, first: int) -> Iterator[int]:
        for run in self.runs:
            yield from range(max(run.start, first), run.stop)

    def resized(self, size: int) -> "Indices":
        """Adds the lowest free indices, or drops the highest."""
        if (free := size - len(self)) == 0:
            return self
        runs, end = list[range](), 0
        for run in self.runs:
            gap = range(end, run.start)[: max(0, free)]
            runs += gap, run[: size - len(gap)]
            free, size, end = free - len(gap), size - len(gap) - len(runs[-1]), run.stop
        return self.joining([*runs, range(end, end + size)])

    def including(self, numbers: Iterable[int]) -> "Indices":
        return self.joining([*self.runs, *self.of(numbers).runs])

    def without(self, numbers: Iterable[int]) -> "Indices":
        runs, cuts = [], sorted(numbers, reverse=True)
        for run in self.runs:
            start = run.start
            while cuts and cuts[-1] < run.stop:
                runs.append(range(start, cuts[-1]))
                start = max(start, cuts.pop() + 1)
            runs.append(range(start, run.stop))
        return self.joining(runs)

    def first_not_in(self, other: "Indices") -> int | None:
        """The lowest index that `other` lacks."""
        starts = (run.start for run in self.runs)
        candidates = (*starts, *(run.stop for run in other.runs))
        return min((i for i in candidates if i in self and i not in other), default=None)


@lru_cache(maxsize=256)
def parse_indices(text: str) -> Indices | None:
    """Reads what `str` writes, such as `0-2,5`. Returns None for anything else."""
    found = [_RUN.fullmatch(part) for part in text.split(",")] if text else []
    runs = [range(int(run[1]), int(run[2] or run[1]) + 1) for run in found if run]
    is_valid = len(runs) == len(found) and all(run.stop <= MAX_SET_PODS for run in runs)
    return Indices.joining(runs) if is_valid else None
