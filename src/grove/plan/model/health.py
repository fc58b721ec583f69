"""Judges whether a pod is healthy, and whether a clique has breached `minAvailable`."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from grove.api import labels
from grove.api.core import ContainerStatus, Pod, StateDetail
from grove.api.meta import LastError
from grove.api.podclique import PodClique
from grove.api.scalars import EPOCH
from grove.plan.core.conditions import BREACHED, ConditionUpdate, count
from grove.plan.core.disruptions import disruptions_of

_STARTING_REASONS = ("", "ContainerCreating", "PodInitializing")
_RESTARTING_REASONS = ("CrashLoopBackOff", "RunContainerError", "PostStartHookError")
LONGEST_LOAD = timedelta(hours=1)
BACKOFF_RESET = timedelta(minutes=10)
"""A run of this length ends a crash loop, for the kubelet and for Grove."""
_SHORTEST_STABLE_RUN = timedelta(seconds=10)
_KILL_TIME = timedelta(seconds=5)
"""How long after its grace period a pod may still run on a node that answers."""


def ready_since(pods: Iterable[Pod], number: int) -> datetime | None:
    """The time since which `number` of the pods have been ready, or None if fewer are."""
    times = [EPOCH, *sorted(filter(None, (pod.ready_since for pod in pods)))]
    return times[number] if number < len(times) else None


def stops_at(pod: Pod) -> datetime | None:
    """When a terminating pod counts as stopped, even if its node does not answer."""
    grace_ends = pod.metadata.deletion_timestamp
    return grace_ends and grace_ends + _KILL_TIME


def has_stopped(pod: Pod, now: datetime) -> bool:
    time = stops_at(pod)
    return pod.finished or (time is not None and time <= now)


def is_healthy(pod: Pod, now: datetime) -> bool:
    """Whether a pod is ready or still starting. Loading a model takes long."""
    return pod.live and pod.scheduled and not _is_failing(pod, now)


def loading_until(pod: Pod) -> datetime | None:
    """For a pod that runs and has never been ready, until when it counts as loading its model.

    Without a startup probe, a container counts as started at once.
    """
    since, began = _unready_since(pod), _latest_start(pod.status.container_statuses)
    return began + LONGEST_LOAD if since and began and since <= began else None


def _has_been_ready(pod: Pod, containers: Iterable[ContainerStatus]) -> bool:
    """Whether an unready pod has been ready since these containers last began to run."""
    since, began = _unready_since(pod), _latest_start(containers)
    return bool(since and began and began < since)


def _unready_since(pod: Pod) -> datetime | None:
    ready = pod.condition("Ready")
    return ready.last_transition_time if ready and ready.status == "False" else None


def _latest_start(containers: Iterable[ContainerStatus]) -> datetime | None:
    running = (c.state.running for c in containers)
    return max((state.started_at for state in running if state and state.started_at), default=None)


def is_in_trouble(pod: Pod) -> bool:
    """Whether a pod is down for a cause that waiting will hardly cure (not a failing probe)."""
    if pod.ready and pod.live:
        return False
    return pod.finished or pod.unschedulable or _has_crashed(pod) or bool(stuck_container(pod))


def scheduler_refusal(pod: Pod) -> str | None:
    """What the scheduler said if it has found no node for a pod, or has failed on it."""
    verdict = pod.condition("PodScheduled")
    is_refused = verdict and (pod.unschedulable or verdict.reason == "SchedulerError")
    return verdict.message if verdict and is_refused else None


def stuck_container(pod: Pod) -> ContainerStatus | None:
    waiting = ((c, c.state.waiting) for c in pod.containers)
    stuck = (c for c, state in waiting if state and state.reason not in _STARTING_REASONS)
    return next(stuck, None)


def failing_container(pod: Pod) -> ContainerStatus | None:
    """A container that cannot start, or else one that has ended."""
    return stuck_container(pod) or _ended_container(pod)


def crash_of(container: ContainerStatus) -> StateDetail | None:
    """How a failing container ended, unless something else now keeps it from starting again."""
    waiting = container.state.waiting
    is_blocked = waiting and waiting.reason not in _STARTING_REASONS + _RESTARTING_REASONS
    return None if is_blocked else last_exit(container)


def continues_a_streak(pod: Pod) -> bool:
    """Whether an unready pod replaces one that ended early, and has not been ready itself."""
    is_successor = labels.FAILURE_STREAK in pod.metadata.annotations
    return is_successor and not _has_been_ready(pod, pod.status.container_statuses)


def failure_streak(pod: Pod) -> int:
    """How many pods in a row at this index ended soon after their creation, before this one."""
    return labels.parse_index(pod.metadata.annotations.get(labels.FAILURE_STREAK)) or 0


def may_crash_again(pod: Pod, now: datetime) -> bool:
    return now < (crash_loop_until(pod) or now)


def crash_loop_until(pod: Pod) -> datetime | None:
    """For a ready pod that has crashed repeatedly, when it will have run for long enough.

    Without a probe, a container in a crash loop is ready whenever it runs.
    """
    repeaters = [container for container in pod.containers if container.restart_count > 1]
    follows_crashes = failure_streak(pod) > 1
    if not ((repeaters or follows_crashes) and pod.ready):
        return None
    specs = pod.spec.init_containers + pod.spec.containers
    probed = {c.name for c in specs if c.readiness_probe or c.startup_probe}
    if follows_crashes and not probed:  # The lengths of its predecessors' runs are not known.
        return pod.metadata.creation_timestamp + BACKOFF_RESET
    times = (_outlasts_its_crash_at(c) for c in repeaters if c.name not in probed)
    return max(filter(None, times), default=None)


def _outlasts_its_crash_at(container: ContainerStatus) -> datetime | None:
    """When a container will have run twice as long as the last time, if that run was short."""
    last, began = container.last_state.terminated, _latest_start([container])
    if not (began and last and last.started_at and last.finished_at):
        return None
    lasted = last.finished_at - last.started_at
    stable_run = min(max(2 * lasted, _SHORTEST_STABLE_RUN), BACKOFF_RESET)
    return began + stable_run if lasted < BACKOFF_RESET else None


def last_exit(container: ContainerStatus) -> StateDetail | None:
    return container.state.terminated or container.last_state.terminated


def _ended_container(pod: Pod) -> ContainerStatus | None:
    """A container that should not have ended, and after whose end the pod has not been ready.

    In a crash loop that holds throughout: while it has ended, backs off, and runs again.
    """
    for container in (c for c in pod.containers if not c.ready):
        if (ending := last_exit(container)) and not _has_been_ready(pod, [container]):
            runs_on = container in pod.status.container_statuses + pod.sidecars
            if ending.exit_code or runs_on:
                return container
    return None


def has_lost_its_node(pod: Pod) -> bool:
    """Whether a pod is unready while its containers claim readiness, as after a node's loss."""
    return _is_unready_beside_main(pod) and all(c.ready for c in pod.sidecars)


def _is_unready_beside_main(pod: Pod) -> bool:
    """Whether a pod is unready for a cause other than its main containers or readiness gates."""
    main, ready = pod.status.container_statuses, pod.condition("Ready")
    awaits_gates = ready is not None and ready.reason == "ReadinessGatesNotReady"
    return bool(main) and all(c.ready for c in main) and not (pod.ready or awaits_gates)


def pod_refusals(clique: PodClique) -> list[LastError]:
    """The errors in a clique's status that say why the API server has not created its pods."""
    return [error for error in clique.status.last_errors if error.code == "ERR_CREATE_POD"]


def evicted_pods(clique: PodClique, live: Sequence[Pod]) -> int:
    """How many pods a standalone clique has lost within its budget, and has no nodes for yet.

    Grove takes no serving pod down for their sake, since that would exceed the budget.
    """
    grants = disruptions_of(clique).granted
    present = {pod.metadata.uid for pod in live} if grants else set()
    lost = sum(bool(grant.pods) and uid not in present for uid, grant in grants.items())
    return lost and min(lost, clique.spec.replicas - sum(pod.scheduled for pod in live))


def breach(
    clique: PodClique, live: Sequence[Pod], being_replaced: int, now: datetime
) -> ConditionUpdate:
    """Computes a clique's MinAvailableBreached condition from its live pods."""
    quorum = clique.spec.quorum
    scheduled = sum(pod.scheduled for pod in live)
    healthy = sum(is_healthy(pod, now) for pod in live)
    if healthy < quorum <= healthy + being_replaced:
        message = "the pods it lacks are being updated"
        return ConditionUpdate(BREACHED, None, "UpdateInProgress", message)
    if healthy < quorum <= healthy + evicted_pods(clique, live):
        message = "the pods it lacks were evicted within its disruptionBudget, and wait for nodes"
        return ConditionUpdate(BREACHED, None, "Evicted", message)
    if scheduled < quorum:
        message = f"{count(scheduled, 'pod')} scheduled, {quorum} needed"
        return ConditionUpdate(BREACHED, True, "ScheduledReplicasBelowMinAvailable", message)
    reason = "InsufficientReadyPods" if healthy < quorum else "SufficientReadyPods"
    message = f"{count(healthy, 'pod')} ready or starting, {quorum} needed"
    return ConditionUpdate(BREACHED, healthy < quorum, reason, message)


def _is_failing(pod: Pod, now: datetime) -> bool:
    if pod.ready:
        return False
    main = pod.status.container_statuses
    # A main container should never end, whatever its exit code, and might not be restarted.
    ended = any(not c.ready and last_exit(c) for c in main)
    is_loading = now < (loading_until(pod) or now)
    unready = any(c.started and not c.ready for c in main) or _is_unready_beside_main(pod)
    return _has_crashed(pod) or ended or (unready and not is_loading) or has_lost_its_node(pod)


def _has_crashed(pod: Pod) -> bool:
    """Whether a container failed, or the pod replaces one that ended instead of restarting."""
    endings = (c.last_state.terminated for c in pod.containers)
    successor = labels.FAILURE_STREAK in pod.metadata.annotations
    return successor or any(ending and ending.exit_code for ending in endings)
