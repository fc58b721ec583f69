"""Begins new work only as fast as the controllers finish the work that it causes.

Without this, a thousand set replicas are begun at once and advance together. Each then serves late,
and its objects report every step on the way, which costs a third more writes.
"""

import asyncio
import heapq
import itertools
import math
from collections.abc import Hashable, Iterable
from typing import Any

from grove.runtime.objects import Priority
from grove.runtime.workqueue import WorkQueue

_BEHIND = 16
"""Keys that wait in all queues. So many mean that workers are busy, and with them the server."""
_AT_ONCE = 4
"""Keys that wait or run in the queue of the new work, and whose effects do not show yet."""
_POLL_SECONDS = 0.02
_LONGEST_PAUSE = 1.0
"""Seconds after which a key is queued in any case, so that other work cannot starve new work."""

_Entry = tuple[bool, int, WorkQueue[Any], Hashable]


class Pacer:
    """Keeps keys out of their queue while the controllers are behind. Tenants take turns."""

    def __init__(self) -> None:
        self.queues: list[WorkQueue[Any]] = []
        """Those of all controllers."""
        self._waiting: dict[str, list[_Entry]] = {}  # The tenant whose turn it is comes first.
        self._numbers = itertools.count()
        self._queued_at = self._waiting_since = -math.inf
        self._timer: asyncio.TimerHandle | None = None

    @property
    def backlog_age(self) -> float:
        """The seconds for which keys have been waiting, or 0 if none waits."""
        return asyncio.get_running_loop().time() - self._waiting_since if self._waiting else 0

    def add(self, tenant: str, queue: WorkQueue[Any], keys: Iterable[Hashable]) -> None:
        """The first key passes the later keys of earlier calls, so every set makes a start."""
        for position, key in enumerate(keys):
            if key not in queue.paced:
                queue.paced.add(key)
                entry = position > 0, next(self._numbers), queue, key
                heapq.heappush(self._waiting.setdefault(tenant, []), entry)
        if self._timer is None:
            self._waiting_since = asyncio.get_running_loop().time()
            self._queue_some()

    def _queue_some(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting:
            tenant, entries = next(iter(self._waiting.items()))
            *_, queue, key = entries[0]
            is_behind = queue.unfinished >= _AT_ONCE or sum(map(len, self.queues)) >= _BEHIND
            if is_behind and loop.time() < self._queued_at + _LONGEST_PAUSE:
                break
            heapq.heappop(self._waiting.pop(tenant))
            if entries:
                self._waiting[tenant] = entries
            queue.paced.remove(key)
            queue.add(key, Priority.LOW)
            self._queued_at = loop.time()
        self._timer = loop.call_later(_POLL_SECONDS, self._queue_some) if self._waiting else None
