"""Runs expensive passes one at a time, so that they cannot take all workers and write slots."""

from collections.abc import Hashable
from typing import Any

from grove.runtime.priority import Priority
from grove.runtime.workqueue import WorkQueue

_Entry = tuple[WorkQueue[Any], Hashable]


class Serialiser:
    """A lock for each group of keys, shared by controllers. A key that waits holds no worker."""

    def __init__(self) -> None:
        self._holders: dict[Hashable, _Entry] = {}
        self._groups: dict[_Entry, Hashable] = {}
        self._waiting: dict[Hashable, dict[_Entry, Priority]] = {}

    def acquire(
        self, queue: WorkQueue[Any], key: Hashable, group: Hashable | None, priority: Priority
    ) -> bool:
        """Whether the key may have its pass. If not, it is queued again when its turn comes.

        A key with no `group` always may.
        """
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
