"""Conditions and errors, written so that an unchanged state gives an unchanged status."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from grove.api.meta import Condition, ConditionStatus, LastError, ObjectMeta, Status
from grove.api.podclique import PodCliqueStatus
from grove.api.scalinggroup import ScalingGroupStatus

AVAILABLE = "Available"
PROGRESSING = "Progressing"
BREACHED = "MinAvailableBreached"
CLIQUE_SCHEDULED = "PodCliqueScheduled"
DEGRADED = "GangSchedulingDegraded"
TERMINATING = "GangTerminationInProgress"
UPDATING = "UpdateInProgress"
GANG_INITIALIZED = "Initialized"
GANG_SCHEDULED = "Scheduled"
GANG_READY = "Ready"
WAITING_FOR_ROOM = "WaitingForRoom"
LEVELS_UNAVAILABLE = "TopologyLevelsUnavailable"
DOMAINS_UNAVAILABLE = "ComputeDomainsUnavailable"
DRIFT = "SchedulerTopologyDrift"
BINDING_INVALID = "Invalid"

MAX_ERRORS = 5

_ONLY_WHILE_FOUND = (
    DEGRADED,
    TERMINATING,
    WAITING_FOR_ROOM,
    LEVELS_UNAVAILABLE,
    DOMAINS_UNAVAILABLE,
    DRIFT,
    BINDING_INVALID,
)
_STATUS: dict[bool | None, ConditionStatus] = {True: "True", False: "False", None: "Unknown"}


class Finding(NamedTuple):
    """A condition without its timestamps."""

    type: str
    holds: bool | None
    reason: str
    message: str


class Failure(NamedTuple):
    """A request that failed, without its timestamp."""

    code: str
    description: str


def revise(
    old: Status, metadata: ObjectMeta, now: datetime, findings: Iterable[Finding]
) -> list[Condition]:
    """Conditions of other types, such as a scheduler's, are kept."""
    conditions = {condition.type: condition for condition in old.conditions}
    findings = list(findings)
    for type_ in set(_ONLY_WHILE_FOUND) - {finding.type for finding in findings}:
        conditions.pop(type_, None)
    for finding in findings:
        status = _STATUS[finding.holds]
        before = conditions.get(finding.type)
        since = before.last_transition_time if before and before.status == status else now
        conditions[finding.type] = Condition(
            type=finding.type,
            status=status,
            reason=finding.reason,
            message=finding.message,
            last_transition_time=since,
            observed_generation=metadata.generation,
        )
    return list(conditions.values())


def last_errors(
    old: Sequence[LastError], failures: Iterable[Failure], now: datetime
) -> list[LastError]:
    since = {Failure(error.code, error.description): error.observed_at for error in old}
    return [
        LastError(code=each.code, description=each.description, observed_at=since.get(each, now))
        for each in list(dict.fromkeys(failures))[:MAX_ERRORS]
    ]


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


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
