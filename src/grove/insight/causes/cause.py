"""One reason why a set is not what it should be."""

from collections.abc import Collection, Sequence
from datetime import timedelta
from enum import StrEnum
from typing import NamedTuple


class Why(StrEnum):
    """Causes come before their effects, so the first that holds is the root."""

    NO_OPERATOR = "NoOperator"
    DELETING = "Deleting"
    INVALID_SPEC = "InvalidSpec"
    LIMIT_EXCEEDED = "LimitExceeded"
    SCHEDULER_UNAVAILABLE = "SchedulerUnavailable"
    QUEUE_UNUSABLE = "QueueUnusable"
    CLAIM_TEMPLATE_MISSING = "ClaimTemplateMissing"
    QUOTA_EXCEEDED = "QuotaExceeded"
    WRITE_FAILED = "WriteFailed"
    IMAGE_PULL = "ImagePull"
    CONTAINER_ERROR = "ContainerError"
    NODE_LOST = "NodeLost"
    CRASH_LOOP = "CrashLoop"
    NO_MATCHING_NODE = "NoMatchingNode"
    NO_DOMAIN_FITS = "NoDomainFits"
    NO_CAPACITY = "NoCapacity"
    UNSCHEDULABLE = "Unschedulable"
    FOREIGN_GATE = "ForeignGate"
    AWAITING_SCHEDULER = "AwaitingScheduler"
    NOT_READY = "NotReady"
    STARTING = "Starting"
    WAITING_FOR_OTHER_SCHEDULER = "WaitingForOtherScheduler"
    WAITING_FOR_GANG = "WaitingForGang"
    WAITING_FOR_BASE_GANG = "WaitingForBaseGang"
    WAITING_FOR_PARENTS = "WaitingForParents"
    TERMINATION_COUNTDOWN = "TerminationCountdown"
    ROLLOUT_STALLED = "RolloutStalled"
    ROLLOUT_PAUSED = "RolloutPaused"
    UPDATING = "Updating"
    OUTDATED_PODS = "OutdatedPods"
    RECONCILING = "Reconciling"
    WEAKER_GUARANTEE = "WeakerGuarantee"


class Advice(NamedTuple):
    text: str
    command: Sequence[str] = ()
    """Without the flags that choose the cluster and the namespace."""


class Cause(NamedTuple):
    why: Why
    sentence: str
    advice: Sequence[Advice] = ()
    cliques: Collection[str] = ()
    """Those that it holds up. None at all means the whole set."""
    blockers: Collection[str] = ()
    """The cliques that those wait for."""
    theme: str = ""
    """Causes of one kind and theme are told once."""
    noun: str = ""
    """What each of them is about."""
    more: int = 0
    """How many others were like it."""
    keeps_back: bool = False
    """It concerns only those of the cliques' pods that are gated, or yet to be created."""
    latent: bool = False
    """It holds nothing up just now."""


def span(duration: timedelta) -> str:
    """In its two largest units, as kubectl shows ages."""
    minutes, seconds = divmod(max(0, int(duration.total_seconds())), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (seconds, "s")]
    while len(parts) > 1 and not parts[0][0]:
        parts.pop(0)
    return "".join(f"{number}{unit}" for number, unit in parts[:2] if number or len(parts) == 1)
