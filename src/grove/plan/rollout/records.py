"""Turns what a step does to extra units into one write of the component's annotations."""

import itertools
from collections.abc import Collection, Iterable, Iterator

from grove.api import kinds, labels
from grove.api.meta import Object
from grove.api.podclique import PodClique
from grove.plan.core import incarnations
from grove.plan.core.indices import Indices
from grove.plan.core.surge import Surge, surge_of, surge_record
from grove.plan.core.writes import Notice, Update, annotating
from grove.plan.model.replicas import CliqueState, GroupState, ReplicaCliques
from grove.plan.model.sizes import indices_record
from grove.plan.rollout.steps import Step


def clique_record(replica: ReplicaCliques, state: CliqueState, step: Step) -> Iterator[Update]:
    clique, choice = state.clique, replica.choice_of(state)
    pods = choice.kept | choice.extras
    going = (unit.index for unit in (*step.withdrawn, *(p.retired for p in step.promotions)))
    present = {pod.metadata.uid for pod in choice.surplus}
    retired = [pods[index].metadata.uid for index in going if index in pods]
    retired += present.intersection(surge_of(clique).retired)
    # The lowest free indices are those of the pods that the clique lacks.
    free = free_indices(step, choice.kept, first=0)
    added = itertools.islice(free, max(0, clique.spec.replicas - len(choice.kept)), None)
    return _write(clique, step, surge_record(clique, _surge(clique, step, added, retired)))


def group_record(state: GroupState, step: Step) -> Iterator[Update]:
    """An extra replica gets an index outside the base gang, and so is a gang of its own."""
    group, free = state.group, free_indices(step, state.indices, first=state.base)
    record = surge_record(group, _surge(group, step, free))
    if step.acts:
        indices = state.indices.without(p.retired.index or 0 for p in step.promotions)
        indices = indices.including(p.extra.index or 0 for p in step.promotions)
        record |= indices_record(indices, incarnations.of(group))
    return _write(group, step, record)


def free_indices(step: Step, counted: Indices | Collection[int], first: int) -> Iterator[int]:
    """The indices that extra units may take, lowest first."""
    taken = {*step.component.leaving, *(unit.index for unit in step.component.extras)}
    return (i for i in itertools.count(first) if i not in counted and i not in taken)


def _surge(
    component: Object, step: Step, free: Iterator[int], retired: Iterable[str] = ()
) -> Surge:
    c, before = step.component, surge_of(component)
    gone = {unit.index for unit in (*step.withdrawn, *(p.extra for p in step.promotions))}
    staying = (index for index in before.indices if index not in gone)
    indices = sorted({*staying, *itertools.islice(free, step.added)})
    gave_way_at = c.now if step.withdrawn else before.gave_way_at
    return Surge(
        indices=tuple(indices),
        retired=tuple(sorted(retired)),
        added_at=(c.now if step.added else before.added_at) if indices else None,
        gave_way_at=gave_way_at if c.repairs and c.due else None,
    )


def _write(component: Object, step: Step, record: dict[str, str | None]) -> Iterator[Update]:
    if component.metadata.annotations.get(labels.SURGE_RECORD) != record[labels.SURGE_RECORD]:
        kind = kinds.CLIQUE if isinstance(component, PodClique) else kinds.GROUP
        notice = _notice(component.metadata.name, step)
        yield Update(kind, component.metadata, annotating(record), notice=notice)


def _notice(name: str, step: Step) -> Notice | None:
    noun = step.component.noun
    if step.promotions:
        extra, retired = step.promotions[0]
        other = "a missing one" if retired.index is None else f"{noun} {retired.index}"
        return Notice("Surge", f"Extra {noun} {extra.index} of {name} takes the place of {other}")
    if step.withdrawn:
        return Notice("Surge", f"Withdrawing extra {noun} {step.withdrawn[0].index} of {name}")
    return None
