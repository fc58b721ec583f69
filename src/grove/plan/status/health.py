"""How well a clique's pods are."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from grove.api.core import Pod
from grove.api.meta import EPOCH
from grove.plan.status.conditions import BREACHED, Finding, count


def ready_since(pods: Iterable[Pod], number: int) -> datetime | None:
    """Since when this many of them have been ready."""
    times = [EPOCH, *sorted(filter(None, (pod.ready_since for pod in pods)))]
    return times[number] if number < len(times) else None


def is_healthy(pod: Pod) -> bool:
    """A pod that is still starting counts: loading a model takes long."""
    return pod.live and pod.scheduled and not _is_failing(pod)


def breach(live: Sequence[Pod], quorum: int, being_replaced: int) -> Finding:
    scheduled, healthy = sum(pod.scheduled for pod in live), sum(map(is_healthy, live))
    if healthy < quorum <= healthy + being_replaced:
        return Finding(BREACHED, None, "UpdateInProgress", "the pods it lacks are being updated")
    if scheduled < quorum:
        message = f"{count(scheduled, 'pod')} scheduled, {quorum} needed"
        return Finding(BREACHED, True, "ScheduledReplicasBelowMinAvailable", message)
    reason = "InsufficientReadyPods" if healthy < quorum else "SufficientReadyPods"
    message = f"{count(healthy, 'pod')} ready or starting, {quorum} needed"
    return Finding(BREACHED, healthy < quorum, reason, message)


def _is_failing(pod: Pod) -> bool:
    if pod.ready:
        return False
    main = pod.status.container_statuses
    crashed = any(
        each.last_state.terminated and each.last_state.terminated.exit_code
        for each in pod.containers
    )
    # A server has no business ending, whatever its exit code, and might never be restarted.
    ended = any(not c.ready and (c.state.terminated or c.last_state.terminated) for c in main)
    failing_probe = any(each.started and not each.ready for each in main)
    # When a node is lost, only the pod's condition changes; its containers still claim readiness.
    ready = pod.condition("Ready")
    awaits_gates = ready is not None and ready.reason == "ReadinessGatesNotReady"
    node_lost = bool(main) and all(each.ready for each in main) and not awaits_gates
    return crashed or ended or failing_probe or node_lost
