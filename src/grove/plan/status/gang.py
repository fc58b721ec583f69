"""The status of a PodGang, from its pods."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta

from grove.api import labels
from grove.api.podgang import HoldReason, HoldStatus, PodGang, PodGangStatus, Shortfall
from grove.plan.core import conditions
from grove.plan.core.conditions import (
    GANG_DEGRADED,
    GANG_INITIALIZED,
    GANG_READY,
    GANG_SCHEDULED,
    WAITING_FOR_ROOM,
    ConditionUpdate,
    count,
)
from grove.plan.core.writes import earliest
from grove.plan.gang.holds import Hold
from grove.plan.gang.podgangs import BackendResult
from grove.plan.model.backend import Degradation
from grove.plan.model.gang import GangMember, SubGang

PARTLY_PLACED, PART_HELD_BACK = "PartlyPlaced", "PartHeldBack"
REPORTED_HOLDS = {
    HoldReason.PREDECESSOR: conditions.Reason.WAITING_FOR_PREDECESSOR,
    HoldReason.VOLUME: conditions.Reason.WAITING_FOR_VOLUME,
    HoldReason.QUOTA: conditions.Reason.WAITING_FOR_QUOTA,
}
"""The holds that a set repeats, with the reason that it gives."""
_TROUBLES = (GANG_DEGRADED, WAITING_FOR_ROOM)
_MAX_LAG = timedelta(seconds=30)
"""How long one scheduler may lag behind another before the gang is reported as partly placed."""


def gang_status(
    result: BackendResult,
    siblings: Sequence[BackendResult],
    now: datetime,
    holds: Sequence[Hold] = (),
    shortfall: Shortfall | None = None,
    *,
    pending: bool = False,
    empty: bool = False,
) -> tuple[PodGangStatus, datetime | None]:
    """Returns the status of a stored PodGang, and when it may change without an event.

    `shortfall` is why pods wait for room. While placement is `pending`, the last one is kept. A
    gang that is `empty` will have a first placement again.
    """
    pod_gang, subgang = result.pod_gang, result.subgang
    assert pod_gang is not None
    old = pod_gang.status
    scheduled = _minimum_condition(GANG_SCHEDULED, subgang, lambda member: member.bound_pods)
    ready = _minimum_condition(GANG_READY, subgang, lambda member: member.ready_pods)
    updates = [_initialized(old, subgang), scheduled, ready]
    lagging, requeue_at = _lagging(subgang, old, siblings, now)
    if degradation := lagging or _held_back(subgang, holds) or result.degradation:
        updates.append(ConditionUpdate(GANG_DEGRADED, True, *degradation))
    if shortfall := shortfall if result.placement_policy else None:
        is_extra = {labels.SURGE in p.metadata.labels for p in subgang.pods if p.gated} == {True}
        purpose = " for the extra pods of an update or a move" if is_extra else ""
        message = f"gang {subgang.name} waits for room{purpose}: {shortfall.message}"
        updates.append(ConditionUpdate(WAITING_FOR_ROOM, True, "NoRoom", message))
    elif pending and (last := old.condition(WAITING_FOR_ROOM)):
        updates.append(ConditionUpdate(WAITING_FOR_ROOM, True, last.reason, last.message))
        shortfall = old.shortfall
    if shortfall:
        holds = [*holds, Hold(HoldReason.ROOM, "there is room", [m.name for m in subgang.members])]
    status: dict[str, object] = {
        "holds": list(_hold_statuses(subgang, holds)),
        "shortfall": shortfall,
        "conditions": conditions.revise(old, pod_gang.metadata, now, updates),
        "phase": "Running" if ready.holds else "Starting" if scheduled.holds else "Pending",
    }
    if scheduled.holds and not old.says(GANG_SCHEDULED):
        status["last_scheduled"] = now
    if ready.holds and not old.says(GANG_READY):
        status["last_ready"] = now
    if all(sibling.subgang.scheduled for sibling in siblings):
        status["placed_incarnation"] = None if empty else subgang.incarnation
    return old.model_copy(update=status), earliest((requeue_at, result.requeue_at))


def _hold_statuses(subgang: SubGang, holds: Sequence[Hold]) -> Iterator[HoldStatus]:
    """One entry for each reason that applies to a gated pod, with its first hold's message."""
    gated = {m.name for m in subgang.members if any(pod.gated for pod in m.pods)}
    for reason in HoldReason if gated else ():
        found = [(h, gated.intersection(h.cliques)) for h in holds if h.reason is reason]
        if found := [(hold, cliques) for hold, cliques in found if cliques]:
            message = f"gang {subgang.name} has gated pods until {found[0][0].message}"
            names = sorted({name for _, cliques in found for name in cliques})
            yield HoldStatus(reason=reason.value, message=message, pod_cliques=names)


def hold_of(pod_gang: PodGang, reason: HoldReason) -> HoldStatus | None:
    return next((hold for hold in pod_gang.status.holds if hold.reason == reason), None)


def kept_out(pod_gang: PodGang) -> list[str]:
    """The cliques with pods that stay gated for lack of room or of quota."""
    lacking = (HoldReason.ROOM, HoldReason.QUOTA)
    return [name for h in pod_gang.status.holds if h.reason in lacking for name in h.pod_cliques]


def phase_reason(status: PodGangStatus) -> str:
    """The reason of the condition that best says why the gang is in its phase."""
    if status.phase == "Pending" and any(h.reason == HoldReason.QUOTA for h in status.holds):
        return conditions.Reason.WAITING_FOR_QUOTA.value
    type_ = GANG_READY
    if status.phase == "Pending":
        waiting = GANG_INITIALIZED if status.says(GANG_INITIALIZED, "False") else GANG_SCHEDULED
        type_ = next(filter(status.says, (WAITING_FOR_ROOM, GANG_DEGRADED)), waiting)
    condition = status.condition(type_)
    return condition.reason if condition else "Unknown"


def is_troubled(pod_gang: PodGang) -> bool:
    """Whether the PodGang has a condition or a hold that its set must repeat."""
    return _has_trouble(pod_gang.status)


def _has_trouble(status: PodGangStatus) -> bool:
    is_held = any(hold.reason in REPORTED_HOLDS for hold in status.holds)
    return is_held or any(map(status.says, _TROUBLES))


def is_coming_up(status: PodGangStatus) -> bool:
    """Whether the gang only waits for nodes as usual, so that no decision needs its status."""
    return not (status.says(GANG_SCHEDULED) or _has_trouble(status))


def is_partly_placed(pod_gang: PodGang) -> bool:
    condition = pod_gang.status.condition(GANG_DEGRADED)
    return condition is not None and condition.reason == PARTLY_PLACED


def half_placed_since(lagging: PodGangStatus, placed: PodGangStatus) -> datetime | None:
    """Since when one subgang has had nodes and the other none, according to their statuses."""
    waiting, holding = lagging.since(GANG_SCHEDULED, "False"), placed.since(GANG_SCHEDULED)
    return max(waiting, holding) if waiting and holding else None


def _lagging(
    subgang: SubGang, old: PodGangStatus, siblings: Sequence[BackendResult], now: datetime
) -> tuple[Degradation | None, datetime | None]:
    """Reports that another scheduler has placed its subgang while this one waits, or when to."""
    other = next((s for s in siblings if s.subgang.members and s.subgang.scheduled), None)
    if subgang.scheduled or other is None:
        return None, None
    due = ((other.pod_gang and half_placed_since(old, other.pod_gang.status)) or now) + _MAX_LAG
    if now < due and not any(pod.unschedulable for pod in subgang.pods):
        return None, due
    message = (
        f"gang {other.subgang.name} holds its nodes, but {subgang.subset.scheduler} has not placed "
        f"gang {subgang.name}, without which it may be of no use"
    )
    return Degradation(PARTLY_PLACED, message), None


def _held_back(subgang: SubGang, holds: Sequence[Hold]) -> Degradation | None:
    hold = next((hold for hold in holds if hold.reason is HoldReason.OTHER_SCHEDULER), None)
    if hold is None or not any(member.name in hold.cliques for member in subgang.members):
        return None
    deadline = f"{hold.until:%Y-%m-%dT%H:%M:%SZ}"
    message = f"gang {subgang.name} is held back until {hold.message}, or until {deadline}"
    return Degradation(PART_HELD_BACK, message)


def _initialized(old: PodGangStatus, subgang: SubGang) -> ConditionUpdate:
    """Initialized turns True when all pods have been created, and then stays True."""
    short = [member.name for member in subgang.members if len(member.pods) < member.replicas]
    if short and not old.says(GANG_INITIALIZED):
        message = f"PodClique {short[0]} does not have all its pods"
        return ConditionUpdate(GANG_INITIALIZED, False, "PodGangPodsCreationPending", message)
    return ConditionUpdate(GANG_INITIALIZED, True, "PodGangPodsCreated", "all pods were created")


def _minimum_condition(
    type_: str, subgang: SubGang, pods_of: Callable[[GangMember], int]
) -> ConditionUpdate:
    state = type_.lower()
    if not subgang.members:
        return ConditionUpdate(type_, False, "PodGangEmpty", "every clique is scaled to zero")
    for member in subgang.members:
        if pods_of(member) < member.quorum:
            message = f"PodClique {member.name} needs {count(member.quorum, 'pod')} {state}"
            return ConditionUpdate(type_, False, f"PodGangNot{type_}", message)
    return ConditionUpdate(type_, True, f"PodGang{type_}", f"every clique has its minimum {state}")
