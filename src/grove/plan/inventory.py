"""One set replica's cliques and pods, arranged by the places that they fill."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from grove.api.core import Pod
from grove.api.meta import Object, ObjectMeta
from grove.api.podclique import PodClique
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan import incarnations
from grove.plan.blueprint import Blueprint
from grove.plan.children import owned
from grove.plan.cliques import Place
from grove.plan.pods import keepers
from grove.plan.sizes import held_clique, held_group
from grove.plan.writes import Notice

PodsOf = Callable[[PodClique], Sequence[Pod]]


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


class Fleet(NamedTuple):
    """A group that exists, and each of its replicas."""

    template: GroupTemplate
    group: PodCliqueScalingGroup
    crews: list[Crew]


@dataclass(frozen=True)
class Inventory:
    """`groups` and `cliques` are all that are labelled for the replica, whoever controls them."""

    blueprint: Blueprint
    replica: int
    groups: Sequence[PodCliqueScalingGroup]
    cliques: Sequence[PodClique]
    pods_of: PodsOf

    @cached_property
    def leaders(self) -> list[Object]:
        """What carries the incarnation of the whole replica. Every gang sees the groups."""
        owner = self.blueprint.metadata
        groups, cliques = owned(owner, self.groups), owned(owner, self.cliques)
        return [*(groups[n] for n in sorted(groups)), *(cliques[n] for n in sorted(cliques))]

    @cached_property
    def standalone(self) -> Crew:
        return self._crew(Place(self.blueprint, self.replica), self.blueprint.metadata)

    @cached_property
    def fleets(self) -> list[Fleet]:
        return list(self._fleets())

    @property
    def crews(self) -> list[Crew]:
        return [self.standalone, *(crew for fleet in self.fleets for crew in fleet.crews)]

    def _fleets(self) -> Iterator[Fleet]:
        blueprint, live = self.blueprint, owned(self.blueprint.metadata, self.groups)
        for template in blueprint.groups:
            if group := live.get(Place(blueprint, self.replica, template).group_name):
                size = held_group(blueprint, group).spec.replicas
                places = (Place(blueprint, self.replica, template, j) for j in range(size))
                yield Fleet(template, group, [self._crew(p, group.metadata) for p in places])

    def _crew(self, place: Place, owner: ObjectMeta) -> Crew:
        found = (self._by_name.get(place.clique_name(each.name)) for each in place.templates)
        return Crew(place, owner, filter(None, found), self.pods_of, self._incarnation)

    @cached_property
    def _incarnation(self) -> int:
        return incarnations.highest(self.leaders)

    @cached_property
    def _by_name(self) -> dict[str, PodClique]:
        return {clique.metadata.name: clique for clique in self.cliques}
