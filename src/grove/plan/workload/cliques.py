"""Builds the PodCliques of a set replica or of a group replica."""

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
from grove.plan.model.location import Location, location_in, parents_of
from grove.plan.model.replicas import capped_clique, capped_group
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.revisions import (
    TemplateVersion,
    version_for_existing,
    version_for_new,
    version_in_revision,
)
from grove.plan.workload.pod_manifest import group_variables, inject_variables


class ParentState(NamedTuple):
    """What cliques take from their set replica or group."""

    incarnation: int
    recovery: Recovery | None = None
    """The set replica's last recovery."""
    interrupted: bool = False
    """The group is being updated, so a recreation of the set replica rolls its members back."""
    in_place: bool = False
    first: Collection[str] = ()
    """The clique templates that may have the pod that represents the set replica to autoscalers."""


def member_writes(
    resolved: ResolvedSet,
    group: PodCliqueScalingGroup,
    index: int,
    live: Iterable[PodClique],
    *,
    in_place: bool = False,
) -> Iterator[Write]:
    """Creates or repairs a group replica's cliques, or deletes them if it is beyond the size.

    With `in_place`, the members take the newest template and keep their pods.
    """
    location = location_in(resolved, group, index)
    if location is None:
        return
    wanted = location if index < capped_group(resolved, group).spec.replicas else None
    interrupted = resolved.rolls and is_open(group.status.update_progress)
    is_first = index == 0 and labels.FIRST_COMPONENT in group.metadata.annotations
    first = group.spec.clique_names if is_first else ()
    parent = ParentState(incarnations.of(group), None, interrupted, in_place, first)
    yield from clique_writes(Owner(kinds.GROUP, group.metadata), index, wanted, live, parent)


def clique_writes(
    owner: Owner,
    replica: int,
    location: Location | None,
    live: Iterable[PodClique],
    parent: ParentState,
) -> Iterator[Write]:
    """Creates or repairs the cliques at a location. Without a location, deletes them all."""
    by_name = {clique.metadata.name: clique for clique in live}
    desired = _desired(location, by_name, parent) if location else ()
    return converge(
        owner, replica, kinds.CLIQUE, desired, by_name.values(), lambda c, _: c.spec.manifest()
    )


def _desired(
    location: Location, live: Mapping[str, PodClique], parent: ParentState
) -> Iterator[Child]:
    resolved, pods_before = location.resolved, 0
    found = [live.get(location.clique_name(template.name)) for template in location.templates]
    siblings = {
        t.name: c for t, c in zip(location.templates, found, strict=True) if c and location.group
    }
    last_update = incarnations.of_last_update(siblings.values())
    incarnation = max(parent.incarnation, incarnations.highest(siblings.values()))
    annotations = incarnations.annotation(incarnation)
    annotations |= incarnations.annotation(last_update, labels.UPDATE_INCARNATION)
    for template, existing in zip(location.templates, found, strict=True):
        replicas = replicas_for(
            template.spec.replicas,
            (existing.metadata, existing.spec.replicas) if existing else None,
            autoscaled=template.spec.auto_scaling_config is not None,
        )
        if parent.interrupted and existing and incarnations.of(existing) < parent.incarnation:
            version = version_in_revision(resolved.settled, template.name)
        elif parent.in_place or (existing and incarnations.of(existing) < last_update):
            version = version_in_revision(resolved.revision, template.name)
        elif existing:
            version = version_for_existing(
                resolved, location.replica, template.name, existing, parent.recovery
            )
        else:
            version = version_for_new(resolved, location.replica, template.name, siblings)
        position = {labels.POD_INDEX_OFFSET: str(pods_before)} if location.group else {}
        if template.name in parent.first and not (location.group and pods_before):
            position[labels.FIRST_COMPONENT] = "true"
        yield _clique(location, template, version, replicas, annotations | position)
        if existing and replicas == existing.spec.replicas:
            replicas = capped_clique(resolved, existing).spec.replicas
        pods_before += replicas


def _clique(
    location: Location,
    template: CliqueTemplate,
    version: TemplateVersion,
    replicas: int,
    annotations: dict[str, str],
) -> Child:
    name = location.clique_name(template.name)
    component = "pcsg-podclique" if location.group else "pcs-podclique"
    own_labels = location.resolved.child_labels(location.replica, component) | {
        labels.NAME: name,
        labels.GANG: location.pod_gang_name(template),
        labels.TEMPLATE_HASH: version.hash,
    }
    pod_spec = version.pod_spec
    if location.group:
        own_labels |= location.group_labels
        group_size = sum(member.spec.replicas for member in location.templates)
        pod_spec = inject_variables(pod_spec, group_variables(group_size))
    for feature in location.resolved.features:
        pod_spec = feature.clique_spec(location.scope(template), pod_spec)
    if location.scaled:
        own_labels[labels.BASE_GANG] = location.base_pod_gang_name(template)

    parents = parents_of(location, template)
    spec = template.spec.model_copy(update={"replicas": replicas, "starts_after": parents})
    return Child(
        name,
        spec.manifest() | {"podSpec": pod_spec},
        own_labels,
        annotations | {labels.TEMPLATE_REPLICAS: str(template.spec.replicas)},
        inherited_labels=version.labels,
        inherited_annotations=version.annotations,
    )
