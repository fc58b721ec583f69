"""The PodCliques of a set replica or of a group replica."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from grove.api import kinds, labels
from grove.api.meta import Owner, is_open
from grove.api.podclique import PodClique
from grove.api.podcliqueset import CliqueTemplate
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core import incarnations
from grove.plan.core.children import Child, converge, replicas_for
from grove.plan.core.incarnations import Recovery
from grove.plan.core.writes import Write
from grove.plan.model.location import Place, parents_of, place_in
from grove.plan.model.replicas import held_clique, held_group
from grove.plan.model.resolved import Blueprint
from grove.plan.model.revisions import (
    Version,
    version_for_existing,
    version_for_new,
    version_in_revision,
)
from grove.plan.workload.pod_manifest import group_variables, inject_variables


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
            version = version_in_revision(blueprint.settled, template.name)
        elif orders.in_place or (existing and incarnations.of(existing) < last_update):
            version = version_in_revision(blueprint.revision, template.name)
        elif existing:
            version = version_for_existing(
                blueprint, place.replica, template.name, existing, orders.recovery
            )
        else:
            version = version_for_new(blueprint, place.replica, template.name, siblings)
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
        pod_spec = inject_variables(pod_spec, group_variables(group_size))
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
