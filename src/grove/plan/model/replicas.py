"""The observed groups, cliques and pods of one set replica, and their sizes within the limits."""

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


def record_capped_size(owner: Owner, wanted: int, held: int) -> list[Write]:
    """Note the size that an object is held at. The status has it too, but backups leave it out."""
    value = None if held == wanted else str(held)
    if owner.metadata.annotations.get(labels.HELD_REPLICAS) == value:
        return []
    return [Update(owner.kind, owner.metadata, annotating({labels.HELD_REPLICAS: value}))]


def _capped(resolved: ResolvedSet, scaled: T, last: int) -> T:
    most = _most(resolved, scaled)
    if not (last or scaled.status.observed_generation):  # It may come from a backup.
        recorded = labels.parse_index(scaled.metadata.annotations.get(labels.HELD_REPLICAS))
        last = most if recorded is None else recorded
    return _resized(scaled, limits.held(scaled.spec.replicas, most, last))


def excess(resolved: ResolvedSet, scaled: PodClique | PodCliqueScalingGroup) -> Blocker | None:
    most = _most(resolved, scaled)
    if scaled.spec.replicas <= most:
        return None
    return Blocker(
        Reason.LIMIT_EXCEEDED,
        f"{type(scaled).__name__} {scaled.metadata.name} was scaled to {scaled.spec.replicas} and "
        f"stays as it is, since a gang may have {limits.MAX_GANG_PODS} pods and a set "
        f"{limits.MAX_SET_PODS}; scale it to at most {most}",
    )


def _most(resolved: ResolvedSet, scaled: PodClique | PodCliqueScalingGroup) -> int:
    """0 for an object that the set does not call for."""
    if isinstance(scaled, PodClique):
        clique = resolved.template_of(scaled)
        return resolved.most_pods[clique.name] if clique else 0
    replica = set_replica_of(scaled)
    group = replica and resolved.group_named(replica.number, scaled.metadata.name)
    return resolved.most_replicas[group.name] if group else 0


def _resized(scaled: T, replicas: int) -> T:
    if replicas == scaled.spec.replicas:
        return scaled
    return scaled.model_copy(update={"spec": scaled.spec.model_copy(update={"replicas": replicas})})


class CliqueState(NamedTuple):
    """A clique that exists."""

    template: CliqueTemplate
    clique: PodClique
    """With the size that it is held at."""


class ReplicaCliques:
    """The cliques at one place: the standalone ones, or the members of one group replica."""

    def __init__(
        self,
        location: Location,
        owner: ObjectMeta,
        cliques: Iterable[PodClique],
        pods_of: PodsOf,
        least_incarnation: int,
    ) -> None:
        live = owned(owner, cliques)
        found = [(each, live.get(location.clique_name(each.name))) for each in location.templates]
        self.location = location
        self.cliques = [clique for _, clique in found if clique]
        self.clique_states = [
            CliqueState(t, capped_clique(location.resolved, c)) for t, c in found if c
        ]
        self.complete = len(self.clique_states) == len(found)
        self.incarnation = max(least_incarnation, incarnations.highest(self.cliques))
        self.all_pods_of = pods_of

    def pods_of(self, clique_state: CliqueState) -> list[Pod]:
        """Those that are to stay, finished ones included."""
        present = incarnations.current(self.all_pods_of(clique_state.clique), self.incarnation)
        return staying_pods(self.location.resolved, clique_state.clique, present)

    def notice(self, cause: str) -> Notice:
        """That this group replica is being recreated."""
        replica = f"replica {self.location.group_replica} of {self.location.group_name}"
        return Notice("PodCliqueScalingGroupReplicaDelete", f"Recreating {replica}: {cause}")

    @property
    def next_incarnation(self) -> int:
        """Adopted pods may have a higher one than their clique."""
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
        """The indices below its size, in order, without those of replicas that have no clique."""
        return sorted(i for i in self.set_replica.indices_in(self.group) if i < self.size)

    def replica(self, index: int) -> Replica:
        return Replica(self.group.metadata.namespace, self.group.metadata.name, index)

    def replica_cliques(self, index: int) -> ReplicaCliques:
        whole = self.set_replica
        location = Location(whole.resolved, whole.replica, self.template, index)
        members = whole.members_in(self.replica(index))
        return ReplicaCliques(
            location, self.group.metadata, members, whole.pods_of, whole.incarnation
        )


@dataclass(frozen=True)
class SetReplicaState:
    """The objects are those that are labelled for the replica, whoever controls them."""

    resolved: ResolvedSet
    replica: int
    groups: Sequence[PodCliqueScalingGroup]
    standalone_cliques: Sequence[PodClique]
    members_in: Callable[[Replica], Sequence[PodClique]]
    pods_of: PodsOf
    indices_in: Callable[[PodCliqueScalingGroup], Iterable[int]] = lambda g: range(g.spec.replicas)
    """At least those of a group's replicas that have a clique."""

    @cached_property
    def leaders(self) -> list[Object]:
        """What carries the incarnation of the whole replica. Every gang sees the groups."""
        owner = self.resolved.metadata
        groups, cliques = owned(owner, self.groups), owned(owner, self.standalone_cliques)
        return [*(groups[n] for n in sorted(groups)), *(cliques[n] for n in sorted(cliques))]

    @cached_property
    def incarnation(self) -> int:
        return incarnations.highest(self.leaders)

    @cached_property
    def standalone(self) -> ReplicaCliques:
        location, owner = Location(self.resolved, self.replica), self.resolved.metadata
        return ReplicaCliques(
            location, owner, self.standalone_cliques, self.pods_of, self.incarnation
        )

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
        for group_state in self.group_states:
            yield from map(
                group_state.replica_cliques,
                range(group_state.quorum) if base_only else group_state.existing,
            )


def staying_pods(resolved: ResolvedSet, clique: PodClique, present: Iterable[Pod]) -> list[Pod]:
    """The pods that are neither duplicates nor about to be scaled away, by rising index."""
    holders, _ = assign_indices(present)
    leaving = set(scale_in(resolved, clique, holders))
    return [holders[index] for index in sorted(holders.keys() - leaving)]


def assign_indices(pods: Iterable[Pod]) -> tuple[dict[int, Pod], list[Pod]]:
    """The pod that holds each index, and the pods that hold none."""
    holders: dict[int, Pod] = {}
    duplicates = []
    for pod in sorted(pods, key=_claim):
        if (index := pod.index) is None or index in holders:
            duplicates.append(pod)
        else:
            holders[index] = pod
    return holders, duplicates


def _claim(pod: Pod) -> tuple[object, ...]:
    """Sorts the pod with the best claim to an index first: furthest along, then oldest."""
    progress = (pod.finished, not pod.ready, not pod.scheduled, pod.gated)
    return *progress, pod.metadata.creation_timestamp, pod.metadata.name


def scale_in(resolved: ResolvedSet, clique: PodClique, holders: dict[int, Pod]) -> list[int]:
    """The indices to give up, in order: the highest, so that ranks have no holes.

    Under OnDelete a standalone clique gives up outdated pods first, and may so spare pods beyond
    its size. A group's members never do: a spared pod would share its rank with another member's.
    """
    size, candidates, beyond = clique.spec.replicas, sorted(holders, reverse=True), []
    free_choice = not resolved.rolls and labels.GROUP not in clique.metadata.labels
    template = resolved.template_of(clique) if free_choice else None
    outdated = {
        i for i, p in holders.items() if template and not resolved.is_newest(template.name, p)
    }
    if outdated:
        candidates.sort(key=lambda index: index not in outdated)
    else:
        # Not by count: a low index that is vacant just now would stay so for good.
        staying = {i for i, pod in holders.items() if i < size or is_spared(pod, clique)}
        beyond = [index for index in candidates if index not in staying]
        candidates = [index for index in candidates if index in staying]
    return beyond + candidates[: max(0, len(candidates) - size)]


def is_spared(pod: Pod, clique: PodClique) -> bool:
    """So is one that Go Grove, whose scale-in leaves holes, left beyond the clique's size."""
    annotations = pod.metadata.annotations
    adopted = labels.INCARNATION not in annotations
    beyond = (pod.index or 0) >= (clique.status.accepted_replicas or 0)
    return labels.SPARED in annotations or (adopted and beyond)
