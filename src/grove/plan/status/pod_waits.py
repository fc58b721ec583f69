"""What a pod that is not ready is waiting for."""

from grove.api import labels
from grove.api.core import Pod
from grove.api.podclique import PodClique
from grove.plan import startup
from grove.plan.status.health import stuck_container
from grove.plan.status.progress import Reason, Wait


def wait_of(pod: Pod, clique: PodClique) -> Wait:
    subject = f"pod {pod.metadata.name}"
    if pod.finished:
        cause = pod.status.reason or pod.status.phase
        return Wait(Reason.PODS_FAILING, f"{subject} ended ({cause}) and will be replaced shortly")
    if not pod.scheduled:
        return _scheduling_wait(pod, subject)
    if (stuck := stuck_container(pod)) and stuck.state.waiting:
        message = f"container {stuck.name} of {subject} is in {stuck.state.waiting.reason}"
        return Wait(Reason.PODS_FAILING, message)
    for container in pod.status.container_statuses:
        if ended := container.state.terminated:
            message = f"container {container.name} of {subject} exited with {ended.exit_code}"
            return Wait(Reason.PODS_FAILING, message)
    if startup.is_waiting(pod):
        parents = ", ".join(clique.spec.starts_after)
        return Wait(Reason.WAITING_FOR_PARENTS, f"{subject} starts once these are ready: {parents}")
    return Wait(Reason.PODS_NOT_READY, f"{subject} is not ready")


def _scheduling_wait(pod: Pod, subject: str) -> Wait:
    if pod.gated and not pod.other_gates:
        gang, base = pod.metadata.labels.get(labels.GANG), pod.metadata.labels.get(labels.BASE_GANG)
        other = f"base gang {base} is scheduled" if base else "its scheduler is ready for this one"
        message = f"{subject} is gated until gang {gang} has its pods and {other}"
        return Wait(Reason.WAITING_FOR_GANG, message)
    if gates := ", ".join(pod.other_gates):
        return Wait(Reason.SCHEDULING_GATED, f"{subject} is held by scheduling gates: {gates}")
    verdict = pod.condition("PodScheduled")
    if verdict and verdict.reason in ("Unschedulable", "SchedulerError"):
        return Wait(Reason.UNSCHEDULABLE, f"{subject} cannot be scheduled: {verdict.message}")
    return Wait(Reason.SCHEDULING, f"{subject} is waiting for its scheduler")
