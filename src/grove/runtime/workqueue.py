"""Queues of keys to reconcile. A key is queued at most once, and is never on two workers."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Hashable, Iterable
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from grove.runtime import metrics
from grove.runtime.objects import Priority

K = TypeVar("K", bound=Hashable)

_A_FEW = 32


class _Item(NamedTuple):
    """Sorts in the order of service: by priority, then first come."""

    negated_priority: int
    number: int
    since: float


class _Timer(NamedTuple):
    due: float
    priority: Priority
    handle: asyncio.Handle


class WorkQueue(Generic[K]):
    def __init__(self, name: str = "") -> None:
        self.paced: set[K] = set()
        """The keys that a `Pacer` has yet to add. The depth metric counts them as low priority."""
        self._waiting: dict[K, _Item] = {}
        self._depths = Counter[int]()
        self._timers: dict[K, _Timer] = {}
        self._running: dict[K, float] = {}
        # These may hold items that were since taken or given a higher priority; `get` skips those.
        self._heap = asyncio.PriorityQueue[tuple[_Item, K]]()
        self._urgent = asyncio.Queue[tuple[_Item, K]]()
        self._numbers = itertools.count()
        self._adds = metrics.QUEUE_ADDS.labels(name, name)
        self._waits = metrics.QUEUE_SECONDS.labels(name, name)
        self._work = metrics.WORK_SECONDS.labels(name, name)
        for priority in Priority:
            depth = metrics.QUEUE_DEPTH.labels(name, name, priority.value)
            depth.set_function(partial(self._depth, priority))
        metrics.UNFINISHED_SECONDS.labels(name, name).set_function(lambda: sum(self._ages()))
        longest = metrics.LONGEST_RUNNING_SECONDS.labels(name, name)
        longest.set_function(lambda: max(self._ages(), default=0))

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def unfinished(self) -> int:
        """How many keys wait or run."""
        return len(self._waiting) + len(self._running)

    def add(self, key: K, priority: Priority = Priority.NORMAL, *, delay: float = 0) -> None:
        """Queue a key. Of several requests for it, the earliest time and highest priority win.

        A reconcile therefore has to ask again for any later wake-up that it still needs.
        """
        loop = asyncio.get_running_loop()
        due = loop.time() + delay
        if timer := self._timers.pop(key, None):
            priority = max(priority, timer.priority)
            if delay > 0 and timer.due <= due:
                self._timers[key] = _Timer(timer.due, priority, timer.handle)
                return
            timer.handle.cancel()
        if delay > 0 and key not in self._waiting:
            self._timers[key] = _Timer(due, priority, loop.call_later(delay, self._add_due, key))
        elif (old := self._waiting.get(key)) is None or -priority < old.negated_priority:
            if old is None:
                self._adds.inc()
            else:
                self._depths[-old.negated_priority] -= 1
            self._depths[priority] += 1
            since = old.since if old else time.monotonic()
            self._waiting[key] = item = _Item(-priority, next(self._numbers), since)
            if key not in self._running:
                self._offer(item, key)

    def add_many(self, keys: Iterable[K], *, first_few: Priority, rest: Priority) -> None:
        """Queue a few keys as `first_few` and the others as `rest`, so as not to delay other work.

        Keys that already wait at that priority count among the few, but each call gets one key in.
        """
        room = max(1, _A_FEW - self._depths[first_few])
        for position, key in enumerate(keys):
            self.add(key, first_few if position < room else rest)

    def _add_due(self, key: K) -> None:
        self.add(key, self._timers[key].priority)

    def _offer(self, item: _Item, key: K) -> None:
        self._heap.put_nowait((item, key))
        if -item.negated_priority == Priority.HIGH:
            self._urgent.put_nowait((item, key))

    async def get(self, *, only_urgent: bool = False) -> tuple[K, Priority]:
        """Wait for the next key. No other worker gets it until `done` is called."""
        while True:
            item, key = await (self._urgent if only_urgent else self._heap).get()
            if self._waiting.get(key) == item:
                del self._waiting[key]
                self._depths[-item.negated_priority] -= 1
                self._running[key] = now = time.monotonic()
                self._waits.observe(now - item.since)
                return key, Priority(-item.negated_priority)

    def done(self, key: K) -> None:
        self._work.observe(time.monotonic() - self._running.pop(key))
        if key in self._waiting:
            self._offer(self._waiting[key], key)

    def cancel_timers(self) -> None:
        while self._timers:
            self._timers.popitem()[1].handle.cancel()

    def _depth(self, priority: Priority) -> int:
        return self._depths[priority] + (len(self.paced) if priority is Priority.LOW else 0)

    def _ages(self) -> list[float]:
        return [time.monotonic() - started for started in self._running.values()]


_Entry = tuple[WorkQueue[Any], Hashable]


class Serialiser:
    """A lock for each group of keys, shared by controllers. A key that waits holds no worker.

    Expensive reconciles run one at a time, so that they cannot take all workers and write slots.
    """

    def __init__(self) -> None:
        self._holders: dict[Hashable, _Entry] = {}
        self._groups: dict[_Entry, Hashable] = {}
        self._waiting: dict[Hashable, dict[_Entry, Priority]] = {}

    def acquire(
        self, queue: WorkQueue[Any], key: Hashable, group: Hashable | None, priority: Priority
    ) -> bool:
        """Take the lock of the key's group, if any. On False, the key is requeued in its turn."""
        entry = queue, key
        group = self._groups.get(entry, group)
        if group is None:
            return True
        self._groups[entry] = group
        if self._holders.setdefault(group, entry) == entry:
            return True
        waiting = self._waiting.setdefault(group, {})
        waiting[entry] = max(priority, waiting.get(entry, priority))
        return False

    def release(self, queue: WorkQueue[Any], key: Hashable) -> None:
        """Hand the lock to the most urgent key that waits for it."""
        if (group := self._groups.pop((queue, key), None)) is None:
            return
        if waiting := self._waiting.get(group):
            self._holders[group] = queue, key = max(waiting, key=waiting.__getitem__)
            queue.add(key, waiting.pop((queue, key)))
        else:
            del self._holders[group]
            self._waiting.pop(group, None)
