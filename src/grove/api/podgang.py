"""PodGang: pods that are of use only if they are scheduled together."""

from enum import StrEnum

from pydantic import Field

from grove.api.base import Count, Items, Model
from grove.api.meta import ObjectMeta, Status
from grove.api.scalars import Time


class NamespacedName(Model):
    """A reference to an object."""

    namespace: str
    """Its namespace."""
    name: str
    """Its name."""


class PackConstraint(Model):
    """The topology level to pack pods into, as node label keys."""

    required: str | None = None
    """The pods' nodes must agree on this label."""
    preferred: str | None = None
    """The pods' nodes should agree on this label if there is room."""


class GangTopologyConstraint(Model):
    """Where the pods may be placed relative to each other."""

    pack_constraint: PackConstraint | None = None


class PodGroup(Model):
    """The pods of one PodClique."""

    name: str
    """The PodClique."""
    min_replicas: Count
    """How many of its pods the gang needs."""
    pod_references: list[NamespacedName]
    """Its live pods, sorted by name."""
    topology_constraint: GangTopologyConstraint | None = None


class TopologyGroup(Model):
    """Pod groups that are placed together."""

    name: str
    """Unique within the gang."""
    pod_group_names: list[str]
    """Entries of `podgroups`."""
    topology_constraint: GangTopologyConstraint | None = None


class PodGangSpec(Model):
    """What a scheduler must place."""

    podgroups: list[PodGroup]
    """One entry for each PodClique of the gang that is not scaled to zero."""
    priority_class_name: str | None = None
    """The PriorityClass of the gang."""
    topology_constraint: GangTopologyConstraint | None = None
    topology_constraint_group_configs: Items[TopologyGroup] = []
    """Constraints that cover several pod groups."""
    reuse_reservation_ref: NamespacedName | None = None
    """A gang whose place this one may take. Never written by Grove."""


class ShortfallReason(StrEnum):
    NO_CAPACITY = "NoCapacity"
    NO_DOMAIN_FITS = "NoDomainFits"
    NO_MATCHING_NODE = "NoMatchingNode"
    AWAITING_TERMINATION = "AwaitingTermination"
    """Terminating pods, such as the gang's victims, will make room. It needs no further node."""
    QUEUED = "Queued"
    """The room that it could use goes to a gang that is ahead in the queue."""
    UNKNOWN = "Unknown"


class Shortfall(Model):
    """Why Grove finds no room for a gang."""

    reason: str
    """NoCapacity, NoDomainFits or NoMatchingNode. AwaitingTermination if terminating pods will
    make room, Queued if another gang goes first, and Unknown if Grove could not search."""
    message: str
    """What the gang needs, and what is free."""


class HoldReason(StrEnum):
    TOPOLOGY_LEVEL = "TopologyLevel"
    PREDECESSOR = "Predecessor"
    VOLUME = "Volume"
    BASE_GANG = "BaseGang"
    OTHER_SCHEDULER = "OtherScheduler"
    UPDATE_STEP = "UpdateStep"
    INCOMPLETE = "Incomplete"
    SCHEDULER = "Scheduler"
    QUOTA = "Quota"
    ROOM = "Room"


class HoldStatus(Model):
    """One thing that keeps pods of the gang gated."""

    reason: str
    """TopologyLevel, Predecessor, Volume, BaseGang, OtherScheduler, UpdateStep, Incomplete,
    Scheduler, Quota or Room."""
    message: str
    """What the pods wait for."""
    pod_cliques: Items[str] = []
    """The PodCliques whose pods wait."""


class PodGangStatus(Status):
    """How far the gang has come."""

    phase: str = "Pending"
    """Pending until every pod group has `minReplicas` pods scheduled, Starting until as many are
    ready, then Running. It falls back when pods are lost."""
    last_scheduled: Time | None = None
    """When the condition Scheduled last turned True."""
    last_ready: Time | None = None
    """When the condition Ready last turned True."""
    placed_incarnation: Count | None = None
    """The last incarnation of its cliques in which every scheduler had placed its part."""
    holds: Items[HoldStatus] = []
    """Why pods of the gang are gated, with one entry for each reason."""
    shortfall: Shortfall | None = None
    """Set while the condition WaitingForRoom is present."""
    placement_score: float | None = None
    """Written by schedulers: how good the placement is, where 1.0 is best."""


class PodGang(Model):
    """A PodGang tells a scheduler which pods are of use only together. Grove keeps a base gang
    for each replica of a PodCliqueSet, and a scaled gang for each scaling group replica beyond
    the group's `minAvailable`."""

    metadata: ObjectMeta
    spec: PodGangSpec
    status: PodGangStatus = Field(default_factory=PodGangStatus)
