"""Events and log lines about what the operator did. Event reasons are those of Go Grove."""

from collections.abc import Sequence

import structlog

from grove.api import kinds
from grove.api.meta import Owner
from grove.plan.status.conditions import Failure
from grove.plan.writes import Create, Delete, Update, Write
from grove.runtime.events import EventRecorder

log = structlog.get_logger()

_NAMES_SHOWN = 5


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
    events.record(
        owner.kind, owner.metadata, "Normal", _reason(owner, write, "Successful"), message
    )


def failed(events: EventRecorder, owner: Owner, write: Write, failure: Failure) -> None:
    log.warning("Write failed", code=failure.code, error=failure.description)
    reason = _reason(owner, write, "Failed")
    events.record(owner.kind, owner.metadata, "Warning", reason, failure.description)


def scheduled_count_changed(events: EventRecorder, owner: Owner, before: int, after: int) -> None:
    if before > 0 and after == 0:
        message = f"The number of scheduled replicas fell from {before} to 0"
        events.record(owner.kind, owner.metadata, "Warning", "AllScheduledReplicasLost", message)


def _reason(owner: Owner, write: Write, result: str) -> str:
    action = type(write).__name__
    if owner.kind == kinds.SET and isinstance(write, Create | Update):
        group_failed = write.kind == kinds.GROUP and result == "Failed"
        if write.kind in (kinds.CLIQUE, kinds.GANG) or group_failed:
            action = "CreateOrUpdate"
    return f"{write.kind.kind}{action}{result}"
