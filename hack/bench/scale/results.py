"""The figures of one workload at one size."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

from hack.bench.scale.endurance import Endurance
from hack.bench.scale.waits import Span
from hack.bench.stage import CONTENDER, Lap


@dataclass
class Case:
    """Each figure is the median of a contender's laps."""

    workload: str
    pods: int
    laps: dict[str, list[Lap]] = field(default_factory=dict)
    endurance: Endurance | None = None

    @property
    def title(self) -> str:
        return f"{self.workload}, {self.pods:,} pods"

    def seconds(self, contender: str) -> float:
        return self._median(contender, lambda lap: lap.seconds)

    def cpu(self, contender: str, program: str = CONTENDER) -> float:
        """Milliseconds for each pod."""
        return self._median(contender, lambda lap: lap.cpu_per_pod(self.pods, program))

    def memory(self, contender: str) -> float:
        return self._median(contender, lambda lap: lap.peak_memory)

    def writes(self, contender: str) -> float:
        return self._median(contender, lambda lap: lap.writes.total())

    def _median(self, contender: str, figure: Callable[[Lap], float]) -> float:
        return statistics.median(map(figure, self.laps[contender]))


def percentile(probes: list[Span], share: float) -> float:
    """In seconds."""
    return sorted(each.seconds for each in probes)[math.ceil(len(probes) * share) - 1]
