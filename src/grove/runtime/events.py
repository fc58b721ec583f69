"""Writes Events in the background. Recording one never blocks and never fails."""

import asyncio
import itertools
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

import structlog

from grove.runtime import errors, priority
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.correlator import Correlator, Event, Series
from grove.runtime.objects import ApiResource, Json, Key, Metadata, Resource
from grove.runtime.priority import Priority

log = structlog.get_logger()

_EVENTS = ApiResource("v1", "Event", "events")
_QUEUE_SIZE, _ROUTINE_QUEUE_SIZE = 1000, 64
_TRIES, _RETRY_SECONDS = 12, 10
_MAX_MESSAGE = 1024


class EventRecorder:
    def __init__(self, client: Client) -> None:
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
        """The Event's source is `<kind>-controller`.

        A `routine` one gives way to all other writes, and is dropped when many Events wait.
        """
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
            priority.current.set(Priority.BULK if routine else Priority.NORMAL)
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
        await self._api.create(
            {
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
                **latest,
            }
        )
