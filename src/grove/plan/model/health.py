"""How well a clique's pods are."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from grove.api import labels
from grove.api.core import ContainerStatus, Pod
from grove.api.scalars import EPOCH
from grove.plan.core.conditions import BREACHED, ConditionUpdate, count

_ORDINARY = ("", "ContainerCreating", "PodInitializing")


def ready_since(pods: Iterable[Pod], number: int) -> datetime | None:
    """Since when this many of them have been ready."""
    times = [EPOCH, *sorted(filter(None, (pod.ready_since for pod in pods)))]
    return times[number] if number < len(times) else None


def is_healthy(pod: Pod) -> bool:
    """A pod that is still starting counts: loading a model takes long."""
    return pod.live and pod.scheduled and not _is_failing(pod)


def is_in_trouble(pod: Pod) -> bool:
    """It is down for a cause that waiting is unlikely to cure. A failing probe is none yet."""
    if pod.ready and pod.live:
        return False
    return pod.finished or pod.unschedulable or _has_crashed(pod) or bool(stuck_container(pod))


def stuck_container(pod: Pod) -> ContainerStatus | None:
    stuck = (
        c for c in pod.containers if c.state.waiting and c.state.waiting.reason not in _ORDINARY
    )
    return next(stuck, None)


def has_lost_its_node(pod: Pod) -> bool:
    """Only the pod's condition changes then; its containers still claim readiness."""
    main, ready = pod.status.container_statuses, pod.condition("Ready")
    awaits_gates = ready is not None and ready.reason == "ReadinessGatesNotReady"
    return bool(main) and all(each.ready for each in main) and not (pod.ready or awaits_gates)


def breach(live: Sequence[Pod], quorum: int, being_replaced: int) -> ConditionUpdate:
    scheduled, healthy = sum(pod.scheduled for pod in live), sum(map(is_healthy, live))
    if healthy < quorum <= healthy + being_replaced:
        return ConditionUpdate(
            BREACHED, None, "UpdateInProgress", "the pods it lacks are being updated"
        )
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
    # A server has no business ending, whatever its exit code, and might never be restarted.
    ended = any(not c.ready and (c.state.terminated or c.last_state.terminated) for c in main)
    failing_probe = any(each.started and not each.ready for each in main)
    return _has_crashed(pod) or ended or failing_probe or has_lost_its_node(pod)


def _has_crashed(pod: Pod) -> bool:
    """A pod that is never restarted shows its crashes in its predecessors."""
    endings = (each.last_state.terminated for each in pod.containers)
    successor = labels.FAILURE_STREAK in pod.metadata.annotations
    return successor or any(ending and ending.exit_code for ending in endings)
