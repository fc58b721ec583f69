"""The tally of each set or group, kept in step with its children."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from grove.api.meta import Object
from grove.plan.core.keys import Replica
from grove.plan.status.aggregate import AggregateStatus, ReplicaSummary, StatusAggregator
from grove.reconcilers.cache import parent_key
from grove.reconcilers.tempo import Tempo
from grove.runtime.objects import Key
from grove.runtime.store import Change, Store
from grove.runtime.workqueue import WorkQueue

T = TypeVar("T", bound=Object)


class Tallies:
    def __init__(self, parents: WorkQueue[Key], tempo: Tempo) -> None:
        self._parents, self._tempo = parents, tempo
        self._tallies: dict[Key, StatusAggregator] = {}

    def follow(self, children: Store[T], replica_of: Callable[[Object], Replica | None]) -> None:
        """When a child changes, have its replica summarised again in a pass of its parent."""

        def on_change(change: Change[T]) -> None:
            for replica in filter(None, map(replica_of, change.objects)):
                if tally := self._tallies.get(key := parent_key(replica)):
                    tally.invalidate(replica.number)
                    self._parents.add(key, delay=self._tempo.gather())

        children.subscribe(on_change)

    def total(
        self,
        parent: Key,
        replicas: int,
        existing: Callable[[], Iterable[int]],
        summarise: Callable[[int], ReplicaSummary],
    ) -> AggregateStatus:
        if parent not in self._tallies:
            self._tallies[parent] = StatusAggregator(existing())
        return self._tallies[parent].total(replicas, summarise)

    def discard(self, parent: Key) -> None:
        """For when the parent is gone, or any of its replicas may have changed."""
        self._tallies.pop(parent, None)
