"""Hands a gang to its schedulers: turns what each backend arranges into writes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from grove.api import kinds, labels
from grove.api.base import Manifest
from grove.api.core import Builtin
from grove.api.meta import Owner
from grove.api.podgang import PodGang
from grove.plan.backend import (
    Arrangement,
    Caveat,
    MappingError,
    Marks,
    SchedulerObject,
    SchedulerObjects,
    Situation,
    Steering,
)
from grove.plan.children import Child, converge_one, owned
from grove.plan.environment import Environment
from grove.plan.lineup import Lineup, Part
from grove.plan.topology.packing import Packing, packing_of
from grove.plan.writes import Delete, Update, Write

ObjectsOf = Callable[[Part], SchedulerObjects]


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
