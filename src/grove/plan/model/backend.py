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
from grove.plan.core.fields import Problem
from grove.plan.model.accepted import Share
from grove.plan.model.cluster_info import Facts
from grove.plan.model.gang import Part
from grove.plan.model.topology import Packing

SchedulerObjects = Mapping[Kind, Sequence[Builtin]]


@dataclass(frozen=True)
class Situation:
    """One scheduler's part of one gang, as it is now."""

    part: Part
    objects: SchedulerObjects
    """Those that were made for it, of the kinds that the backend writes."""
    facts: Facts
    packing: Packing

    def find(self, kind: Kind, name: str) -> Builtin | None:
        return self._by_name.get((kind, name))

    @cached_property
    def _by_name(self) -> dict[tuple[Kind, str], Builtin]:
        return {(k, obj.metadata.name): obj for k, each in self.objects.items() for obj in each}


@dataclass(frozen=True)
class Marks:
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


class Caveat(NamedTuple):
    """Why a gang's guarantee is weaker than its set asks for."""

    reason: str
    message: str


class Steering(NamedTuple):
    """Asks Grove to choose the domains of a gang's pods, for a scheduler that does not."""

    holds: bool
    """Also to keep the gang gated until its minimum fits, even if it has no constraint."""
    timeout: timedelta


@dataclass(frozen=True)
class Arrangement:
    objects: Sequence[SchedulerObject] = ()
    """In the order of creation. No pod is released until all exist."""
    retained: Collection[str] = ()
    """The names of other objects that must stay. The rest are deleted."""
    marks: Mapping[str, Marks] = field(default_factory=dict)
    """By PodClique, the labels and annotations to restore on live pods."""
    misfits: Sequence[Pod] = ()
    """Unbound pods to recreate."""
    withheld: Sequence[Pod] = ()
    """Pods to leave gated for now."""
    independent: Sequence[Pod] = ()
    """Pods that need none of the objects."""
    look_again: datetime | None = None
    caveat: Caveat | None = None
    steering: Steering | None = None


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
    """Cluster-scoped kinds that it wants in `Facts.objects`."""
    gang_annotations: ClassVar[Mapping[str, str]] = {}
    places_by_topology: ClassVar[bool] = False
    """Whether its PodGangs get the set's topology constraints."""
    topology_format: ClassVar[TopologyFormat | None] = None
    queue_kind: ClassVar[Kind | None] = None
    """It must be among those that it `reads`."""

    def __init__(self, settings: Section) -> None:
        self.settings = settings

    def why_unavailable(self, facts: Facts) -> str | None:
        """While there is a reason, its sets report it and their pods stay gated."""
        return None

    def validate(self, share: Share, previous: Share | None, facts: Facts) -> Iterable[Problem]:
        """What this scheduler cannot do of what is asked. `previous` is None for a new set."""
        return ()

    def queue_flaws(self, share: Share, made: Iterable[Builtin], facts: Facts) -> Iterable[str]:
        """Why it would schedule nothing from the queues in use. `made` are the set's objects."""
        return ()

    def marks(self, situation: Situation) -> Mapping[str, Marks]:
        """By PodClique, the marks of a pod that is created now."""
        return {}

    def arrange(self, situation: Situation, gang: PodGang, now: datetime) -> Arrangement:
        """Never called for a gang without members. May raise `MappingError`."""
        return Arrangement()
