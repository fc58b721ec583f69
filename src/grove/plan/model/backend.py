"""The interface of a scheduler's backend, and the rules that several backends share."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import ClassVar, NamedTuple

from grove.api.base import Manifest
from grove.api.config import Section
from grove.api.core import Builtin, Pod, Stateful
from grove.api.kinds import Kind
from grove.api.podgang import PodGang
from grove.plan.core.fields import FieldError
from grove.plan.model.accepted import SchedulerSubset
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.model.gang import SubGang
from grove.plan.model.queue import Queue
from grove.plan.model.topology import Packing

SchedulerObjects = Mapping[Kind, Sequence[Stateful]]


@dataclass(frozen=True)
class SyncInput:
    """The observed state of one subgang."""

    subgang: SubGang
    objects: SchedulerObjects
    """The scheduler objects that exist for the subgang, of the kinds that the backend writes."""
    cluster_info: ClusterInfo
    packing: Packing

    def find(self, kind: Kind, name: str) -> Builtin | None:
        return self._by_name.get((kind, name))

    @cached_property
    def _by_name(self) -> dict[tuple[Kind, str], Builtin]:
        return {(k, obj.metadata.name): obj for k, objs in self.objects.items() for obj in objs}


@dataclass(frozen=True)
class PodMutation:
    """What a backend adds to a new pod to tie it to its gang. It overrides the user's values."""

    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    spec: Manifest = field(default_factory=dict)
    """A field that is None is removed."""
    below_index: int | None = None
    """If set, only pods with a lower index get the labels, annotations and spec."""
    pod_affinity: Manifest | None = None
    """A required pod affinity term. A pod that has its own does not get it, since Kubernetes would
    look for a single pod that matches both."""
    edit_spec: Callable[[Manifest, Sequence[str]], Manifest] = lambda spec, errors: spec
    """Edits the finished pod spec. It also gets the descriptions of the clique's last errors."""
    scheduler: str | None = None
    """The pod's `schedulerName`, if it is not the backend's name."""
    queue: Queue | None = None
    parents_ready: bool = False
    """Grove fills in this field and `queue`. A backend leaves both alone."""

    def apply_to(self, index: int) -> bool:
        return self.below_index is None or index < self.below_index


@dataclass(frozen=True)
class SchedulerObject:
    """An object that a scheduler needs. The PodGang controls it, and passes on its labels."""

    kind: Kind
    name: str
    spec: Manifest
    repaired: Collection[str] = ()
    """The fields of `spec` whose edits are undone. The others are written at creation only."""
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    copies_annotations: bool = False
    """Whether the object gets the PodGang's annotations too."""


class Degradation(NamedTuple):
    """Why a gang's guarantee is weaker than its set asks for."""

    reason: str
    message: str


class PlacementPolicy(NamedTuple):
    """Asks Grove to choose the domains of a gang's pods, for a scheduler that does not."""

    holds: bool
    """Whether the gang stays gated until its minimum fits, even if it has no constraint."""
    timeout: timedelta


@dataclass(frozen=True)
class DesiredObjects:
    objects: Sequence[SchedulerObject] = ()
    """In the order of creation. No pod is released until all exist."""
    retained: Collection[str] = ()
    """The names of other objects that must stay. All the rest are deleted."""
    mutations: Mapping[str, PodMutation] = field(default_factory=dict)
    """By PodClique, the labels and annotations to restore on live pods."""
    pods_to_recreate: Sequence[Pod] = ()
    """Unbound pods to recreate."""
    pods_to_pin: Sequence[Pod] = ()
    """Unbound pods that Grove is to keep in their set replica's domain, by node affinity."""
    withheld: Sequence[Pod] = ()
    """Pods to leave gated for now."""
    independent: Sequence[Pod] = ()
    """Pods that need none of the objects, and may be released before those exist."""
    requeue_at: datetime | None = None
    degradation: Degradation | None = None
    placement_policy: PlacementPolicy | None = None


class TopologyFormat(NamedTuple):
    """A scheduler's own description of a topology: a cluster-scoped list of node labels."""

    kind: Kind
    """One of the kinds that the backend `reads`."""
    spec_of: Callable[[Sequence[str]], Manifest]
    keys_of: Callable[[Manifest], list[str]]
    flaw_of: Callable[[Sequence[str]], str | None]
    """Returns why the scheduler would refuse these node labels, if it would."""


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
    """The name of the profile, and the `schedulerName` that selects the backend."""
    Settings: ClassVar[type[Section]] = Section
    """The model of the profile's `config`."""
    writes: Sequence[Kind] = ()
    """Every kind that the backend may create for a gang."""
    reads: Sequence[Kind] = ()
    """The cluster-scoped kinds that the backend wants in `ClusterInfo.objects`."""
    gang_annotations: ClassVar[Mapping[str, str]] = {}
    places_by_topology: ClassVar[bool] = False
    """Whether the PodGangs get the set's topology constraints."""
    topology_format: ClassVar[TopologyFormat | None] = None
    queue_kind: ClassVar[Kind | None] = None
    """The kind of the scheduler's queues. It must be one of `reads`."""

    def __init__(self, settings: Section) -> None:
        self.settings = settings

    def why_unavailable(self, cluster_info: ClusterInfo) -> str | None:
        """Why the scheduler cannot be used. Its sets report the reason, and pods stay gated."""
        return None

    def validate(
        self, subset: SchedulerSubset, previous: SchedulerSubset | None, cluster_info: ClusterInfo
    ) -> Iterable[FieldError]:
        """Reports what the scheduler cannot do for a set. `previous` is None for a new set."""
        return ()

    def fallbacks(self, pod_spec: Manifest) -> Sequence[str]:
        """If this scheduler cannot place a pod, the ones to use instead, the best first."""
        return ()

    def queue_flaws(
        self, subset: SchedulerSubset, made: Iterable[Builtin], cluster_info: ClusterInfo
    ) -> Iterable[str]:
        """Why the queues in use would schedule nothing. `made` are the set's scheduler objects."""
        return ()

    def claim_labels(self, subset: SchedulerSubset, made: Iterable[Builtin]) -> Mapping[str, str]:
        """The labels that a shared ResourceClaim needs for the pods of the objects `made`.

        With no objects, those for the pods of a new gang.
        """
        return {}

    def status_matters(self, old: Stateful, new: Stateful) -> bool:
        """Whether `sync_pod_gang` has to see this change of a scheduler object's status."""
        return False

    def pod_mutations(self, sync_input: SyncInput) -> Mapping[str, PodMutation]:
        """What to add to a pod that is created now, by PodClique."""
        return {}

    def sync_pod_gang(
        self, sync_input: SyncInput, pod_gang: PodGang, now: datetime
    ) -> DesiredObjects:
        """The objects that a subgang needs. It always has members. May raise `MappingError`."""
        return DesiredObjects()


class Choice(NamedTuple):
    """A value that the user gave, with its field's path."""

    path: str
    value: str


def queues_in_use(made: Iterable[Builtin], chosen: str | None) -> list[str]:
    """The queues of existing objects, or else the chosen one. A gang may keep its first queue."""
    named = {str(queue) for obj in made if (queue := obj.spec.get("queue"))}
    return sorted(named or filter(None, [chosen]))


def pods_priority_class(subset: SchedulerSubset) -> str | None:
    """The first that a clique names. A gang has only one."""
    in_specs = (clique.spec.pod_spec.get("priorityClassName") for _, clique in subset.cliques)
    return next(filter(None, in_specs), None)


def disagreements(choices: list[Choice], what: str) -> Iterator[FieldError]:
    """Refuses each choice that differs from the first."""
    for choice in choices[1:]:
        if choice.value != choices[0].value:
            problem = f"{choice.value!r} differs from {choices[0].value!r} at {choices[0].path}"
            yield FieldError(choice.path, f"{problem}; a gang has one {what}, so use the same")


def no_topology(subset: SchedulerSubset) -> Iterator[FieldError]:
    for path in subset.topology_constraints():
        yield FieldError(path, f"{subset.scheduler} cannot place by topology; remove it")
