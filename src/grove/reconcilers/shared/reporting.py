"""Reports what the operator does, in Events and logs. The Events have Go Grove's reasons."""

import time
from collections.abc import Hashable, Sequence

import structlog
from prometheus_client import Histogram

from grove.api import kinds
from grove.api.meta import Owner
from grove.plan.core.conditions import Failure, abridged
from grove.plan.core.writes import Create, Delete, Update, Write
from grove.runtime.events import EventRecorder

log = structlog.get_logger()

_BUCKETS = (1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 21600, 86400)
_REPEAT_AFTER = 300
"""Seconds until a cause of failures is logged again. The status says whether it lasts."""


def duration_histogram(name: str, meaning: str) -> Histogram:
    return Histogram(name, meaning, buckets=_BUCKETS, registry=None)


class Reporter:
    def __init__(self, events: EventRecorder) -> None:
        self._events = events
        self._logged_at: dict[Hashable, float] = {}  # Oldest first.

    def succeeded(self, owner: Owner, done: Sequence[tuple[Write, str]]) -> None:
        """Reports writes of one verb and kind together. Plain updates get no Event."""
        first, names = done[0][0], [name for _, name in done]
        kind, about = first.kind.kind, (owner.kind, owner.metadata)
        if isinstance(first, Create | Delete):
            verb = "Created" if isinstance(first, Create) else "Deleted"
            log.info(verb, kind=kind, names=names)
            message = f"{verb} {kind} {abridged(names)}"
            reason = _reason(owner, first, "Successful")
            self._events.record(*about, "Normal", reason, message, routine=True)
            return
        log.debug("Updated", kind=kind, names=names)
        for write, _ in done:
            if isinstance(write, Update) and write.notice:
                log.info(write.notice.message)
                reason = _reason(owner, write, "Successful")
                self._events.record(*about, "Normal", reason, write.notice.message)

    def failed(self, owner: Owner, write: Write, failure: Failure, cause: Hashable) -> None:
        now, logged_at = time.monotonic(), self._logged_at
        while logged_at and now - logged_at[oldest := next(iter(logged_at))] > _REPEAT_AFTER:
            del logged_at[oldest]
        report = log.debug if cause in logged_at else log.warning
        report("Write failed", code=failure.code, error=failure.description)
        logged_at.setdefault(cause, now)
        reason = _reason(owner, write, "Failed")
        self._events.record(owner.kind, owner.metadata, "Warning", reason, failure.description)


def _reason(owner: Owner, write: Write, result: str) -> str:
    if isinstance(write, Update) and write.notice:
        return write.notice.action + result
    action = type(write).__name__
    if owner.kind == kinds.SET and isinstance(write, Create | Update):
        group_failed = write.kind == kinds.GROUP and result == "Failed"
        if write.kind in (kinds.CLIQUE, kinds.GANG) or group_failed:
            action = "CreateOrUpdate"
    return f"{write.kind.kind}{action}{result}"
