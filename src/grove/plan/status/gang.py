"""The status of a PodGang, from its pods."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from grove.api.podgang import PodGang, PodGangStatus, Shortfall
from grove.plan.core import conditions
from grove.plan.core.conditions import (
    DEGRADED,
    GANG_INITIALIZED,
    GANG_READY,
    GANG_SCHEDULED,
    WAITING_FOR_ROOM,
    ConditionUpdate,
)
from grove.plan.core.writes import earliest
from grove.plan.gang.podgangs import BackendResult
from grove.plan.gang.release import Hold
from grove.plan.model.backend import Degradation
from grove.plan.model.gang import GangMember, SubGang

PARTLY_PLACED, PART_HELD_BACK = "PartlyPlaced", "PartHeldBack"
_TROUBLES = (DEGRADED, WAITING_FOR_ROOM)
_PATIENCE = timedelta(seconds=30)
"""How long one scheduler may lag behind another without a word."""


def gang_status(
    result: BackendResult,
    siblings: Sequence[BackendResult],
    now: datetime,
    head_start: Hold | None = None,
    shortfall: Shortfall | None = None,
    *,
    pending: bool = False,
) -> tuple[PodGangStatus, datetime | None]:
    """The status of a stored PodGang, and when it may change with no event.

    `shortfall` is why pods wait for room. While placement is `pending`, the last one is kept.
    """
    pod_gang, subgang = result.pod_gang, result.subgang
    assert pod_gang is not None
    old = pod_gang.status
    scheduled = _quorate(GANG_SCHEDULED, subgang, lambda member: member.scheduled)
    ready = _quorate(GANG_READY, subgang, lambda member: member.ready)
    condition_updates = [_initialized(old, subgang), scheduled, ready]
    lagging, requeue_at = _lagging(subgang, old, siblings, now)
    if degradation := lagging or _held_back(subgang, head_start) or result.degradation:
        condition_updates.append(ConditionUpdate(DEGRADED, True, *degradation))
    if shortfall := shortfall if result.placement_policy else None:
        message = f"gang {subgang.name} waits for room: {shortfall.message}"
        condition_updates.append(ConditionUpdate(WAITING_FOR_ROOM, True, "NoRoom", message))
    elif pending and (said := old.condition(WAITING_FOR_ROOM)):
        condition_updates.append(ConditionUpdate(WAITING_FOR_ROOM, True, said.reason, said.message))
        shortfall = old.shortfall
    status: dict[str, object] = {
        "shortfall": shortfall,
        "conditions": conditions.revise(old, pod_gang.metadata, now, condition_updates),
        "phase": "Running" if ready.holds else "Starting" if scheduled.holds else "Pending",
    }
    if scheduled.holds and not old.says(GANG_SCHEDULED):
        status["last_scheduled"] = now
    if ready.holds and not old.says(GANG_READY):
        status["last_ready"] = now
    if all(each.subgang.scheduled for each in siblings):
        empty = not any(each.subgang.members for each in siblings)
        status["placed_incarnation"] = None if empty else subgang.incarnation
    return old.model_copy(update=status), earliest((requeue_at, result.requeue_at))


def phase_reason(status: PodGangStatus) -> str:
    """The reason of the condition that best says why the gang is in its phase."""
    type_ = GANG_READY
    if status.phase == "Pending":
        waiting = GANG_INITIALIZED if status.says(GANG_INITIALIZED, "False") else GANG_SCHEDULED
        type_ = next(filter(status.says, (WAITING_FOR_ROOM, DEGRADED)), waiting)
    condition = status.condition(type_)
    return condition.reason if condition else "Unknown"


def is_troubled(pod_gang: PodGang) -> bool:
    """Whether it has something to say that its set must repeat."""
    return any(map(pod_gang.status.says, _TROUBLES))


def is_coming_up(status: PodGangStatus) -> bool:
    """Whether it only waits for nodes in the ordinary way, so that no decision needs its status."""
    return not any(map(status.says, (GANG_SCHEDULED, *_TROUBLES)))


def is_partly_placed(pod_gang: PodGang) -> bool:
    condition = pod_gang.status.condition(DEGRADED)
    return condition is not None and condition.reason == PARTLY_PLACED


def half_placed_since(lagging: PodGangStatus, placed: PodGangStatus) -> datetime | None:
    """None unless the stored statuses say that it is."""
    waiting, holding = lagging.since(GANG_SCHEDULED, "False"), placed.since(GANG_SCHEDULED)
    return max(waiting, holding) if waiting and holding else None


def _lagging(
    subgang: SubGang, old: PodGangStatus, siblings: Sequence[BackendResult], now: datetime
) -> tuple[Degradation | None, datetime | None]:
    """Whether another scheduler has placed its part of the gang while this part waits."""
    placed = [each for each in siblings if each.subgang.members and each.subgang.scheduled]
    if subgang.scheduled or not placed:
        return None, None
    other = placed[0]
    due = ((other.pod_gang and half_placed_since(old, other.pod_gang.status)) or now) + _PATIENCE
    if now < due and not any(pod.unschedulable for pod in subgang.pods):
        return None, due
    message = (
        f"gang {other.subgang.name} holds its nodes, but {subgang.subset.scheduler} has not placed "
        f"gang {subgang.name}, without which it may be of no use"
    )
    return Degradation(PARTLY_PLACED, message), None


def _held_back(subgang: SubGang, head_start: Hold | None) -> Degradation | None:
    if head_start is None or not any(each.name in head_start.cliques for each in subgang.members):
        return None
    message = (
        f"gang {subgang.name} is held back until the part that found no nodes last time has them, "
        f"or until {head_start.until:%Y-%m-%dT%H:%M:%SZ}"
    )
    return Degradation(PART_HELD_BACK, message)


def _initialized(old: PodGangStatus, subgang: SubGang) -> ConditionUpdate:
    """Once True, always True."""
    short = [member.name for member in subgang.members if len(member.pods) < member.replicas]
    if short and not old.says(GANG_INITIALIZED):
        message = f"PodClique {short[0]} does not have all its pods"
        return ConditionUpdate(GANG_INITIALIZED, False, "PodGangPodsCreationPending", message)
    return ConditionUpdate(GANG_INITIALIZED, True, "PodGangPodsCreated", "all pods were created")


def _quorate(type_: str, subgang: SubGang, pods_of: Callable[[GangMember], int]) -> ConditionUpdate:
    state = type_.lower()
    if not subgang.members:
        return ConditionUpdate(type_, False, "PodGangEmpty", "every clique is scaled to zero")
    for member in subgang.members:
        if pods_of(member) < member.quorum:
            message = (
                f"PodClique {member.name} needs {conditions.count(member.quorum, 'pod')} {state}"
            )
            return ConditionUpdate(type_, False, f"PodGangNot{type_}", message)
    return ConditionUpdate(type_, True, f"PodGang{type_}", f"every clique has its minimum {state}")
