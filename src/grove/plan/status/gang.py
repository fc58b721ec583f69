"""The status of a PodGang, from its pods."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from grove.api.podgang import PodGang, PodGangStatus
from grove.plan.core import conditions
from grove.plan.core.conditions import (
    DEGRADED,
    GANG_INITIALIZED,
    GANG_READY,
    GANG_SCHEDULED,
    WAITING_FOR_ROOM,
    Finding,
)
from grove.plan.core.writes import earliest
from grove.plan.gang.podgangs import Handover
from grove.plan.gang.release import Hold
from grove.plan.model.backend import Caveat
from grove.plan.model.gang import Member, Part

PARTLY_PLACED, PART_HELD_BACK = "PartlyPlaced", "PartHeldBack"
_TROUBLES = (DEGRADED, WAITING_FOR_ROOM)
_PATIENCE = timedelta(seconds=30)
"""How long one scheduler may lag behind another without a word."""


def gang_status(
    handover: Handover,
    siblings: Sequence[Handover],
    now: datetime,
    head_start: Hold | None = None,
    shortfall: str | None = "",
) -> tuple[PodGangStatus, datetime | None]:
    """The status of a stored PodGang, and when it may change with no event.

    `shortfall` is why steered pods wait for room. While that is None, what was said before stands.
    """
    gang, part = handover.gang, handover.part
    assert gang is not None
    old = gang.status
    scheduled = _quorate(GANG_SCHEDULED, part, lambda member: member.scheduled)
    ready = _quorate(GANG_READY, part, lambda member: member.ready)
    findings = [_initialized(old, part), scheduled, ready]
    lagging, look_again = _lagging(part, old, siblings, now)
    if caveat := lagging or _held_back(part, head_start) or handover.caveat:
        findings.append(Finding(DEGRADED, True, *caveat))
    if handover.steering and shortfall:
        message = f"gang {part.name} waits for room: {shortfall}"
        findings.append(Finding(WAITING_FOR_ROOM, True, "NoRoom", message))
    elif shortfall is None and (said := old.condition(WAITING_FOR_ROOM)):
        findings.append(Finding(WAITING_FOR_ROOM, True, said.reason, said.message))
    status: dict[str, object] = {
        "conditions": conditions.revise(old, gang.metadata, now, findings),
        "phase": "Running" if ready.holds else "Starting" if scheduled.holds else "Pending",
    }
    if scheduled.holds and not old.says(GANG_SCHEDULED):
        status["last_scheduled"] = now
    if ready.holds and not old.says(GANG_READY):
        status["last_ready"] = now
    if all(each.part.scheduled for each in siblings):
        empty = not any(each.part.members for each in siblings)
        status["placed_incarnation"] = None if empty else part.incarnation
    return old.model_copy(update=status), earliest((look_again, handover.look_again))


def phase_reason(status: PodGangStatus) -> str:
    """The reason of the condition that best says why the gang is in its phase."""
    type_ = GANG_READY
    if status.phase == "Pending":
        waiting = GANG_INITIALIZED if status.says(GANG_INITIALIZED, "False") else GANG_SCHEDULED
        type_ = next(filter(status.says, (WAITING_FOR_ROOM, DEGRADED)), waiting)
    condition = status.condition(type_)
    return condition.reason if condition else "Unknown"


def is_troubled(gang: PodGang) -> bool:
    """Whether it has something to say that its set must repeat."""
    return any(map(gang.status.says, _TROUBLES))


def is_coming_up(status: PodGangStatus) -> bool:
    """Whether it only waits for nodes in the ordinary way, so that no decision needs its status."""
    return not any(map(status.says, (GANG_SCHEDULED, *_TROUBLES)))


def is_partly_placed(gang: PodGang) -> bool:
    condition = gang.status.condition(DEGRADED)
    return condition is not None and condition.reason == PARTLY_PLACED


def half_placed_since(lagging: PodGangStatus, placed: PodGangStatus) -> datetime | None:
    """None unless the stored statuses say that it is."""
    waiting, holding = lagging.since(GANG_SCHEDULED, "False"), placed.since(GANG_SCHEDULED)
    return max(waiting, holding) if waiting and holding else None


def _lagging(
    part: Part, old: PodGangStatus, siblings: Sequence[Handover], now: datetime
) -> tuple[Caveat | None, datetime | None]:
    """Whether another scheduler has placed its part of the gang while this part waits."""
    placed = [each for each in siblings if each.part.members and each.part.scheduled]
    if part.scheduled or not placed:
        return None, None
    other = placed[0]
    due = ((other.gang and half_placed_since(old, other.gang.status)) or now) + _PATIENCE
    if now < due and not any(pod.unschedulable for pod in part.pods):
        return None, due
    message = (
        f"gang {other.part.name} holds its nodes, but {part.share.scheduler} has not placed "
        f"gang {part.name}, without which it may be of no use"
    )
    return Caveat(PARTLY_PLACED, message), None


def _held_back(part: Part, head_start: Hold | None) -> Caveat | None:
    if head_start is None or not any(each.name in head_start.cliques for each in part.members):
        return None
    message = (
        f"gang {part.name} is held back until the part that found no nodes last time has them, "
        f"or until {head_start.until:%Y-%m-%dT%H:%M:%SZ}"
    )
    return Caveat(PART_HELD_BACK, message)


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
