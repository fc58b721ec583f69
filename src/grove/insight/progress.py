"""Works out how far a set's rollout has come, and whether an operator is working on it.

Few users may read the operator's pods, so its activity is read from statuses and its Lease."""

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
from grove.plan.model.sizes import group_indices

_FATAL_REASONS = (Reason.INVALID_SPEC, Reason.LIMIT_EXCEEDED, Reason.TRIAL_FAILED)


class LeaseInfo(NamedTuple):
    """What the operators' Lease says."""

    name: str
    holder: str
    renewed: datetime
    ends: datetime


def unreconciled(snapshot: Snapshot) -> str | None:
    """Describes a change that a running operator would have reconciled within moments."""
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
    """Returns the statuses that only an operator writes, so that a change shows that one runs."""
    groups, cliques = snapshot.groups, snapshot.cliques
    return [snapshot.pcs.status, *(g.status for g in groups), *(c.status for c in cliques)]


def latest_lease(leases: Iterable[Builtin], snapshot: Snapshot) -> LeaseInfo | None:
    """Returns None also if the set was reconciled since it expired: that operator uses no Lease."""
    lease = max(map(_lease_info, leases), key=lambda info: info.ends, default=None)
    times = (c.last_transition_time for status in statuses(snapshot) for c in status.conditions)
    return lease if lease and max(times, default=EPOCH) <= lease.ends else None


def _lease_info(lease: Builtin) -> LeaseInfo:
    spec, metadata, renewed = lease.spec, lease.metadata, lease.metadata.creation_timestamp
    with suppress(KeyError):
        renewed = datetime.fromisoformat(spec["renewTime"])
    ends = renewed + timedelta(seconds=spec.get("leaseDurationSeconds", 0))
    name = f"{metadata.namespace}/{metadata.name}"
    return LeaseInfo(name, spec.get("holderIdentity") or "", renewed, ends)


class RolloutState(StrEnum):
    COMPLETE = "Complete"
    PROGRESSING = "Progressing"
    PAUSED = "Paused"
    FAILED = "Failed"
    """The rollout will go no further by itself, or its deadline has passed."""


class Progress(NamedTuple):
    state: RolloutState
    message: str
    revision: int | None = None
    desired: int = 0
    """The pods of the replicas at or above the partition."""
    updated: int = 0
    ready: int = 0
    """How many of the updated pods are ready."""


def progress_of(snapshot: Snapshot) -> Progress:
    resolved = snapshot.resolved
    if resolved is None:
        return Progress(*_state(snapshot, done=False))
    desired = updated = ready = 0
    for replica in resolved.indices.starting_at(resolved.partition):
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
    """Counts a set replica's desired pods. A child that does not exist has its template's size."""
    locations = [Location(resolved, replica)]
    for template in resolved.groups:
        group = snapshot.own_groups.get(Location(resolved, replica, template).group_name)
        indices = group_indices(resolved, group) if group else range(template.replicas)
        locations += (Location(resolved, replica, template, index) for index in indices)
    pods = 0
    for location in locations:
        for member in location.templates:
            clique = snapshot.own_cliques.get(location.clique_name(member.name))
            # A member takes its template's size only with its group replica's update.
            is_sized = clique and (not location.group or resolved.is_newest(member.name, clique))
            pods += (clique if clique and is_sized else member).spec.replicas
    return pods


def invalid_spec_message(pcs: PodCliqueSet) -> str | None:
    """Why the operator does not act on the present spec."""
    reported = pcs.status.condition(PROGRESSING)
    if reported is None or reported.observed_generation != pcs.metadata.generation:
        return None
    return reported.message if reported.reason == Reason.INVALID_SPEC else None


def _is_overdue(snapshot: Snapshot) -> bool:
    """Checks the children too: just after an edit, the set still reports the previous update."""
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


def _state(snapshot: Snapshot, *, done: bool) -> tuple[RolloutState, str]:
    pcs, resolved = snapshot.pcs, snapshot.resolved
    reported = pcs.status.condition(PROGRESSING)
    if pcs.metadata.terminating:
        return RolloutState.FAILED, "the set is being deleted"
    if reported is None or reported.observed_generation != pcs.metadata.generation:
        return RolloutState.PROGRESSING, "no operator has seen the set's spec yet"
    if reported.reason in _FATAL_REASONS or _is_overdue(snapshot):
        return RolloutState.FAILED, reported.message
    if resolved is None or pcs.status.current_generation_hash != resolved.revision.generation_hash:
        return RolloutState.PROGRESSING, reported.message
    only_paused = reported.reason == Reason.UPDATE_PAUSED
    if only_paused or (resolved.paused and pcs.status.says(UPDATING)):
        trouble = "" if only_paused else f"; {reported.message}"
        return RolloutState.PAUSED, f"the update is paused{trouble}"
    settled = reported.reason in (Reason.COMPLETE, Reason.OUTDATED_PODS)
    if settled and (late := unreconciled(snapshot)):
        return RolloutState.PROGRESSING, late
    outdated = sum(1 for _ in snapshot.outdated_pods()) if settled else 0
    if settled and done and not pcs.status.says(UPDATING):
        held = f"{count(outdated, 'pod')} below the partition kept an earlier revision"
        return RolloutState.COMPLETE, held if outdated else ""
    if outdated and not resolved.rolls:
        return RolloutState.FAILED, "under OnDelete, outdated pods stay until you delete them"
    if done and reported.status == "True" and all(pod.live and pod.ready for pod in snapshot.pods):
        return RolloutState.PROGRESSING, "the operator has yet to confirm it"  # A stale status.
    return RolloutState.PROGRESSING, "" if reported.reason == Reason.COMPLETE else reported.message
