"""Builds the PodCliques of a set replica or a group replica."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from grove.api import kinds, labels
from grove.api.base import Compact
from grove.api.meta import Owner, is_open
from grove.api.podclique import PodClique
from grove.api.podcliqueset import CliqueTemplate, RevisionData
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core import incarnations
from grove.plan.core.children import Child, converge, replicas_for, without
from grove.plan.core.incarnations import Recovery
from grove.plan.core.surge import Substitute, surge_of
from grove.plan.core.writes import Delete, Write
from grove.plan.model import versions
from grove.plan.model.location import Location, location_in, parents_of
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.sizes import capped_clique, counted_indices, recorded_indices
from grove.plan.model.versions import TemplateVersion
from grove.plan.workload.pod_manifest import group_variables, inject_variables


class ParentState(NamedTuple):
    """What cliques take from their set replica or group."""

    incarnation: int
    recovery: Recovery | None = None
    """The set replica's last recovery."""
    interrupted: bool = False
    """The group is being updated, so a recreation of the set replica rolls its members back."""
    in_place: bool = False
    last_good: RevisionData | None = None
    is_extra: bool = False
    substitute: Substitute | None = None
    first: str | None = None
    """The component that has the pod which represents the set replica to autoscalers."""


def member_writes(
    resolved: ResolvedSet,
    group: PodCliqueScalingGroup,
    index: int,
    live: Collection[PodClique],
    source: Callable[[], RevisionData | None],
    *,
    in_place: bool = False,
) -> Iterator[Write]:
    """Creates or repairs a group replica's cliques, or deletes them if the group does not want it.

    `source` gives the revision for a new group replica, unless that is the newest. With `in_place`,
    the members take the newest template and keep their pods.
    """
    location = location_in(resolved, group, index)
    if location is None or location.group is None:
        return
    indices, is_extra = counted_indices(resolved, group), index in surge_of(group).indices
    wanted = location if is_extra or index in indices else None
    if recorded_indices(group) is None and not (wanted and live):
        return  # The group's reconcile first records the indices that it finds.
    interrupted = resolved.rolls and is_open(group.status.update_progress)
    is_first = index == indices.lowest and labels.FIRST_COMPONENT in group.metadata.annotations
    first = location.group.name if is_first else None
    good = None if is_extra or live or not wanted else source()
    if substitute := surge_of(group).substitutes.get(index):
        good = resolved.revision_named(substitute.generation)
    parent = ParentState(
        incarnations.of(group), None, interrupted, in_place, good, is_extra, substitute, first
    )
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
    writes = converge(
        owner, replica, kinds.CLIQUE, desired, by_name.values(), lambda c, _: c.spec.manifest()
    )
    has_written = False
    for write in writes:
        # A former member may have the only record of the update, so it goes after the others.
        if not (has_written and isinstance(write, Delete) and write.new_owner is None):
            has_written |= not isinstance(write, Delete)
            yield write


def _desired(
    location: Location, live: Mapping[str, PodClique], parent: ParentState
) -> Iterator[Child]:
    resolved, pods_before = location.resolved, 0
    prefix = location.clique_name("")
    members = [c for name, c in live.items() if name.startswith(prefix)] if location.group else []
    last_update = incarnations.of_last_update(members)
    incarnation = max(parent.incarnation, incarnations.highest(members))
    annotations = incarnations.annotation(incarnation)
    annotations |= incarnations.annotation(last_update, labels.UPDATE_INCARNATION)
    if parent.substitute:
        annotations[labels.AVOIDED_NODES] = parent.substitute.avoids.model_dump_json()

    target = _target(location, members, parent)
    location = location.with_members_in(target) if target else location.as_found(members)
    found = [(t, live.get(location.clique_name(t.name))) for t in location.templates]
    siblings = {t.name: clique for t, clique in found if clique and location.group}
    updated = {name: c for name, c in siblings.items() if incarnations.of(c) >= last_update}
    for template, existing in found:
        component = location.group or template
        if target:
            version = versions.version_in_revision(target, template.name)
        elif existing and not (siblings and template.name not in updated):
            version = versions.version_for_existing(
                resolved, location.replica, template.name, existing, parent.recovery
            )
        elif existing or location.group or not resolved.is_retiring(template):
            # Members are written one by one, and the set may be edited again in between.
            usual = versions.revision_for_new(resolved, location.replica, component)
            usual = resolved.layout.source_of(component) if existing else usual
            version = versions.version_beside(resolved, template.name, updated, usual)
        else:
            continue
        own = dict(annotations)
        if location.group is None:  # Only a member's sizes belong to its version.
            minimum = template.spec.min_available or version.min_available
            version = version._replace(replicas=template.spec.replicas, min_available=minimum)
            own |= resolved.layout.record(template)
        else:
            own[labels.POD_INDEX_OFFSET] = str(pods_before)
            if existing and _stays_outdated(resolved, template, existing, version):
                # An earlier release resized outdated members at once. They stay as they are.
                version = version._replace(replicas=versions.version_as_found(existing).replicas)
        if component.name == parent.first and not (location.group and pods_before):
            own[labels.FIRST_COMPONENT] = "true"
        size = (existing.metadata, existing.spec.replicas) if existing else None
        autoscaled = template.spec.auto_scaling_config is not None
        replicas = replicas_for(version.replicas, size, autoscaled=autoscaled)
        child = _clique(location, template, version, replicas, own)
        extra = {labels.SURGE: "true"} if parent.is_extra else {}
        yield replace(child, labels={**child.labels, **extra})
        if existing and replicas == existing.spec.replicas:
            replicas = capped_clique(resolved, existing).spec.replicas
        pods_before += replicas


def _target(
    location: Location, members: Sequence[PodClique], parent: ParentState
) -> RevisionData | None:
    """The revision for all members of a group replica that is new, replaced or rolled back."""
    resolved, group = location.resolved, location.group
    if group is None:
        return None
    if not members:
        return versions.revision_for_new(resolved, location.replica, group, parent.last_good)
    incarnation_of = list(map(incarnations.of, members))
    if parent.interrupted and min(incarnation_of) < parent.incarnation:
        return versions.revision_having(
            resolved, group, resolved.held_revision(group) or resolved.settled
        )
    is_replaced = max(incarnation_of) < incarnations.of_last_update(members)
    return resolved.layout.source_of(group) if is_replaced or parent.in_place else None


def _stays_outdated(
    resolved: ResolvedSet, template: CliqueTemplate, clique: PodClique, version: TemplateVersion
) -> bool:
    stays = clique.metadata.labels.get(labels.TEMPLATE_HASH) == version.hash
    return stays and not resolved.is_newest(template.name, clique)


def on_revision(
    location: Location, template: CliqueTemplate, clique: PodClique, revision: RevisionData
) -> PodClique:
    """A standalone clique as it would be with another revision's template, to build pods from."""
    own = location.resolved.revision_with(template.name, versions.version_as_found(clique).hash)
    present = versions.version_in_revision(own or revision, template.name)
    version = versions.version_in_revision(revision, template.name)
    child = _clique(location, template, version, clique.spec.replicas, {})
    wanted, found = child.metadata(), clique.metadata
    metadata = replace(
        found,
        labels=without(found.labels, present.labels) | wanted["labels"],
        annotations=without(found.annotations, present.annotations) | wanted["annotations"],
    )
    versioned = {
        "compact_pod_spec": Compact(child.spec["podSpec"]),
        "volume_claim_templates": version.volume_claim_templates,
    }
    spec = clique.spec.model_copy(update=versioned)
    return clique.model_copy(update={"metadata": metadata, "spec": spec})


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
    if version.routing_revision:
        own_labels[labels.ROUTING_REVISION] = version.routing_revision
    pod_spec = version.pod_spec
    if location.group:
        own_labels |= location.group_labels
    if version.group_size is not None:
        pod_spec = inject_variables(pod_spec, group_variables(version.group_size))
    for feature in location.resolved.features:
        pod_spec = feature.clique_spec(location.scope(template), pod_spec)
    if location.scaled:
        own_labels[labels.BASE_GANG] = location.base_pod_gang_name(template)

    parents = parents_of(location, template)
    sizes = {"replicas": replicas, "min_available": version.min_available}
    lists = {"starts_after": parents, "volume_claim_templates": version.volume_claim_templates}
    spec = template.spec.model_copy(update=sizes | lists)
    return Child(
        name,
        spec.manifest() | {"podSpec": pod_spec},
        own_labels,
        annotations | {labels.TEMPLATE_REPLICAS: str(version.replicas)},
        inherited_labels=version.labels,
        inherited_annotations=version.annotations,
    )
