"""A gang's PodGangs, one for each scheduler in it, and the objects that their backends ask for."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from grove.api import kinds, labels
from grove.api.base import Manifest
from grove.api.core import Builtin
from grove.api.meta import Owner
from grove.api.podgang import PodGang
from grove.plan.core.children import Child, converge, converge_one, owned
from grove.plan.core.keys import GangKey
from grove.plan.core.writes import Delete, Update, Write
from grove.plan.model.backend import (
    Arrangement,
    Caveat,
    MappingError,
    Marks,
    SchedulerObject,
    SchedulerObjects,
    Situation,
    Steering,
)
from grove.plan.model.environment import Environment
from grove.plan.model.gang import Lineup, Part
from grove.plan.model.location import Place
from grove.plan.model.resolved import Blueprint
from grove.plan.model.topology import Packing, packing_of

ObjectsOf = Callable[[Part], SchedulerObjects]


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


@dataclass(frozen=True)
class Handover:
    """How far one part is from being in its scheduler's hands."""

    part: Part
    gang: PodGang | None
    packing: Packing
    writes: Sequence[Write] = ()
    cleared: frozenset[str] = frozenset()
    """The pods for which the scheduler has all that it needs."""
    look_again: datetime | None = None
    caveat: Caveat | None = None
    steering: Steering | None = None
    error: MappingError | None = None


def hand_over(
    lineup: Lineup,
    gangs: Iterable[PodGang],
    objects_of: ObjectsOf,
    environment: Environment,
    now: datetime,
) -> list[Handover]:
    stored = owned(lineup.place.blueprint.metadata, gangs)
    situations = (_situation(part, objects_of, environment) for part in lineup.parts)
    return [_handover(each, stored.get(each.part.name), environment, now) for each in situations]


def marks_of(lineup: Lineup, objects_of: ObjectsOf, environment: Environment) -> dict[str, Marks]:
    """By clique, those of a new pod. A clique whose scheduler is unknown has none."""
    marks = {}
    for part in lineup.parts:
        backend = environment.schedulers.backends.get(part.share.scheduler)
        if backend is not None and part.members:
            own = backend.marks(_situation(part, objects_of, environment))
            for name in (member.name for member in part.members):
                ready = lineup.parents_ready(name)
                marks[name] = replace(
                    own.get(name, Marks()), scheduler=backend.name, parents_ready=ready
                )
    return marks


def _situation(part: Part, objects_of: ObjectsOf, environment: Environment) -> Situation:
    packing = packing_of(part.share.template, environment.bindings)
    return Situation(part, objects_of(part), environment.facts, packing)


def _handover(
    situation: Situation, gang: PodGang | None, environment: Environment, now: datetime
) -> Handover:
    part, packing = situation.part, situation.packing
    backend = environment.schedulers.backends.get(part.share.scheduler)
    # The next pass follows at once if a clique was scaled while its PodGang was being written.
    if gang is None or not _describes(gang, part):
        return Handover(part, gang, packing)
    if backend is None or backend.why_unavailable(situation.facts):
        return Handover(part, gang, packing)
    try:
        arrangement = backend.arrange(situation, gang, now) if part.members else Arrangement()
    except MappingError as error:
        return Handover(part, gang, packing, error=error)

    needed = [
        *_object_writes(situation, gang, arrangement.objects),
        *(Delete(kinds.POD, pod.metadata, if_unchanged=True) for pod in arrangement.misfits),
        *_restored_marks(part, arrangement),
    ]
    present = (situation.find(each.kind, each.name) for each in arrangement.objects)
    ready = not needed and all(obj and owned(gang.metadata, [obj]) for obj in present)
    cleared = {pod.metadata.name for pod in (part.pods if ready else arrangement.independent)}
    return Handover(
        part,
        gang,
        packing,
        [*needed, *_leftovers(situation, gang, arrangement)],
        frozenset(cleared - {pod.metadata.name for pod in arrangement.withheld}),
        arrangement.look_again,
        arrangement.caveat,
        arrangement.steering,
    )


def _describes(gang: PodGang, part: Part) -> bool:
    stored = [(group.name, group.min_replicas) for group in gang.spec.podgroups]
    return stored == [(member.name, member.quorum) for member in part.members]


def _object_writes(
    situation: Situation, gang: PodGang, objects: Iterable[SchedulerObject]
) -> Iterator[Write]:
    owner, metadata = Owner(kinds.GANG, gang.metadata), gang.metadata
    placing = {key: value for key, value in metadata.labels.items() if key in labels.PLACING}
    for each in objects:
        live = situation.find(each.kind, each.name)
        # So that it can be found again if it loses its owner.
        home = {} if each.name == metadata.name else {labels.GANG: metadata.name}
        child = Child(
            each.name,
            each.spec,
            {**placing, **home, **each.labels, **labels.MANAGED},
            each.annotations,
            inherited_labels=metadata.labels,
            inherited_annotations=metadata.annotations if each.copies_annotations else {},
        )
        yield from converge_one(owner, each.kind, child, live, _repaired_part(each))


def _repaired_part(desired: SchedulerObject) -> Callable[[Builtin, Child], Manifest]:
    def spec_of(live: Builtin, _: Child) -> Manifest:
        unrepaired = {k: v for k, v in desired.spec.items() if k not in desired.repaired}
        return unrepaired | {k: v for k, v in live.spec.items() if k in desired.repaired}

    return spec_of


def _restored_marks(part: Part, arrangement: Arrangement) -> Iterator[Write]:
    for member in part.members:
        marks = arrangement.marks.get(member.name)
        if marks is None:
            continue
        for pod in member.pods:
            lacking = {
                "labels": dict(marks.labels.items() - pod.metadata.labels.items()),
                "annotations": dict(marks.annotations.items() - pod.metadata.annotations.items()),
            }
            if patch := {name: keys for name, keys in lacking.items() if keys}:
                yield Update(kinds.POD, pod.metadata, {"metadata": patch})


def _leftovers(situation: Situation, gang: PodGang, arrangement: Arrangement) -> Iterator[Write]:
    # One object can be served as several versions, so kinds are compared without theirs.
    wanted = {(each.kind.resource, each.name) for each in arrangement.objects}
    deleted = set()
    for kind, objects in situation.objects.items():
        for name, obj in owned(gang.metadata, objects).items():
            spared = (kind.resource, name) in wanted or name in arrangement.retained
            if not spared and obj.metadata.uid not in deleted:
                deleted.add(obj.metadata.uid)
                yield Delete(kind, obj.metadata)
