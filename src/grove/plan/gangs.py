"""The PodGangs that describe a gang: one for each scheduler in it."""

from collections.abc import Callable, Iterable, Iterator

from grove.api import kinds, labels
from grove.api.podgang import PodGang
from grove.plan.blueprint import Blueprint
from grove.plan.children import Child, converge
from grove.plan.cliques import Place
from grove.plan.environment import Environment
from grove.plan.lineup import GangKey, Lineup, Part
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
    desired = [_gang(lineup.place, part, environment) for part in lineup.parts] if lineup else []
    wanted, replica = {each.name for each in desired}, key.set_replica.number
    live = [g for g in live if not lineup or g.metadata.name in wanted or not has_pods(g)]
    return converge(
        blueprint.owner, replica, kinds.GANG, desired, live, lambda g, _: g.spec.manifest()
    )


def _gang(place: Place, part: Part, environment: Environment) -> Child:
    blueprint, scheduler = place.blueprint, part.share.scheduler
    podgroups = [
        {
            "name": member.name,
            "minReplicas": member.quorum,
            "podReferences": [
                {"namespace": blueprint.metadata.namespace, "name": name}
                for name in sorted(pod.metadata.name for pod in member.pods)
            ],
        }
        for member in part.members
    ]
    priority = blueprint.template.priority_class_name
    backend = environment.schedulers.backends.get(scheduler)
    return Child(
        part.name,
        {"podgroups": podgroups, **({"priorityClassName": priority} if priority else {})},
        {
            **blueprint.child_labels(place.replica, "podgang"),
            **(place.group_labels if place.scaled else {}),
            **({labels.WHOLE_GANG: place.gang} if part.share.disjoint else {}),
            labels.SCHEDULER: scheduler,
        },
        backend.gang_annotations if backend else {},
        inherited_labels=blueprint.gang_labels,
        inherited_annotations=blueprint.gang_annotations,
    )
