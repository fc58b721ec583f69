"""Summarises each replica from the statuses of its children, and sums the summaries up.

The sum is incremental, so that a change in one replica costs the work of one."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal, NamedTuple

from grove.api import kinds, labels, names
from grove.api.kinds import Kind
from grove.api.meta import is_open
from grove.api.podclique import PodClique
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core import incarnations
from grove.plan.core.children import owned
from grove.plan.core.conditions import (
    BREACHED,
    CLIQUE_SCHEDULED,
    PROGRESSING,
    RANKS,
    UPDATING,
    Failure,
    Reason,
    Wait,
    most_pressing,
)
from grove.plan.model.location import Place
from grove.plan.model.resolved import Blueprint


class Mark(Enum):
    """Something that holds of a replica when it holds of all of its parts."""

    SCHEDULED = auto()
    UNBREACHED = auto()
    EXCUSED = auto()
    """Unbreached, or short only of what an update is replacing."""
    AVAILABLE = auto()
    UPDATED = auto()
    """Available, and all pods are from the newest template."""
    NOT_OUTDATED = auto()
    """Nothing that exists is known to be on an earlier template."""
    CURRENT = auto()
    """Not outdated, and no update is open or yet to be noticed."""


class Note(NamedTuple):
    """Something that holds of one clique or group, and is counted for each."""

    fact: Literal["updated", "outdated", "stalled"]
    kind: Kind | None = None
    template: str = ""


@dataclass(frozen=True, slots=True)
class Summary:
    marks: frozenset[Mark] = frozenset()
    wait: Wait | None = None
    failures: tuple[Failure, ...] = ()
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True)
class Total:
    counts: Counter[Mark | Note] = field(default_factory=Counter)
    wait: Wait | None = None
    failures: tuple[Failure, ...] = ()
    behind: Mapping[int, Summary] = field(default_factory=dict)
    """The replicas that are not current, by rising index."""


class Tally:
    """A memo of each replica's summary. Throwing it away costs time and nothing else."""

    def __init__(self, existing: Iterable[int]) -> None:
        """`existing` are the replicas that have any object. All others are alike."""
        self._marks: dict[int, tuple[Mark | Note, ...]] = {}
        self._counts: Counter[Mark | Note] = Counter()
        self._troubled: dict[int, Summary] = {}
        self._stale = set(existing)

    def invalidate(self, index: int) -> None:
        self._stale.add(index)

    def total(self, replicas: int, summarise: Callable[[int], Summary]) -> Total:
        """Calls `summarise` only for invalidated replicas, and the first that does not exist."""
        for index in [each for each in self._marks if each >= replicas]:
            self._counts.subtract(self._marks.pop(index))
            self._troubled.pop(index, None)
            self._stale.add(index)
        for index in [each for each in self._stale if each < replicas]:
            self._replace(index, summarise(index))
            self._stale.remove(index)

        counts, summaries = +self._counts, dict(self._troubled)
        if missing := replicas - len(self._marks):
            first = next(index for index in itertools.count() if index not in self._marks)
            summaries[first] = summarise(first)
            counts.update(dict.fromkeys(summaries[first].marks, missing))
        # In index order, so that the result does not depend on the order of events.
        troubled = {index: summaries[index] for index in sorted(summaries)}
        return Total(
            counts,
            most_pressing(summary.wait for summary in troubled.values()),
            tuple(failure for summary in troubled.values() for failure in summary.failures),
            {index: each for index, each in troubled.items() if Mark.CURRENT not in each.marks},
        )

    def _replace(self, index: int, summary: Summary) -> None:
        self._counts.subtract(self._marks.get(index, ()))
        self._marks[index] = *summary.marks, *summary.notes
        self._counts.update(self._marks[index])
        if summary.wait or summary.failures or Mark.CURRENT not in summary.marks:
            self._troubled[index] = summary
        else:
            self._troubled.pop(index, None)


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
