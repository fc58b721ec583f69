"""Which new replicas of a set or group to begin, so that what is refused is not made in bulk.

Only a limited number of replicas may be waiting for their pods. Under a quota, a set of 150,000
replicas so has a few dozen cliques without pods, and no step walks the other replicas."""

from collections.abc import Callable

_AT_FIRST = 32
"""Replicas that may wait. It rises by one for each replica that has got its pods."""
_MOST_CLIQUES = 256
"""In the replicas that wait, which keeps the API server busy all the same."""
_AT_LEAST = 4
"""Replicas that may wait however large they are, so that one that is stuck holds up no other."""


class SlowStart:
    """Derived state. A new one starts at index 0, and passes the replicas that have their pods."""

    def __init__(self, cliques_per_replica: int, has_pods: Callable[[int], bool]) -> None:
        self._most = max(_AT_LEAST, _MOST_CLIQUES // max(1, cliques_per_replica))
        self._has_pods = has_pods
        self._size = self._next = 0
        self._waiting: set[int] = set()

    def resize(self, size: int) -> list[int]:
        """Returns the replicas to begin, and the waiting ones that are no longer wanted."""
        unwanted = [index for index in self._waiting if index >= size]
        self._waiting.difference_update(unwanted)
        self._size, self._next = size, min(self._next, size)
        return [*unwanted, *self._advance()]

    def recheck(self, index: int) -> list[int]:
        """Call it when a replica may have got its pods. Returns the replicas to begin."""
        if index not in self._waiting or not self._has_pods(index):
            return []
        self._waiting.remove(index)
        return self._advance()

    def _advance(self) -> list[int]:
        first = self._next
        while self._next < self._size and len(self._waiting) < self._allowance():
            if not self._has_pods(self._next):
                self._waiting.add(self._next)
            self._next += 1
        return list(range(first, self._next))

    def _allowance(self) -> int:
        return min(self._most, _AT_FIRST + self._next - len(self._waiting))
