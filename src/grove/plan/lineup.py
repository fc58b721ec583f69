"""Which cliques and pods form each gang, and how it divides among schedulers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from grove.api import labels, names
from grove.api.core import Pod
from grove.api.meta import Object, ObjectMeta
from grove.api.podclique import PodClique
from grove.api.podcliqueset import CliqueTemplate
from grove.api.podgang import PodGang
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.blueprint import Blueprint, Replica, group_replica_of, set_replica_of
from grove.plan.children import owned
from grove.plan.cliques import Place
from grove.plan.intent import Share
from grove.plan.sizes import held_clique, held_group


class GangKey(NamedTuple):
    """Identifies a gang, with all its parts, by its place: no name ever has to be parsed."""

    set_replica: Replica
    group_replica: Replica | None = None
    """Set for a scaled gang."""

    def __str__(self) -> str:
        return str(self.group_replica or self.set_replica)


def gang_key_of(obj: Object) -> GangKey | None:
    """The gang that a clique or pod is in, or that a PodGang is."""
    replica = set_replica_of(obj)
    if replica is None:
        return None
    scaled = isinstance(obj, PodGang) or labels.BASE_GANG in obj.metadata.labels
    return GangKey(replica, group_replica_of(obj) if scaled else None)


@dataclass(frozen=True)
class GangObjects:
    """What is labelled as part of one gang, whoever controls it."""

    groups: Sequence[PodCliqueScalingGroup] = ()
    """Those of the set replica."""
    cliques: Sequence[PodClique] = ()
    pods: Sequence[Pod] = ()


@dataclass(frozen=True)
class Member:
    """A clique as its gang sees it. It need not exist yet."""

    place: Place
    template: CliqueTemplate
    name: str
    replicas: int
    quorum: int
    pods: Sequence[Pod]
    """The live ones."""
    established: bool = False
    """It has been placed since it was last at zero, so a pod that it lacks is a replacement."""

    @cached_property
    def scheduled(self) -> int:
        return sum(pod.scheduled for pod in self.pods)

    @property
    def ready(self) -> int:
        return sum(pod.ready for pod in self.pods)


@dataclass(frozen=True)
class Part:
    """What one scheduler places of a gang, and so one PodGang. Most gangs have a single part."""

    name: str
    share: Share
    members: Sequence[Member]
    """In gang order, without cliques that are scaled to zero."""
    leaving: Sequence[Pod]
    """Pods that no longer belong to a member, but that the scheduler still has."""

    @property
    def pods(self) -> Iterator[Pod]:
        return (pod for member in self.members for pod in member.pods)

    @property
    def scheduled(self) -> bool:
        return all(member.scheduled >= member.quorum for member in self.members)

    @cached_property
    def holds_nodes(self) -> bool:
        return any(member.scheduled for member in self.members)


@dataclass(frozen=True)
class Lineup:
    place: Place
    parts: Sequence[Part]

    @property
    def scheduled(self) -> bool:
        return all(part.scheduled for part in self.parts)

    def part_of(self, clique: str) -> Part | None:
        return next((p for p in self.parts for m in p.members if m.name == clique), None)


def lineup_of(blueprint: Blueprint, key: GangKey, live: GangObjects) -> Lineup | None:
    """None if the set calls for no such gang."""
    groups = owned(blueprint.metadata, live.groups)
    places = list(_places(blueprint, key, groups))
    if not places:
        return None
    owners = {"": blueprint.metadata} | {name: group.metadata for name, group in groups.items()}
    census = _Census(live)
    members: dict[str, list[Member]] = {}
    for place in places:
        for template in place.templates:
            member = census.member(place, template, owners.get(place.group_name))
            members.setdefault(blueprint.intent.scheduler_of(template), []).append(member)
    if key.group_replica is None:
        # A group at zero has no place here, but its scheduler's part of the base gang stays.
        members = {scheduler: [] for scheduler in blueprint.intent.shares} | members
    parts = [
        census.part(places[0], share, members[scheduler])
        for scheduler, share in blueprint.intent.shares.items()
        if scheduler in members
    ]
    return Lineup(places[0], parts)


def _places(
    blueprint: Blueprint, key: GangKey, groups: dict[str, PodCliqueScalingGroup]
) -> Iterator[Place]:
    replica = key.set_replica.number
    if replica >= blueprint.replicas:
        return
    if key.group_replica is None:
        yield Place(blueprint, replica)
    for template in blueprint.groups:
        name = names.child(blueprint.name, replica, template.name)
        size = (held_group(blueprint, groups[name]).spec if name in groups else template).replicas
        if key.group_replica is None:
            for index in range(min(size, template.min_available)):
                yield Place(blueprint, replica, template, index)
        else:
            _, group, index = key.group_replica
            if group == name and template.min_available <= index < size:
                yield Place(blueprint, replica, template, index)


class _Census:
    def __init__(self, live: GangObjects) -> None:
        self._cliques = {clique.metadata.name: clique for clique in live.cliques}
        self._pods = live.pods
        self._pods_of: dict[str, list[Pod]] = {}
        for pod in live.pods:
            if controller := pod.metadata.controller:
                self._pods_of.setdefault(controller.uid, []).append(pod)

    def member(self, place: Place, template: CliqueTemplate, owner: ObjectMeta | None) -> Member:
        name = place.clique_name(template.name)
        clique = self._cliques.get(name)
        if clique is None or owner is None or not owned(owner, [clique]):
            return Member(place, template, name, template.spec.replicas, template.spec.quorum, ())
        pods, gang = self._pods_of.get(clique.metadata.uid, ()), place.gang_of(template)
        spec = held_clique(place.blueprint, clique).spec
        live = [pod for pod in pods if pod.live and pod.metadata.labels.get(labels.GANG) == gang]
        established = clique.status.established
        return Member(place, template, name, spec.replicas, spec.quorum, live, established)

    def part(self, place: Place, share: Share, members: list[Member]) -> Part:
        name, members = share.gang_name(place.gang), [each for each in members if each.replicas]
        staying = {pod.metadata.uid for member in members for pod in member.pods}
        leaving = [
            pod
            for pod in self._pods
            if pod.metadata.uid not in staying
            and not pod.gated
            and not pod.finished
            and pod.metadata.labels.get(labels.GANG) == name
        ]
        return Part(name, share, members, leaving)
