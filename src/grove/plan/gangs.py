"""The PodGangs that describe a gang: one for each scheduler in it."""

from collections.abc import Callable, Iterable, Iterator

from grove.api import kinds, labels
from grove.api.base import Manifest
from grove.api.podgang import PodGang
from grove.plan.blueprint import Blueprint
from grove.plan.children import Child, converge
from grove.plan.cliques import Place
from grove.plan.environment import Environment
from grove.plan.lineup import GangKey, Lineup, Part
from grove.plan.topology.packing import Packing, packing_of
from grove.plan.writes import Write


def gang_writes(
    blueprint: Blueprint,
    key: GangKey,
    lineup: Lineup | None,
    live: Iterable[PodGang],
    environment: Environment,
    has_pods: Callable[[PodGang], bool] = lambda _: False,
) -> Iterator[Write]:
    """A gang that Go Grove left may be labelled for this place and hold the pods of another."""
    is_wanted = key.group_replica is None and key.set_replica.number < blueprint.replicas
    if lineup is None and is_wanted:  # It is past the limits, and stays as it is.
        return iter(())
    desired = [_gang(lineup.place, part, environment) for part in lineup.parts] if lineup else []
    wanted, replica = {each.name for each in desired}, key.set_replica.number
    live = [g for g in live if not lineup or g.metadata.name in wanted or not has_pods(g)]
    return converge(
        blueprint.owner, replica, kinds.GANG, desired, live, lambda g, _: g.spec.manifest()
    )


def _gang(place: Place, part: Part, environment: Environment) -> Child:
    blueprint, scheduler = place.blueprint, part.share.scheduler
    backend, packing = environment.schedulers.backends.get(scheduler), Packing()
    if backend and backend.places_by_topology:
        packing = packing_of(blueprint.template, environment.bindings)
    spec = _spec(place, part, packing)
    holders = (spec, *spec["podgroups"], *spec.get("topologyConstraintGroupConfigs", ()))
    annotations = dict(backend.gang_annotations) if backend else {}
    if any("topologyConstraint" in each for each in holders):
        annotations[labels.TOPOLOGY_NAME] = packing.binding
    return Child(
        part.name,
        spec,
        {
            **blueprint.child_labels(place.replica, "podgang"),
            **(place.group_labels if place.scaled else {}),
            **({labels.WHOLE_GANG: place.gang} if part.share.disjoint else {}),
            labels.SCHEDULER: scheduler,
        },
        annotations,
        inherited_labels=blueprint.gang_labels,
        inherited_annotations=blueprint.gang_annotations,
    )


def _spec(place: Place, part: Part, packing: Packing) -> Manifest:
    blueprint = place.blueprint
    podgroups = [
        {
            "name": member.name,
            "minReplicas": member.quorum,
            "podReferences": [
                {"namespace": blueprint.metadata.namespace, "name": name}
                for name in sorted(pod.metadata.name for pod in member.pods)
            ],
            **packing.of_clique(member).fields(),
        }
        for member in part.members
    ]
    group_replicas = [
        {
            "name": name,
            "podGroupNames": [member.name for member in members],
            **packing.of_group(members[0].place).fields(),
        }
        for name, members in packing.group_replicas(part.members).items()
    ]
    optional = {
        "priorityClassName": blueprint.template.priority_class_name,
        "topologyConstraintGroupConfigs": group_replicas,
    }
    given = {name: value for name, value in optional.items() if value}
    return {"podgroups": podgroups, **given, **packing.of_gang(place).fields()}
