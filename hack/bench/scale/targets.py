"""What the figures must be for the benchmark to pass."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hack.bench.scale.endurance import Endurance
from hack.bench.scale.results import Case, percentile
from hack.bench.scale.runs import FLOOR, GROVE, SHIPPED, UNTHROTTLED


class Verdict(NamedTuple):
    case: str
    figure: str
    measured: float
    most: float

    @property
    def met(self) -> bool:
        return self.measured <= self.most


_Limit = tuple[str, float, float]


def targets(creations: Iterable[Case], rollouts: Iterable[Case]) -> Iterator[Verdict]:
    for cases, limits in ((creations, _of_creation), (rollouts, _of_rollout)):
        yield from (Verdict(case.title, *limit) for case in cases for limit in limits(case))


def _of_creation(case: Case) -> Iterator[_Limit]:
    seconds = case.seconds(GROVE)
    yield "Time, over the floor's", seconds / case.seconds(FLOOR), 1.2
    if UNTHROTTLED in case.laps:
        yield "Time, over unthrottled Go Grove's", seconds / case.seconds(UNTHROTTLED), 0.7
        for name, figure in (("CPU", case.cpu), ("Peak memory", case.memory)):
            lower = min(figure(SHIPPED), figure(UNTHROTTLED))
            yield f"{name}, over Go Grove's lower", figure(GROVE) / lower, 1
    if case.endurance:
        yield from _of_endurance(case.endurance)


def _of_endurance(figures: Endurance) -> Iterator[_Limit]:
    probed, (first, *_, last) = figures.probed, figures.churned_memory
    yield "Peak memory of any replica, MiB", figures.peak_memory, 250
    yield "Memory after the last round of churn, over the first", last / first, 1.05
    yield "From SIGTERM to the first repair, slowest, s", max(figures.failover_seconds), 5
    yield "Replacing a pod during creation, p99, s", percentile(probed.replacements, 0.99), 1
    yield "Failed admissions", probed.failed_admissions, 0
    yield "Longest time with no renewal of the Lease, s", probed.longest_unrenewed, 10
    yield "CPU at rest, % of a core", figures.core_at_rest * 100, 1
    writes = figures.writes_at_rest + figures.writes_of_new_leader
    yield "Writes at rest, and by a new leader", writes, 0


def _of_rollout(case: Case) -> Iterator[_Limit]:
    if UNTHROTTLED in case.laps:
        lower = min(case.seconds(SHIPPED), case.seconds(UNTHROTTLED))
        yield "Time without surge, over Go Grove's lower", case.seconds(GROVE) / lower, 1
