"""Rewrites conditions and errors so that an unchanged state gives an unchanged status."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from grove.api.meta import Condition, ConditionStatus, LastError, ObjectMeta, Status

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
