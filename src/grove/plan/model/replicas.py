"""The observed groups, cliques and pods of a set replica.

Sizes are capped: an object that is scaled past Grove's limits is treated as if it still had its
last size. This module also decides which pod has each index, and which pods a scale-in removes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

from grove.api import labels
from grove.api.core import Pod
from grove.api.meta import Object, ObjectMeta, Owner
from grove.api.podclique import PodClique
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core import incarnations, limits
from grove.plan.core.children import owned
from grove.plan.core.conditions import Blocker, Reason
from grove.plan.core.keys import Replica, set_replica_of
from grove.plan.core.writes import Notice, Update, Write, annotating
from grove.plan.model.location import Location
from grove.plan.model.resolved import ResolvedSet

T = TypeVar("T", PodClique, PodCliqueScalingGroup)

PodsOf = Callable[[PodClique], Sequence[Pod]]


def capped_group(resolved: ResolvedSet, group: PodCliqueScalingGroup) -> PodCliqueScalingGroup:
    return _capped(resolved, group, group.status.replicas)


def capped_clique(resolved: ResolvedSet, clique: PodClique) -> PodClique:
    status = clique.status
    last = status.replicas if status.accepted_replicas is None else status.accepted_replicas
    return _capped(resolved, clique, last)


def record_capped_size(owner: Owner, wanted: int, capped: int) -> list[Write]:
    """Annotates an object with its capped size. The status has it too, but backups omit that."""
    value = None if capped == wanted else str(capped)
    if owner.metadata.annotations.get(labels.HELD_REPLICAS) == value:
        return []
    return [Update(owner.kind, owner.metadata, annotating({labels.HELD_REPLICAS: value}))]


def _capped(resolved: ResolvedSet, scaled: T, last: int) -> T:
    most = _size_limit(resolved, scaled)
    if not (last or scaled.status.observed_generation):  # Perhaps restored from a backup.
        recorded = labels.parse_index(scaled.metadata.annotations.get(labels.HELD_REPLICAS))
        last = most if recorded is None else recorded
    replicas = limits.capped(scaled.spec.replicas, most, last)
    if replicas == scaled.spec.replicas:
        return scaled
    return scaled.model_copy(update={"spec": scaled.spec.model_copy(update={"replicas": replicas})})


def excess(resolved: ResolvedSet, scaled: PodClique | PodCliqueScalingGroup) -> Blocker | None:
    most = _size_limit(resolved, scaled)
    if scaled.spec.replicas <= most:
        return None
    return Blocker(
        Reason.LIMIT_EXCEEDED,
        f"{type(scaled).__name__} {scaled.metadata.name} was scaled to {scaled.spec.replicas} and "
        f"stays as it is, since a gang may have {limits.MAX_GANG_PODS} pods and a set "
        f"{limits.MAX_SET_PODS}; scale it to at most {most}",
    )


def _size_limit(resolved: ResolvedSet, scaled: PodClique | PodCliqueScalingGroup) -> int:
    """The largest size that is allowed, or 0 for an object that the set does not call for."""
    if isinstance(scaled, PodClique):
        clique = resolved.template_of(scaled)
        return resolved.most_pods[clique.name] if clique else 0
    replica = set_replica_of(scaled)
    group = replica and resolved.group_named(replica.number, scaled.metadata.name)
    return resolved.most_replicas[group.name] if group else 0


class CliqueState(NamedTuple):
    """A PodClique that exists, with its capped size."""

    template: CliqueTemplate
    clique: PodClique


class ReplicaCliques:
    """The cliques at one location: the standalone ones, or the members of one group replica."""

    def __init__(
        self,
        location: Location,
        owner: ObjectMeta,
        cliques: Iterable[PodClique],
        pods_of: PodsOf,
        least_incarnation: int,
    ) -> None:
        live = owned(owner, cliques)
        found = [(t, live.get(location.clique_name(t.name))) for t in location.templates]
        self.location = location
        self.cliques = [clique for _, clique in found if clique]
        resolved = location.resolved
        self.clique_states = [CliqueState(t, capped_clique(resolved, c)) for t, c in found if c]
        self.complete = len(self.clique_states) == len(found)
        self.incarnation = max(least_incarnation, incarnations.highest(self.cliques))
        self.all_pods_of = pods_of

    def pods_of(self, clique_state: CliqueState) -> list[Pod]:
        """A clique's pods that are to stay, finished ones included, by rising index."""
        present = incarnations.current(self.all_pods_of(clique_state.clique), self.incarnation)
        by_index, _ = assign_indices(present)
        surplus = scale_in(self.location.resolved, clique_state.clique, by_index)
        return [by_index[index] for index in sorted(by_index.keys() - surplus)]

    def notice(self, cause: str) -> Notice:
        """The Event that says that this group replica is being recreated."""
        replica = f"replica {self.location.group_replica} of {self.location.group_name}"
        return Notice("PodCliqueScalingGroupReplicaDelete", f"Recreating {replica}: {cause}")

    @property
    def next_incarnation(self) -> int:
        """An incarnation above that of every clique and pod. Adopted pods may be ahead."""
        pods = (pod for clique in self.cliques for pod in self.all_pods_of(clique))
        return max(self.incarnation, incarnations.highest(pods)) + 1


@dataclass(frozen=True)
class GroupState:
    """A group that exists. It may have thousands of replicas, so they are looked up one by one."""

    set_replica: "SetReplicaState"
    template: GroupTemplate
    group: PodCliqueScalingGroup
    size: int

    @property
    def quorum(self) -> int:
        return min(self.size, self.template.min_available)

    @property
    def existing(self) -> list[int]:
        """The sorted indices of the replicas that are within the size and have a clique."""
        return sorted(i for i in self.set_replica.indices_in(self.group) if i < self.size)

    def replica(self, index: int) -> Replica:
        return Replica(self.group.metadata.namespace, self.group.metadata.name, index)

    def replica_cliques(self, index: int) -> ReplicaCliques:
        parent, owner = self.set_replica, self.group.metadata
        location = Location(parent.resolved, parent.replica, self.template, index)
        members = parent.members_in(self.replica(index))
        return ReplicaCliques(location, owner, members, parent.pods_of, parent.incarnation)


@dataclass(frozen=True)
class SetReplicaState:
    """One set replica, with the objects that are labelled for it, whoever controls them."""

    resolved: ResolvedSet
    replica: int
    groups: Sequence[PodCliqueScalingGroup]
    standalone_cliques: Sequence[PodClique]
    members_in: Callable[[Replica], Sequence[PodClique]]
    pods_of: PodsOf
    indices_in: Callable[[PodCliqueScalingGroup], Iterable[int]] = lambda g: range(g.spec.replicas)
    """The indices of a group's replicas. Those without a clique may be left out."""

    @cached_property
    def children(self) -> list[Object]:
        """The groups and standalone cliques, which carry the replica's incarnation.

        Groups come first, because every gang of the replica sees them.
        """
        owner = self.resolved.metadata
        groups, cliques = owned(owner, self.groups), owned(owner, self.standalone_cliques)
        return [*(groups[n] for n in sorted(groups)), *(cliques[n] for n in sorted(cliques))]

    @cached_property
    def incarnation(self) -> int:
        return incarnations.highest(self.children)

    @cached_property
    def standalone(self) -> ReplicaCliques:
        location, owner = Location(self.resolved, self.replica), self.resolved.metadata
        cliques = self.standalone_cliques
        return ReplicaCliques(location, owner, cliques, self.pods_of, self.incarnation)

    @cached_property
    def group_states(self) -> list[GroupState]:
        resolved, live = self.resolved, owned(self.resolved.metadata, self.groups)
        return [
            GroupState(self, template, group, capped_group(resolved, group).spec.replicas)
            for template in resolved.groups
            if (group := live.get(Location(resolved, self.replica, template).group_name))
        ]

    def all_replica_cliques(self, *, base_only: bool = False) -> Iterator[ReplicaCliques]:
        yield self.standalone
        for group in self.group_states:
            indices = range(group.quorum) if base_only else group.existing
            yield from map(group.replica_cliques, indices)


def assign_indices(pods: Iterable[Pod]) -> tuple[dict[int, Pod], list[Pod]]:
    """Returns the pod to keep for each index, and the pods that are duplicates or have no index."""
    by_index: dict[int, Pod] = {}
    duplicates = []
    for pod in sorted(pods, key=_keep_order):
        if (index := pod.index) is None or index in by_index:
            duplicates.append(pod)
        else:
            by_index[index] = pod
    return by_index, duplicates


def _keep_order(pod: Pod) -> tuple[object, ...]:
    """Sorts the pod to keep first: the one that is furthest along, then the oldest."""
    progress = (pod.finished, not pod.ready, not pod.scheduled, pod.gated)
    return *progress, pod.metadata.creation_timestamp, pod.metadata.name


def scale_in(resolved: ResolvedSet, clique: PodClique, by_index: dict[int, Pod]) -> list[int]:
    """The indices that a clique has too many, in order. The highest go, so ranks have no holes.

    Under OnDelete a standalone clique removes outdated pods first, and so may keep pods beyond its
    size. A group's member never does: such a pod would share its rank with another member's pod.
    """
    size, candidates, beyond = clique.spec.replicas, sorted(by_index, reverse=True), []
    free_choice = not resolved.rolls and labels.GROUP not in clique.metadata.labels
    template = resolved.template_of(clique) if free_choice else None
    name = template.name if template else None
    outdated = {i for i, pod in by_index.items() if name and not resolved.is_newest(name, pod)}
    if outdated:
        candidates.sort(key=lambda index: index not in outdated)
    else:
        # Go by index, not by count, or a low index that is vacant now would stay vacant for good.
        staying = {i for i, pod in by_index.items() if i < size or may_exceed_size(pod, clique)}
        beyond = [index for index in candidates if index not in staying]
        candidates = [index for index in candidates if index in staying]
    return beyond + candidates[: max(0, len(candidates) - size)]


def may_exceed_size(pod: Pod, clique: PodClique) -> bool:
    """Whether a pod may stay beyond its clique's size. Go Grove's scale-in leaves such pods too."""
    annotations = pod.metadata.annotations
    adopted = labels.INCARNATION not in annotations
    beyond = (pod.index or 0) >= (clique.status.accepted_replicas or 0)
    return labels.SPARED in annotations or (adopted and beyond)
