"""What holds a set up above its gangs and pods: refusals, pending recreations and updates."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from grove.api import names
from grove.api.core import Builtin, Pod
from grove.api.meta import LastError
from grove.insight.causes.cause import Advice, Cause, Why, span
from grove.insight.snapshot import Snapshot, replica_number
from grove.plan.core.conditions import (
    DOMAINS_UNAVAILABLE,
    LEVELS_UNAVAILABLE,
    PROGRESSING,
    TEMPLATE_NOT_FOUND,
    UPDATING,
    Reason,
    count,
)
from grove.plan.model.backend import Backend
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.model.resolved import ResolvedSet
from grove.plan.recovery.termination import pending_recreations, regressed_since
from grove.plan.rollout import is_running
from grove.plan.rollout.components import Component, components
from grove.plan.status.gang import is_partly_placed

_REPORTED = {
    Reason.INVALID_SPEC: "Correct those fields, and apply the set again.",
    Reason.LIMIT_EXCEEDED: "Scale it back.",
    Reason.SCHEDULER_UNAVAILABLE: "The pods are released by themselves once that is done.",
}


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def of_conditions(snapshot: Snapshot) -> Iterator[Cause]:
    status = snapshot.pcs.status
    said = status.condition(PROGRESSING)
    for reason, advice in _REPORTED.items():
        if said and said.reason == reason:
            yield Cause(Why(reason.value), capitalised(said.message), [Advice(advice)])
    for type_ in (LEVELS_UNAVAILABLE, DOMAINS_UNAVAILABLE):
        if (said := status.condition(type_)) and said.status != "False":
            yield Cause(Why.WEAKER_GUARANTEE, capitalised(said.message), theme=type_, latent=True)


def of_errors(snapshot: Snapshot) -> Iterator[Cause]:
    """The set repeats those of its cliques."""
    told = set()
    for name, clique in snapshot.own_cliques.items():
        for error in clique.status.last_errors[:1]:
            yield _refusal(error)._replace(cliques=[name], noun="clique", keeps_back=True)
        told |= {error.description for error in clique.status.last_errors}
    yield from (_refusal(e) for e in snapshot.pcs.status.last_errors if e.description not in told)


def _refusal(error: LastError) -> Cause:
    text, retried = error.description, "Grove tries again within 30 s."
    # The API server refuses with a plain Forbidden, so only its own words show that a quota did.
    if "exceeded quota: " in text or "failed quota: " in text:
        cure = "Raise the quota, or scale in; gated pods count too."
        if "failed quota: " in text:
            cure = "Give every container the requests and limits that the quota counts."
        look = Advice("See what is used:", ("kubectl", "describe", "resourcequota"))
        sentence = f"A quota is in the way: {text}"
        return Cause(Why.QUOTA_EXCEEDED, sentence, [Advice(f"{cure} {retried}"), look], theme=cure)
    if error.reason == TEMPLATE_NOT_FOUND:
        advice = [Advice(f"Create it. {retried}")]
        sentence = f"A claim template is missing: {text}"
        return Cause(Why.CLAIM_TEMPLATE_MISSING, sentence, advice, theme=text)
    advice = [Advice("Remove the obstacle that the message names. Grove keeps trying.")]
    return Cause(Why.WRITE_FAILED, capitalised(text), advice, theme=error.code)


def of_queues(
    snapshot: Snapshot,
    backends: Mapping[str, Backend],
    cluster_info: ClusterInfo,
    made: Mapping[str, Sequence[Builtin]],
) -> Iterator[Cause]:
    """`made` are the set's objects for each scheduler."""
    subsets = snapshot.resolved.accepted.subsets if snapshot.resolved else {}
    for scheduler, subset in subsets.items():
        backend = backends.get(scheduler)
        if (
            backend is None
            or backend.queue_kind is None
            or backend.queue_kind not in cluster_info.served
        ):
            continue
        pods = (pod for pod in snapshot.pods if pod.spec.scheduler_name == scheduler)
        waiting = any(pod.live and not pod.scheduled for pod in pods)
        advice = [
            Advice("Create or mend that queue; gangs may not move if the set names another."),
            Advice("See the queues:", ("kubectl", "get", backend.queue_kind.resource)),
        ]
        for flaw in backend.queue_flaws(subset, made.get(scheduler, ()), cluster_info):
            sentence = f"{capitalised(flaw)}, so {scheduler} places no new pod of this set"
            latent = not (waiting or snapshot.pcs.status.last_errors)
            yield Cause(Why.QUEUE_UNUSABLE, sentence, advice, theme=flaw, latent=latent)


def of_countdowns(snapshot: Snapshot, resolved: ResolvedSet, now: datetime) -> Iterator[Cause]:
    """The soonest comes first."""
    split = [
        key
        for key, pod_gangs in snapshot.pod_gangs_at.items()
        if any(map(is_partly_placed, pod_gangs))
    ]
    regressed = [c for c in snapshot.own_cliques.values() if regressed_since(c.status)]
    numbers = {*map(replica_number, regressed), *(key.set_replica.number for key in split)}
    verdicts = []
    for number in sorted(each for each in numbers if each is not None):
        keys = (key for key in split if key.set_replica.number == number)
        gangs = [(each, snapshot.pod_gangs_at[k]) for k in keys if (each := snapshot.gang(k))]
        here = [clique for clique in snapshot.cliques_in[number] if regressed_since(clique.status)]
        found = pending_recreations(snapshot.set_replica(resolved, number), here, gangs, now)
        verdicts += [(verdict, number) for verdict in found]
    advice = [Advice("Cure the cause before then, or raise spec.template.terminationDelay.")]
    for verdict, number in sorted(verdicts, key=lambda entry: entry[0].due):
        subject = f"set replica {names.replica(resolved.name, number)}"
        cliques = [clique.metadata.name for clique in snapshot.cliques_in[number]]
        if place := verdict.group_replica:
            subject = f"replica {place.group_replica} of {place.group_name}"
            cliques = [place.clique_name(each.name) for each in place.templates]
        when = f"In {span(verdict.due - now)}, at {verdict.due:%Y-%m-%d %H:%M:%S} UTC,"
        sentence = f"{when} Grove recreates all pods of {subject}, because {verdict.cause}"
        yield Cause(Why.TERMINATION_COUNTDOWN, sentence, advice, cliques, noun="replica")


def of_update(
    snapshot: Snapshot, resolved: ResolvedSet, now: datetime, asked: Sequence[Pod] | None
) -> Iterator[Cause]:
    """`asked` are the pods of the part that was asked about, if any was."""
    name, update = snapshot.name, f"The update to revision {snapshot.history[0].revision}"
    outdated = list(snapshot.outdated_pods())
    uids = {pod.metadata.uid for pod in asked or ()}
    theirs = [pod for pod in outdated if pod.metadata.uid in uids]
    if asked and not theirs and all(pod.ready for pod in asked):
        return
    left = f"{count(len(outdated), 'pod')} still on an earlier one"
    follow = Advice("Follow it:", ("grove", "rollout", "status", name))
    if resolved.paused:
        resume = [Advice("To go on:", ("grove", "rollout", "resume", name))]
        sentence = f"{update} is paused, with {left}"
        if not outdated:
            sentence = "Updates are paused, so the next edit will replace no pod"
        yield Cause(Why.ROLLOUT_PAUSED, sentence, resume, latent=not outdated)
    elif resolved.updating_replica is not None and is_running(resolved, resolved.updating_replica):
        set_replica = snapshot.set_replica(resolved, resolved.updating_replica)
        stalls = filter(
            None, (_stall(name, each, now) for each in components(set_replica, {}, now))
        )
        if stall := next(stalls, None):
            yield stall._replace(sentence=f"{update} has stalled, with {left}: {stall.sentence}")
        else:
            yield Cause(Why.UPDATING, f"{update} is under way, with {left}", [follow])
    elif outdated and not resolved.rolls:
        delete = ("kubectl", "delete", "pod", (theirs or outdated)[0].metadata.name)
        sentence = f"{update} waits for you, since the strategy is OnDelete, with {left}"
        yield Cause(Why.OUTDATED_PODS, sentence, [Advice("Delete each, as in:", delete)])
    elif outdated and resolved.partition:
        advice = [Advice("Lower spec.updateStrategy.partition to go on.")]
        yield Cause(Why.OUTDATED_PODS, f"{update} ends at its partition, with {left}", advice)


def _stall(set_name: str, component: Component, now: datetime) -> Cause | None:
    name, progress = component.template.name, component.status.update_progress
    advice = [Advice("To go back:", ("grove", "rollout", "undo", set_name))]
    unplaced = sum(unit.never_placed for unit in component.units)
    if not component.opened:
        return None
    if unplaced >= component.params.max_unavailable and component.still_serving:
        text = (
            f"{name} has {count(unplaced, component.noun)} without nodes, which uses up its budget"
        )
        advice.insert(0, Advice("Scale it in, or raise its rollingUpdate.maxUnavailable."))
    elif component.status.says(UPDATING, "Unknown") and progress and progress.last_progressed_at:
        idle = span(now - progress.last_progressed_at)
        text = f"{name} has made no progress for {idle}, which is past its progressDeadline"
    elif any(unit.in_trouble and unit.scheduled for unit in component.updated):
        text = f"the new pods of {name} do not come up"
    else:
        return None
    return Cause(Why.ROLLOUT_STALLED, text, advice)
