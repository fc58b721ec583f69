"""The PodCliques of a set replica or of a group replica."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from grove.api import kinds, labels, names
from grove.api.meta import Owner, is_open
from grove.api.podclique import PodClique
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, StartupType
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan import incarnations, variables, versions
from grove.plan.blueprint import Blueprint, group_replica_of, set_replica_of
from grove.plan.children import Child, converge, replicas_for
from grove.plan.intent import Share
from grove.plan.recovery.record import Recovery
from grove.plan.sites import Site
from grove.plan.sizes import held_clique, held_group
from grove.plan.versions import Version
from grove.plan.writes import Write


@dataclass(frozen=True)
class Place:
    """Where cliques live: directly in a set replica, or in one replica of a group there."""

    blueprint: Blueprint
    replica: int
    group: GroupTemplate | None = None
    group_replica: int = 0

    @property
    def group_name(self) -> str:
        """The PodCliqueScalingGroup, or empty."""
        return names.child(self.blueprint.name, self.replica, self.group.name) if self.group else ""

    @property
    def templates(self) -> list[CliqueTemplate]:
        if self.group is None:
            return self.blueprint.standalone
        return [self.blueprint.cliques[name] for name in self.group.clique_names]

    @property
    def scaled(self) -> bool:
        """Whether the cliques here form a gang of their own."""
        return self.group is not None and self.group_replica >= self.group.min_available

    @property
    def base_gang(self) -> str:
        return self._as_adopted(names.replica(self.blueprint.name, self.replica))

    @property
    def gang(self) -> str:
        if self.group is None or not self.scaled:
            return self.base_gang
        name = names.scaled_gang(self.group_name, self.group_replica, self.group.min_available)
        return self._as_adopted(name)

    def _as_adopted(self, gang: str) -> str:
        return self.blueprint.revision.gang_names.get(gang, gang)

    def gang_of(self, template: CliqueTemplate) -> str:
        """The PodGang: the part of `gang` that the clique's scheduler has."""
        return self._share(template).gang_name(self.gang)

    def base_gang_of(self, template: CliqueTemplate) -> str:
        return self._share(template).gang_name(self.base_gang)

    def _share(self, template: CliqueTemplate) -> Share:
        intent = self.blueprint.intent
        return intent.shares[intent.scheduler_of(template)]

    @property
    def group_labels(self) -> dict[str, str]:
        return {labels.GROUP: self.group_name, labels.GROUP_REPLICA: str(self.group_replica)}

    def site(self, clique: CliqueTemplate | None = None) -> Site:
        group_replica = self.group_replica if self.group else None
        whole = self.blueprint.site
        return replace(
            whole,
            replica=self.replica,
            group=self.group,
            group_replica=group_replica,
            clique=clique,
        )

    def clique_name(self, template_name: str) -> str:
        if self.group is None:
            return names.child(self.blueprint.name, self.replica, template_name)
        return names.child(self.group_name, self.group_replica, template_name)


class Orders(NamedTuple):
    """What cliques take from the level above them."""

    incarnation: int
    """The set replica's."""
    recovery: Recovery | None = None
    """The set replica's last."""
    interrupted: bool = False
    """Their group is being updated, so a recreation of the set replica takes them all back."""
    in_place: bool = False
    first: Collection[str] = ()
    """The templates of the set replica's first component, if its first pod is among these."""


def place_in(blueprint: Blueprint, group: PodCliqueScalingGroup, index: int) -> Place | None:
    """One replica of a live group, or None if the set has no such group."""
    replica = set_replica_of(group)
    template = replica and blueprint.group_named(replica.number, group.metadata.name)
    return Place(blueprint, replica.number, template, index) if replica and template else None


def place_of(blueprint: Blueprint, clique: PodClique) -> Place | None:
    home, member = set_replica_of(clique), group_replica_of(clique)
    if home is None or member is None:
        return home and Place(blueprint, home.number)
    group = blueprint.group_named(home.number, member.parent)
    return Place(blueprint, home.number, group, member.number) if group else None


def site_of(blueprint: Blueprint, clique: PodClique) -> Site | None:
    place, template = place_of(blueprint, clique), blueprint.template_of(clique)
    return place.site(template) if place and template else None


def member_writes(
    blueprint: Blueprint,
    group: PodCliqueScalingGroup,
    index: int,
    live: Iterable[PodClique],
    *,
    in_place: bool = False,
) -> Iterator[Write]:
    """Bring one replica of a group into being, or remove it if it is beyond the group's size.

    With `in_place`, its members take the newest template and keep their pods.
    """
    place = place_in(blueprint, group, index)
    if place is not None:
        owner, size = Owner(kinds.GROUP, group.metadata), held_group(blueprint, group).spec.replicas
        wanted = place if index < size else None
        interrupted = blueprint.rolls and is_open(group.status.update_progress)
        is_first = index == 0 and labels.FIRST_COMPONENT in group.metadata.annotations
        first = group.spec.clique_names if is_first else ()
        orders = Orders(incarnations.of(group), None, interrupted, in_place, first)
        yield from clique_writes(owner, index, wanted, live, orders)


def clique_writes(
    owner: Owner, replica: int, place: Place | None, live: Iterable[PodClique], orders: Orders
) -> Iterator[Write]:
    """With no place, no clique is wanted."""
    by_name = {clique.metadata.name: clique for clique in live}
    desired = _desired(place, by_name, orders) if place else ()
    return converge(
        owner, replica, kinds.CLIQUE, desired, by_name.values(), lambda c, _: c.spec.manifest()
    )


def _desired(place: Place, live: Mapping[str, PodClique], orders: Orders) -> Iterator[Child]:
    blueprint, pods_before = place.blueprint, 0
    found = [live.get(place.clique_name(template.name)) for template in place.templates]
    siblings = {t.name: c for t, c in zip(place.templates, found, strict=True) if c and place.group}
    last_update = incarnations.of_last_update(siblings.values())
    annotations = incarnations.annotation(
        max(orders.incarnation, incarnations.highest(siblings.values()))
    )
    annotations |= incarnations.annotation(last_update, labels.UPDATE_INCARNATION)
    for template, existing in zip(place.templates, found, strict=True):
        replicas = replicas_for(
            template.spec.replicas,
            (existing.metadata, existing.spec.replicas) if existing else None,
            autoscaled=template.spec.auto_scaling_config is not None,
        )
        if orders.interrupted and existing and incarnations.of(existing) < orders.incarnation:
            version = versions.in_revision(blueprint.settled, template.name)
        elif orders.in_place or (existing and incarnations.of(existing) < last_update):
            version = versions.in_revision(blueprint.revision, template.name)
        elif existing:
            version = versions.for_existing(
                blueprint, place.replica, template.name, existing, orders.recovery
            )
        else:
            version = versions.for_new(blueprint, place.replica, template.name, siblings)
        position = {labels.POD_INDEX_OFFSET: str(pods_before)} if place.group else {}
        if template.name in orders.first and not (place.group and pods_before):
            position[labels.FIRST_COMPONENT] = "true"
        yield _clique(place, template, version, replicas, annotations | position)
        if existing and replicas == existing.spec.replicas:
            replicas = held_clique(blueprint, existing).spec.replicas
        pods_before += replicas


def _clique(
    place: Place,
    template: CliqueTemplate,
    version: Version,
    replicas: int,
    annotations: dict[str, str],
) -> Child:
    name = place.clique_name(template.name)
    component = "pcsg-podclique" if place.group else "pcs-podclique"
    own_labels = place.blueprint.child_labels(place.replica, component) | {
        labels.NAME: name,
        labels.GANG: place.gang_of(template),
        labels.TEMPLATE_HASH: version.hash,
    }
    pod_spec = version.pod_spec
    if place.group:
        own_labels |= place.group_labels
        group_size = sum(member.spec.replicas for member in place.templates)
        pod_spec = variables.inject(pod_spec, variables.of_group(group_size))
    for feature in place.blueprint.features:
        pod_spec = feature.clique_spec(place.site(template), pod_spec)
    if place.scaled:
        own_labels[labels.BASE_GANG] = place.base_gang_of(template)

    resolved = {"replicas": replicas, "starts_after": parents_of(place, template)}
    spec = template.spec.model_copy(update=resolved)
    return Child(
        name,
        spec.manifest() | {"podSpec": pod_spec},
        own_labels,
        annotations | {labels.TEMPLATE_REPLICAS: str(template.spec.replicas)},
        inherited_labels=version.labels,
        inherited_annotations=version.annotations,
    )


def parents_of(place: Place, template: CliqueTemplate) -> list[str]:
    """The PodCliques to start after. They are always in the clique's own gang."""
    return [
        name
        for each in parent_templates(place.blueprint, template)
        for name in cliques_of(place, each)
    ]


def cliques_of(place: Place, template: str) -> list[str]:
    """The PodCliques of a template that are in the same gang as `place`."""
    blueprint, group = place.blueprint, place.blueprint.group_of.get(template)
    if place.scaled:
        places = [place] if group is place.group else []
    elif group is None:
        places = [Place(blueprint, place.replica)]
    else:
        places = [Place(blueprint, place.replica, group, j) for j in range(group.min_available)]
    return [each.clique_name(template) for each in places]


def parent_templates(blueprint: Blueprint, template: CliqueTemplate) -> list[str]:
    match blueprint.template.clique_startup_type:
        case StartupType.ANY_ORDER:
            return []
        case StartupType.IN_ORDER:
            order = list(blueprint.cliques)
            return order[: order.index(template.name)][-1:]
        case StartupType.EXPLICIT:
            return template.spec.starts_after
