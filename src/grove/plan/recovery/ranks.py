"""RecreateOnPodFailure: recreates a group replica as soon as one of its ranks is gone.

Once the replica is available, its ready pods are written down in a roster. Comparing with that
finds a loss at any later time, even one that was made good while the operator was down.
"""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

from grove.api import kinds, labels
from grove.api.base import Model
from grove.api.core import Pod
from grove.api.podclique import PodClique
from grove.api.podcliqueset import GroupTemplate, RecoveryPolicy
from grove.plan.core.incarnations import (
    FORGIVEN_AFTER,
    Recovery,
    last_recovery,
    recreation,
    repeats_after,
    stored,
)
from grove.plan.core.writes import Plan, Update, annotating
from grove.plan.model.replicas import ReplicaCliques

PodNamed = Callable[[str], Pod | None]

_FIRST_PAUSE, _LONGEST_PAUSE = timedelta(seconds=10), timedelta(minutes=5)


class _Rank(Model):
    index: int
    restarts: int


class _Ranks(Model):
    generation: int
    """The clique's. If it has risen, a pod may have been scaled away."""
    pods: dict[str, _Rank]


class _Roster(Model):
    incarnation: int
    cliques: dict[str, _Ranks]


def watches_ranks(group: GroupTemplate | None) -> bool:
    return group is not None and group.recovery_policy is RecoveryPolicy.ON_POD_FAILURE


def plan_ranks(replica_cliques: ReplicaCliques, pod_named: PodNamed, now: datetime) -> Plan:
    """Pods are looked up by name, since one that has lost its clique or its owner still runs."""
    if not replica_cliques.cliques:
        return Plan()
    leader = replica_cliques.cliques[0]
    if not watches_ranks(replica_cliques.location.group):
        # Or turning the policy on again would avenge old losses.
        left = labels.ROSTER in leader.metadata.annotations
        return _recording(replica_cliques, None) if left else Plan()

    roster = stored(_Roster, leader, labels.ROSTER)
    if roster is None or roster.incarnation != replica_cliques.incarnation:
        roster = None
    elif cause := next(_failures(replica_cliques, roster, pod_named), None):
        return _recreating(replica_cliques, cause, now)
    present = _roster(replica_cliques, roster)
    return Plan() if present in (None, roster) else _recording(replica_cliques, present)


def _failures(
    replica_cliques: ReplicaCliques, roster: _Roster, pod_named: PodNamed
) -> Iterator[str]:
    cliques = {clique.metadata.name: clique for clique in replica_cliques.cliques}
    for name, ranks in roster.cliques.items():
        clique = cliques.get(name)
        for pod_name, rank in ranks.pods.items():
            pod = pod_named(pod_name)
            if pod is None or pod.metadata.terminating:
                if not (clique and _may_be_scaled_away(clique, ranks, rank)):
                    yield f"pod {pod_name} was lost"
            elif pod.finished or _restarts(pod) > rank.restarts:
                yield f"a container of pod {pod_name} ended"


def _may_be_scaled_away(clique: PodClique, ranks: _Ranks, rank: _Rank) -> bool:
    """After two changes, the size in between is not known."""
    changes = clique.metadata.generation - ranks.generation
    return changes > 1 or (changes == 1 and rank.index >= clique.spec.replicas)


def _restarts(pod: Pod) -> int:
    """A main container that has ended counts already, and may never be restarted."""
    ended = sum(each.state.terminated is not None for each in pod.status.container_statuses)
    return ended + sum(each.restart_count for each in pod.containers)


def _roster(replica_cliques: ReplicaCliques, old: _Roster | None) -> _Roster | None:
    """None until the replica is available. A pod that is on it stays, ready or not."""
    known = {name for ranks in old.cliques.values() for name in ranks.pods} if old else set()
    cliques = {}
    for clique_state in replica_cliques.clique_states:
        metadata = clique_state.clique.metadata
        pods = [
            p
            for p in replica_cliques.pods_of(clique_state)
            if p.live and (p.ready or p.metadata.name in known)
        ]
        if old is None and (
            len(pods) < clique_state.clique.spec.quorum or not replica_cliques.complete
        ):
            return None
        ranks = {p.metadata.name: _Rank(index=p.index or 0, restarts=_restarts(p)) for p in pods}
        cliques[metadata.name] = _Ranks(generation=metadata.generation, pods=ranks)
    return _Roster(incarnation=replica_cliques.incarnation, cliques=cliques)


def _recording(replica_cliques: ReplicaCliques, roster: _Roster | None) -> Plan:
    patch = annotating({labels.ROSTER: roster and roster.model_dump_json()})
    return Plan([Update(kinds.CLIQUE, replica_cliques.cliques[0].metadata, patch)])


def _recreating(replica_cliques: ReplicaCliques, cause: str, now: datetime) -> Plan:
    last = last_recovery(replica_cliques.cliques)
    repeats = repeats_after(last, now, FORGIVEN_AFTER)
    if last and repeats:
        due = last.at + min(_FIRST_PAUSE * 2 ** min(last.repeats, 8), _LONGEST_PAUSE)
        if now < due:
            return Plan(requeue_at=due)
    recovery = Recovery(incarnation=replica_cliques.next_incarnation, at=now, repeats=repeats)
    return Plan([recreation(replica_cliques.cliques[0], recovery, replica_cliques.notice(cause))])
