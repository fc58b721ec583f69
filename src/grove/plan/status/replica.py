"""Summarises one replica of a set or group from the statuses of its children."""

from collections.abc import Iterable, Iterator, Mapping

from grove.api import kinds, labels, names
from grove.api.meta import ObjectMeta
from grove.api.podclique import PodClique
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.blueprint import Blueprint
from grove.plan.children import owned
from grove.plan.cliques import Place
from grove.plan.status.conditions import BREACHED, CLIQUE_SCHEDULED, PROGRESSING, Failure
from grove.plan.status.progress import RANKS, Reason, Wait, most_pressing
from grove.plan.status.tally import Mark, Summary


def summarise_set_replica(
    blueprint: Blueprint,
    index: int,
    cliques: Iterable[PodClique],
    groups: Iterable[PodCliqueScalingGroup],
) -> Summary:
    parts = list(_cliques(Place(blueprint, index), owned(blueprint.metadata, cliques)))
    live = owned(blueprint.metadata, groups)
    for template in blueprint.groups:
        name = names.child(blueprint.name, index, template.name)
        if group := live.get(name):
            marks = {
                Mark.UNBREACHED: group.status.says(BREACHED, "False"),
                Mark.SCHEDULED: group.status.scheduled_replicas >= group.spec.quorum,
                Mark.AVAILABLE: group.status.available_replicas >= group.spec.quorum,
            }
            parts.append(_child(blueprint, kinds.GROUP, group, template.replicas, marks))
        else:
            parts.append(_missing(kinds.GROUP, name))
    return _combine(parts)


def summarise_group_replica(
    place: Place, group: ObjectMeta, members: Iterable[PodClique]
) -> Summary:
    return _combine(list(_cliques(place, owned(group, members))))


def _cliques(place: Place, live: Mapping[str, PodClique]) -> Iterator[Summary]:
    for template in place.templates:
        name = place.clique_name(template.name)
        if clique := live.get(name):
            marks = {
                # A clique that has not reported yet is not known to be healthy.
                Mark.UNBREACHED: clique.status.says(BREACHED, "False"),
                Mark.SCHEDULED: clique.status.says(CLIQUE_SCHEDULED),
                Mark.AVAILABLE: clique.status.ready_replicas >= clique.spec.quorum,
            }
            yield _child(place.blueprint, kinds.CLIQUE, clique, template.spec.replicas, marks)
        else:
            yield _missing(kinds.CLIQUE, name)


def _missing(kind: kinds.Kind, name: str) -> Summary:
    return Summary(wait=Wait(Reason.RECONCILING, f"{kind.kind} {name} is being created"))


def _child(
    blueprint: Blueprint,
    kind: kinds.Kind,
    child: PodClique | PodCliqueScalingGroup,
    template_replicas: int,
    marks: dict[Mark, bool],
) -> Summary:
    metadata, status = child.metadata, child.status
    converged = status.current_pod_clique_set_generation_hash == blueprint.revision.generation_hash
    # After a revert, the status may name the right generation while some pods are not from it.
    if isinstance(child, PodClique):
        converged &= metadata.labels.get(labels.TEMPLATE_HASH) == blueprint.template_hash_of(child)
        converged &= status.updated_replicas == status.replicas
    else:
        converged &= status.updated_replicas == child.status.available_replicas
    marks = marks | {Mark.CONVERGED: converged, Mark.UPDATED: converged and marks[Mark.AVAILABLE]}

    reported = status.condition(PROGRESSING)
    caught_up = (
        converged
        and status.observed_generation == metadata.generation
        and metadata.annotations.get(labels.TEMPLATE_REPLICAS) == str(template_replicas)
    )
    wait = None
    if reported is not None and reported.reason in RANKS and reported.reason != Reason.COMPLETE:
        wait = Wait(Reason(reported.reason), reported.message)
    elif not caught_up:
        wait = Wait(Reason.RECONCILING, f"{kind.kind} {metadata.name} is being brought up to date")
    return Summary(
        frozenset(mark for mark, holds in marks.items() if holds),
        wait,
        tuple(Failure(error.code, error.description) for error in status.last_errors),
    )


def _combine(parts: list[Summary]) -> Summary:
    return Summary(
        frozenset(Mark).intersection(*(part.marks for part in parts)),
        most_pressing(part.wait for part in parts),
        tuple(failure for part in parts for failure in part.failures),
    )
