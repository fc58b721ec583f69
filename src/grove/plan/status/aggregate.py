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


@dataclass(frozen=True, slots=True)
class ReplicaSummary:
    flags: frozenset[ReplicaFlag] = frozenset()
    blocker: Blocker | None = None
    failures: tuple[Failure, ...] = ()
    child_flags: tuple[ChildFlag, ...] = ()


@dataclass(frozen=True)
class AggregateStatus:
    counts: Counter[ReplicaFlag | ChildFlag] = field(default_factory=Counter)
    blocker: Blocker | None = None
    failures: tuple[Failure, ...] = ()
    behind: Mapping[int, ReplicaSummary] = field(default_factory=dict)
    """The replicas that are not current, by rising index."""


class StatusAggregator:
    """A cache of each replica's summary. It can be rebuilt from the objects at any time."""

    def __init__(self, existing: Iterable[int]) -> None:
        """`existing` are the replicas that have any object. All others are alike."""
        self._flags: dict[int, tuple[ReplicaFlag | ChildFlag, ...]] = {}
        self._counts: Counter[ReplicaFlag | ChildFlag] = Counter()
        self._troubled: dict[int, ReplicaSummary] = {}
        self._stale = set(existing)

    def invalidate(self, index: int) -> None:
        self._stale.add(index)

    def total(
        self, indices: Indices, summarise: Callable[[int], ReplicaSummary]
    ) -> AggregateStatus:
        """Calls `summarise` only for invalidated replicas, and the first that does not exist."""
        for index in [i for i in self._flags if i not in indices]:
            self._counts.subtract(self._flags.pop(index))
            self._troubled.pop(index, None)
            self._stale.add(index)
        for index in [i for i in self._stale if i in indices]:
            self._replace(index, summarise(index))
            self._stale.remove(index)

        counts, summaries = +self._counts, dict(self._troubled)
        if missing := len(indices) - len(self._flags):
            first = next(index for index in indices if index not in self._flags)
            summaries[first] = summarise(first)
            counts.update(dict.fromkeys(summaries[first].flags, missing))
        # In index order, so that the result does not depend on the order of events.
        troubled = {index: summaries[index] for index in sorted(summaries)}
        return AggregateStatus(
            counts,
            conditions.most_pressing(summary.blocker for summary in troubled.values()),
            tuple(failure for summary in troubled.values() for failure in summary.failures),
            {i: s for i, s in troubled.items() if ReplicaFlag.CURRENT not in s.flags},
        )

    def _replace(self, index: int, summary: ReplicaSummary) -> None:
        self._counts.subtract(self._flags.get(index, ()))
        self._flags[index] = *summary.flags, *summary.child_flags
        self._counts.update(self._flags[index])
        if summary.blocker or summary.failures or ReplicaFlag.CURRENT not in summary.flags:
            self._troubled[index] = summary
        else:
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
