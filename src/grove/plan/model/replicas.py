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
from grove.plan.core.conditions import Reason, Wait
from grove.plan.core.keys import Replica, set_replica_of
from grove.plan.core.writes import Notice, Update, Write, annotating
from grove.plan.model.indices import keepers
from grove.plan.model.location import Place
from grove.plan.model.resolved import Blueprint

T = TypeVar("T", PodClique, PodCliqueScalingGroup)

PodsOf = Callable[[PodClique], Sequence[Pod]]


def held_group(blueprint: Blueprint, group: PodCliqueScalingGroup) -> PodCliqueScalingGroup:
    return _held(blueprint, group, group.status.replicas)


def held_clique(blueprint: Blueprint, clique: PodClique) -> PodClique:
    status = clique.status
    last = status.replicas if status.accepted_replicas is None else status.accepted_replicas
    return _held(blueprint, clique, last)


def held_record(owner: Owner, wanted: int, held: int) -> list[Write]:
    """Note the size that an object is held at. The status has it too, but backups leave it out."""
    value = None if held == wanted else str(held)
    if owner.metadata.annotations.get(labels.HELD_REPLICAS) == value:
        return []
    return [Update(owner.kind, owner.metadata, annotating({labels.HELD_REPLICAS: value}))]


def _held(blueprint: Blueprint, scaled: T, last: int) -> T:
    most = _most(blueprint, scaled)
    if not (last or scaled.status.observed_generation):  # It may come from a backup.
        recorded = labels.parse_index(scaled.metadata.annotations.get(labels.HELD_REPLICAS))
        last = most if recorded is None else recorded
    return _resized(scaled, limits.held(scaled.spec.replicas, most, last))


def excess(blueprint: Blueprint, scaled: PodClique | PodCliqueScalingGroup) -> Wait | None:
    most = _most(blueprint, scaled)
    if scaled.spec.replicas <= most:
        return None
    return Wait(
        Reason.LIMIT_EXCEEDED,
        f"{type(scaled).__name__} {scaled.metadata.name} was scaled to {scaled.spec.replicas} and "
        f"stays as it is, since a gang may have {limits.MAX_GANG_PODS} pods and a set "
        f"{limits.MAX_SET_PODS}; scale it to at most {most}",
    )


def _most(blueprint: Blueprint, scaled: PodClique | PodCliqueScalingGroup) -> int:
    """0 for an object that the set does not call for."""
    if isinstance(scaled, PodClique):
        clique = blueprint.template_of(scaled)
        return blueprint.most_pods[clique.name] if clique else 0
    replica = set_replica_of(scaled)
    group = replica and blueprint.group_named(replica.number, scaled.metadata.name)
    return blueprint.most_replicas[group.name] if group else 0


def _resized(scaled: T, replicas: int) -> T:
    if replicas == scaled.spec.replicas:
        return scaled
    return scaled.model_copy(update={"spec": scaled.spec.model_copy(update={"replicas": replicas})})


class Role(NamedTuple):
    """A clique that exists."""

    template: CliqueTemplate
    clique: PodClique
    """With the size that it is held at."""


class Crew:
    """The cliques at one place: the standalone ones, or the members of one group replica."""

    def __init__(
        self,
        place: Place,
        owner: ObjectMeta,
        cliques: Iterable[PodClique],
        pods_of: PodsOf,
        least_incarnation: int,
    ) -> None:
        live = owned(owner, cliques)
        found = [(each, live.get(place.clique_name(each.name))) for each in place.templates]
        self.place = place
        self.cliques = [clique for _, clique in found if clique]
        self.roles = [Role(t, held_clique(place.blueprint, c)) for t, c in found if c]
        self.complete = len(self.roles) == len(found)
        self.incarnation = max(least_incarnation, incarnations.highest(self.cliques))
        self.all_pods_of = pods_of

    def pods_of(self, role: Role) -> list[Pod]:
        """Those that are to stay, finished ones included."""
        present = incarnations.current(self.all_pods_of(role.clique), self.incarnation)
        return keepers(self.place.blueprint, role.clique, present)

    def notice(self, cause: str) -> Notice:
        """That this group replica is being recreated."""
        replica = f"replica {self.place.group_replica} of {self.place.group_name}"
        return Notice("PodCliqueScalingGroupReplicaDelete", f"Recreating {replica}: {cause}")

    @property
    def next_incarnation(self) -> int:
        """Adopted pods may have a higher one than their clique."""
        pods = (pod for clique in self.cliques for pod in self.all_pods_of(clique))
        return max(self.incarnation, incarnations.highest(pods)) + 1


@dataclass(frozen=True)
class Fleet:
    """A group that exists. It may have thousands of replicas, so they are looked up one by one."""

    inventory: "Inventory"
    template: GroupTemplate
    group: PodCliqueScalingGroup
    size: int

    @property
    def quorum(self) -> int:
        return min(self.size, self.template.min_available)

    @property
    def existing(self) -> list[int]:
        """The indices below its size, in order, without those of replicas that have no clique."""
        return sorted(i for i in self.inventory.indices_in(self.group) if i < self.size)

    def replica(self, index: int) -> Replica:
        return Replica(self.group.metadata.namespace, self.group.metadata.name, index)

    def crew(self, index: int) -> Crew:
        whole = self.inventory
        place = Place(whole.blueprint, whole.replica, self.template, index)
        members = whole.members_in(self.replica(index))
        return Crew(place, self.group.metadata, members, whole.pods_of, whole.incarnation)


@dataclass(frozen=True)
class Inventory:
    """The objects are those that are labelled for the replica, whoever controls them."""

    blueprint: Blueprint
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
        owner = self.blueprint.metadata
        groups, cliques = owned(owner, self.groups), owned(owner, self.standalone_cliques)
        return [*(groups[n] for n in sorted(groups)), *(cliques[n] for n in sorted(cliques))]

    @cached_property
    def incarnation(self) -> int:
        return incarnations.highest(self.leaders)

    @cached_property
    def standalone(self) -> Crew:
        place, owner = Place(self.blueprint, self.replica), self.blueprint.metadata
        return Crew(place, owner, self.standalone_cliques, self.pods_of, self.incarnation)

    @cached_property
    def fleets(self) -> list[Fleet]:
        blueprint, live = self.blueprint, owned(self.blueprint.metadata, self.groups)
        return [
            Fleet(self, template, group, held_group(blueprint, group).spec.replicas)
            for template in blueprint.groups
            if (group := live.get(Place(blueprint, self.replica, template).group_name))
        ]

    def crews(self, *, base_only: bool = False) -> Iterator[Crew]:
        yield self.standalone
        for fleet in self.fleets:
            yield from map(fleet.crew, range(fleet.quorum) if base_only else fleet.existing)
