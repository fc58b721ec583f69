"""Builds the children of a set replica or group replica: cliques, groups, Service and HPAs."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from grove.api import kinds, labels, names
from grove.api.base import Manifest
from grove.api.core import Builtin
from grove.api.meta import Object, Owner, is_open
from grove.api.podclique import PodClique
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, HeadlessServiceConfig
from grove.api.scalinggroup import PodCliqueScalingGroup, ScalingGroupSpec
from grove.plan.core import incarnations
from grove.plan.core.canonical import canonical
from grove.plan.core.children import Child, converge, owned, replicas_for
from grove.plan.core.incarnations import Recovery, last_recovery
from grove.plan.core.writes import Write
from grove.plan.model import revisions
from grove.plan.model.location import Location, location_in, parents_of
from grove.plan.model.replicas import capped_clique, capped_group
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.revisions import TemplateVersion
from grove.plan.workload.pod_manifest import group_variables, inject_variables, part_of

# The API server's default for `metrics`. Writing it keeps desired and live specs comparable.
_DEFAULT_METRIC = {
    "type": "Resource",
    "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}},
}


class _ParentState(NamedTuple):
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
    parent = _ParentState(incarnations.of(group), None, interrupted, in_place, first)
    yield from _clique_writes(Owner(kinds.GROUP, group.metadata), index, wanted, live, parent)


def _clique_writes(
    owner: Owner,
    replica: int,
    location: Location | None,
    live: Iterable[PodClique],
    parent: _ParentState,
) -> Iterator[Write]:
    """Creates or repairs the cliques at a location. Without a location, deletes them all."""
    by_name = {clique.metadata.name: clique for clique in live}
    desired = _desired(location, by_name, parent) if location else ()
    return converge(
        owner, replica, kinds.CLIQUE, desired, by_name.values(), lambda c, _: c.spec.manifest()
    )


def _desired(
    location: Location, live: Mapping[str, PodClique], parent: _ParentState
) -> Iterator[Child]:
    resolved, pods_before = location.resolved, 0
    found = [(t, live.get(location.clique_name(t.name))) for t in location.templates]
    siblings = {t.name: clique for t, clique in found if clique and location.group}
    last_update = incarnations.of_last_update(siblings.values())
    incarnation = max(parent.incarnation, incarnations.highest(siblings.values()))
    annotations = incarnations.annotation(incarnation)
    annotations |= incarnations.annotation(last_update, labels.UPDATE_INCARNATION)
    for template, existing in found:
        size = (existing.metadata, existing.spec.replicas) if existing else None
        autoscaled = template.spec.auto_scaling_config is not None
        replicas = replicas_for(template.spec.replicas, size, autoscaled=autoscaled)
        if parent.interrupted and existing and incarnations.of(existing) < parent.incarnation:
            version = revisions.version_in_revision(resolved.settled, template.name)
        elif parent.in_place or (existing and incarnations.of(existing) < last_update):
            version = revisions.version_in_revision(resolved.revision, template.name)
        elif existing:
            version = revisions.version_for_existing(
                resolved, location.replica, template.name, existing, parent.recovery
            )
        else:
            version = revisions.version_for_new(resolved, location.replica, template.name, siblings)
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


@dataclass(frozen=True)
class ReplicaObjects:
    """The objects that are labelled as part of one set replica, whoever controls them."""

    services: Sequence[Builtin] = ()
    autoscalers: Sequence[Builtin] = ()
    cliques: Sequence[PodClique] = ()
    """The standalone cliques."""
    groups: Sequence[PodCliqueScalingGroup] = ()
    has_unpublished_pods: bool = False
    """Whether adopted pods have yet to get the label that the Service selects."""


def replica_writes(resolved: ResolvedSet, replica: int, live: ReplicaObjects) -> Iterator[Write]:
    """Creates or repairs a replica's objects, or deletes them if it is beyond the set's size."""
    owner, wanted = resolved.owner, replica < resolved.replicas
    services = [_service(resolved, replica, live)] if wanted else []
    autoscalers = _autoscalers(resolved, replica) if wanted else ()
    children: list[Object] = [*live.cliques, *live.groups]
    children = [child for child in children if owned(owner.metadata, [child])]
    incarnation, recovery = incarnations.highest(children), last_recovery(children)
    first = _first_component(resolved, replica, live)
    groups = _groups(resolved, replica, live.groups, incarnation, first) if wanted else ()

    yield from converge(owner, replica, kinds.SERVICE, services, live.services, _service_spec)
    yield from converge(owner, replica, kinds.HPA, autoscalers, live.autoscalers, _autoscaler_spec)
    location = Location(resolved, replica) if wanted else None
    first_clique = [first.name] if isinstance(first, CliqueTemplate) else ()
    parent = _ParentState(incarnation, recovery, first=first_clique)
    yield from _clique_writes(owner, replica, location, live.cliques, parent)
    yield from converge(
        owner, replica, kinds.GROUP, groups, live.groups, lambda g, _: g.spec.manifest()
    )


def _first_component(
    resolved: ResolvedSet, replica: int, live: ReplicaObjects
) -> CliqueTemplate | GroupTemplate | None:
    """The component of the first clique that has pods. Its first pod represents the replica."""
    cliques = {c.metadata.name: c.spec.replicas for c in live.cliques}
    groups = {group.metadata.name: group.spec.replicas for group in live.groups}
    for clique in resolved.template.cliques:
        group = resolved.group_of.get(clique.name)
        component = group or clique
        name = names.child(resolved.name, replica, component.name)
        size = (groups if group else cliques).get(name, component.sizes.replicas)
        if size and (group is None or clique.spec.replicas):
            return component
    return None


def _service(resolved: ResolvedSet, replica: int, live: ReplicaObjects) -> Child:
    name = names.replica(resolved.name, replica)
    config = resolved.template.headless_service_config or HeadlessServiceConfig()
    selector = labels.of_set(resolved.name) | {labels.SET_REPLICA: str(replica)}
    # The selector gains the label only after adopted pods have, or they would drop out of DNS.
    selects_it = any(labels.PUBLISHED in part_of(s.spec, "selector") for s in live.services)
    if selects_it or not live.has_unpublished_pods:
        selector[labels.PUBLISHED] = "true"
    spec = {
        "clusterIP": "None",
        "publishNotReadyAddresses": config.publish_not_ready_addresses,
        "selector": selector,
    }
    own_labels = resolved.child_labels(replica, "pcs-headless-service") | {labels.NAME: name}
    return Child(name, spec, own_labels)


def _service_spec(live: Builtin, desired: Child) -> Manifest:
    spec = {"publishNotReadyAddresses": False} | live.spec  # The server omits it when false.
    return {key: spec.get(key) for key in desired.spec}


def _autoscalers(resolved: ResolvedSet, replica: int) -> Iterator[Child]:
    targets = [
        *((kinds.CLIQUE, c.name, c.spec.auto_scaling_config) for c in resolved.standalone),
        *((kinds.GROUP, group.name, group.scale_config) for group in resolved.groups),
    ]
    for kind, template_name, scaling in targets:
        if scaling is not None:
            name = names.child(resolved.name, replica, template_name)
            spec = {
                "scaleTargetRef": {"apiVersion": kind.api_version, "kind": kind.kind, "name": name},
                "minReplicas": scaling.min_replicas,
                "maxReplicas": scaling.max_replicas,
                "metrics": scaling.metrics or [_DEFAULT_METRIC],
            }
            yield Child(name, spec, resolved.child_labels(replica, "pcs-hpa") | {labels.NAME: name})


def _autoscaler_spec(live: Builtin, desired: Child) -> Manifest:
    """The fields that Grove owns, so not `behavior`. A quantity spelt differently is no change."""
    return {
        key: value if canonical(value) == canonical(live.spec.get(key)) else live.spec.get(key)
        for key, value in desired.spec.items()
    }


def _groups(
    resolved: ResolvedSet,
    replica: int,
    live: Sequence[PodCliqueScalingGroup],
    incarnation: int,
    first: CliqueTemplate | GroupTemplate | None,
) -> Iterator[Child]:
    sizes = {group.metadata.name: (group.metadata, group.spec.replicas) for group in live}
    for template in resolved.groups:
        name = names.child(resolved.name, replica, template.name)
        autoscaled = template.scale_config is not None
        spec = ScalingGroupSpec(
            replicas=replicas_for(template.replicas, sizes.get(name), autoscaled=autoscaled),
            min_available=template.min_available,
            clique_names=template.clique_names,
        )
        yield Child(
            name,
            spec.manifest(),
            resolved.child_labels(replica, "pcs-podcliquescalinggroup") | {labels.NAME: name},
            {labels.TEMPLATE_REPLICAS: str(template.replicas)}
            | incarnations.annotation(incarnation)
            | ({labels.FIRST_COMPONENT: "true"} if template is first else {}),
            inherited_annotations={**resolved.accepted.fixed_annotations, **template.annotations},
        )
