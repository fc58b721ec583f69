"""Finds why one pod is not ready. Grove's own scheduling gate is left to `gangs`."""

from collections.abc import Collection
from datetime import datetime, timedelta

from grove.api import kueue, labels
from grove.api.core import ContainerStatus, Pod, StateDetail
from grove.api.podclique import PodClique
from grove.insight.causes.cause import (
    Advice,
    Cause,
    Why,
    classify,
    room_advice,
    room_opening,
    short_duration,
)
from grove.insight.causes.moves import move_advice
from grove.insight.snapshot import Snapshot, replica_number
from grove.plan.core.conditions import count
from grove.plan.model.health import has_lost_its_node, stuck_container
from grove.plan.placement.pod_tree import record_of
from grove.plan.workload import startup

_NO_IMAGE = (
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImageInspectError",
    "ImagePullBackOff",
    "InvalidImageName",
    "RegistryUnavailable",
)
_FROM_THE_TEMPLATE = (Why.IMAGE_PULL, Why.CONTAINER_ERROR, Why.CRASH_LOOP)
_BACKOFF_RESET = timedelta(minutes=10)
"""After this long the kubelet resets a container's crash backoff."""


def of_pod(
    snapshot: Snapshot,
    clique: PodClique,
    pod: Pod,
    claim_templates: Collection[str] | None,
    now: datetime,
) -> Cause | None:
    """`claim_templates` are the names of those in the pod's namespace, or None if unknown."""
    cause: Cause | None
    if pod.scheduled or pod.finished:
        cause = _failure(pod, now) or _with_last_exit(_delay(snapshot, clique, pod), pod, now)
    else:
        cause = _lacking_template(pod, claim_templates) or _unbound(snapshot, clique, pod)
    template = snapshot.resolved.template_of(clique) if snapshot.resolved else None
    if cause and cause.why in _FROM_THE_TEMPLATE and (fix := _update_advice(snapshot, clique, pod)):
        sentence = f"{cause.sentence.rstrip('.')}. Its template is no longer the spec's"
        dedup_key = f"outdated {cause.dedup_key or (template and template.name)}"
        advice = [fix, cause.advice[-1]]
        cause = cause._replace(sentence=sentence, advice=advice, dedup_key=dedup_key)
    return cause and cause._replace(
        cliques=[clique.metadata.name],
        dedup_key=cause.dedup_key or (template.name if template else ""),
        noun="pod",
    )


def _update_advice(snapshot: Snapshot, clique: PodClique, pod: Pod) -> Advice | None:
    """Says how to update the pod, if it is outdated and the update strategy holds it back."""
    resolved = snapshot.resolved
    template = resolved.template_of(clique) if resolved else None
    if resolved is None or template is None or resolved.is_newest(template.name, pod):
        return None
    if not resolved.rolls:
        return Advice("To update it:", ("kubectl", "delete", "pod", pod.metadata.name))
    if resolved.paused:
        return Advice("To update it:", ("grove", "rollout", "resume", snapshot.name))
    if resolved.keeps_old_template(replica_number(clique) or 0):
        return Advice("To update it, lower spec.updateStrategy.partition.")
    return None


def _describe(pod: Pod) -> Advice:
    return Advice("Read its Events:", ("kubectl", "describe", "pod", pod.metadata.name))


def _logs(pod: Pod, container: str | None = None, *flags: str) -> Advice:
    which = ("-c", container) if container else ("--all-containers",)
    return Advice("Read its log:", ("kubectl", "logs", pod.metadata.name, *which, *flags))


def _failure(pod: Pod, now: datetime) -> Cause | None:
    name = pod.metadata.name
    if pod.finished:
        ending = pod.status.reason or pod.status.phase
        sentence = f"Pod {name} has ended ({ending}), and will be replaced shortly"
        return Cause(Why.CRASH_LOOP, sentence, [_logs(pod)])
    if has_lost_its_node(pod):
        node = pod.spec.node_name
        advice = [
            Advice("Look at the node:", ("kubectl", "describe", "node", node)),
            Advice("To replace the pod now:", ("kubectl", "delete", "pod", name, "--wait=false")),
        ]
        sentence = f"Pod {name} is on node {node}, which has stopped reporting"
        return Cause(Why.NODE_LOST, sentence, advice, dedup_key=node)
    stuck = stuck_container(pod)
    if stuck and stuck.state.waiting and stuck.state.waiting.reason != "CrashLoopBackOff":
        return _cannot_start(pod, stuck, stuck.state.waiting)
    if crashed := stuck or next((c for c in pod.containers if _has_just_ended(c, now)), None):
        return _crash(pod, crashed)
    if streak := labels.parse_index(pod.metadata.annotations.get(labels.FAILURE_STREAK)):
        sentence = f"Pod {name} follows {count(streak, 'pod')} that ended soon after starting"
        return Cause(Why.CRASH_LOOP, sentence, [_logs(pod, None, "--follow")])
    return None


def _has_just_ended(container: ContainerStatus, now: datetime) -> bool:
    last = container.last_state.terminated
    lately = last is not None and now - (last.finished_at or now) < _BACKOFF_RESET
    return not container.ready and bool(container.state.terminated or lately)


def _with_last_exit(cause: Cause, pod: Pod, now: datetime) -> Cause:
    """Mentions the last exit, since a container that loads slowly may be in a slow crash loop."""
    for container in (c for c in pod.containers if not c.ready):
        if (last := container.last_state.terminated) and last.finished_at:
            ago, how = short_duration(now - last.finished_at), _ending(container, last)
            return cause._replace(sentence=f"{cause.sentence}; it last ended {ago} ago ({how})")
    return cause


def _ending(container: ContainerStatus, state: StateDetail) -> str:
    restarts = count(container.restart_count, "restart")
    return f"exit code {state.exit_code}{state.reason and ', '}{state.reason}, {restarts}"


def _cannot_start(pod: Pod, container: ContainerStatus, state: StateDetail) -> Cause:
    name, detail = pod.metadata.name, f"({state.reason}){state.message and ': '}{state.message}"
    if state.reason not in _NO_IMAGE:
        sentence = f"Container {container.name} of pod {name} cannot start {detail}"
        return Cause(Why.CONTAINER_ERROR, sentence, [_describe(pod)])
    fix = "Correct the image's name and tag, or the pod's imagePullSecrets."
    if container.name == startup.CONTAINER_NAME:
        fix = "Set startup.image in the operator's configuration, then delete the pod."
    sentence = f"Pod {name} cannot pull image {container.image} {detail}"
    return Cause(Why.IMAGE_PULL, sentence, [Advice(fix), _describe(pod)], dedup_key=container.image)


def _crash(pod: Pod, container: ContainerStatus) -> Cause:
    ending = container.state.terminated or container.last_state.terminated or StateDetail()
    name, how = pod.metadata.name, _ending(container, ending)
    sentence = f"Container {container.name} of pod {name} is in a crash loop ({how})"
    advice = [_logs(pod, container.name, *(() if container.state.terminated else ("--previous",)))]
    if ending.reason == "OOMKilled":
        advice.insert(0, Advice("It ran out of memory: raise its limit."))
    return Cause(Why.CRASH_LOOP, sentence, advice)


def _delay(snapshot: Snapshot, clique: PodClique, pod: Pod) -> Cause:
    name = pod.metadata.name
    if startup.is_waiting(pod):
        known = filter(None, map(snapshot.own_cliques.get, clique.spec.starts_after))
        late = [c.metadata.name for c in known if c.status.ready_replicas < c.spec.quorum]
        parents = late or clique.spec.starts_after
        sentence = f"Pod {name} starts only once its parents are ready: {', '.join(parents)}"
        command = ("grove", "explain", *parents[:1])
        advice = Advice("It goes on by itself then. Ask about them:", command)
        return Cause(Why.WAITING_FOR_PARENTS, sentence, [advice], blockers=parents)
    containers = pod.status.container_statuses
    if unready := next((c for c in containers if c.started and not c.ready), None):
        sentence = f"Container {unready.name} of pod {name} runs, but fails its readiness probe"
        advice = Advice("If it is loading a model, wait.")
        return Cause(Why.NOT_READY, sentence, [advice, _logs(pod, unready.name)])
    sentence = f"Pod {name} is still starting on node {pod.spec.node_name}"
    advice = Advice("Wait: pulling an image or loading a model can take minutes.")
    return Cause(Why.STARTING, sentence, [advice, _describe(pod)])


def _lacking_template(pod: Pod, known: Collection[str] | None) -> Cause | None:
    for claim in pod.spec.resource_claims if known is not None else ():
        if (template := claim.resource_claim_template_name) and template not in (known or ()):
            name = pod.metadata.name
            sentence = f"Pod {name} needs ResourceClaimTemplate {template}, which is missing"
            fix = "Create it in the set's namespace, or correct the name."
            if claim.name == labels.MNNVL_CLAIM:
                fix = "NVIDIA's DRA driver makes it from the ComputeDomain; check that it runs."
            return Cause(Why.CLAIM_TEMPLATE_MISSING, sentence, [Advice(fix)], dedup_key=claim.name)
    return None


def _unbound(snapshot: Snapshot, clique: PodClique, pod: Pod) -> Cause | None:
    name, scheduler = pod.metadata.name, pod.spec.scheduler_name
    if gates := ", ".join(kueue.foreign_gates(pod)):
        sentence = f"Pod {name} is held by a scheduling gate that is not Grove's: {gates}"
        advice = Advice("Look at the controller that is to remove it.")
        return Cause(Why.FOREIGN_GATE, sentence, [advice], dedup_key=gates)
    if pod.gated:
        return None
    condition = pod.condition("PodScheduled")
    if condition and (pod.unschedulable or condition.reason == "SchedulerError"):
        # The part about preemption only repeats the rest, at twice the length.
        message = " ".join(condition.message.split()).partition(" preemption: ")[0]
        message = message.removesuffix(" no new claims to deallocate,")
        why = classify(message, pinned=(pinned := bool(record_of(pod).required)))
        sentence = f"{room_opening(why)} pod {name}; {scheduler} says: {message}"
        confined = why is Why.NO_DOMAIN_FITS or (pinned and why is Why.NO_MATCHING_NODE)
        of_move = move_advice(snapshot, clique) if confined else []
        return Cause(why, sentence, of_move or room_advice(why, snapshot.name))
    advice = Advice(f"If it lasts, check that {scheduler} runs.")
    sentence = f"Pod {name} was released, and {scheduler} has not yet said anything about it"
    return Cause(Why.AWAITING_SCHEDULER, sentence, [advice, _describe(pod)], dedup_key=scheduler)
