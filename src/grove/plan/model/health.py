"""Judges whether a pod is healthy, and whether a clique has breached `minAvailable`."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from grove.api import labels
from grove.api.core import ContainerStatus, Pod
from grove.api.scalars import EPOCH
from grove.plan.core.conditions import BREACHED, ConditionUpdate, count

_STARTING_REASONS = ("", "ContainerCreating", "PodInitializing")


def ready_since(pods: Iterable[Pod], number: int) -> datetime | None:
    """The time since which `number` of the pods have been ready, or None if fewer are."""
    times = [EPOCH, *sorted(filter(None, (pod.ready_since for pod in pods)))]
    return times[number] if number < len(times) else None


def is_healthy(pod: Pod) -> bool:
    """Whether a pod is ready or still starting. Loading a model takes long."""
    return pod.live and pod.scheduled and not _is_failing(pod)


def is_in_trouble(pod: Pod) -> bool:
    """Whether a pod is down for a cause that waiting will hardly cure (not a failing probe)."""
    if pod.ready and pod.live:
        return False
    return pod.finished or pod.unschedulable or _has_crashed(pod) or bool(stuck_container(pod))


def stuck_container(pod: Pod) -> ContainerStatus | None:
    waiting = ((c, c.state.waiting) for c in pod.containers)
    stuck = (c for c, state in waiting if state and state.reason not in _STARTING_REASONS)
    return next(stuck, None)


def has_lost_its_node(pod: Pod) -> bool:
    """Whether a pod is unready while its containers claim readiness, as after a node's loss."""
    main, ready = pod.status.container_statuses, pod.condition("Ready")
    awaits_gates = ready is not None and ready.reason == "ReadinessGatesNotReady"
    return bool(main) and all(c.ready for c in main) and not (pod.ready or awaits_gates)


def breach(live: Sequence[Pod], quorum: int, being_replaced: int) -> ConditionUpdate:
    """Computes a clique's MinAvailableBreached condition from its live pods."""
    scheduled, healthy = sum(pod.scheduled for pod in live), sum(map(is_healthy, live))
    if healthy < quorum <= healthy + being_replaced:
        message = "the pods it lacks are being updated"
        return ConditionUpdate(BREACHED, None, "UpdateInProgress", message)
    if scheduled < quorum:
        message = f"{count(scheduled, 'pod')} scheduled, {quorum} needed"
        return ConditionUpdate(BREACHED, True, "ScheduledReplicasBelowMinAvailable", message)
    reason = "InsufficientReadyPods" if healthy < quorum else "SufficientReadyPods"
    message = f"{count(healthy, 'pod')} ready or starting, {quorum} needed"
    return ConditionUpdate(BREACHED, healthy < quorum, reason, message)


def _is_failing(pod: Pod) -> bool:
    if pod.ready:
        return False
    main = pod.status.container_statuses
    # A main container should never end, whatever its exit code, and might not be restarted.
    ended = any(not c.ready and (c.state.terminated or c.last_state.terminated) for c in main)
    failing_probe = any(c.started and not c.ready for c in main)
    return _has_crashed(pod) or ended or failing_probe or has_lost_its_node(pod)


def _has_crashed(pod: Pod) -> bool:
    """Whether a container failed, or the pod replaces one that ended instead of restarting."""
    endings = (c.last_state.terminated for c in pod.containers)
    successor = labels.FAILURE_STREAK in pod.metadata.annotations
    return successor or any(ending and ending.exit_code for ending in endings)
