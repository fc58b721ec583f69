"""Turns changes into keys, and keys into calls of a reconcile function."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar, get_args

import structlog

from grove.runtime import metrics
from grove.runtime.errors import ClientError
from grove.runtime.flowcontrol import SharedBackoff, exponential_delay
from grove.runtime.objects import Object, Priority, current_priority
from grove.runtime.store import Change, Store
from grove.runtime.workqueue import Serialiser, WorkQueue

log = structlog.get_logger()

K = TypeVar("K", bound=Hashable)
T = TypeVar("T", bound=Object)

_FIRST_BACKOFF = 0.005
_Result = Literal["success", "error", "requeue", "requeue_after"]


@dataclass(frozen=True)
class Requeue:
    """Returned by a reconcile that succeeded and is to run again in `after` seconds."""

    after: float = 0


class Retry(Exception):
    """Raised by a reconcile that failed and has already reported why."""


class Outdated(Retry):
    """Raised by a reconcile that acted on a stale cache. It backs off, but is not an error."""


class Refused(Exception):
    """Raised when the server refused a write. Keys with one `cause` share a backoff."""

    def __init__(self, cause: Hashable, after: float | None = None) -> None:
        self.cause = cause
        self.after = after
        """The seconds after which the key is to be reconciled again in any case."""


class Controller(Generic[K]):
    """Runs `reconcile` for queued keys. It gets no event, and acts on the current state."""

    def __init__(
        self,
        name: str,
        reconcile: Callable[[K], Awaitable[Requeue | None]],
        *,
        workers: int = 1,
        max_backoff: float = 1000,
    ) -> None:
        self.name = name
        self.queue: WorkQueue[K] = WorkQueue(name)
        self.subscriptions: list[Callable[[], None]] = []
        """The manager calls these before `run`, and pauses between them: each reads a cache."""
        self._reconcile = reconcile
        self._workers = workers
        self._max_backoff = max_backoff
        self._failures: dict[K, int] = {}
        self.refused = SharedBackoff(self.queue)
        self._serialiser = Serialiser()
        self._group_of: Callable[[K], Hashable | None] = lambda _: None
        self._idle: set[asyncio.Task[None]] = set()
        self._stopping = False
        self._metrics = _Metrics(name, workers)

    def watch(self, store: Store[T], key_of: Callable[[T], K | None]) -> None:
        """Enqueue the key of each object that changes, as it was and as it is."""

        def on_change(change: Change[T]) -> None:
            for key in {key_of(obj) for obj in change.objects}:
                if key is not None:
                    self.queue.add(key, Priority.LOW if change.replayed else Priority.NORMAL)

        store.subscribe(on_change)

    def serialise(self, serialiser: Serialiser, group_of: Callable[[K], Hashable | None]) -> None:
        """Run the keys of one group one at a time, in all controllers that share `serialiser`."""
        self._serialiser, self._group_of = serialiser, group_of

    async def run(self) -> None:
        """Work until `stop`, then return once the running reconciles have finished."""
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(self._workers):
                    workers.create_task(self._work(), name=self.name)
                # In a backlog the others all wait for writes, and a repair must not wait too.
                workers.create_task(self._work(only_urgent=True), name=self.name)
        finally:
            self.queue.cancel_timers()
            self.refused.cancel_timers()

    def stop(self) -> None:
        self._stopping = True
        for worker in self._idle:
            worker.cancel()

    async def _work(self, *, only_urgent: bool = False) -> None:
        worker = asyncio.current_task()
        assert worker is not None
        while not self._stopping:
            self._idle.add(worker)
            key, urgency = await self.queue.get(only_urgent=only_urgent)
            current_priority.set(urgency)
            self._idle.remove(worker)
            if not self._serialiser.acquire(self.queue, key, self._group_of(key), urgency):
                self.queue.done(key)
                continue
            with (
                structlog.contextvars.bound_contextvars(controller=self.name, key=str(key)),
                self._metrics.active.track_inprogress(),
                self._metrics.seconds.time(),
            ):
                delay = await self._process(key)
            self._serialiser.release(self.queue, key)
            if delay is not None:
                self.queue.add(key, urgency, delay=delay)
            self.queue.done(key)
            # A reconcile that writes nothing never suspends, and many would starve the watches.
            await asyncio.sleep(0)

    async def _process(self, key: K) -> float | None:
        """Reconcile once, and return when to do so again."""
        failures = self._failures.pop(key, 0)
        try:
            delay = await self._attempt(key, failures)
        except Refused as refused:
            self._metrics.ended("error")
            self._metrics.retries.inc()
            self._failures[key] = failures + 1
            self.refused.add(key, refused.cause, current_priority.get(), failures)
            return refused.after
        self.refused.remove(key, succeeded=key not in self._failures)
        return delay

    async def _attempt(self, key: K, failures: int) -> float | None:
        try:
            result = await self._reconcile(key)
        except Refused:
            raise
        except Retry as retry:
            self._metrics.ended("requeue" if isinstance(retry, Outdated) else "error")
        except ClientError as error:
            log.warning("Reconcile failed", error=str(error))
            self._metrics.ended("error")
        except (Exception, asyncio.CancelledError):
            worker = asyncio.current_task()
            if worker is not None and worker.cancelling():
                raise
            log.exception("Reconcile crashed")
            self._metrics.panics.inc()
            self._metrics.ended("error")
        else:
            if result is None:
                self._metrics.ended("success")
                return None
            self._metrics.ended("requeue_after" if result.after else "requeue")
            return result.after
        self._metrics.retries.inc()
        self._failures[key] = failures + 1
        return exponential_delay(_FIRST_BACKOFF, self._max_backoff, failures)


class _Metrics:
    """One controller's series. Each starts at zero, or Prometheus would miss its first rise."""

    def __init__(self, name: str, workers: int) -> None:
        self.active = metrics.ACTIVE_WORKERS.labels(name)
        self.seconds = metrics.RECONCILE_SECONDS.labels(name)
        self.panics = metrics.RECONCILE_PANICS.labels(name)
        self.retries = metrics.QUEUE_RETRIES.labels(name, name)
        self._errors = metrics.RECONCILE_ERRORS.labels(name)
        self._results = {
            result: metrics.RECONCILES.labels(name, result) for result in get_args(_Result)
        }
        metrics.RECONCILE_TIMEOUTS.labels(name)
        metrics.TERMINAL_ERRORS.labels(name)
        metrics.WORKERS.labels(name).set(workers)

    def ended(self, result: _Result) -> None:
        self._results[result].inc()
        if result == "error":
            self._errors.inc()
