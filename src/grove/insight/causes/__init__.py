"""Finds why a set, or a part of it, is not ready and up to date, for `grove explain`."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from grove.api.core import Pod
from grove.api.meta import Status
from grove.api.podclique import PodClique
from grove.insight.causes import sets
from grove.insight.causes.cause import Advice, Cause, Evidence, Why, capitalised, short_duration
from grove.insight.causes.drains import of_moves
from grove.insight.causes.gangs import of_gang
from grove.insight.causes.nodes import LostNodes
from grove.insight.causes.pods import is_suspect, of_pods
from grove.insight.causes.updates import of_update
from grove.insight.pod_details import MOST_PODS_READ, sample
from grove.insight.progress import LeaseInfo, unreconciled
from grove.insight.snapshot import Snapshot
from grove.plan.core.conditions import PROGRESSING, Reason
from grove.plan.core.grouping import grouped
from grove.plan.core.keys import gang_key_of
from grove.plan.status.gang import is_troubled

_RANKS = {why: rank for rank, why in enumerate(Why)}
_FIND_OPERATOR = ("kubectl", "get", "pods", "-A", "-l", "app.kubernetes.io/name=grove-operator")


@dataclass(frozen=True)
class Selection:
    """The part of a set that was asked about."""

    cliques: Collection[str]
    pod: str | None = None

    def pods_in(self, snapshot: Snapshot) -> list[Pod]:
        cliques = filter(None, map(snapshot.own_cliques.get, self.cliques))
        pods = (pod for clique in cliques for pod in snapshot.pods_of(clique))
        return [pod for pod in pods if self.pod in (None, pod.metadata.name)]


def explain(
    snapshot: Snapshot, evidence: Evidence, now: datetime, selection: Selection | None = None
) -> list[Cause]:
    """Returns the causes, with the root cause first and latent causes last."""
    causes = [
        *_of_set(snapshot, evidence, now, selection),
        *_of_parts(snapshot, evidence, now, selection),
    ]
    causes = _relevant_to(snapshot, selection, causes) if selection else causes
    if all(cause.latent for cause in causes):
        causes += _as_reported(snapshot, selection)[:1]
    reported = [
        first._replace(more=len(others), unread=sum(cause.unread for cause in others))
        for first, *others in grouped(causes, lambda cause: cause.identity).values()
    ]
    return sorted(reported, key=lambda cause: (cause.latent, _RANKS[cause.why], not cause.leads))


def pods_to_read(
    snapshot: Snapshot, evidence: Evidence, now: datetime, selection: Selection | None = None
) -> list[Pod]:
    """Chooses the few pods whose details belong in the evidence, first from the selection."""
    lost, chosen = LostNodes(snapshot, evidence), list[Pod]()
    for suspects in _suspects(_present(snapshot, selection), lost, now, selection):
        bound = (pod for _, pod in suspects if pod.scheduled and pod.live)
        chosen += sample(bound, MOST_PODS_READ - len(chosen))
    return chosen


def _present(snapshot: Snapshot, selection: Selection | None) -> list[tuple[PodClique, Pod]]:
    """The pods that are not terminating, without the siblings of a pod that was asked about."""
    present = list[tuple[PodClique, Pod]]()
    for name in sorted(snapshot.own_cliques, key=lambda name: (len(name), name)):
        clique = snapshot.own_cliques[name]
        only = selection.pod if selection and name in selection.cliques else None
        pods = (pod for pod in snapshot.pods_of(clique) if only in (None, pod.metadata.name))
        present += ((clique, pod) for pod in pods if not pod.metadata.terminating)
    return present


def _suspects(
    present: Sequence[tuple[PodClique, Pod]],
    lost: LostNodes,
    now: datetime,
    selection: Selection | None,
) -> list[list[tuple[PodClique, Pod]]]:
    """The pods that have a cause of their own: those of the selection, and the others."""
    suspects = ((c, pod) for c, pod in present if is_suspect(pod, now) and not lost.has(pod))
    selected = set(selection.cliques if selection else ())
    parts = grouped(suspects, lambda entry: entry[0].metadata.name in selected)
    return [parts[True], parts[False]]


def _of_set(
    snapshot: Snapshot, evidence: Evidence, now: datetime, selection: Selection | None
) -> Iterator[Cause]:
    if evidence.no_operator:
        yield _no_operator(snapshot, evidence.lease, now)
    if snapshot.pcs.metadata.terminating:
        condition = snapshot.pcs.status.condition(PROGRESSING)
        detail = f": {condition.message}" if condition and not unreconciled(snapshot) else ""
        finalizers = ", ".join(snapshot.pcs.metadata.finalizers)
        advice = [Advice(f"It goes once these finalizers are removed: {finalizers}.")]
        yield Cause(Why.DELETING, f"The set is being deleted{detail}", advice)
        return
    yield from sets.of_conditions(snapshot)
    yield from sets.of_errors(snapshot)
    yield from sets.of_queues(snapshot, evidence)
    yield from sets.of_recreations(snapshot)
    if resolved := snapshot.resolved:
        yield from sets.of_countdowns(snapshot, resolved, now)
        yield from of_moves(snapshot)
        selected = selection.pods_in(snapshot) if selection else None
        yield from of_update(snapshot, resolved, now, selected)


def _no_operator(snapshot: Snapshot, lease: LeaseInfo | None, now: datetime) -> Cause:
    text = "Running pods go on, but none is replaced. Look at the operator's:"
    advice = [Advice(text, _FIND_OPERATOR)]
    late = unreconciled(snapshot)
    if lease and lease.holder and now < lease.ends:
        sentence = f"The operator {lease.holder} holds its Lease, but is stuck or busy: {late}"
    elif lease:
        ago = short_duration(now - lease.renewed)
        sentence = f"No operator is running: the Lease {lease.name} was last renewed {ago} ago"
    else:
        sentence = f"No operator is running, or it is far behind: {late}"
        advice.append(Advice("If there is none, install the chart, or run `grove operator`."))
    return Cause(Why.NO_OPERATOR, sentence, advice)


def _of_parts(
    snapshot: Snapshot, evidence: Evidence, now: datetime, selection: Selection | None
) -> Iterator[Cause]:
    present, lost = _present(snapshot, selection), LostNodes(snapshot, evidence)
    yield from lost.causes([pod for _, pod in present])
    for suspects in _suspects(present, lost, now, selection):
        yield from of_pods(snapshot, evidence, now, suspects)
    troubled = [gang_key_of(pod_gang) for pod_gang in snapshot.pod_gangs if is_troubled(pod_gang)]
    for clique in snapshot.own_cliques.values():
        pods = [pod for pod in snapshot.pods_of(clique) if not pod.metadata.terminating]
        if len(pods) < clique.spec.replicas or any(pod.gated for pod in pods):
            troubled.append(gang_key_of(clique))
    for key in sorted(set(filter(None, troubled)), key=lambda k: (k[0], k[1] or ())):
        yield from of_gang(snapshot, key)


def _relevant_to(snapshot: Snapshot, selection: Selection, causes: Sequence[Cause]) -> list[Cause]:
    """Returns the causes that hold up the selection, or anything that it waits for."""
    released = any(pod.metadata.name == selection.pod and not pod.gated for pod in snapshot.pods)
    selected, awaited = set(selection.cliques), set[str]()

    def is_relevant(cause: Cause) -> bool:
        of_siblings = released and cause.gated_only
        direct = not (selected.isdisjoint(cause.cliques) or of_siblings)
        return direct or not cause.cliques or not awaited.isdisjoint(cause.cliques)

    while more := {name for c in filter(is_relevant, causes) for name in c.blockers} - awaited:
        awaited |= more
    return list(filter(is_relevant, causes))


def _as_reported(snapshot: Snapshot, selection: Selection | None) -> list[Cause]:
    """Quotes the Progressing conditions, for when nothing is wrong and the operator is not done."""
    statuses: list[Status] = [snapshot.pcs.status]
    if selection:
        cliques = map(snapshot.own_cliques.get, () if selection.pod else selection.cliques)
        statuses = [clique.status for clique in cliques if clique]
    return [
        Cause(Why.RECONCILING, capitalised(condition.message), [Advice("Wait a moment.")])
        for status in statuses
        if (condition := status.condition(PROGRESSING)) and condition.reason != Reason.COMPLETE
    ]
