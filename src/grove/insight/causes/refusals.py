"""What the operator, the API server or a scheduler's queue will not accept."""

from collections.abc import Iterator, Mapping, Sequence

from grove.api import kinds
from grove.api.core import Builtin
from grove.api.meta import LastError
from grove.insight.causes.cause import Advice, Cause, Why
from grove.insight.snapshot import Snapshot
from grove.plan.backend import Backend
from grove.plan.facts import Facts
from grove.plan.status.conditions import DOMAINS_UNAVAILABLE, LEVELS_UNAVAILABLE, PROGRESSING
from grove.plan.status.progress import Reason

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
    if "exceeded quota: " in text or "failed quota: " in text:
        cure = "Raise the quota, or scale in; gated pods count too."
        if "failed quota: " in text:
            cure = "Give every container the requests and limits that the quota counts."
        look = Advice("See what is used:", ("kubectl", "describe", "resourcequota"))
        sentence = f"A quota is in the way: {text}"
        return Cause(Why.QUOTA_EXCEEDED, sentence, [Advice(f"{cure} {retried}"), look], theme=cure)
    if kinds.CLAIM_TEMPLATE.kind in text and "not found" in text:
        advice = [Advice(f"Create it. {retried}")]
        sentence = f"A claim template is missing: {text}"
        return Cause(Why.CLAIM_TEMPLATE_MISSING, sentence, advice, theme=text)
    advice = [Advice("Remove the obstacle that the message names. Grove keeps trying.")]
    return Cause(Why.WRITE_FAILED, capitalised(text), advice, theme=error.code)


def of_queues(
    snapshot: Snapshot,
    backends: Mapping[str, Backend],
    facts: Facts,
    made: Mapping[str, Sequence[Builtin]],
) -> Iterator[Cause]:
    """`made` are the set's objects for each scheduler."""
    shares = snapshot.blueprint.intent.shares if snapshot.blueprint else {}
    for scheduler, share in shares.items():
        backend = backends.get(scheduler)
        if backend is None or backend.queue_kind is None or backend.queue_kind not in facts.served:
            continue
        pods = (pod for pod in snapshot.pods if pod.spec.scheduler_name == scheduler)
        waiting = any(pod.live and not pod.scheduled for pod in pods)
        advice = [
            Advice("Create or mend that queue; gangs may not move if the set names another."),
            Advice("See the queues:", ("kubectl", "get", backend.queue_kind.resource)),
        ]
        for flaw in backend.queue_flaws(share, made.get(scheduler, ()), facts):
            sentence = f"{capitalised(flaw)}, so {scheduler} places no new pod of this set"
            latent = not (waiting or snapshot.pcs.status.last_errors)
            yield Cause(Why.QUEUE_UNUSABLE, sentence, advice, theme=flaw, latent=latent)
