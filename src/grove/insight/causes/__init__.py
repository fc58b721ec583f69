"""Why a set, or a part of it, is not ready and current: the root cause, then what follows."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from grove.api.core import Builtin, Pod
from grove.api.meta import Status
from grove.insight.causes import sets
from grove.insight.causes.cause import Advice, Cause, Why, span
from grove.insight.causes.gangs import of_gang
from grove.insight.causes.pods import of_pod
from grove.insight.progress import Term, arrears
from grove.insight.snapshot import Snapshot, grouped
from grove.plan.core.conditions import PROGRESSING, Reason
from grove.plan.core.keys import gang_key_of
from grove.plan.model.backend import Backend
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.status.gang import is_troubled

_RANKS = {why: rank for rank, why in enumerate(Why)}
_FIND_OPERATOR = ("kubectl", "get", "pods", "-A", "-l", "app.kubernetes.io/name=grove-operator")


@dataclass(frozen=True)
class Evidence:
    """What the user could read beyond the set's own objects."""

    backends: Mapping[str, Backend] = field(default_factory=dict)
    cluster_info: ClusterInfo = field(default_factory=ClusterInfo)
    scheduler_objects: Mapping[str, Sequence[Builtin]] = field(default_factory=dict)
    claim_templates: Collection[str] | None = None
    term: Term | None = None
    unattended: bool = False
    """There was reason to doubt the operator, and it gave no sign of life while we waited."""


@dataclass(frozen=True)
class Scope:
    """The part of a set that was asked about."""

    cliques: Collection[str]
    pod: str | None = None

    def pods_in(self, snapshot: Snapshot) -> list[Pod]:
        cliques = filter(None, map(snapshot.own_cliques.get, self.cliques))
        pods = (pod for clique in cliques for pod in snapshot.pods_of(clique))
        return [pod for pod in pods if self.pod in (None, pod.metadata.name)]


def explain(
    snapshot: Snapshot, evidence: Evidence, now: datetime, scope: Scope | None = None
) -> list[Cause]:
    """The root comes first, and what is only latent comes last."""
    causes = [*_of_set(snapshot, evidence, now, scope), *_of_parts(snapshot, evidence, now, scope)]
    causes = _bearing_on(snapshot, scope, causes) if scope else causes
    if all(cause.latent for cause in causes):
        causes += _as_reported(snapshot, scope)[:1]
    alike = grouped(causes, lambda cause: (cause.why, cause.theme))
    told = [first._replace(more=len(others)) for first, *others in alike.values()]
    return sorted(told, key=lambda cause: (cause.latent, _RANKS[cause.why]))


def _of_set(
    snapshot: Snapshot, evidence: Evidence, now: datetime, scope: Scope | None
) -> Iterator[Cause]:
    if evidence.unattended:
        yield _no_operator(snapshot, evidence.term, now)
    if snapshot.pcs.metadata.terminating:
        said = snapshot.pcs.status.condition(PROGRESSING)
        detail = f": {said.message}" if said and not arrears(snapshot) else ""
        finalizers = ", ".join(snapshot.pcs.metadata.finalizers)
        advice = [Advice(f"It goes once these finalizers are removed: {finalizers}.")]
        yield Cause(Why.DELETING, f"The set is being deleted{detail}", advice)
        return
    yield from sets.of_conditions(snapshot)
    yield from sets.of_errors(snapshot)
    yield from sets.of_queues(
        snapshot, evidence.backends, evidence.cluster_info, evidence.scheduler_objects
    )
    if resolved := snapshot.resolved:
        yield from sets.of_countdowns(snapshot, resolved, now)
        yield from sets.of_update(
            snapshot, resolved, now, scope.pods_in(snapshot) if scope else None
        )


def _no_operator(snapshot: Snapshot, term: Term | None, now: datetime) -> Cause:
    advice = [
        Advice("Running pods go on, but none is replaced. Look at the operator's:", _FIND_OPERATOR)
    ]
    late = arrears(snapshot)
    if term and term.holder and now < term.ends:
        sentence = f"The operator {term.holder} holds its Lease, but is stuck or busy: {late}"
    elif term:
        sentence = (
            f"No operator is running: the Lease {term.lease} was last renewed "
            f"{span(now - term.renewed)} ago"
        )
    else:
        sentence = f"No operator is running, or it is far behind: {late}"
        advice.append(Advice("If there is none, install the chart, or run `grove operator`."))
    return Cause(Why.NO_OPERATOR, sentence, advice)


def _of_parts(
    snapshot: Snapshot, evidence: Evidence, now: datetime, scope: Scope | None
) -> Iterator[Cause]:
    troubled = [gang_key_of(pod_gang) for pod_gang in snapshot.pod_gangs if is_troubled(pod_gang)]
    for name in sorted(snapshot.own_cliques, key=lambda name: (len(name), name)):
        clique = snapshot.own_cliques[name]
        pods = [pod for pod in snapshot.pods_of(clique) if not pod.metadata.terminating]
        if len(pods) < clique.spec.replicas or any(pod.gated for pod in pods):
            troubled.append(gang_key_of(clique))
        if scope and scope.pod and name in scope.cliques:
            pods = [pod for pod in pods if pod.metadata.name == scope.pod]
        unready = (pod for pod in pods if pod.finished or not pod.ready)
        yield from filter(
            None, (of_pod(snapshot, clique, p, evidence.claim_templates, now) for p in unready)
        )
    for key in sorted(set(filter(None, troubled)), key=lambda k: (k[0], k[1] or ())):
        yield from of_gang(snapshot, key)


def _bearing_on(snapshot: Snapshot, scope: Scope, causes: Sequence[Cause]) -> list[Cause]:
    """Those that hold up the scope, or anything that it waits for."""
    released = any(pod.metadata.name == scope.pod and not pod.gated for pod in snapshot.pods)
    asked, awaited = set(scope.cliques), set[str]()

    def bears(cause: Cause) -> bool:
        of_siblings = released and cause.keeps_back
        direct = not (asked.isdisjoint(cause.cliques) or of_siblings)
        return direct or not cause.cliques or not awaited.isdisjoint(cause.cliques)

    while more := {name for c in filter(bears, causes) for name in c.blockers} - awaited:
        awaited |= more
    return list(filter(bears, causes))


def _as_reported(snapshot: Snapshot, scope: Scope | None) -> list[Cause]:
    """For the moments in which nothing is wrong, and the operator is just not done."""
    statuses: list[Status] = [snapshot.pcs.status]
    if scope:
        cliques = map(snapshot.own_cliques.get, () if scope.pod else scope.cliques)
        statuses = [clique.status for clique in cliques if clique]
    return [
        Cause(Why.RECONCILING, sets.capitalised(said.message), [Advice("Wait a moment.")])
        for status in statuses
        if (said := status.condition(PROGRESSING)) and said.reason != Reason.COMPLETE
    ]
