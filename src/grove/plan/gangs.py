"""Which cliques form each gang, and the PodGang that says so."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from grove.api import kinds, labels, names
from grove.api.core import Pod
from grove.api.meta import Object, ObjectMeta
from grove.api.podclique import PodClique
from grove.api.podgang import PodGang
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.blueprint import Blueprint, Replica, group_replica_of, set_replica_of
from grove.plan.children import Child, converge, owned
from grove.plan.cliques import Place
from grove.plan.environment import Environment
from grove.plan.writes import Write


class GangKey(NamedTuple):
    """Identifies a gang by its place, so that no name ever has to be parsed."""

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
    cliques: Sequence[tuple[PodClique, Sequence[Pod]]] = ()
    """Each with the pods that it controls."""


@dataclass(frozen=True)
class Member:
    """A clique as its gang sees it. It need not exist yet."""

    name: str
    replicas: int
    quorum: int
    pods: Sequence[Pod]
    """The live ones."""

    @property
    def scheduled(self) -> int:
        return sum(pod.scheduled for pod in self.pods)

    @property
    def ready(self) -> int:
        return sum(pod.ready for pod in self.pods)


@dataclass(frozen=True)
class Lineup:
    place: Place
    members: Sequence[Member]
    """In gang order, without cliques that are scaled to zero."""

    @property
    def scheduled(self) -> bool:
        return all(member.scheduled >= member.quorum for member in self.members)


def lineup_of(blueprint: Blueprint, key: GangKey, live: GangObjects) -> Lineup | None:
    """None if the set calls for no such gang."""
    groups = owned(blueprint.metadata, live.groups)
    places = list(_places(blueprint, key, groups))
    if not places:
        return None
    cliques = {clique.metadata.name: (clique, pods) for clique, pods in live.cliques}
    owners = {"": blueprint.metadata} | {name: group.metadata for name, group in groups.items()}
    members = (
        m for place in places for m in _members(place, owners.get(place.group_name), cliques)
    )
    return Lineup(places[0], [member for member in members if member.replicas])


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
        size = groups[name].spec.replicas if name in groups else template.replicas
        if key.group_replica is None:
            for index in range(min(size, template.min_available)):
                yield Place(blueprint, replica, template, index)
        else:
            _, group, index = key.group_replica
            if group == name and template.min_available <= index < size:
                yield Place(blueprint, replica, template, index)


def _members(
    place: Place, owner: ObjectMeta | None, cliques: dict[str, tuple[PodClique, Sequence[Pod]]]
) -> Iterator[Member]:
    for template in place.templates:
        name = place.clique_name(template.name)
        clique, pods = cliques.get(name, (None, ()))
        if clique is None or owner is None or not owned(owner, [clique]):
            yield Member(name, template.spec.replicas, template.spec.quorum, ())
        else:
            gang = place.gang
            live = [p for p in pods if p.live and p.metadata.labels.get(labels.GANG) == gang]
            yield Member(name, clique.spec.replicas, clique.spec.quorum, live)


def gang_writes(
    blueprint: Blueprint,
    key: GangKey,
    lineup: Lineup | None,
    live: Iterable[PodGang],
    environment: Environment,
) -> Iterator[Write]:
    desired = [_gang(lineup, environment)] if lineup else []
    replica = key.set_replica.number
    return converge(
        blueprint.owner, replica, kinds.GANG, desired, live, lambda g, _: g.spec.manifest()
    )


def _gang(lineup: Lineup, environment: Environment) -> Child:
    place, blueprint = lineup.place, lineup.place.blueprint
    podgroups = [
        {
            "name": member.name,
            "minReplicas": member.quorum,
            "podReferences": [
                {"namespace": blueprint.metadata.namespace, "name": name}
                for name in sorted(pod.metadata.name for pod in member.pods)
            ],
        }
        for member in lineup.members
    ]
    priority = blueprint.template.priority_class_name
    scheduler = environment.schedulers.name_for(blueprint.template.cliques[0].spec.pod_spec)
    return Child(
        place.gang,
        {"podgroups": podgroups, **({"priorityClassName": priority} if priority else {})},
        {
            **blueprint.child_labels(place.replica, "podgang"),
            **(place.group_labels if place.scaled else {}),
            labels.SCHEDULER: scheduler,
        },
        inherited_labels=blueprint.gang_labels,
        inherited_annotations=blueprint.gang_annotations,
    )
