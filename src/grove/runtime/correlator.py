"""Decides which Events are worth a request, and which earlier Event each one repeats."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Generic, Literal, TypeVar

from grove.runtime.objects import ApiResource, Key
from grove.runtime.pacing import TokenBucket

_BURST, _REFILL_SECONDS = 25, 300
_COMBINE_FROM_MESSAGES, _COMBINE_WITHIN_SECONDS = 10, 600
_TABLE_SIZE = 4096

V = TypeVar("V")


@dataclass(frozen=True)
class Event:
    resource: ApiResource
    key: Key
    uid: str
    source: str
    type: Literal["Normal", "Warning"]
    reason: str
    message: str


@dataclass
class Series:
    """One Event object on the server, and how often it has happened."""

    name: str = ""
    count: int = 0


@dataclass
class _Similar:
    messages: set[str] = field(default_factory=set)
    seen_at: float = 0


class _RecentlyUsed(Generic[V]):
    def __init__(self) -> None:
        self._values: OrderedDict[Hashable, V] = OrderedDict()

    def get(self, key: Hashable, create: Callable[[], V]) -> V:
        if key not in self._values:
            self._values[key] = create()
            if len(self._values) > _TABLE_SIZE:
                self._values.popitem(last=False)
        self._values.move_to_end(key)
        return self._values[key]


class Correlator:
    def __init__(self) -> None:
        self._budgets = _RecentlyUsed[TokenBucket]()
        self._similar = _RecentlyUsed[_Similar]()
        self._series = _RecentlyUsed[Series]()

    def correlate(self, event: Event, now: float) -> tuple[Event, Series] | None:
        """The Event to write and the series that it extends, or None if it is one too many."""
        identity = event
        if self._is_one_of_many(event, now):
            identity = replace(event, message="")
            event = replace(event, message=f"(combined from similar events): {event.message}")
        series = self._series.get(identity, Series)
        series.count += 1
        budget = self._budgets.get(
            (event.uid, event.type), lambda: TokenBucket(1 / _REFILL_SECONDS, _BURST, now)
        )
        return (event, series) if budget.take(now) else None

    def _is_one_of_many(self, event: Event, now: float) -> bool:
        similar = self._similar.get((event.uid, event.type, event.reason), _Similar)
        if now - similar.seen_at > _COMBINE_WITHIN_SECONDS:
            similar.messages.clear()
        similar.seen_at = now
        if len(similar.messages) < _COMBINE_FROM_MESSAGES:
            similar.messages.add(event.message)
        return len(similar.messages) >= _COMBINE_FROM_MESSAGES
