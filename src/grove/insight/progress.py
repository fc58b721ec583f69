"""Works out how far a set's rollout has come, and whether an operator is working on it.

Few users may read the operator's pods, so its activity is read from statuses and its Lease."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from grove.api.core import Builtin
from grove.api.meta import Condition, Status
from grove.api.podclique import PodCliqueStatus
from grove.api.podcliqueset import PodCliqueSet
from grove.api.scalars import EPOCH
from grove.api.scalinggroup import ScalingGroupStatus
from grove.insight.snapshot import Snapshot
from grove.insight.tally import Tally, tally_of
from grove.insight.units import requested_pods
from grove.plan.core import incarnations
from grove.plan.core.conditions import MOVING, PROGRESSING, UPDATING, Reason, count
from grove.plan.core.surge import surge_of
from grove.plan.model.resolved import ResolvedSet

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
        current = incarnations.current(snapshot.pods_of(clique), incarnations.of(clique))
        pods, _ = surge_of(clique).split(current)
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
    """The pods that the update is to reach: neither extra ones, nor those that are held back."""
    updated: int = 0
    ready: int = 0
    """How many of the updated pods are ready."""
    held: int = 0
    """The pods that a partition keeps on an earlier revision."""
    is_partial: bool = False
    """A partition holds back pods, or a set replica's layout."""


def progress_of(snapshot: Snapshot) -> Progress:
    resolved = snapshot.resolved
    tally = tally_of(snapshot, resolved) if resolved else Tally()
    state, message = _state(snapshot, tally)
    if resolved is None:
        return Progress(state, message)
    counts = (min(pods, tally.desired) for pods in (tally.desired, tally.updated, tally.ready))
    desired, updated, ready = counts
    revision, held = snapshot.history[0].revision, tally.held_pods
    is_partial = bool(held or tally.layouts_below_partition)
    return Progress(state, message, revision, desired, updated, ready, held, is_partial)


def _held_back(resolved: ResolvedSet, tally: Tally) -> Iterator[str]:
    replicas = min(resolved.held_replicas, resolved.replicas)
    kept = f"{count(tally.below_partition, 'pod')} below the partition kept an earlier revision"
    if not tally.below_partition:
        kept = f"{count(tally.layouts_below_partition, 'set replica')} kept an earlier layout"
    if (tally.below_partition or tally.layouts_below_partition) and replicas < resolved.replicas:
        share = f"{replicas} of {count(resolved.replicas, 'set replica')}"
        yield f"{kept}, since updateStrategy.partition holds back {share}"
    elif tally.below_partition or tally.layouts_below_partition:
        yield (
            f"updateStrategy.partition counts set replicas, and is {resolved.held_replicas} while "
            f"the set has {resolved.replicas}; for a canary within a set replica, use "
            "rollingUpdate.partition on a group or clique instead"
        )
    yield from tally.held_by_components()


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


def _state(snapshot: Snapshot, tally: Tally) -> tuple[RolloutState, str]:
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
    if requested := requested_pods(snapshot):  # It moves also while the set is paused.
        moving, name = pcs.status.condition(MOVING), requested[0].metadata.name
        return RolloutState.PROGRESSING, moving.message if moving else f"{name} has yet to move"
    return _state_of_update(snapshot, resolved, tally, reported)


def _state_of_update(
    snapshot: Snapshot, resolved: ResolvedSet, tally: Tally, reported: Condition
) -> tuple[RolloutState, str]:
    """`reported` is the condition Progressing, of an operator that acts on the newest template."""
    pcs, only_paused = snapshot.pcs, reported.reason == Reason.UPDATE_PAUSED
    if only_paused or (resolved.paused and pcs.status.says(UPDATING)):
        trouble = "" if only_paused else f"; {reported.message}"
        return RolloutState.PAUSED, f"the update is paused{trouble}"
    is_changing = bool(tally.extra_units or tally.changing_layouts)
    done = tally.ready == tally.desired and not is_changing
    # The condition also tells of a drain's substitute that lacks room, which may last for good.
    is_of_move = done and pcs.status.says(MOVING)
    settled = is_of_move or reported.reason in (Reason.COMPLETE, Reason.OUTDATED_PODS)
    if settled and (late := unreconciled(snapshot)):
        return RolloutState.PROGRESSING, late
    if settled and done and not pcs.status.says(UPDATING):
        return RolloutState.COMPLETE, "; ".join(_held_back(resolved, tally))
    if settled and not (resolved.rolls or is_changing) and any(snapshot.outdated_pods()):
        return RolloutState.FAILED, "under OnDelete, outdated pods stay until you delete them"
    if done and reported.status == "True" and all(pod.live and pod.ready for pod in snapshot.pods):
        return RolloutState.PROGRESSING, "the operator has yet to confirm it"  # A stale status.
    return RolloutState.PROGRESSING, "" if reported.reason == Reason.COMPLETE else reported.message
