"""Rate limits and backoff."""

import asyncio
import heapq
import itertools
import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from grove.runtime.objects import Priority, current_priority
from grove.runtime.workqueue import WorkQueue


def exponential_delay(first: float, limit: float, failures: int) -> float:
    """Return the delay after a failure that follows `failures` earlier ones."""
    return min(limit, first * 2.0 ** min(failures, 64))


class TokenBucket:
    """Allows `burst` actions at once, and `rate` a second after that."""

    def __init__(self, rate: float, burst: int, now: float) -> None:
        self._rate = rate
        self._burst = burst
        self._tokens = float(burst)
        self._filled_at = now

    def take(self, now: float) -> bool:
        """Take a token if there is one."""
        self._refill(now)
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True

    def reserve(self, now: float) -> float:
        """Take a token on credit, and return the seconds until it is due."""
        self._refill(now)
        self._tokens -= 1
        return max(0.0, -self._tokens / self._rate)

    def _refill(self, now: float) -> None:
        self._tokens = min(self._burst, self._tokens + (now - self._filled_at) * self._rate)
        self._filled_at = now


K = TypeVar("K", bound=Hashable)

# What lifts a refusal, such as a raised quota, is not watched, so retries must not grow rare.
_FIRST_DELAY, _LONGEST_DELAY = 0.25, 15.0
_KEYS_PER_RETRY, _KEYS_PER_SUCCESS = 2, 2


@dataclass
class _Waiting(Generic[K]):
    timer: asyncio.TimerHandle
    keys: dict[K, Priority] = field(default_factory=dict)
    """The key that has waited longest comes first."""


class SharedBackoff(Generic[K]):
    """One backoff for all keys whose reconciles were refused for the same cause.

    A quota that refuses the pods of a thousand cliques would otherwise be asked a thousand times
    in each period. Here a few keys are retried, and each success queues two more.
    """

    def __init__(self, queue: WorkQueue[K]) -> None:
        self._queue = queue
        self._waiting: dict[Hashable, _Waiting[K]] = {}
        self._causes: dict[K, Hashable] = {}
        self._due: set[K] = set()

    def pop_due(self, key: K) -> bool:
        """Return whether the backoff has queued the key since the last call."""
        is_due = key in self._due
        self._due.discard(key)
        return is_due

    def add(self, key: K, cause: Hashable, priority: Priority, failures: int) -> None:
        """Keep retrying the key until it is removed. `failures` counts its earlier ones."""
        if self._causes.get(key, cause) != cause:
            self.remove(key)
        if cause not in self._waiting:
            self._waiting[cause] = _Waiting(self._schedule(cause, failures))
        self._causes[key], self._waiting[cause].keys[key] = cause, priority

    def remove(self, key: K, *, succeeded: bool = False) -> None:
        """Stop retrying the key. If it has `succeeded`, queue others with its cause at once."""
        if key not in self._causes:
            return
        cause = self._causes.pop(key)
        self._due.discard(key)
        waiting = self._waiting[cause]
        del waiting.keys[key]
        self._enqueue(waiting, _KEYS_PER_SUCCESS if succeeded else 0)
        if not waiting.keys:
            self._waiting.pop(cause).timer.cancel()

    def cancel_timers(self) -> None:
        for waiting in self._waiting.values():
            waiting.timer.cancel()

    def _schedule(self, cause: Hashable, failures: int) -> asyncio.TimerHandle:
        delay = exponential_delay(_FIRST_DELAY, _LONGEST_DELAY, failures)
        return asyncio.get_running_loop().call_later(delay, self._retry, cause, failures + 1)

    def _retry(self, cause: Hashable, failures: int) -> None:
        waiting = self._waiting[cause]
        waiting.timer = self._schedule(cause, failures)
        self._enqueue(waiting, _KEYS_PER_RETRY)

    def _enqueue(self, waiting: _Waiting[K], count: int) -> None:
        for key in list(itertools.islice(waiting.keys, count)):
            waiting.keys[key] = priority = waiting.keys.pop(key)
            self._due.add(key)
            self._queue.add(key, priority)


_BACKLOG_GAP = 0.5
"""A backlog that returns within this many seconds counts as the same backlog."""
_OFFSETS = {Priority.HIGH: -1, Priority.NORMAL: 0, Priority.LOW: 0.25, Priority.BULK: 1}
"""Seconds added to a write's arrival time. They are few, since a waiting write holds a worker."""


class Slots:
    """A semaphore that serves by time of arrival, plus the offset of `current_priority`."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._waiters: list[tuple[float, int, asyncio.Future[None]]] = []
        self._numbers = itertools.count()
        self._backlog_began = self._backlog_seen = -math.inf

    @property
    def backlog_age(self) -> float:
        """The seconds for which tasks have been waiting for a slot, or 0 if none waits."""
        now = asyncio.get_running_loop().time()
        backlogged = self._waiters or now < self._backlog_seen + _BACKLOG_GAP
        return now - self._backlog_began if backlogged else 0

    async def __aenter__(self) -> None:
        if self._free:
            self._free -= 1
            return
        loop = asyncio.get_running_loop()
        if not self.backlog_age:
            self._backlog_began = loop.time()
        turn = loop.create_future()
        arrival = loop.time() + _OFFSETS[current_priority.get()]
        heapq.heappush(self._waiters, (arrival, next(self._numbers), turn))
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # It had just been given the slot.
                self._release()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._release()

    def _release(self) -> None:
        while self._waiters:
            *_, turn = heapq.heappop(self._waiters)
            self._backlog_seen = turn.get_loop().time()
            if not turn.cancelled():
                turn.set_result(None)
                return
        self._free += 1
