"""Remembers the writes of an update that timed out, since the server may yet store them."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from grove.plan.core.keys import Replica
from grove.plan.core.writes import Delete, Update, Write
from grove.plan.model.view import View
from grove.runtime.objects import Key

_MAY_BE_STORED_FOR = timedelta(seconds=30)


class _Entry(NamedTuple):
    writes: list[Update | Delete]
    until: datetime


class UnansweredWrites:
    """A plan that leaves such a write out counts its unit as serving, and could take another."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._entries: dict[Replica, _Entry] = {}

    def note(self, key: Replica, writes: Iterable[Write], now: datetime) -> None:
        self._entries = {k: entry for k, entry in self._entries.items() if now < entry.until}
        self._entries[key] = _Entry(_of_existing(writes), now + _MAY_BE_STORED_FOR)

    def delay(self, key: Replica, planned: Iterable[Write], now: datetime) -> datetime | None:
        """Until when a plan must wait, unless it repeats each write that could still be stored."""
        if (entry := self._entries.get(key)) is None:
            return None
        pending = {write.target.uid for write in entry.writes if self._may_be_stored(write)}
        if not pending or entry.until <= now:
            del self._entries[key]
            return None
        return entry.until if pending - {w.target.uid for w in _of_existing(planned)} else None

    def _may_be_stored(self, write: Update | Delete) -> bool:
        sent = write.target
        found = self._view.stores[write.kind].get(Key(sent.namespace, sent.name))
        if found is None or found.metadata.uid != sent.uid or found.metadata.terminating:
            return False
        is_unconditional = isinstance(write, Delete) and not write.if_unchanged
        return is_unconditional or found.metadata.resource_version == sent.resource_version


def _of_existing(writes: Iterable[Write]) -> list[Update | Delete]:
    return [write for write in writes if isinstance(write, Update | Delete)]
