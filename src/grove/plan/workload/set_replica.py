"""Builds the children of a set replica: its Service, autoscalers, standalone cliques and groups."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from grove.api import kinds, labels, names
from grove.api.base import Manifest, part_of
from grove.api.core import Builtin
from grove.api.meta import Object
from grove.api.podclique import PodClique
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, HeadlessServiceConfig
from grove.api.scalinggroup import PodCliqueScalingGroup, ScalingGroupSpec
from grove.plan.core import incarnations
from grove.plan.core.children import Child, converge, owned, replicas_for
from grove.plan.core.incarnations import last_recovery
from grove.plan.core.indices import Indices
from grove.plan.core.writes import Write
from grove.plan.model.location import Location, base_replicas
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.sizes import indices_record
from grove.plan.workload.autoscalers import autoscaler_spec, autoscalers_of
from grove.plan.workload.cliques import ParentState, clique_writes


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
    has_nodes: Callable[[PodCliqueScalingGroup], bool] = lambda _: True
    """Whether any pod of a group is bound, even one that is terminating."""
    orphaned_in: Callable[[str], Iterable[int]] = lambda _: ()
    """The indices of the replicas that an earlier group of this name has left running."""


def replica_writes(resolved: ResolvedSet, replica: int, live: ReplicaObjects) -> Iterator[Write]:
    """Creates or repairs a replica's objects, or deletes them if the set does not want it."""
    resolved, owner, wanted = resolved.at(replica), resolved.owner, replica in resolved.indices
    services = [_service(resolved, replica, live)] if wanted else []
    autoscalers = autoscalers_of(resolved, replica) if wanted else ()
    children: list[Object] = [*live.cliques, *live.groups]
    children = [child for child in children if owned(owner.metadata, [child])]
    incarnation, recovery = incarnations.highest(children), last_recovery(children)
    first = _first_component(resolved, replica, live)
    groups = _groups(resolved, replica, live, incarnation, first) if wanted else ()

    yield from converge(owner, replica, kinds.SERVICE, services, live.services, _service_spec)
    yield from converge(owner, replica, kinds.HPA, autoscalers, live.autoscalers, autoscaler_spec)
    location = Location(resolved, replica) if wanted else None
    first_clique = first.name if isinstance(first, CliqueTemplate) else None
    parent = ParentState(incarnation, recovery, first=first_clique)
    yield from clique_writes(owner, replica, location, live.cliques, parent)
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


def _groups(
    resolved: ResolvedSet,
    replica: int,
    live: ReplicaObjects,
    incarnation: int,
    first: CliqueTemplate | GroupTemplate | None,
) -> Iterator[Child]:
    groups = {group.metadata.name: group for group in live.groups}
    sizes = {name: (group.metadata, group.spec.replicas) for name, group in groups.items()}
    for template in resolved.groups:
        name = names.child(resolved.name, replica, template.name)
        if (group := groups.get(name)) is None and resolved.is_retiring(template):
            continue
        # No pod that has a node moves to another gang when the minimum changes.
        base = base_replicas(resolved, group) if group else None
        keeps_gangs = group and base not in (None, template.min_available) and live.has_nodes(group)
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
            | resolved.layout.record(template)
            | ({labels.BASE_REPLICAS: str(base)} if keeps_gangs else {})
            | (
                {}
                if name in sizes
                else indices_record(
                    Indices.of(live.orphaned_in(name)).resized(spec.replicas), incarnation
                )
            )
            | ({labels.FIRST_COMPONENT: "true"} if template is first else {}),
            inherited_annotations={**resolved.accepted.fixed_annotations, **template.annotations},
        )
