"""What a scheduler's backend is given, and what it answers."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import ClassVar, NamedTuple

from grove.api.base import Manifest
from grove.api.config import Section
from grove.api.core import Builtin, Pod
from grove.api.kinds import Kind
from grove.api.podgang import PodGang
from grove.plan.core.fields import FieldError
from grove.plan.model.accepted import SchedulerSubset
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.model.gang import SubGang
from grove.plan.model.topology import Packing

SchedulerObjects = Mapping[Kind, Sequence[Builtin]]


@dataclass(frozen=True)
class SyncInput:
    """One scheduler's part of one gang, as it is now."""

    subgang: SubGang
    objects: SchedulerObjects
    """Those that were made for it, of the kinds that the backend writes."""
    cluster_info: ClusterInfo
    packing: Packing

    def find(self, kind: Kind, name: str) -> Builtin | None:
        return self._by_name.get((kind, name))

    @cached_property
    def _by_name(self) -> dict[tuple[Kind, str], Builtin]:
        return {(k, obj.metadata.name): obj for k, each in self.objects.items() for obj in each}


@dataclass(frozen=True)
class PodMutation:
    """What tells a scheduler where a pod belongs. They override what the user wrote."""

    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    spec: Manifest = field(default_factory=dict)
    """A field that is None is removed."""
    below_index: int | None = None
    """If set, pods from this index on get none of the above."""
    scheduler: str | None = None
    """Filled in by Grove."""
    parents_ready: bool = False
    """Filled in by Grove."""

    def apply_to(self, index: int) -> bool:
        return self.below_index is None or index < self.below_index


@dataclass(frozen=True)
class SchedulerObject:
    """It gets the PodGang's labels, and the PodGang as its controller."""

    kind: Kind
    name: str
    spec: Manifest
    repaired: Collection[str] = ()
    """The fields of `spec` that are kept exactly so. The others are written at creation only."""
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    copies_annotations: bool = False
    """Whether it gets the PodGang's annotations too."""


class Degradation(NamedTuple):
    """Why a gang's guarantee is weaker than its set asks for."""

    reason: str
    message: str


class PlacementPolicy(NamedTuple):
    """Asks Grove to choose the domains of a gang's pods, for a scheduler that does not."""

    holds: bool
    """Also to keep the gang gated until its minimum fits, even if it has no constraint."""
    timeout: timedelta


@dataclass(frozen=True)
class DesiredObjects:
    objects: Sequence[SchedulerObject] = ()
    """In the order of creation. No pod is released until all exist."""
    retained: Collection[str] = ()
    """The names of other objects that must stay. The rest are deleted."""
    mutations: Mapping[str, PodMutation] = field(default_factory=dict)
    """By PodClique, the labels and annotations to restore on live pods."""
    pods_to_recreate: Sequence[Pod] = ()
    """Unbound pods to recreate."""
    withheld: Sequence[Pod] = ()
    """Pods to leave gated for now."""
    independent: Sequence[Pod] = ()
    """Pods that need none of the objects."""
    requeue_at: datetime | None = None
    degradation: Degradation | None = None
    placement_policy: PlacementPolicy | None = None


class TopologyFormat(NamedTuple):
    """A scheduler's own description of a topology: a cluster-scoped list of node labels."""

    kind: Kind
    """It must be among those that the backend `reads`."""
    spec_of: Callable[[Sequence[str]], Manifest]
    keys_of: Callable[[Manifest], list[str]]
    flaw_of: Callable[[Sequence[str]], str | None]
    """Why the scheduler would refuse these labels."""


class MappingError(Exception):
    """The gang cannot be put in the scheduler's terms. Nothing is written or released."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Backend:
    """Adapts Grove's gangs to one scheduler. Its methods are pure, like all of this package.

    The defaults suit a scheduler that reads PodGangs itself.
    """

    name: ClassVar[str]
    """The profile, and the `schedulerName` that selects it."""
    Settings: ClassVar[type[Section]] = Section
    """The model of the profile's `config`."""
    writes: Sequence[Kind] = ()
    """Every kind that it may make for a gang."""
    reads: Sequence[Kind] = ()
    """Cluster-scoped kinds that it wants in `ClusterInfo.objects`."""
    gang_annotations: ClassVar[Mapping[str, str]] = {}
    places_by_topology: ClassVar[bool] = False
    """Whether its PodGangs get the set's topology constraints."""
    topology_format: ClassVar[TopologyFormat | None] = None
    queue_kind: ClassVar[Kind | None] = None
    """It must be among those that it `reads`."""

    def __init__(self, settings: Section) -> None:
        self.settings = settings

    def why_unavailable(self, cluster_info: ClusterInfo) -> str | None:
        """While there is a reason, its sets report it and their pods stay gated."""
        return None

    def validate(
        self, subset: SchedulerSubset, previous: SchedulerSubset | None, cluster_info: ClusterInfo
    ) -> Iterable[FieldError]:
        """What this scheduler cannot do of what is asked. `previous` is None for a new set."""
        return ()

    def queue_flaws(
        self, subset: SchedulerSubset, made: Iterable[Builtin], cluster_info: ClusterInfo
    ) -> Iterable[str]:
        """Why it would schedule nothing from the queues in use. `made` are the set's objects."""
        return ()

    def pod_mutations(self, sync_input: SyncInput) -> Mapping[str, PodMutation]:
        """By PodClique, the marks of a pod that is created now."""
        return {}

    def sync_pod_gang(
        self, sync_input: SyncInput, pod_gang: PodGang, now: datetime
    ) -> DesiredObjects:
        """Never called for a gang without members. May raise `MappingError`."""
        return DesiredObjects()
