"""Finds the causes above gangs and pods: failed writes, queues and pending recreations."""

from collections.abc import Iterator
from datetime import datetime

from grove.api import names
from grove.api.meta import LastError
from grove.insight.causes.cause import Advice, Cause, Evidence, Why, capitalised, short_duration
from grove.insight.snapshot import Snapshot, replica_number
from grove.insight.units import instance_name
from grove.plan.core import conditions, incarnations
from grove.plan.core.conditions import PROGRESSING, Reason
from grove.plan.model.resolved import ResolvedSet
from grove.plan.recovery.termination import pending_recreations, regressed_since
from grove.plan.status.gang import is_partly_placed

_REPORTED = {
    Reason.INVALID_SPEC: "Correct those fields, and apply the set again.",
    Reason.LIMIT_EXCEEDED: "Scale it back.",
    Reason.SCHEDULER_UNAVAILABLE: "The pods are released by themselves once that is done.",
    Reason.TOPOLOGY_LEVEL_MISSING: "Held pods, updates and recovery then go on by themselves.",
}


def of_conditions(snapshot: Snapshot) -> Iterator[Cause]:
    status = snapshot.pcs.status
    condition = status.condition(PROGRESSING)
    for reason, advice in _REPORTED.items():
        if condition and condition.reason == reason:
            yield Cause(Why(reason.value), capitalised(condition.message), [Advice(advice)])
    for type_ in (conditions.LEVELS_UNAVAILABLE, conditions.DOMAINS_UNAVAILABLE):
        if (condition := status.condition(type_)) and condition.status != "False":
            sentence = capitalised(condition.message)
            yield Cause(Why.WEAKER_GUARANTEE, sentence, dedup_key=type_, latent=True)


def of_errors(snapshot: Snapshot) -> Iterator[Cause]:
    """Yields the causes in `lastErrors`, leaving out those that the set repeats from a clique."""
    reported = set()
    for name, clique in snapshot.own_cliques.items():
        for error in clique.status.last_errors[:1]:
            yield _of_error(error)._replace(cliques=[name], noun="clique", gated_only=True)
        reported |= {error.description for error in clique.status.last_errors}
    errors = snapshot.pcs.status.last_errors
    yield from (_of_error(error) for error in errors if error.description not in reported)


def _of_error(error: LastError) -> Cause:
    text, retried = error.description, "Grove tries again within 30 s."
    # The API server refuses with a plain Forbidden, so only its own words show that a quota did.
    if "exceeded quota: " in text or "failed quota: " in text:
        fix = "Raise the quota, or scale in; gated pods count too."
        if "failed quota: " in text:
            fix = "Give every container the requests and limits that the quota counts."
        look = Advice("See what is used:", ("kubectl", "describe", "resourcequota"))
        sentence = f"A quota is in the way: {text}"
        advice = [Advice(f"{fix} {retried}"), look]
        return Cause(Why.QUOTA_EXCEEDED, sentence, advice, dedup_key=fix)
    if error.reason == conditions.TEMPLATE_NOT_FOUND:
        advice = [Advice(f"Create it. {retried}")]
        sentence = f"A claim template is missing: {text}"
        return Cause(Why.CLAIM_TEMPLATE_MISSING, sentence, advice, dedup_key=text)
    advice = [Advice("Remove the obstacle that the message names. Grove keeps trying.")]
    return Cause(Why.WRITE_FAILED, capitalised(text), advice, dedup_key=error.code)


def of_queues(snapshot: Snapshot, evidence: Evidence) -> Iterator[Cause]:
    subsets = snapshot.resolved.accepted.by_scheduler if snapshot.resolved else {}
    cluster_info, made = evidence.cluster_info, evidence.scheduler_objects
    for scheduler, subset in subsets.items():
        backend = evidence.backends.get(scheduler)
        if not (backend and backend.queue_kind and backend.queue_kind in cluster_info.served):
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
            yield Cause(Why.QUEUE_UNUSABLE, sentence, advice, dedup_key=flaw, latent=latent)


def of_recreations(snapshot: Snapshot) -> Iterator[Cause]:
    """Yields the instances that fail while they load, and are recreated each time."""
    for instance, members in sorted(snapshot.members_in.items()):
        if loop := incarnations.describe_crash_loop(members):
            name = instance_name(instance.parent, instance.number)
            text = "The logs go with the pods. Follow all ranks through the next attempt:"
            advice = [Advice(text, ("grove", "logs", name, "--follow"))]
            cliques = [member.metadata.name for member in members]
            sentence, key = f"Instance {name} {loop}", f"recreated {instance.parent}"
            yield Cause(Why.CRASH_LOOP, sentence, advice, cliques, dedup_key=key, noun="instance")


def of_countdowns(snapshot: Snapshot, resolved: ResolvedSet, now: datetime) -> Iterator[Cause]:
    """Yields the pending recreations of gangs, the soonest first."""
    progress = snapshot.pcs.status.condition(PROGRESSING)
    if progress and progress.reason == Reason.TOPOLOGY_LEVEL_MISSING:
        return
    stored = snapshot.pod_gangs_at
    split = [key for key in stored if any(map(is_partly_placed, stored[key]))]
    regressed = [c for c in snapshot.own_cliques.values() if regressed_since(c.status)]
    numbers = {*map(replica_number, regressed), *(key.set_replica.number for key in split)}
    recreations = []
    for number in sorted(n for n in numbers if n is not None):
        keys = (key for key in split if key.set_replica.number == number)
        gangs = [(gang, stored[key]) for key in keys if (gang := snapshot.gang(key))]
        here = [clique for clique in snapshot.cliques_in[number] if regressed_since(clique.status)]
        found = pending_recreations(snapshot.set_replica(resolved, number), here, gangs, now)
        recreations += [(recreation, number) for recreation in found]
    advice = [Advice("Cure the cause before then, or raise spec.template.terminationDelay.")]
    for recreation, number in sorted(recreations, key=lambda entry: entry[0].due):
        subject = f"set replica {names.replica(resolved.name, number)}"
        cliques = [clique.metadata.name for clique in snapshot.cliques_in[number]]
        if location := recreation.group_replica:
            subject = location.subject
            cliques = [location.clique_name(template.name) for template in location.templates]
        due = recreation.due
        when = f"In {short_duration(due - now)}, at {due:%Y-%m-%d %H:%M:%S} UTC,"
        sentence = f"{when} Grove recreates all pods of {subject}, because {recreation.cause}"
        yield Cause(Why.TERMINATION_COUNTDOWN, sentence, advice, cliques, noun="replica")
