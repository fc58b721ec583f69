"""Sums up the summaries of a set's or a group's replicas.

The sum is incremental, so that a change in one replica costs the work of one."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal, NamedTuple

from grove.api import labels
from grove.api.core import Pod
from grove.api.kinds import Kind
from grove.plan.core import conditions
from grove.plan.core.conditions import Blocker, Failure
from grove.plan.core.indices import Indices
from grove.plan.core.keys import group_replica_of, set_replica_of


class ReplicaFlag(Enum):
    """Something that holds of a replica when it holds of all of its parts."""

    SCHEDULED = auto()
    UNBREACHED = auto()
    TOLERATED = auto()
    """Unbreached, or short only of what an update is replacing."""
    AVAILABLE = auto()
    WAS_AVAILABLE = auto()
    """Of a group replica: each member has had its minimum ready."""
    UPDATED = auto()
    """Available, and all pods are from the newest template."""
    NOT_OUTDATED = auto()
    """Nothing that exists is known to be on an earlier template."""
    CURRENT = auto()
    """Not outdated, and no update is open or yet to be noticed."""
    NOT_DUE = auto()
    """Current, but for the units that `rollingUpdate.partition` holds back."""
    LAID_OUT = auto()
    """Of a set replica: it has the newest layout, and what that has added is available."""


class ChildFlag(NamedTuple):
    """Something that holds of one clique, group or group replica, and is counted for each."""

    fact: Literal["updated", "outdated", "stalled", "failing", "held"]
    kind: Kind | None = None
    template: str = ""


class Units(NamedTuple):
    """Counts of instances, and of pods of standalone cliques. Extra units are not among them."""

    wanted: int = 0
    serving: int = 0
    down: int = 0
    """Those that have served and no longer do, beyond what an update or a drain may take."""
    evicted: int = 0
    """Those that were evicted within a budget, and whose replacements are starting."""
    stopped_components: int = 0
    """The components that have served, and have lost too many units to go on."""

    def plus(self, other: "Units", times: int = 1) -> "Units":
        return Units(*(own + times * more for own, more in zip(self, other, strict=True)))


_NO_UNITS = Units()


@dataclass(frozen=True, slots=True)
class ReplicaSummary:
    flags: frozenset[ReplicaFlag] = frozenset()
    blocker: Blocker | None = None
    failures: tuple[Failure, ...] = ()
    child_flags: tuple[ChildFlag, ...] = ()
    units: Units = _NO_UNITS
    """Only a set replica counts them."""


@dataclass(frozen=True)
class AggregateStatus:
    counts: Counter[ReplicaFlag | ChildFlag] = field(default_factory=Counter)
    blocker: Blocker | None = None
    failures: tuple[Failure, ...] = ()
    behind: Mapping[int, ReplicaSummary] = field(default_factory=dict)
    """The replicas that are not current, by rising index."""
    units: Units = _NO_UNITS


class StatusAggregator:
    """A cache of each replica's summary. It can be rebuilt from the objects at any time."""

    def __init__(self, existing: Iterable[int]) -> None:
        """`existing` are the replicas that have any object. All others are alike."""
        self._flags: dict[int, tuple[ReplicaFlag | ChildFlag, ...]] = {}
        self._counts: Counter[ReplicaFlag | ChildFlag] = Counter()
        self._units: dict[int, Units] = {}
        self._all_units = _NO_UNITS
        self._troubled: dict[int, ReplicaSummary] = {}
        self._stale = set(existing)

    def invalidate(self, index: int) -> None:
        self._stale.add(index)

    def total(
        self, indices: Indices, summarise: Callable[[int], ReplicaSummary]
    ) -> AggregateStatus:
        """Calls `summarise` only for invalidated replicas, and the first that does not exist."""
        for index in [i for i in self._flags if i not in indices]:
            self._remove(index)
            self._stale.add(index)
        for index in [i for i in self._stale if i in indices]:
            summary = summarise(index)
            self._remove(index)
            self._add(index, summary)
            self._stale.remove(index)

        counts, units, summaries = +self._counts, self._all_units, dict(self._troubled)
        if missing := len(indices) - len(self._flags):
            first = next(index for index in indices if index not in self._flags)
            summaries[first] = summarise(first)
            counts.update(dict.fromkeys(summaries[first].flags, missing))
            units = units.plus(summaries[first].units, missing)
        # In index order, so that the result does not depend on the order of events.
        troubled = {index: summaries[index] for index in sorted(summaries)}
        return AggregateStatus(
            counts,
            conditions.most_pressing(summary.blocker for summary in troubled.values()),
            tuple(failure for summary in troubled.values() for failure in summary.failures),
            {i: s for i, s in troubled.items() if ReplicaFlag.CURRENT not in s.flags},
            units,
        )

    def _add(self, index: int, summary: ReplicaSummary) -> None:
        self._flags[index] = *summary.flags, *summary.child_flags
        self._counts.update(self._flags[index])
        self._units[index] = summary.units
        self._all_units = self._all_units.plus(summary.units)
        if summary.blocker or summary.failures or ReplicaFlag.CURRENT not in summary.flags:
            self._troubled[index] = summary

    def _remove(self, index: int) -> None:
        self._counts.subtract(self._flags.pop(index, ()))
        self._all_units = self._all_units.plus(self._units.pop(index, _NO_UNITS), -1)
        self._troubled.pop(index, None)


def would_miss_replicas(
    old: str | None, new: str | None, label: str, pods: Iterable[Pod], available: int
) -> bool:
    """Whether adopted pods have yet to get the label that the new selector asks for.

    An autoscaler multiplies by the number of pods that it finds, and would scale in.
    """
    if old in (None, new):
        return False
    live = [pod for pod in pods if pod.live]
    # A replica that is scaled to zero is available, and has no pod to label.
    replica_of = set_replica_of if label == labels.REPRESENTS_SET_REPLICA else group_replica_of
    with_pods = len(set(map(replica_of, live)))
    return sum(label in pod.metadata.labels for pod in live) < min(available, with_pods)
