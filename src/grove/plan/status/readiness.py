"""The conditions that say whether a set runs as its spec asks: for kstatus, Argo CD and alerts."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from grove.api.core import Pod
from grove.api.meta import ObjectMeta, is_open
from grove.api.podclique import PodClique
from grove.api.podcliqueset import PodCliqueSetStatus
from grove.plan.core import conditions, incarnations
from grove.plan.core.conditions import RANKS, ConditionUpdate, Reason
from grove.plan.core.keys import set_replica_of
from grove.plan.core.writes import earliest
from grove.plan.model import health
from grove.plan.status.aggregate import AggregateStatus
from grove.plan.status.degraded import (
    DEGRADES_AFTER,
    NOT_SERVING,
    UNTIL_COMPONENTS_REPORT,
    degradation,
    is_paused,
)

# Flux and Helm give up on a stalled object at once, and may roll it back. So a cause counts only
# when it has lasted: ranks often crash until their peers are up, and a write may soon succeed.
_LIKE_A_DEPLOYMENT = timedelta(minutes=10)
_STALLS_AFTER: dict[str, timedelta] = {
    Reason.INVALID_SPEC: timedelta(0),
    Reason.LIMIT_EXCEEDED: UNTIL_COMPONENTS_REPORT,
    Reason.TRIAL_FAILED: UNTIL_COMPONENTS_REPORT,
    Reason.PROGRESS_DEADLINE_EXCEEDED: UNTIL_COMPONENTS_REPORT,
    Reason.SCHEDULER_UNAVAILABLE: _LIKE_A_DEPLOYMENT,
    Reason.TOPOLOGY_LEVEL_MISSING: _LIKE_A_DEPLOYMENT,
    Reason.WRITE_FAILED: _LIKE_A_DEPLOYMENT,
    Reason.PODS_FAILING: _LIKE_A_DEPLOYMENT,
}


def with_readiness(
    old: PodCliqueSetStatus,
    new: PodCliqueSetStatus,
    progress: ConditionUpdate,
    total: AggregateStatus,
    failing: Iterable[Pod | PodClique],
    metadata: ObjectMeta,
    now: datetime,
) -> PodCliqueSetStatus:
    """Adds Ready, Reconciling, Stalled and Degraded to a status that is otherwise complete.

    `failing` has the pods that fail, and the members of instances in a crash loop.
    """
    before = old.condition(conditions.READY)
    is_edited = before is None or before.observed_generation != metadata.generation
    serves_more = new.serving_units > old.serving_units
    # Units that only come back may be in a crash loop.
    if is_edited or (serves_more and not old.says(conditions.DEGRADED)):
        new = _without(new, conditions.STALLED)
    degraded, is_afresh = degradation(old, new, total.units, now)
    if is_afresh:
        new = _without(new, conditions.DEGRADED)

    ready = _ready(new, progress, degraded, was_ready=old.ready_generation == metadata.generation)
    stalled = _stalled(new, progress, total, failing, now)
    updates = filter(None, (ready, degraded, stalled, *_reconciling(ready, stalled)))
    revised = conditions.revise(new, metadata, now, updates, conditions.ONLY_WHILE_UNREADY)
    generation = metadata.generation if ready.holds else old.ready_generation
    return new.model_copy(update={"conditions": revised, "ready_generation": generation})


def has_lasted_at(status: PodCliqueSetStatus, now: datetime) -> datetime | None:
    """When Stalled or Degraded may turn True without an event."""
    waits = {conditions.STALLED: _STALLS_AFTER, conditions.DEGRADED: DEGRADES_AFTER}
    pending = (c for c in status.conditions if c.type in waits and c.status == "Unknown")
    times = (c.last_transition_time + waits[c.type][c.reason] for c in pending)
    return earliest(time for time in times if time > now)


def _without(status: PodCliqueSetStatus, type_: str) -> PodCliqueSetStatus:
    """The wait for a condition to turn True then starts afresh."""
    kept = [condition for condition in status.conditions if condition.type != type_]
    return status.model_copy(update={"conditions": kept})


def is_failing(pod: Pod) -> bool:
    """Whether a pod makes its clique report PodsFailing."""
    if pod.metadata.terminating or (pod.ready and not pod.finished):
        return False
    return pod.finished or bool(health.failing_container(pod)) or health.continues_a_streak(pod)


def _has_failed_since(failed: Pod | PodClique, time: datetime) -> bool:
    """A failing pod may have crashed long ago, and be loading its model since."""
    if isinstance(failed, PodClique):
        recovery = incarnations.last_recovery([failed])
        return recovery is not None and recovery.at >= time
    container = health.failing_container(failed)
    if failed.finished or container is None:
        return failed.finished or failed.metadata.creation_timestamp >= time
    running = container.state.running
    return running is None or (running.started_at or time) >= time


def _ready(
    status: PodCliqueSetStatus,
    progress: ConditionUpdate,
    degraded: ConditionUpdate | None,
    *,
    was_ready: bool,
) -> ConditionUpdate:
    """`was_ready` says that the set has been ready with its present spec before."""
    rank = RANKS[Reason(progress.reason)]
    is_whole = status.serving_units == status.units
    is_catching_up = progress.reason in (Reason.RECONCILING, Reason.UPDATING)
    # An autoscaler changes no spec of the set, so the units that it adds leave the set ready.
    has_arrived = status.says(conditions.AVAILABLE) and (
        was_ready or (is_whole and not is_catching_up)
    )
    is_updating, holds = is_open(status.update_progress), False
    if degraded and degraded.holds and degraded.reason == NOT_SERVING:
        reason = NOT_SERVING
    elif rank <= RANKS[Reason.PODS_FAILING]:
        reason = progress.reason
    elif degraded and degraded.holds:
        reason = "Degraded"
    elif is_paused(status):
        reason = Reason.UPDATE_PAUSED.value
    elif has_arrived and not (is_updating or degraded):
        holds, reason = True, _reason_when_ready(status, progress)
    elif rank <= RANKS[Reason.SCHEDULING_GATED]:
        reason = progress.reason
    elif is_updating:
        reason = Reason.UPDATING.value
    else:
        reason = "Replacing" if degraded else "Starting"
    return ConditionUpdate(conditions.READY, holds, reason, progress.message)


def _reason_when_ready(status: PodCliqueSetStatus, progress: ConditionUpdate) -> str:
    if not status.units:
        return "ScaledToZero"
    if status.serving_units < status.units:
        return "Scaling"
    is_held = progress.reason in (Reason.OUTDATED_PODS, Reason.UPDATE_PAUSED)
    return Reason.OUTDATED_PODS.value if is_held else "Ready"


def _stalled(
    status: PodCliqueSetStatus,
    progress: ConditionUpdate,
    total: AggregateStatus,
    failing: Iterable[Pod | PodClique],
    now: datetime,
) -> ConditionUpdate | None:
    """Stalled is Unknown until its cause has lasted, so that the status holds when that began."""
    reason, message, update = progress.reason, progress.message, status.update_progress
    if reason not in _STALLS_AFTER:
        return None
    due = (status.since(conditions.STALLED, "Unknown") or now) + _STALLS_AFTER[reason]
    has_lasted = due <= now
    if reason == Reason.PODS_FAILING:
        if update and update.currently_updating:
            # Replicas that wait for their turn may fail on the template that this update mends.
            index = update.currently_updating[0].replica_index
            own = total.behind[index].blocker
            if own is None or own.reason is not Reason.PODS_FAILING:
                return None
            message = own.message
            failing = (f for f in failing if (r := set_replica_of(f)) and r.number == index)
        has_lasted = has_lasted and any(_has_failed_since(failed, due) for failed in failing)
    holds = has_lasted or status.says(conditions.STALLED)
    return ConditionUpdate(conditions.STALLED, holds or None, reason, message)


def _reconciling(
    ready: ConditionUpdate, stalled: ConditionUpdate | None
) -> Iterator[ConditionUpdate]:
    """kstatus reads whichever of Reconciling and Stalled comes first, so only one may be True."""
    if not (ready.holds or (stalled and stalled.holds)):
        yield ready._replace(type=conditions.RECONCILING, holds=True)
