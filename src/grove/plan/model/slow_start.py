"""Chooses which new replicas of a set or group to create, so that few are made in vain.

Only a limited number of replicas may be waiting for their pods. Under a quota, a set of 150,000
replicas so has a few dozen cliques without pods, and no step walks the other replicas.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from grove.plan.core.indices import Indices
from grove.plan.core.keys import Replica
from grove.runtime.objects import Key

_AT_FIRST = 32
"""Replicas that may wait. The number rises by one for each replica that has got its pods."""
_MOST_CLIQUES = 256
"""Cliques in the replicas that wait. This many still keep the API server busy."""
_AT_LEAST = 4
"""Replicas that may wait however large they are, so that one that is stuck holds up no other."""


@dataclass
class _Window:
    most: int
    indices: Indices = field(default_factory=Indices)
    next: int = 0
    waiting: set[int] = field(default_factory=set)


class SlowStarts:
    """One window of replicas for each parent. Its methods return the indices to reconcile."""

    def __init__(self, has_pods: Callable[[Replica], bool]) -> None:
        self._has_pods = has_pods
        self._windows: dict[Key, _Window] = {}

    def __contains__(self, parent: Key) -> bool:
        return parent in self._windows

    def restart(self, parent: Key, indices: Indices, cliques_per_replica: int) -> list[int]:
        """Begins again at index 0, and passes the replicas that have their pods."""
        waiting = self.resize(parent, Indices()) if parent in self else []
        most = max(_AT_LEAST, _MOST_CLIQUES // max(1, cliques_per_replica))
        self._windows[parent] = _Window(most)
        return [*waiting, *self.resize(parent, indices)]

    def resize(self, parent: Key, indices: Indices) -> list[int]:
        """Returns the replicas to create, and the waiting ones that are no longer wanted."""
        window = self._windows[parent]
        unwanted = [index for index in window.waiting if index not in indices]
        window.waiting.difference_update(unwanted)
        if (added := indices.first_not_in(window.indices)) is not None:
            window.next = min(window.next, added)
        window.indices = indices
        return [*unwanted, *self._advance(parent, window)]

    def recheck(self, replica: Replica) -> list[int]:
        """Lets further replicas be created if this one has got its pods."""
        window = self._windows.get(replica.parent_key)
        if window is None or replica.number not in window.waiting or not self._has_pods(replica):
            return []
        window.waiting.remove(replica.number)
        return self._advance(replica.parent_key, window)

    def forget(self, parent: Key) -> None:
        self._windows.pop(parent, None)

    def _advance(self, parent: Key, window: _Window) -> list[int]:
        due, waiting = [], window.waiting
        for index in window.indices.starting_at(window.next):
            if len(waiting) >= min(window.most, _AT_FIRST + window.next - len(waiting)):
                break
            if not self._has_pods(Replica(*parent, index)):
                waiting.add(index)
            due.append(index)
            window.next = index + 1
        return due
