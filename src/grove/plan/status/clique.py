"""The status of a PodClique, from its pods."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from grove.api import labels
from grove.api.core import ContainerStatus, Pod
from grove.api.podclique import PodClique, PodCliqueStatus
from grove.plan.blueprint import Blueprint
from grove.plan.sizes import excess, held_clique
from grove.plan.status import conditions
from grove.plan.status.conditions import Failure, Finding, count
from grove.plan.status.progress import Reason, Wait, progressing

_ORDINARY_CONTAINER_WAITS = ("", "ContainerCreating", "PodInitializing")


def clique_status(
    blueprint: Blueprint,
    clique: PodClique,
    pods: Sequence[Pod],
    failures: Sequence[Failure],
    now: datetime,
    *,
    may_create: bool = True,
) -> PodCliqueStatus:
    past_limit, clique = excess(blueprint, clique), held_clique(blueprint, clique)
    metadata, old, quorum = clique.metadata, clique.status, clique.spec.quorum
    present = sorted((p for p in pods if not p.metadata.terminating), key=lambda p: p.index or 0)
    live = [pod for pod in present if pod.live]
    scheduled = [pod for pod in live if pod.scheduled]
    own_hash = metadata.labels.get(labels.TEMPLATE_HASH)
    updated = sum(pod.template_hash == own_hash for pod in live)
    placed = len(scheduled) >= quorum
    waits = _waits(clique, present, len(live) - updated, may_create=may_create)

    findings = [
        Finding(
            conditions.CLIQUE_SCHEDULED,
            placed,
            "SufficientScheduledPods" if placed else "InsufficientScheduledPods",
            f"{count(len(scheduled), 'pod')} scheduled, {quorum} needed",
        ),
        _breach(scheduled, quorum),
        progressing([past_limit, *waits], failures),
    ]
    status = {
        "observed_generation": metadata.generation,
        "conditions": conditions.revise(old, metadata, now, findings),
        "last_errors": conditions.last_errors(old.last_errors, failures, now),
        "replicas": len(present),
        "ready_replicas": sum(pod.ready for pod in live),
        "scheduled_replicas": len(scheduled),
        "schedule_gated_replicas": sum(bool(pod.spec.scheduling_gates) for pod in live),
        "updated_replicas": updated,
        "accepted_replicas": clique.spec.replicas,
        "established": quorum > 0 and (placed or old.established),
        "hpa_pod_selector": _selector(blueprint, clique),
    }
    if updated == len(live) and own_hash == blueprint.template_hash_of(clique):
        status["current_pod_template_hash"] = own_hash
        status["current_pod_clique_set_generation_hash"] = blueprint.revision.generation_hash
    # An empty clique has its minimum without ever having been scheduled.
    was_placed = old.says(conditions.CLIQUE_SCHEDULED) and old.scheduled_replicas > 0
    if placed and scheduled and not was_placed:
        status["last_scheduled"] = now
    return old.model_copy(update=status)


def _selector(blueprint: Blueprint, clique: PodClique) -> str | None:
    if labels.GROUP in clique.metadata.labels:
        return None  # A member is scaled through its group.
    return labels.selector(labels.of_set(blueprint.name) | {labels.CLIQUE: clique.metadata.name})


def _breach(scheduled: Sequence[Pod], quorum: int) -> Finding:
    """A pod that is still starting counts as healthy: loading a model takes long."""
    if len(scheduled) < quorum:
        message = f"{count(len(scheduled), 'pod')} scheduled, {quorum} needed"
        return Finding(conditions.BREACHED, True, "ScheduledReplicasBelowMinAvailable", message)
    healthy = sum(not _is_unhealthy(pod) for pod in scheduled)
    reason = "InsufficientReadyPods" if healthy < quorum else "SufficientReadyPods"
    message = f"{count(healthy, 'pod')} ready or starting, {quorum} needed"
    return Finding(conditions.BREACHED, healthy < quorum, reason, message)


def _is_unhealthy(pod: Pod) -> bool:
    if pod.ready:
        return False
    main = pod.status.container_statuses
    crashed = any(
        each.last_state.terminated and each.last_state.terminated.exit_code
        for each in _containers(pod)
    )
    # A server has no business ending, whatever its exit code, and might never be restarted.
    ended = any(not c.ready and (c.state.terminated or c.last_state.terminated) for c in main)
    failing_probe = any(each.started and not each.ready for each in main)
    # When a node is lost, only the pod's condition changes; its containers still claim readiness.
    ready = pod.condition("Ready")
    awaits_gates = ready is not None and ready.reason == "ReadinessGatesNotReady"
    node_lost = bool(main) and all(each.ready for each in main) and not awaits_gates
    return crashed or ended or failing_probe or node_lost


def _containers(pod: Pod) -> tuple[ContainerStatus, ...]:
    return pod.status.init_container_statuses + pod.status.container_statuses


def _waits(
    clique: PodClique, present: Sequence[Pod], outdated: int, *, may_create: bool
) -> Iterator[Wait]:
    name, wanted = clique.metadata.name, clique.spec.replicas
    if len(present) < wanted and not may_create:
        base = clique.metadata.labels.get(labels.BASE_GANG)
        message = f"PodClique {name} creates no pods until base gang {base} has its own"
        yield Wait(Reason.WAITING_FOR_GANG, message)
    elif len(present) != wanted:
        yield Wait(Reason.RECONCILING, f"PodClique {name} is scaling to {count(wanted, 'pod')}")
    yield from (_wait_of(pod) for pod in present if pod.finished or not pod.ready)
    if outdated:
        yield Wait(
            Reason.OUTDATED_PODS,
            f"PodClique {name} has {count(outdated, 'pod')} from an earlier template; "
            "delete a pod to update it",
        )


def _wait_of(pod: Pod) -> Wait:
    subject = f"pod {pod.metadata.name}"
    if pod.finished:
        cause = pod.status.reason or pod.status.phase
        return Wait(Reason.PODS_FAILING, f"{subject} ended ({cause}) and will be replaced shortly")
    if not pod.scheduled:
        return _scheduling_wait(pod, subject)
    for container in _containers(pod):
        waiting = container.state.waiting
        if waiting and waiting.reason not in _ORDINARY_CONTAINER_WAITS:
            message = f"container {container.name} of {subject} is in {waiting.reason}"
            return Wait(Reason.PODS_FAILING, message)
    for container in pod.status.container_statuses:
        if ended := container.state.terminated:
            message = f"container {container.name} of {subject} exited with {ended.exit_code}"
            return Wait(Reason.PODS_FAILING, message)
    return Wait(Reason.PODS_NOT_READY, f"{subject} is not ready")


def _scheduling_wait(pod: Pod, subject: str) -> Wait:
    if pod.gated:
        gang, base = pod.metadata.labels.get(labels.GANG), pod.metadata.labels.get(labels.BASE_GANG)
        other = f"base gang {base} is scheduled" if base else "its scheduler is ready for this one"
        message = f"{subject} is gated until gang {gang} has its pods and {other}"
        return Wait(Reason.WAITING_FOR_GANG, message)
    if pod.spec.scheduling_gates:
        gates = ", ".join(gate.name for gate in pod.spec.scheduling_gates)
        return Wait(Reason.SCHEDULING_GATED, f"{subject} is held by scheduling gates: {gates}")
    verdict = pod.condition("PodScheduled")
    if verdict and verdict.reason in ("Unschedulable", "SchedulerError"):
        return Wait(Reason.UNSCHEDULABLE, f"{subject} cannot be scheduled: {verdict.message}")
    return Wait(Reason.SCHEDULING, f"{subject} is waiting for its scheduler")
