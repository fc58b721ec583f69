"""Stops the leader of a group replica that is given up, before the ranks that its requests need.

A Service sends requests to a pod for a moment after its deletion, and the pod then finishes those
that it has. Only groups with extra units do this, since their old units may take their time.
"""

from collections.abc import Iterable
from datetime import datetime

from grove.api import kinds, labels
from grove.api.core import Pod
from grove.api.scalars import LATEST
from grove.plan.core import incarnations
from grove.plan.core.keys import is_leader
from grove.plan.core.writes import Delete, Plan, Update, annotating
from grove.plan.model.health import has_stopped, stops_at
from grove.plan.model.replicas import ReplicaCliques


def pods_in(replica: ReplicaCliques) -> Iterable[Pod]:
    return (pod for clique in replica.cliques for pod in replica.all_pods_of(clique))


def plan_shutdown(replica: ReplicaCliques, now: datetime) -> Plan | None:
    """For a replica that its group no longer wants. None once its cliques may be deleted.

    The replica is first marked for replacement. If a scale-out wants its index again meanwhile,
    all its ranks then start afresh, and no new leader meets the old workers.
    """
    group, pods = replica.location.group, list(pods_in(replica))
    if not (group and replica.location.resolved.may_surge(group)):
        return None
    # A predecessor of the leader may still be terminating.
    leaders = (pod for pod in pods if is_leader(pod) and not pod.finished)
    leader = max(leaders, key=lambda pod: pod.metadata.deletion_timestamp or LATEST, default=None)
    if leader is None or not any(pod.live for pod in pods if pod is not leader):
        return None
    cliques = replica.cliques
    if incarnations.of_last_update(cliques) <= max(map(incarnations.of, cliques)):
        mark = annotating({labels.UPDATE_INCARNATION: str(replica.next_incarnation)})
        return Plan([Update(kinds.CLIQUE, cliques[0].metadata, mark)]) if replica.serves else None
    if not leader.metadata.terminating:
        return Plan([Delete(kinds.POD, leader.metadata)])
    return None if has_stopped(leader, now) else Plan(requeue_at=stops_at(leader))
