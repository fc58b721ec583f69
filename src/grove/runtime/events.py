"""Records Events in the background, rate-limited and aggregated as in client-go."""

import asyncio
import itertools
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Generic, Literal, TypeVar

import structlog

from grove.runtime import errors, objects
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.flowcontrol import TokenBucket
from grove.runtime.objects import ApiResource, Json, Key, Metadata, Priority, Resource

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


class _LruCache(Generic[V]):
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
    """Decides which Events are worth a request, and which earlier Event each one repeats."""

    def __init__(self) -> None:
        self._budgets = _LruCache[TokenBucket]()
        self._similar = _LruCache[_Similar]()
        self._series = _LruCache[Series]()

    def correlate(self, event: Event, now: float) -> tuple[Event, Series] | None:
        """Return the Event to write and the series that it extends, or None if rate-limited."""
        identity = event
        if self._should_aggregate(event, now):
            identity = replace(event, message="")
            event = replace(event, message=f"(combined from similar events): {event.message}")
        series = self._series.get(identity, Series)
        series.count += 1
        budget = self._budgets.get(
            (event.uid, event.type), lambda: TokenBucket(1 / _REFILL_SECONDS, _BURST, now)
        )
        return (event, series) if budget.take(now) else None

    def _should_aggregate(self, event: Event, now: float) -> bool:
        similar = self._similar.get((event.uid, event.type, event.reason), _Similar)
        if now - similar.seen_at > _COMBINE_WITHIN_SECONDS:
            similar.messages.clear()
        similar.seen_at = now
        if len(similar.messages) < _COMBINE_FROM_MESSAGES:
            similar.messages.add(event.message)
        return len(similar.messages) >= _COMBINE_FROM_MESSAGES


log = structlog.get_logger()

_EVENTS = ApiResource("v1", "Event", "events")
_QUEUE_SIZE, _ROUTINE_QUEUE_SIZE = 1000, 64
_TRIES, _RETRY_SECONDS = 12, 10
_MAX_MESSAGE = 1024


class EventRecorder:
    """Queues Events for `run` to write, so that recording one never blocks or fails."""

    def __init__(self, client: Client, drops_routine: Callable[[], bool] = bool) -> None:
        self._drops_routine = drops_routine
        self._api: Api[Json] = Api(client, _EVENTS, dict)
        self._correlator = Correlator()
        self._queue = asyncio.PriorityQueue[tuple[bool, int, Event, Series]]()
        self._numbers = itertools.count()

    def record(
        self,
        resource: Resource,
        about: Metadata,
        type_: Literal["Normal", "Warning"],
        reason: str,
        message: str,
        *,
        routine: bool = False,
    ) -> None:
        """Queue an Event from the source `<kind>-controller`.

        A `routine` Event gives way to all other writes, and is dropped when many Events wait, or
        while `drops_routine` says so.
        """
        if routine and self._drops_routine():
            return
        if self._queue.qsize() >= (_ROUTINE_QUEUE_SIZE if routine else _QUEUE_SIZE):
            return
        event = Event(
            ApiResource(resource.api_version, resource.kind, resource.plural),
            Key(about.namespace, about.name),
            about.uid,
            f"{resource.kind.lower()}-controller",
            type_,
            reason,
            message[:_MAX_MESSAGE],
        )
        # Correlating first keeps one noisy object from filling the queue.
        if correlated := self._correlator.correlate(event, time.monotonic()):
            self._queue.put_nowait((routine, next(self._numbers), *correlated))

    async def run(self) -> None:
        while True:
            routine, _, event, series = await self._queue.get()
            objects.current_priority.set(Priority.BULK if routine else Priority.NORMAL)
            for _ in range(_TRIES):
                try:
                    await self._write(event, series)
                    break
                except errors.TransportError:
                    await asyncio.sleep(_RETRY_SECONDS)
                except errors.ClientError as error:
                    log.debug("Event refused", reason=event.reason, error=str(error))
                    break

    async def _write(self, event: Event, series: Series) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        namespace = event.key.namespace or "default"
        latest = {"message": event.message, "count": series.count, "lastTimestamp": now}
        if series.name:
            with suppress(errors.NotFound):  # Events expire.
                await self._api.patch(Key(namespace, series.name), latest)
                return
        series.name = f"{event.key.name[:230]}.{time.time_ns():x}"
        manifest = {
            "metadata": {"namespace": namespace, "name": series.name},
            "involvedObject": {
                "apiVersion": event.resource.api_version,
                "kind": event.resource.kind,
                "namespace": event.key.namespace,
                "name": event.key.name,
                "uid": event.uid,
            },
            "source": {"component": event.source},
            "reportingComponent": event.source,
            "type": event.type,
            "reason": event.reason,
            "firstTimestamp": now,
        }
        await self._api.create({**manifest, **latest})
