"""Builds conditions and `lastErrors` so that an unchanged state gives an unchanged status."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from grove.api.meta import Condition, ConditionStatus, LastError, ObjectMeta, Status

AVAILABLE = "Available"
PROGRESSING = "Progressing"
READY = "Ready"
RECONCILING = "Reconciling"
STALLED = "Stalled"
DEGRADED = "Degraded"
BREACHED = "MinAvailableBreached"
CLIQUE_SCHEDULED = "PodCliqueScheduled"
GANG_DEGRADED = "GangSchedulingDegraded"
TERMINATING = "GangTerminationInProgress"
UPDATING = "UpdateInProgress"
MOVING = "Moving"
GANG_INITIALIZED = "Initialized"
GANG_SCHEDULED = "Scheduled"
GANG_READY = "Ready"
WAITING_FOR_ROOM = "WaitingForRoom"
LEVELS_UNAVAILABLE = "TopologyLevelsUnavailable"
DOMAINS_UNAVAILABLE = "ComputeDomainsUnavailable"
DRIFT = "SchedulerTopologyDrift"
BINDING_INVALID = "Invalid"

TEMPLATE_NOT_FOUND = "TemplateNotFound"
MAX_ERRORS = 5

ONLY_WHILE_FOUND = (
    GANG_DEGRADED,
    TERMINATING,
    WAITING_FOR_ROOM,
    LEVELS_UNAVAILABLE,
    DOMAINS_UNAVAILABLE,
    DRIFT,
    BINDING_INVALID,
)
ONLY_WHILE_UNREADY = (RECONCILING, STALLED, DEGRADED)
_STATUS: dict[bool | None, ConditionStatus] = {True: "True", False: "False", None: "Unknown"}


class ConditionUpdate(NamedTuple):
    """A condition without its timestamps."""

    type: str
    holds: bool | None
    reason: str
    message: str


class Failure(NamedTuple):
    """A request that failed, without its timestamp."""

    code: str
    description: str
    reason: str | None = None

    @classmethod
    def of(cls, error: LastError) -> "Failure":
        return cls(error.code, error.description, error.reason)


def revise(
    old: Status,
    metadata: ObjectMeta,
    now: datetime,
    updates: Iterable[ConditionUpdate],
    transient: Iterable[str] = ONLY_WHILE_FOUND,
) -> list[Condition]:
    """Applies the updates, and removes the `transient` types that have none.

    Conditions of other types, such as a scheduler's, are kept.
    """
    conditions = {condition.type: condition for condition in old.conditions}
    updates = list(updates)
    for type_ in set(transient) - {update.type for update in updates}:
        conditions.pop(type_, None)
    for type_, holds, reason, message in updates:
        status, before = _STATUS[holds], conditions.get(type_)
        since = before.last_transition_time if before and before.status == status else now
        conditions[type_] = Condition(
            type=type_,
            status=status,
            reason=reason,
            message=message,
            last_transition_time=since,
            observed_generation=metadata.generation,
        )
    return list(conditions.values())


def last_errors(
    old: Sequence[LastError], failures: Iterable[Failure], now: datetime
) -> list[LastError]:
    since = {Failure.of(error): error.observed_at for error in old}
    distinct = list(dict.fromkeys(failures))[:MAX_ERRORS]
    return [LastError(**f._asdict(), observed_at=since.get(f, now)) for f in distinct]


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def abridged(names: Sequence[str], most: int = 5, separator: str = ", ") -> str:
    """Joins the first names, and counts the rest."""
    more = len(names) - most
    return separator.join(names[:most]) + (f" and {more} more" if more > 0 else "")


class Reason(StrEnum):
    """The reasons of Progressing, causes before effects. A parent reports its children's first."""

    INVALID_SPEC = "InvalidSpec"
    LIMIT_EXCEEDED = "LimitExceeded"
    SCHEDULER_UNAVAILABLE = "SchedulerUnavailable"
    TOPOLOGY_LEVEL_MISSING = "TopologyLevelMissing"
    WRITE_FAILED = "WriteFailed"
    TRIAL_FAILED = "TrialFailed"
    PROGRESS_DEADLINE_EXCEEDED = "ProgressDeadlineExceeded"
    PODS_FAILING = "PodsFailing"
    WAITING_FOR_QUOTA = "WaitingForQuota"
    WAITING_FOR_ROOM = "WaitingForRoom"
    UNSCHEDULABLE = "Unschedulable"
    SCHEDULING_GATED = "SchedulingGated"
    WAITING_FOR_VOLUME = "WaitingForVolume"
    WAITING_FOR_PREDECESSOR = "WaitingForPredecessor"
    RECONCILING = "Reconciling"
    SCHEDULING = "Scheduling"
    PODS_NOT_READY = "PodsNotReady"
    WAITING_FOR_GANG = "WaitingForGang"
    WAITING_FOR_PARENTS = "WaitingForParents"
    UPDATING = "Updating"
    UPDATE_PAUSED = "UpdatePaused"
    OUTDATED_PODS = "OutdatedPods"
    COMPLETE = "Complete"


class MoveReason(StrEnum):
    """The reasons of Moving. A set reports the first that any of its components has."""

    EXCEEDS_BUDGET = "ExceedsBudget"
    SUBSTITUTE_FAILING = "SubstituteFailing"
    WAITING_FOR_ROOM = "WaitingForRoom"
    WAITING_FOR_REPAIR = "WaitingForRepair"
    SUBSTITUTE_STARTING = "SubstituteStarting"
    WAITING_FOR_BUDGET = "WaitingForBudget"


RANKS = {reason: rank for rank, reason in enumerate(Reason)}
_ORDINARY = {Reason.RECONCILING, Reason.SCHEDULING, Reason.WAITING_FOR_GANG}


class Blocker(NamedTuple):
    """Something that keeps an object from being complete."""

    reason: Reason
    message: str


def most_pressing(blockers: Iterable[Blocker | None]) -> Blocker | None:
    return min(filter(None, blockers), key=lambda blocker: RANKS[blocker.reason], default=None)


def is_on_its_way(status: Status) -> bool:
    """Whether the object only waits for nodes as usual, so that no decision needs its status."""
    condition = status.condition(PROGRESSING)
    return condition is not None and condition.reason in _ORDINARY


def progressing(blockers: Iterable[Blocker | None], failures: Sequence[Failure]) -> ConditionUpdate:
    """As on a Deployment, Progressing stays True once complete. False means Grove cannot go on."""
    failed = [Blocker(Reason.WRITE_FAILED, failure.description) for failure in failures[:1]]
    blocker = most_pressing([*failed, *blockers]) or Blocker(Reason.COMPLETE, "all pods are ready")
    blocked = RANKS[blocker.reason] <= RANKS[Reason.PROGRESS_DEADLINE_EXCEEDED]
    return ConditionUpdate(PROGRESSING, not blocked, blocker.reason.value, blocker.message)
