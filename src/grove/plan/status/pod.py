"""Why a pod keeps its clique from being complete."""

from grove.api import kueue, labels
from grove.api.core import Pod
from grove.api.podclique import PodClique
from grove.plan.core.conditions import Blocker, Reason
from grove.plan.model.health import (
    continues_a_streak,
    crash_of,
    failing_container,
    scheduler_refusal,
)
from grove.plan.workload import startup


def blocker_of(pod: Pod, clique: PodClique) -> Blocker:
    subject = f"pod {pod.metadata.name}"
    if pod.finished:
        cause = pod.status.reason or pod.status.phase
        message = f"{subject} ended ({cause}) and will be replaced shortly"
        return Blocker(Reason.PODS_FAILING, message)
    if not pod.scheduled:
        blocker = _scheduling_blocker(pod, subject)
        is_passing = blocker.reason in (Reason.WAITING_FOR_GANG, Reason.SCHEDULING)
        return _of_streak(subject) if is_passing and continues_a_streak(pod) else blocker
    if container := failing_container(pod):
        where = f"container {container.name} of {subject}"
        if ending := crash_of(container):
            return Blocker(Reason.PODS_FAILING, f"{where} exited with {ending.exit_code}")
        if waiting := container.state.waiting:
            return Blocker(Reason.PODS_FAILING, f"{where} is in {waiting.reason}")
    if startup.is_waiting(pod):
        message = f"{subject} starts once these are ready: {', '.join(clique.spec.starts_after)}"
        return Blocker(Reason.WAITING_FOR_PARENTS, message)
    if continues_a_streak(pod):
        return _of_streak(subject)
    return Blocker(Reason.PODS_NOT_READY, f"{subject} is not ready")


def crash_loop_blocker(pod: Pod) -> Blocker:
    message = f"pod {pod.metadata.name} keeps crashing, and is ready only because it has no probe"
    return Blocker(Reason.PODS_FAILING, message)


def _of_streak(subject: str) -> Blocker:
    return Blocker(Reason.PODS_FAILING, f"{subject} replaces one that ended soon after starting")


def _scheduling_blocker(pod: Pod, subject: str) -> Blocker:
    gates = ", ".join(kueue.foreign_gates(pod))
    if pod.gated and not gates:
        gang, base = pod.metadata.labels.get(labels.GANG), pod.metadata.labels.get(labels.BASE_GANG)
        example = f", such as for base gang {base}" if base else ""
        message = f"{subject} is gated until gang {gang} has its pods and no holds{example}"
        return Blocker(Reason.WAITING_FOR_GANG, message)
    if gates:
        return Blocker(Reason.SCHEDULING_GATED, f"{subject} is held by scheduling gates: {gates}")
    if (refusal := scheduler_refusal(pod)) is not None:
        return Blocker(Reason.UNSCHEDULABLE, f"{subject} cannot be scheduled: {refusal}")
    return Blocker(Reason.SCHEDULING, f"{subject} is waiting for its scheduler")
