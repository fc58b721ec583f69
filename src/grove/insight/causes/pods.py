"""Finds why one pod is not ready. Grove's own scheduling gate is left to `gangs`."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from functools import partial

from grove.api import kueue, labels
from grove.api.core import Pod
from grove.api.podclique import PodClique
from grove.insight.causes import containers
from grove.insight.causes.cause import (
    Advice,
    Cause,
    Evidence,
    Why,
    classify,
    events_advice,
    log_advice,
    room_advice,
    room_opening,
)
from grove.insight.causes.claims import (
    claims_advice,
    of_claims,
    of_provisioning,
    volume_affinity_advice,
)
from grove.insight.causes.moves import move_advice
from grove.insight.causes.preparation import of_preparation
from grove.insight.pod_details import PodDetails, symptom_of
from grove.insight.snapshot import Snapshot, replica_number
from grove.insight.units import instance_name
from grove.plan.core.conditions import count
from grove.plan.core.grouping import grouped
from grove.plan.core.keys import group_replica_of
from grove.plan.model.health import (
    continues_a_streak,
    failure_streak,
    may_crash_again,
    scheduler_refusal,
)
from grove.plan.placement.pod_tree import record_of
from grove.plan.workload import startup

_FROM_THE_TEMPLATE = (Why.IMAGE_PULL, Why.CONTAINER_ERROR, Why.VOLUME_ERROR, Why.CRASH_LOOP)
_MAY_BE_A_PEERS = (Why.CRASH_LOOP, Why.NOT_READY)


def is_suspect(pod: Pod, now: datetime) -> bool:
    restarts = may_crash_again(pod, now) or containers.restarting_container(pod, now)
    return pod.finished or not pod.ready or bool(restarts)


def of_pods(
    snapshot: Snapshot, evidence: Evidence, now: datetime, pods: Sequence[tuple[PodClique, Pod]]
) -> Iterator[Cause]:
    """Pods whose details were not read take the cause on which those of their symptom agree."""
    judge, details = partial(_of_pod, snapshot, evidence, now), evidence.pod_details
    found = ((c, pod, cause) for c, pod in pods if (cause := judge(c, pod, PodDetails())))
    for alike in grouped(found, lambda each: (each[2].identity, symptom_of(each[1]))).values():
        sampled = ((c, pod, details.get(pod.metadata.uid)) for c, pod, _ in alike)
        read = [cause for c, pod, own in sampled if own and (cause := judge(c, pod, own))]
        yield from read
        is_agreed = len({cause.identity for cause in read}) == 1
        for cause in (cause for _, pod, cause in alike if pod.metadata.uid not in details):
            is_refined = is_agreed and cause.identity != read[0].identity
            yield read[0]._replace(cliques=cause.cliques, unread=1) if is_refined else cause


def _of_pod(
    snapshot: Snapshot,
    evidence: Evidence,
    now: datetime,
    clique: PodClique,
    pod: Pod,
    details: PodDetails,
) -> Cause | None:
    cause: Cause | None
    if pod.finished:
        cause = containers.of_end(pod)
    elif pod.ready:
        cause = containers.of_restarts(pod, details, now) or _of_streak(pod, now)
    elif pod.scheduled:
        cause = (
            of_preparation(pod, details, now)
            or containers.of_failure(pod, details, now)
            or _of_streak(pod, now)
            or _of_parents(snapshot, clique, pod)
            or containers.of_delay(pod, details, now)
        )
    else:
        cause = (
            _lacking_template(pod, evidence.claim_templates)
            or of_provisioning(pod, evidence.claim_events, now)
            or _unbound(snapshot, clique, pod)
        )
    if cause and cause.why in _MAY_BE_A_PEERS and not pod.finished:
        cause = cause._replace(advice=[*cause.advice, *_ranks_advice(snapshot, clique, pod, cause)])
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


def _ranks_advice(snapshot: Snapshot, clique: PodClique, pod: Pod, cause: Cause) -> list[Advice]:
    """Points to the logs of the pod's instance, if that has other pods."""
    instance = group_replica_of(clique)
    if instance is None or sum(c.spec.replicas for c in snapshot.members_in[instance]) < 2:
        return []
    reruns = any(c.state.running and c.last_state.terminated for c in pod.status.container_statuses)
    previous = ["--previous"] * (reruns and cause.why is Why.CRASH_LOOP)
    command = ("grove", "logs", instance_name(instance.parent, instance.number), *previous)
    return [Advice("Another rank may have failed first. Read the logs of all:", command)]


def _of_streak(pod: Pod, now: datetime) -> Cause | None:
    streak = failure_streak(pod)
    if not (streak and (may_crash_again(pod, now) if pod.ready else continues_a_streak(pod))):
        return None
    before = f"{count(streak, 'pod')} that ended soon after starting"
    advice = [log_advice(pod, None, "--follow")]
    return Cause(Why.CRASH_LOOP, f"Pod {pod.metadata.name} follows {before}", advice)


def _of_parents(snapshot: Snapshot, clique: PodClique, pod: Pod) -> Cause | None:
    if not startup.is_waiting(pod):
        return None
    known = filter(None, map(snapshot.own_cliques.get, clique.spec.starts_after))
    late = [c.metadata.name for c in known if c.status.ready_replicas < c.spec.quorum]
    name, parents = pod.metadata.name, late or clique.spec.starts_after
    sentence = f"Pod {name} starts only once its parents are ready: {', '.join(parents)}"
    advice = Advice(
        "It goes on by itself then. Ask about them:", ("grove", "explain", *parents[:1])
    )
    return Cause(Why.WAITING_FOR_PARENTS, sentence, [advice], blockers=parents)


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
        advice = [Advice("Look at the controller that is to remove it.")]
        return Cause(Why.FOREIGN_GATE, sentence, advice, dedup_key=gates)
    if pod.gated:
        return None
    if (refusal := scheduler_refusal(pod)) is not None:
        # The part about preemption only repeats the rest, at twice the length.
        message = " ".join(refusal.split()).partition(" preemption: ")[0]
        message = message.removesuffix(" no new claims to deallocate,")
        if cause := of_claims(pod, message):
            return cause
        why = classify(message, pinned=(pinned := bool(record_of(pod).required)))
        sentence = f"{room_opening(why)} pod {name}; {scheduler} says: {message}"
        confined = why is Why.NO_DOMAIN_FITS or (pinned and why is Why.NO_MATCHING_NODE)
        of_move = move_advice(snapshot, clique) if confined else []
        advice = of_move or room_advice(why, snapshot.name)
        return Cause(why, sentence, [*volume_affinity_advice(message), *advice])
    advice = [Advice(f"If it lasts, check that {scheduler} runs."), events_advice(pod)]
    # A scheduler says nothing while it waits for a claim's volume to be provisioned.
    advice += [claims_advice(pod)] if pod.spec.volumes else []
    sentence = f"Pod {name} was released, and {scheduler} has not yet said anything about it"
    return Cause(Why.AWAITING_SCHEDULER, sentence, advice, dedup_key=scheduler)
