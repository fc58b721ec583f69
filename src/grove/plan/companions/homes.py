"""Where companions belong, and which of them each place wants."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from grove.api import kinds, labels
from grove.api.core import Pod
from grove.api.kinds import Kind
from grove.api.meta import Object, ObjectMeta, Owner
from grove.api.podclique import PodClique
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.blueprint import Blueprint, set_replica_of
from grove.plan.cliques import place_in, site_of
from grove.plan.feature import Companion, Feature
from grove.plan.sites import Site
from grove.plan.sizes import held_clique, held_group

Holder = PodClique | PodCliqueScalingGroup

INDICES_AHEAD = 32


class Home(NamedTuple):
    """Whose companions one pass looks after. Those of a clique's pods go with the clique's."""

    namespace: str
    set_name: str
    kind: Kind
    name: str
    number: int | None = None

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" + ("" if self.number is None else f"[{self.number}]")


def home_of(obj: Object) -> Home | None:
    """Of a companion, by its labels."""
    found, namespace = obj.metadata.labels, obj.metadata.namespace
    if (set_name := found.get(labels.PART_OF)) is None:
        return None
    if labels.CLIQUE in found:
        return Home(namespace, set_name, kinds.CLIQUE, found[labels.CLIQUE])
    if labels.GROUP in found:
        number = labels.parse_index(found.get(labels.GROUP_REPLICA))
        return Home(namespace, set_name, kinds.GROUP, found[labels.GROUP], number)
    number = labels.parse_index(found.get(labels.SET_REPLICA))
    return Home(namespace, set_name, kinds.SET, set_name, number)


def indices_due(pods: Iterable[Pod], companions: Iterable[Object]) -> int:
    """A few indices beyond a clique's pods, so that refused pods leave no claims in bulk."""
    made = (labels.parse_index(each.metadata.labels.get(labels.POD_INDEX)) for each in companions)
    ahead = max((pod.index or 0 for pod in pods), default=0) + INDICES_AHEAD
    return max([ahead, *(index + 1 for index in made if index is not None)])


def kind_of(holder: Holder) -> Kind:
    return kinds.CLIQUE if isinstance(holder, PodClique) else kinds.GROUP


def is_orphaning(metadata: ObjectMeta) -> bool:
    """As after `kubectl delete --cascade=orphan`."""
    return "orphan" in metadata.finalizers


@dataclass(frozen=True)
class Household:
    """A home as it is now."""

    kind: Kind
    number: int | None
    the_set: ObjectMeta | None
    blueprint: Blueprint | None
    holder: Holder | None = None
    """The group or clique, if the home is in one and that exists."""
    governed: bool = True
    """Whether the set controls it."""
    indices: int | None = None
    """For a clique, how many pod indices get their companions yet. None means all."""

    @property
    def leaving(self) -> bool:
        return bool(self.the_set and self.the_set.terminating and not is_orphaning(self.the_set))

    def owner(self, feature: Feature) -> Owner | None:
        """None while it is not known what is wanted, as before an adoption. Nothing goes then."""
        known = self.blueprint is not None and (self.holder is None or self.governed)
        if self.the_set is None or not (known or self.leaving):
            return None
        if self.holder is None or feature.finalizer:
            return Owner(kinds.SET, self.the_set)
        return Owner(kind_of(self.holder), self.holder.metadata)

    def wanted(self, feature: Feature) -> list[Companion]:
        if self.blueprint is None or feature not in self.blueprint.features:
            return []
        return [each for site in self._sites(self.blueprint) for each in feature.companions(site)]

    def _sites(self, blueprint: Blueprint) -> list[Site]:
        holder, number = self.holder, self.number
        if self.kind == kinds.SET:
            return (
                [blueprint.site.at(number)] if number is None or number < blueprint.replicas else []
            )
        replica = set_replica_of(holder) if holder and self.governed else None
        if holder is None or replica is None or replica.number >= blueprint.replicas:
            return []
        if isinstance(holder, PodClique):
            site, size = site_of(blueprint, holder), held_clique(blueprint, holder).spec.replicas
            indices = range(size)[: self.indices]
            return [replace(site, idle=not size), *map(site.at, indices)] if site else []
        place, size = place_in(blueprint, holder, 0), held_group(blueprint, holder).spec.replicas
        return [place.site().at(number)] if place and (number is None or number < size) else []
