"""The status of a PodGang, from its pods."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from grove.api.podgang import PodGangStatus
from grove.plan.backend import Caveat
from grove.plan.handover import Handover
from grove.plan.lineup import Member, Part
from grove.plan.status import conditions
from grove.plan.status.conditions import (
    DEGRADED,
    GANG_INITIALIZED,
    GANG_READY,
    GANG_SCHEDULED,
    Finding,
)

PARTLY_PLACED = "PartlyPlaced"
_PATIENCE = timedelta(seconds=30)
"""How long one scheduler may lag behind another without a word."""


def gang_status(
    handover: Handover, siblings: Sequence[Handover], now: datetime
) -> tuple[PodGangStatus, datetime | None]:
    """The status of a stored PodGang, and when it may change with no event."""
    gang, part = handover.gang, handover.part
    assert gang is not None
    old = gang.status
    scheduled = _quorate(GANG_SCHEDULED, part, lambda member: member.scheduled)
    ready = _quorate(GANG_READY, part, lambda member: member.ready)
    findings = [_initialized(old, part), scheduled, ready]
    lagging, look_again = _lagging(part, old, siblings, now)
    if caveat := lagging or handover.caveat:
        findings.append(Finding(DEGRADED, True, *caveat))
    status: dict[str, object] = {
        "conditions": conditions.revise(old, gang.metadata, now, findings),
        "phase": "Running" if ready.holds else "Starting" if scheduled.holds else "Pending",
    }
    if scheduled.holds and not old.says(GANG_SCHEDULED):
        status["last_scheduled"] = now
    if ready.holds and not old.says(GANG_READY):
        status["last_ready"] = now
    return old.model_copy(update=status), min(
        filter(None, (look_again, handover.look_again)), default=None
    )


def _lagging(
    part: Part, old: PodGangStatus, siblings: Sequence[Handover], now: datetime
) -> tuple[Caveat | None, datetime | None]:
    """Whether another scheduler has placed its part of the gang while this part waits."""
    placed = [each for each in siblings if each.part.members and each.part.scheduled]
    if part.scheduled or not placed:
        return None, None
    other = placed[0]
    placed_at = _since(other.gang.status, "True", now) if other.gang else now
    due = max(placed_at, _since(old, "False", now)) + _PATIENCE
    if now < due and not any(pod.unschedulable for pod in part.pods):
        return None, due
    message = (
        f"gang {other.part.name} holds its nodes, but {part.share.scheduler} has not placed "
        f"gang {part.name}, without which it may be of no use"
    )
    return Caveat(PARTLY_PLACED, message), None


def _since(status: PodGangStatus, scheduled: str, now: datetime) -> datetime:
    condition = status.condition(GANG_SCHEDULED)
    return condition.last_transition_time if condition and condition.status == scheduled else now


def _initialized(old: PodGangStatus, part: Part) -> Finding:
    """Once True, always True."""
    short = [member.name for member in part.members if len(member.pods) < member.replicas]
    if short and not old.says(GANG_INITIALIZED):
        message = f"PodClique {short[0]} does not have all its pods"
        return Finding(GANG_INITIALIZED, False, "PodGangPodsCreationPending", message)
    return Finding(GANG_INITIALIZED, True, "PodGangPodsCreated", "all pods were created")


def _quorate(type_: str, part: Part, pods_of: Callable[[Member], int]) -> Finding:
    state = type_.lower()
    if not part.members:
        return Finding(type_, False, "PodGangEmpty", "every clique is scaled to zero")
    for member in part.members:
        if pods_of(member) < member.quorum:
            message = (
                f"PodClique {member.name} needs {conditions.count(member.quorum, 'pod')} {state}"
            )
            return Finding(type_, False, f"PodGangNot{type_}", message)
    return Finding(type_, True, f"PodGang{type_}", f"every clique has its minimum {state}")
