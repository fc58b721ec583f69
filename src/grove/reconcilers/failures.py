"""Carries the failures of passes that have no status of their own to the object that has."""

from collections.abc import Callable, Hashable, Sequence

from grove.plan.core.conditions import Failure
from grove.runtime.objects import Key


class FailureBoard:
    """A failing pass is always retried, so each entry is in time replaced or cleared."""

    def __init__(self) -> None:
        self._posted: dict[Key, dict[Hashable, Sequence[Failure]]] = {}
        self._subscribers: list[Callable[[Key], None]] = []

    def subscribe(self, subscriber: Callable[[Key], None]) -> None:
        self._subscribers.append(subscriber)

    def post(self, parent: Key, source: Hashable, failures: Sequence[Failure]) -> bool:
        """Returns whether that is news."""
        entries = self._posted.get(parent, {})
        if list(entries.get(source, ())) == list(failures):
            return False
        if failures:
            entries[source] = failures
            self._posted[parent] = entries
        else:
            del entries[source]
            if not entries:
                del self._posted[parent]
        for subscriber in self._subscribers:
            subscriber(parent)
        return True

    def sources(self, parent: Key) -> list[Hashable]:
        return list(self._posted.get(parent, ()))

    def read(self, parent: Key) -> list[Failure]:
        return sorted(each for entry in self._posted.get(parent, {}).values() for each in entry)
