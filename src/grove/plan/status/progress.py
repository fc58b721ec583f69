"""The condition Progressing: the one thing that an object most needs in order to be complete."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple

from grove.api.podclique import PodCliqueStatus
from grove.api.scalinggroup import ScalingGroupStatus
from grove.plan.status.conditions import PROGRESSING, Failure, Finding


class Reason(StrEnum):
    """Causes come before their effects, and a parent reports the first that any child has."""

    INVALID_SPEC = "InvalidSpec"
    LIMIT_EXCEEDED = "LimitExceeded"
    SCHEDULER_UNAVAILABLE = "SchedulerUnavailable"
    WRITE_FAILED = "WriteFailed"
    PROGRESS_DEADLINE_EXCEEDED = "ProgressDeadlineExceeded"
    PODS_FAILING = "PodsFailing"
    WAITING_FOR_ROOM = "WaitingForRoom"
    UNSCHEDULABLE = "Unschedulable"
    SCHEDULING_GATED = "SchedulingGated"
    RECONCILING = "Reconciling"
    SCHEDULING = "Scheduling"
    PODS_NOT_READY = "PodsNotReady"
    WAITING_FOR_GANG = "WaitingForGang"
    WAITING_FOR_PARENTS = "WaitingForParents"
    UPDATING = "Updating"
    UPDATE_PAUSED = "UpdatePaused"
    OUTDATED_PODS = "OutdatedPods"
    COMPLETE = "Complete"


RANKS = {reason: rank for rank, reason in enumerate(Reason)}
_ORDINARY = {
    Reason.RECONCILING,
    Reason.SCHEDULING,
    Reason.WAITING_FOR_GANG,
}


class Wait(NamedTuple):
    reason: Reason
    message: str


def most_pressing(waits: Iterable[Wait | None]) -> Wait | None:
    return min(filter(None, waits), key=lambda wait: RANKS[wait.reason], default=None)


def is_on_its_way(status: PodCliqueStatus | ScalingGroupStatus) -> bool:
    """Whether it only waits for nodes in the ordinary way, so that no decision needs its status."""
    condition = status.condition(PROGRESSING)
    return not status.scheduled_replicas and condition is not None and condition.reason in _ORDINARY


def progressing(waits: Iterable[Wait | None], failures: Sequence[Failure]) -> Finding:
    """As on a Deployment, it stays True once complete. False means that Grove cannot go on."""
    failed = [Wait(Reason.WRITE_FAILED, failure.description) for failure in failures[:1]]
    wait = most_pressing([*failed, *waits]) or Wait(Reason.COMPLETE, "all pods are ready")
    blocked = RANKS[wait.reason] <= RANKS[Reason.PROGRESS_DEADLINE_EXCEEDED]
    return Finding(PROGRESSING, not blocked, wait.reason.value, wait.message)
