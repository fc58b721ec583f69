"""Who goes first, in a work queue and at the API server."""

import asyncio
import heapq
import itertools
import math
from contextvars import ContextVar
from enum import IntEnum

_LULL = 0.5
"""Seconds. A backlog that is back this soon was never gone."""


class Priority(IntEnum):
    BULK = -200
    LOW = -100
    NORMAL = 0
    HIGH = 100


_HANDICAPS = {Priority.HIGH: -1, Priority.NORMAL: 0, Priority.LOW: 0.25, Priority.BULK: 1}
"""Seconds. A write that starved would keep its worker from keys that are more urgent."""

current = ContextVar("priority", default=Priority.NORMAL)
"""That of the running task's writes. A controller sets it for each pass."""


class Slots:
    """A semaphore that serves by time of arrival, plus the handicap of the `current` priority."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._line: list[tuple[float, int, asyncio.Future[None]]] = []
        self._numbers = itertools.count()
        self._backlog_began = self._backlog_seen = -math.inf

    @property
    def backlog_age(self) -> float:
        """For how many seconds there has been a line. 0 if there is none."""
        now = asyncio.get_running_loop().time()
        return now - self._backlog_began if self._line or now < self._backlog_seen + _LULL else 0

    async def __aenter__(self) -> None:
        if self._free:
            self._free -= 1
            return
        loop = asyncio.get_running_loop()
        if not self.backlog_age:
            self._backlog_began = loop.time()
        turn = loop.create_future()
        heapq.heappush(
            self._line, (loop.time() + _HANDICAPS[current.get()], next(self._numbers), turn)
        )
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # It had just been given the slot.
                self._pass_on()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._pass_on()

    def _pass_on(self) -> None:
        while self._line:
            *_, turn = heapq.heappop(self._line)
            self._backlog_seen = turn.get_loop().time()
            if not turn.cancelled():
                turn.set_result(None)
                return
        self._free += 1
