"""Summarises one replica of a set or group from the statuses of its children."""

from collections.abc import Iterable, Iterator, Mapping

from grove.api import kinds, labels, names
from grove.api.meta import is_open
from grove.api.podclique import PodClique
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan import incarnations
from grove.plan.blueprint import Blueprint
from grove.plan.children import owned
from grove.plan.cliques import Place
from grove.plan.status.conditions import BREACHED, CLIQUE_SCHEDULED, PROGRESSING, UPDATING, Failure
from grove.plan.status.progress import RANKS, Reason, Wait, most_pressing
from grove.plan.status.tally import Mark, Note, Summary


def summarise_set_replica(
    blueprint: Blueprint,
    index: int,
    cliques: Iterable[PodClique],
    groups: Iterable[PodCliqueScalingGroup],
) -> Summary:
    live = owned(blueprint.metadata, groups)
    standalone = owned(blueprint.metadata, cliques)
    parts = list(_cliques(Place(blueprint, index), standalone, incarnations.highest(live.values())))
    for template in blueprint.groups:
        name = names.child(blueprint.name, index, template.name)
        if group := live.get(name):
            status = group.status
            marks = {
                Mark.SCHEDULED: status.scheduled_replicas >= group.spec.quorum,
                Mark.AVAILABLE: group.available,
                Mark.NOT_OUTDATED: not status.outdated_replicas,
            }
            parts.append(_child(blueprint, template, group, marks))
        else:
            parts.append(_missing(kinds.GROUP, name))
    return _combine(parts)


def summarise_group_replica(
    place: Place, group: PodCliqueScalingGroup, members: Iterable[PodClique]
) -> Summary:
    return _combine(list(_cliques(place, owned(group.metadata, members), incarnations.of(group))))


def _cliques(place: Place, live: Mapping[str, PodClique], least: int) -> Iterator[Summary]:
    incarnation = max(least, incarnations.highest(live.values()))
    for template in place.templates:
        name = place.clique_name(template.name)
        if clique := live.get(name):
            status, on_newest = clique.status, place.blueprint.is_newest(template.name, clique)
            # A status may describe pods that have just been given up.
            holds = status.incarnation >= incarnation
            available = holds and status.ready_replicas >= clique.spec.quorum
            marks = {
                Mark.SCHEDULED: holds and status.says(CLIQUE_SCHEDULED),
                Mark.AVAILABLE: available,
                Mark.NOT_OUTDATED: on_newest and status.updated_replicas >= status.replicas,
            }
            if not holds:
                marks[Mark.UNBREACHED] = False
                marks[Mark.EXCUSED] = status.incarnation < incarnations.of_last_update(
                    live.values()
                )
            yield _child(place.blueprint, template, clique, marks)
        else:
            yield _missing(kinds.CLIQUE, name)


def _missing(kind: kinds.Kind, name: str) -> Summary:
    wait = Wait(Reason.RECONCILING, f"{kind.kind} {name} is being created")
    return Summary(frozenset({Mark.NOT_OUTDATED, Mark.CURRENT}), wait)


def _child(
    blueprint: Blueprint,
    template: CliqueTemplate | GroupTemplate,
    child: PodClique | PodCliqueScalingGroup,
    own_marks: dict[Mark, bool],
) -> Summary:
    metadata, status, newest = child.metadata, child.status, blueprint.revision.generation_hash
    kind = kinds.CLIQUE if isinstance(child, PodClique) else kinds.GROUP
    reached = status.current_pod_clique_set_generation_hash
    # After a revert, the status may name the right generation while some pods are not from it.
    quiet = own_marks[Mark.NOT_OUTDATED] and not is_open(status.update_progress)
    converged = quiet and reached == newest
    marks = {
        # A child that has not reported yet is not known to be healthy.
        Mark.UNBREACHED: status.says(BREACHED, "False"),
        Mark.EXCUSED: status.says(BREACHED, "False") or status.says(BREACHED, "Unknown"),
        Mark.UPDATED: converged and own_marks[Mark.AVAILABLE],
        Mark.CURRENT: quiet and reached in (newest, None),
    } | own_marks
    notes = {
        Note("updated", kind): marks[Mark.UPDATED],
        Note("outdated", kind, template.name): not quiet,
        Note("stalled"): status.says(UPDATING, "Unknown"),
    }

    reported = status.condition(PROGRESSING)
    caught_up = (
        converged
        and status.observed_generation == metadata.generation
        and status.incarnation >= incarnations.of(child)
        and metadata.annotations.get(labels.TEMPLATE_REPLICAS) == str(template.sizes.replicas)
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
        tuple(note for note, holds in notes.items() if holds),
    )


def _combine(parts: list[Summary]) -> Summary:
    return Summary(
        frozenset(Mark).intersection(*(part.marks for part in parts)),
        most_pressing(part.wait for part in parts),
        tuple(failure for part in parts for failure in part.failures),
        tuple(note for part in parts for note in part.notes),
    )
