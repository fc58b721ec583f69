"""Turns a step into one write of the component's annotations."""

import itertools
from collections.abc import Collection, Iterable, Iterator

from grove.api import labels
from grove.api.meta import Object
from grove.plan.core import incarnations
from grove.plan.core.disruptions import Grant, disruptions_of
from grove.plan.core.indices import Indices
from grove.plan.core.keys import kind_of
from grove.plan.core.surge import Surge, surge_of, surge_record
from grove.plan.core.writes import Notice, Update, annotating
from grove.plan.model.pod_choice import pod_indices, pod_indices_record, remembered_indices
from grove.plan.model.replicas import CliqueState, GroupState, ReplicaCliques, SetReplicaState
from grove.plan.model.sizes import indices_record
from grove.plan.rollout.steps import Step


def surge_writes(
    set_replica: SetReplicaState, state: CliqueState | GroupState, step: Step
) -> Iterator[Update]:
    if not (
        step.added or step.substitute or labels.SURGE_RECORD in state.live.metadata.annotations
    ):
        return iter(())
    if isinstance(state, GroupState):
        return _group_record(state, step)
    return _clique_record(set_replica.standalone, state, step)


def grant_writes(live: Object, step: Step) -> Iterator[Update]:
    """Tells admission of the serving units that a step replaces, unless it has been told."""
    record, now = disruptions_of(live), step.component.now
    found = {unit.id: record.granted.get(unit.id) for unit in step.replaced if unit.ready_since}
    due = {
        unit: Grant(at=now, pods=grant.pods if grant else ())
        for unit, grant in found.items()
        if not (grant and grant.is_fresh(now))
    }
    if due:
        yield Update(kind_of(live), live.metadata, annotating(record.granting(due).annotation))


def _clique_record(replica: ReplicaCliques, state: CliqueState, step: Step) -> Iterator[Update]:
    clique, choice = state.clique, replica.choice_of(state)
    pods = choice.kept | choice.extras
    going = (unit.index for unit in (*step.withdrawn, *(p.retired for p in step.promotions)))
    present = {pod.metadata.uid for pod in choice.surplus}
    retired = [pods[index].metadata.uid for index in going if index in pods]
    # The cache of another operator replica may show these pods for longer than `retired` has them.
    is_protected = replica.location.resolved.budget_of(state.template) is not None
    grants = {uid: Grant(at=step.component.now) for uid in retired if is_protected}
    record = disruptions_of(clique).granting(grants).annotation if grants else {}
    retired += present.intersection(surge_of(clique).retired)
    if step.promotions and clique.spec.volume_claim_templates:
        # If the indices were recorded later, a pod that is lost meanwhile would give up its own.
        indices = pod_indices(replica.location.resolved, clique, replica.all_pods_of(clique))
        indices = indices.without(surge_of(clique).indices)
        record |= pod_indices_record(clique, _promoted(indices, step, choice.kept))
    # The remembered and the lowest free indices are those of the pods that the clique lacks.
    counted = {*choice.kept, *remembered_indices(clique)}
    free = free_indices(step, counted, first=0)
    added = itertools.islice(free, max(0, clique.spec.replicas - len(counted)), None)
    return _write(clique, step, record | surge_record(clique, _surge(clique, step, added, retired)))


def _group_record(state: GroupState, step: Step) -> Iterator[Update]:
    """An extra replica gets an index outside the base gang, and so is a gang of its own."""
    group, free = state.group, free_indices(step, state.indices, first=state.base)
    record = surge_record(group, _surge(group, step, free))
    if step.acts:
        record |= indices_record(_promoted(state.indices, step), incarnations.of(group))
    return _write(group, step, record)


def _promoted(counted: Indices, step: Step, present: Collection[int] = ()) -> Indices:
    """The indices after a step's promotions. A missing pod has one that is not `present`."""
    vacant = (index for index in counted if index not in present)
    retired = (p.retired.index for p in step.promotions)
    staying = counted.without(next(vacant, -1) if index is None else index for index in retired)
    return staying.including(p.extra.index or 0 for p in step.promotions)


def free_indices(step: Step, counted: Indices | Collection[int], first: int) -> Iterator[int]:
    """The indices that extra units may take, lowest first."""
    c = step.component
    taken = {*c.leaving, *(unit.index for unit in (*c.extras, *c.substitutes))}
    return (i for i in itertools.count(first) if i not in counted and i not in taken)


def _surge(
    component: Object, step: Step, free: Iterator[int], retired: Iterable[str] = ()
) -> Surge:
    c, before = step.component, surge_of(component)
    free = (index for index in free if index >= step.lowest_index)
    gone = {unit.index for unit in (*step.withdrawn, *(p.extra for p in step.promotions))}
    staying = (index for index in before.indices if index not in gone)
    substitutes = {index: move for index, move in before.substitutes.items() if index not in gone}
    if step.substitute:
        substitutes[next(free)] = step.substitute
    indices = sorted({*staying, *substitutes, *itertools.islice(free, step.added)})
    has_given_way = any(unit.index not in before.substitutes for unit in step.withdrawn)
    gave_way_at = c.now if has_given_way else before.gave_way_at
    added_at = c.now if step.added else before.added_at
    return Surge(
        indices=tuple(indices),
        substitutes=substitutes,
        retired=tuple(sorted(retired)),
        added_at=added_at if len(indices) > len(substitutes) else None,
        gave_way_at=gave_way_at if c.repairs and c.due else None,
    )


def _write(component: Object, step: Step, record: dict[str, str | None]) -> Iterator[Update]:
    if component.metadata.annotations.get(labels.SURGE_RECORD) != record[labels.SURGE_RECORD]:
        notice = step.notice or _notice(component.metadata.name, step)
        yield Update(kind_of(component), component.metadata, annotating(record), notice=notice)


def _notice(name: str, step: Step) -> Notice | None:
    noun = step.component.noun
    if step.promotions:
        extra, retired = step.promotions[0]
        other = "a missing one" if retired.index is None else f"{noun} {retired.index}"
        return Notice("Surge", f"Extra {noun} {extra.index} of {name} takes the place of {other}")
    if step.withdrawn:
        return Notice("Surge", f"Withdrawing extra {noun} {step.withdrawn[0].index} of {name}")
    return None
