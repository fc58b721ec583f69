"""Priorities of keys in a work queue, and of writes to the API server."""

import asyncio
import heapq
import itertools
import math
from contextvars import ContextVar
from enum import IntEnum

_BACKLOG_GAP = 0.5
"""A backlog that returns within this many seconds counts as the same backlog."""


class Priority(IntEnum):
    BULK = -200
    LOW = -100
    NORMAL = 0
    HIGH = 100


_OFFSETS = {Priority.HIGH: -1, Priority.NORMAL: 0, Priority.LOW: 0.25, Priority.BULK: 1}
"""Seconds added to a write's arrival time. They are few, since a waiting write holds a worker."""

current = ContextVar("priority", default=Priority.NORMAL)
"""The priority of the running task's writes. A controller sets it for each reconcile."""


class Slots:
    """A semaphore that serves by time of arrival, plus the offset of the `current` priority."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._waiters: list[tuple[float, int, asyncio.Future[None]]] = []
        self._numbers = itertools.count()
        self._backlog_began = self._backlog_seen = -math.inf

    @property
    def backlog_age(self) -> float:
        """The seconds for which tasks have been waiting for a slot, or 0 if none waits."""
        now = asyncio.get_running_loop().time()
        return (
            now - self._backlog_began
            if self._waiters or now < self._backlog_seen + _BACKLOG_GAP
            else 0
        )

    async def __aenter__(self) -> None:
        if self._free:
            self._free -= 1
            return
        loop = asyncio.get_running_loop()
        if not self.backlog_age:
            self._backlog_began = loop.time()
        turn = loop.create_future()
        heapq.heappush(
            self._waiters, (loop.time() + _OFFSETS[current.get()], next(self._numbers), turn)
        )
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
