"""Events and log lines about what the operator did. Event reasons are those of Go Grove."""

import time
from collections.abc import Hashable, Iterable, Sequence

import structlog

from grove.api import kinds
from grove.api.meta import Owner, is_open
from grove.api.podclique import PodCliqueStatus
from grove.api.scalinggroup import ScalingGroupStatus
from grove.plan.core.conditions import Failure
from grove.plan.core.writes import Create, Delete, Update, Write
from grove.runtime.events import EventRecorder

log = structlog.get_logger()

_NAMES_SHOWN = 5
_REPEAT_AFTER_SECONDS = 300
_Status = PodCliqueStatus | ScalingGroupStatus


class FailureLog:
    """Logs each cause of failed writes once in a while. The status says whether it lasts."""

    def __init__(self) -> None:
        self._logged_at: dict[Hashable, float] = {}
        """Oldest first."""

    def write(self, cause: Hashable, failure: Failure) -> None:
        now, logged_at = time.monotonic(), self._logged_at
        while (
            logged_at and now - logged_at[oldest := next(iter(logged_at))] > _REPEAT_AFTER_SECONDS
        ):
            del logged_at[oldest]
        report = log.debug if cause in logged_at else log.warning
        report("Write failed", code=failure.code, error=failure.description)
        logged_at.setdefault(cause, now)


def succeeded(events: EventRecorder, owner: Owner, write: Write, names: Sequence[str]) -> None:
    """One report for writes that are all like `write`. Updates are too frequent for Events."""
    kind = write.kind.kind
    if not isinstance(write, Create | Delete):
        log.debug("Updated", kind=kind, names=names)
        return
    verb = "Created" if isinstance(write, Create) else "Deleted"
    log.info(verb, kind=kind, names=names)
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    message = f"{verb} {kind} {', '.join(names[:_NAMES_SHOWN])}{more}"
    reason = _reason(owner, write, "Successful")
    events.record(owner.kind, owner.metadata, "Normal", reason, message, routine=True)


def announce(events: EventRecorder, owner: Owner, writes: Iterable[Write]) -> None:
    for write in writes:
        if isinstance(write, Update) and write.notice:
            log.info(write.notice.message)
            reason = _reason(owner, write, "Successful")
            events.record(owner.kind, owner.metadata, "Normal", reason, write.notice.message)


def failed(events: EventRecorder, owner: Owner, write: Write, failure: Failure) -> None:
    reason = _reason(owner, write, "Failed")
    events.record(owner.kind, owner.metadata, "Warning", reason, failure.description)


def report_losses(events: EventRecorder, owner: Owner, old: _Status, new: _Status) -> None:
    before = old.scheduled_replicas
    intended = is_open(new.update_progress) or new.incarnation > old.incarnation
    if before > 0 and new.scheduled_replicas == 0 and not intended:
        message = f"The number of scheduled replicas fell from {before} to 0"
        events.record(owner.kind, owner.metadata, "Warning", "AllScheduledReplicasLost", message)


def _reason(owner: Owner, write: Write, result: str) -> str:
    if isinstance(write, Update) and write.notice:
        return write.notice.action + result
    action = type(write).__name__
    if owner.kind == kinds.SET and isinstance(write, Create | Update):
        group_failed = write.kind == kinds.GROUP and result == "Failed"
        if write.kind in (kinds.CLIQUE, kinds.GANG) or group_failed:
            action = "CreateOrUpdate"
    return f"{write.kind.kind}{action}{result}"
