"""How far a set is from running what its spec asks for, and whether an operator is working on it.

A user's rights seldom reach the operator's pods, so that is read from statuses and the Lease."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from grove.api.core import Builtin
from grove.api.meta import Status
from grove.api.podclique import PodCliqueStatus
from grove.api.podcliqueset import PodCliqueSet
from grove.api.scalars import EPOCH
from grove.api.scalinggroup import ScalingGroupStatus
from grove.insight.snapshot import Snapshot
from grove.plan.core import incarnations
from grove.plan.core.conditions import PROGRESSING, UPDATING, Reason, count
from grove.plan.model.location import Location
from grove.plan.model.resolved import ResolvedSet

_DEAD_ENDS = (Reason.INVALID_SPEC, Reason.LIMIT_EXCEEDED)
_UNCONFIRMED = "the operator has yet to confirm it"


class Term(NamedTuple):
    """What the operators' Lease says."""

    lease: str
    holder: str
    renewed: datetime
    ends: datetime


def arrears(snapshot: Snapshot) -> str | None:
    """Something that a running operator would put right within moments."""
    pcs, reported = snapshot.pcs, snapshot.pcs.status.condition(PROGRESSING)
    if reported is None:
        return "the set has not been taken over" if snapshot.own_cliques else "the set is untouched"
    if reported.observed_generation != pcs.metadata.generation:
        what = "deletion" if pcs.metadata.terminating else "last edit"
        return f"the set's {what} has not been acted on"
    return None if pcs.metadata.terminating else next(_stale_children(snapshot), None)


def _stale_children(snapshot: Snapshot) -> Iterator[str]:
    for name, group in snapshot.own_groups.items():
        if group.status.observed_generation != group.metadata.generation:
            yield f"the last change to {name} has not been acted on"
    for name, clique in snapshot.own_cliques.items():
        status = clique.status
        pods = incarnations.current(snapshot.pods_of(clique), incarnations.of(clique))
        ready = sum(pod.live and pod.ready for pod in pods)
        if status.observed_generation != clique.metadata.generation:
            yield f"the last change to {name} has not been acted on"
        elif (status.replicas, status.ready_replicas) != (len(pods), ready):
            yield f"the status of {name} does not match its pods"


def statuses(snapshot: Snapshot) -> list[Status]:
    """Only an operator changes them."""
    groups, cliques = snapshot.groups, snapshot.cliques
    return [snapshot.pcs.status, *(g.status for g in groups), *(c.status for c in cliques)]


def last_term(leases: Iterable[Builtin], snapshot: Snapshot) -> Term | None:
    """None also if the set was looked after since it ended: that operator takes no Lease."""
    term = max(map(_term, leases), key=lambda each: each.ends, default=None)
    times = (c.last_transition_time for status in statuses(snapshot) for c in status.conditions)
    return term if term and max(times, default=EPOCH) <= term.ends else None


def _term(lease: Builtin) -> Term:
    spec, metadata, renewed = lease.spec, lease.metadata, lease.metadata.creation_timestamp
    with suppress(KeyError):
        renewed = datetime.fromisoformat(spec["renewTime"])
    ends = renewed + timedelta(seconds=spec.get("leaseDurationSeconds", 0))
    name = f"{metadata.namespace}/{metadata.name}"
    return Term(name, spec.get("holderIdentity") or "", renewed, ends)


class State(StrEnum):
    COMPLETE = "Complete"
    PROGRESSING = "Progressing"
    PAUSED = "Paused"
    FAILED = "Failed"
    """It will go no further by itself, or its deadline has passed."""


class Progress(NamedTuple):
    state: State
    message: str
    revision: int | None = None
    desired: int = 0
    """Pods, without those below the partition."""
    updated: int = 0
    ready: int = 0
    """Of the updated ones."""


def progress_of(snapshot: Snapshot) -> Progress:
    resolved = snapshot.resolved
    if resolved is None:
        return Progress(*_state(snapshot, done=False))
    desired = updated = ready = 0
    for replica in range(resolved.partition, resolved.replicas):
        desired += _desired(snapshot, resolved, replica)
        for clique in snapshot.cliques_in[replica]:
            template = resolved.template_of(clique)
            for pod in incarnations.current(snapshot.pods_of(clique), incarnations.of(clique)):
                if template and pod.live and resolved.is_newest(template.name, pod):
                    updated, ready = updated + 1, ready + pod.ready
    state, message = _state(snapshot, done=ready == desired)
    revision = snapshot.history[0].revision
    return Progress(state, message, revision, desired, min(updated, desired), min(ready, desired))


def _desired(snapshot: Snapshot, resolved: ResolvedSet, replica: int) -> int:
    """What does not exist yet counts at the size that its template gives it."""
    places = [Location(resolved, replica)]
    for template in resolved.groups:
        group = snapshot.own_groups.get(Location(resolved, replica, template).group_name)
        size = min(
            (group.spec if group else template).replicas, resolved.most_replicas[template.name]
        )
        places += (Location(resolved, replica, template, index) for index in range(size))
    return sum(
        (snapshot.own_cliques.get(place.clique_name(template.name)) or template).spec.replicas
        for place in places
        for template in place.templates
    )


def refusal_of(pcs: PodCliqueSet) -> str | None:
    """Why the operator does not act on the present spec."""
    reported = pcs.status.condition(PROGRESSING)
    if reported and reported.observed_generation == pcs.metadata.generation:
        return reported.message if reported.reason == Reason.INVALID_SPEC else None
    return None


def _is_overdue(snapshot: Snapshot) -> bool:
    """Just after an edit, the set still repeats what its parts said of the update before."""
    status = snapshot.pcs.status
    parts: list[PodCliqueStatus | ScalingGroupStatus] = [
        *(clique.status for clique in snapshot.own_cliques.values()),
        *(group.status for group in snapshot.own_groups.values()),
    ]
    return status.says(UPDATING, "Unknown") and any(
        part.says(UPDATING, "Unknown")
        and part.update_progress
        and part.update_progress.pod_clique_set_generation_hash == status.current_generation_hash
        for part in parts
    )


def _state(snapshot: Snapshot, *, done: bool) -> tuple[State, str]:
    pcs, resolved = snapshot.pcs, snapshot.resolved
    reported = pcs.status.condition(PROGRESSING)
    if pcs.metadata.terminating:
        return State.FAILED, "the set is being deleted"
    if reported is None or reported.observed_generation != pcs.metadata.generation:
        return State.PROGRESSING, "no operator has seen the set's spec yet"
    if reported.reason in _DEAD_ENDS or _is_overdue(snapshot):
        return State.FAILED, reported.message
    if resolved is None or pcs.status.current_generation_hash != resolved.revision.generation_hash:
        return State.PROGRESSING, reported.message
    only_paused = reported.reason == Reason.UPDATE_PAUSED
    if only_paused or (resolved.paused and pcs.status.says(UPDATING)):
        trouble = "" if only_paused else f"; {reported.message}"
        return State.PAUSED, f"the update is paused{trouble}"
    settled = reported.reason in (Reason.COMPLETE, Reason.OUTDATED_PODS)
    if settled and (late := arrears(snapshot)):
        return State.PROGRESSING, late
    outdated = sum(1 for _ in snapshot.outdated_pods()) if settled else 0
    if settled and done and not pcs.status.says(UPDATING):
        held = f"{count(outdated, 'pod')} below the partition kept an earlier revision"
        return State.COMPLETE, held if outdated else ""
    if outdated and not resolved.rolls:
        return State.FAILED, "under OnDelete, outdated pods stay until you delete them"
    if done and reported.status == "True" and all(pod.live and pod.ready for pod in snapshot.pods):
        return State.PROGRESSING, _UNCONFIRMED  # Its message is of a moment ago.
    return State.PROGRESSING, "" if reported.reason == Reason.COMPLETE else reported.message
