"""The types of `grove explain`, and the wording and advice that several causes share."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from enum import StrEnum
from typing import NamedTuple

from grove.api.core import Builtin, Node, Pod
from grove.api.scalars import printable
from grove.api.topology import BindingSpec
from grove.insight.pod_details import Event, PodDetails
from grove.insight.progress import LeaseInfo
from grove.plan.model.backend import Backend
from grove.plan.model.cluster_info import ClusterInfo

_NAMES = re.compile(r'"[^"]*"|\{[^}]*}')
"""The names of claims and taints in a scheduler's message. They may contain any word."""
_LONGEST_QUOTE = 500


@dataclass(frozen=True)
class Evidence:
    """What the user could read beyond the set's own objects."""

    backends: Mapping[str, Backend] = field(default_factory=dict)
    cluster_info: ClusterInfo = field(default_factory=ClusterInfo)
    scheduler_objects: Mapping[str, Sequence[Builtin]] = field(default_factory=dict)
    claim_templates: Collection[str] | None = None
    pod_details: Mapping[str, PodDetails] = field(default_factory=dict)
    """By UID, for the few pods whose details were read."""
    claim_events: Mapping[str, Sequence[Event]] = field(default_factory=dict)
    """By the name of the PersistentVolumeClaim."""
    nodes: Sequence[Node] = ()
    bindings: Mapping[str, BindingSpec] = field(default_factory=dict)
    lease: LeaseInfo | None = None
    no_operator: bool = False
    """Whether the operator was behind, and showed no activity while the command waited."""


class Why(StrEnum):
    """The reason code of a cause. Causes come before their effects, so the first is the root."""

    NO_OPERATOR = "NoOperator"
    DELETING = "Deleting"
    INVALID_SPEC = "InvalidSpec"
    LIMIT_EXCEEDED = "LimitExceeded"
    SCHEDULER_UNAVAILABLE = "SchedulerUnavailable"
    TOPOLOGY_LEVEL_MISSING = "TopologyLevelMissing"
    QUEUE_UNUSABLE = "QueueUnusable"
    CLAIM_TEMPLATE_MISSING = "ClaimTemplateMissing"
    QUOTA_EXCEEDED = "QuotaExceeded"
    WAITING_FOR_QUOTA = "WaitingForQuota"
    WRITE_FAILED = "WriteFailed"
    IMAGE_PULL = "ImagePull"
    CONTAINER_ERROR = "ContainerError"
    VOLUME_ERROR = "VolumeError"
    DEVICE_ERROR = "DeviceError"
    SANDBOX_ERROR = "SandboxError"
    NODE_LOST = "NodeLost"
    CRASH_LOOP = "CrashLoop"
    NO_MATCHING_NODE = "NoMatchingNode"
    NO_DOMAIN_FITS = "NoDomainFits"
    NO_CAPACITY = "NoCapacity"
    WAITING_FOR_ROOM = "WaitingForRoom"
    UNSCHEDULABLE = "Unschedulable"
    FOREIGN_GATE = "ForeignGate"
    AWAITING_SCHEDULER = "AwaitingScheduler"
    NOT_READY = "NotReady"
    STARTING = "Starting"
    WAITING_FOR_VOLUME = "WaitingForVolume"
    WAITING_FOR_PREDECESSOR = "WaitingForPredecessor"
    WAITING_FOR_OTHER_SCHEDULER = "WaitingForOtherScheduler"
    WAITING_FOR_GANG = "WaitingForGang"
    WAITING_FOR_BASE_GANG = "WaitingForBaseGang"
    WAITING_FOR_PARENTS = "WaitingForParents"
    TERMINATION_COUNTDOWN = "TerminationCountdown"
    MOVE_EXCEEDS_BUDGET = "MoveExceedsBudget"
    SUBSTITUTE_FAILING = "SubstituteFailing"
    MOVE_WAITS_FOR_REPAIR = "MoveWaitsForRepair"
    MOVE_LACKS_ROOM = "MoveLacksRoom"
    MOVING = "Moving"
    ROLLOUT_STALLED = "RolloutStalled"
    ROLLOUT_PAUSED = "RolloutPaused"
    UPDATE_WAITS_FOR_REPAIR = "UpdateWaitsForRepair"
    UPDATE_WAITS_FOR_DRAIN = "UpdateWaitsForDrain"
    UPDATE_LACKS_ROOM = "UpdateLacksRoom"
    UPDATE_WAITS_FOR_COMPONENTS = "UpdateWaitsForComponents"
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
    """The cliques that the cause holds up. Empty means the whole set."""
    blockers: Collection[str] = ()
    """The cliques that `cliques` wait for."""
    dedup_key: str = ""
    """Causes with the same `why` and key are reported once."""
    noun: str = ""
    """What the cause is about, such as `pod`."""
    more: int = 0
    """How many duplicates the cause stands for."""
    unread: int = 0
    """How many of its pods count only because their status is like that of pods with the cause."""
    leads: bool = False
    """Whether others with the same `why` may be its effects, so that it comes before them."""
    gated_only: bool = False
    """Whether it concerns only pods that are gated or not yet created."""
    latent: bool = False
    """Whether it holds nothing up at present."""

    @property
    def identity(self) -> tuple[Why, str]:
        return self.why, self.dedup_key


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def quoted(text: str) -> str:
    """Makes one printable line of a message. Of a long one, it keeps the start and the end."""
    line, half = " ".join(printable(text).split()), _LONGEST_QUOTE // 2
    return line if len(line) <= _LONGEST_QUOTE else f"{line[:half]} [...] {line[-half:]}"


def after_colon(message: str) -> str:
    return f": {text}" if (text := quoted(message)) else ""


def short_duration(duration: timedelta) -> str:
    """Formats a duration in its two largest units, as kubectl shows ages."""
    minutes, seconds = divmod(max(0, int(duration.total_seconds())), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (seconds, "s")]
    while len(parts) > 1 and not parts[0][0]:
        parts.pop(0)
    return "".join(f"{number}{unit}" for number, unit in parts[:2] if number or len(parts) == 1)


# kube-scheduler, KAI and Volcano give no code, only these words. The first match counts.
_SCHEDULER_MESSAGES = {
    Why.QUOTA_EXCEEDED: re.compile(r"(?<![\w./-])quota(?![\w/-])", re.IGNORECASE),
    Why.NO_DOMAIN_FITS: re.compile(r"requirement \S+ couldn't be satisfied"),
    Why.NO_CAPACITY: re.compile(r"Insufficient |Too many pods|have enough resources"),
    Why.NO_MATCHING_NODE: re.compile(
        r"node affinity/selector|untolerated taint|no nodes available"
    ),
}

_OPENINGS = {
    Why.QUOTA_EXCEEDED: "A quota keeps out",
    Why.NO_DOMAIN_FITS: "No domain fits",
    Why.NO_CAPACITY: "There is no capacity for",
    Why.NO_MATCHING_NODE: "No node suits",
    Why.WAITING_FOR_ROOM: "There is no room yet for",
}


def room_opening(why: Why) -> str:
    """Returns the opening of a sentence that goes on with a gang or a pod."""
    return _OPENINGS.get(why, "No place is found for")


def classify(message: str, *, pinned: bool) -> Why:
    """Classifies a scheduler's message. A `pinned` pod may use only the nodes of its domain."""
    text = _NAMES.sub("", message)
    why = next((why for why, words in _SCHEDULER_MESSAGES.items() if words.search(text)), None)
    return Why.NO_DOMAIN_FITS if pinned and why is Why.NO_CAPACITY else why or Why.UNSCHEDULABLE


def events_advice(pod: Pod) -> Advice:
    return Advice("Read its Events:", ("kubectl", "describe", "pod", pod.metadata.name))


def log_advice(pod: Pod, container: str | None = None, *flags: str) -> Advice:
    which = ("-c", container) if container else ("--all-containers",)
    return Advice("Read its log:", ("kubectl", "logs", pod.metadata.name, *which, *flags))


def usage_advice(set_name: str) -> Advice:
    return Advice("See what is taken, and by whom:", ("grove", "status", set_name, "--topology"))


def room_advice(why: Why, set_name: str) -> list[Advice]:
    look = usage_advice(set_name)
    match why:
        case Why.NO_CAPACITY:
            return [Advice("Add nodes, free what others have, or scale in."), look]
        case Why.NO_DOMAIN_FITS:
            text = (
                "Free enough within one domain, or add nodes to one. A required constraint cannot "
                "be edited, so making it preferred takes a new set."
            )
            return [Advice(text), look]
        case Why.NO_MATCHING_NODE:
            text = (
                "Compare the pods' nodeSelector, affinity and tolerations with the nodes, and see "
                "whether those are cordoned or not ready:"
            )
            return [Advice(text, ("kubectl", "get", "nodes", "--show-labels"))]
        case Why.WAITING_FOR_ROOM:
            return [
                Advice("Wait: Grove looks again when those pods have gone or been placed."),
                look,
            ]
        case Why.QUOTA_EXCEEDED:
            return [Advice("Raise the quota of the scheduler's queue, or scale in.")]
        case _:
            return [Advice("Remove the obstacle that the message names.")]
