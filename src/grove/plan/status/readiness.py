"""The conditions that say whether a set runs as its spec asks: for kstatus, Argo CD and alerts."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from grove.api.core import Pod
from grove.api.meta import ObjectMeta, is_open
from grove.api.podcliqueset import PodCliqueSetStatus
from grove.plan.core import conditions
from grove.plan.core.conditions import RANKS, ConditionUpdate, Reason, count
from grove.plan.core.keys import set_replica_of
from grove.plan.model import health
from grove.plan.status.aggregate import AggregateStatus

_NOT_SERVING = "NotServing"

# Flux and Helm give up on a stalled object at once, and may roll it back. So a cause counts only
# when it has lasted: ranks often crash until their peers are up, and a write may soon succeed.
_LIKE_A_DEPLOYMENT = timedelta(minutes=10)
_UNTIL_COMPONENTS_REPORT = timedelta(seconds=30)
_STALLS_AFTER: dict[str, timedelta] = {
    Reason.INVALID_SPEC: timedelta(0),
    Reason.LIMIT_EXCEEDED: _UNTIL_COMPONENTS_REPORT,
    Reason.TRIAL_FAILED: _UNTIL_COMPONENTS_REPORT,
    Reason.PROGRESS_DEADLINE_EXCEEDED: _UNTIL_COMPONENTS_REPORT,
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
    failing_pods: Iterable[Pod],
    metadata: ObjectMeta,
    now: datetime,
) -> PodCliqueSetStatus:
    """Adds Ready, Reconciling, Stalled and Degraded to a status that is otherwise complete."""
    before = old.condition(conditions.READY)
    is_edited = before is None or before.observed_generation != metadata.generation
    if is_edited or new.serving_units > old.serving_units:  # The wait for Stalled starts afresh.
        kept = [c for c in new.conditions if c.type != conditions.STALLED]
        new = new.model_copy(update={"conditions": kept})

    degraded = _degraded(new, total)
    ready = _ready(new, progress, degraded, was_ready=old.says(conditions.READY) and not is_edited)
    stalled = _stalled(new, progress, total, failing_pods, now)
    updates = filter(None, (ready, degraded, stalled, *_reconciling(ready, stalled)))
    revised = conditions.revise(new, metadata, now, updates, conditions.ONLY_WHILE_UNREADY)
    return new.model_copy(update={"conditions": revised})


def stalls_at(status: PodCliqueSetStatus, now: datetime) -> datetime | None:
    """When Stalled may turn True without an event."""
    waiting = status.condition(conditions.STALLED)
    if waiting is None or waiting.status != "Unknown":
        return None
    due = waiting.last_transition_time + _STALLS_AFTER[waiting.reason]
    return due if due > now else None


def is_failing(pod: Pod) -> bool:
    """Whether a pod makes its clique report PodsFailing."""
    if pod.metadata.terminating or (pod.ready and not pod.finished):
        return False
    return pod.finished or bool(health.failing_container(pod)) or health.continues_a_streak(pod)


def _has_failed_since(pod: Pod, time: datetime) -> bool:
    """A failing pod may have crashed long ago, and be loading its model since."""
    container = health.failing_container(pod)
    if pod.finished or container is None:
        return pod.finished or pod.metadata.creation_timestamp >= time
    running = container.state.running
    return running is None or (running.started_at or time) >= time


def _degraded(status: PodCliqueSetStatus, total: AggregateStatus) -> ConditionUpdate | None:
    if total.units.stopped_components and not status.available_replicas:
        message = "the set has served, and now none of its replicas does"
        return ConditionUpdate(conditions.UNITS_DOWN, True, _NOT_SERVING, message)
    if down := total.units.down:
        message = f"{count(down, 'unit')} stopped serving"
        return ConditionUpdate(conditions.UNITS_DOWN, True, "UnitsDown", message)
    return None


def _ready(
    status: PodCliqueSetStatus,
    progress: ConditionUpdate,
    degraded: ConditionUpdate | None,
    *,
    was_ready: bool,
) -> ConditionUpdate:
    """`was_ready` says that the set has been ready with its present spec until now."""
    rank = RANKS[Reason(progress.reason)]
    is_whole = status.serving_units == status.units
    is_catching_up = progress.reason in (Reason.RECONCILING, Reason.UPDATING)
    # An autoscaler changes no spec of the set, so the units that it adds leave the set ready.
    has_arrived = status.says(conditions.AVAILABLE) and (
        was_ready or (is_whole and not is_catching_up)
    )
    update = status.condition(conditions.UPDATING) if is_open(status.update_progress) else None
    holds = False
    if degraded and degraded.reason == _NOT_SERVING:
        reason = _NOT_SERVING
    elif rank <= RANKS[Reason.PODS_FAILING]:
        reason = progress.reason
    elif degraded:
        reason = "Degraded"
    elif update and update.reason == "Paused":
        reason = Reason.UPDATE_PAUSED.value
    elif has_arrived and not update:
        holds, reason = True, _reason_when_ready(status, progress)
    elif rank <= RANKS[Reason.SCHEDULING_GATED]:
        reason = progress.reason
    else:
        reason = Reason.UPDATING.value if update else "Starting"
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
    failing_pods: Iterable[Pod],
    now: datetime,
) -> ConditionUpdate | None:
    """Is Unknown while a cause has yet to last, so that the status holds the time it began."""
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
            failing_pods = (
                p for p in failing_pods if (r := set_replica_of(p)) and r.number == index
            )
        has_lasted = has_lasted and any(_has_failed_since(pod, due) for pod in failing_pods)
    holds = has_lasted or status.says(conditions.STALLED)
    return ConditionUpdate(conditions.STALLED, holds or None, reason, message)


def _reconciling(
    ready: ConditionUpdate, stalled: ConditionUpdate | None
) -> Iterator[ConditionUpdate]:
    """kstatus reads whichever of Reconciling and Stalled comes first, so only one may be True."""
    if not (ready.holds or (stalled and stalled.holds)):
        yield ready._replace(type=conditions.RECONCILING, holds=True)
