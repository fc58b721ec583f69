"""Makes node autoscalers add the nodes that a held gang lacks.

Cluster Autoscaler and Karpenter act on pods whose condition PodScheduled has the reason
Unschedulable, whatever their gates. A gang scheduler writes that on the pods of a gang that does
not fit, and so does Grove. No pod is bound, and the autoscaler needs no setting.

Autoscalers also keep every node that such a pod would fit on. If they supply only a part of a gang,
Grove takes the reason back until the next full hour, so that they can remove those nodes. All gangs
ask again at the same time, or they would keep the nodes for each other.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from grove.api import kinds
from grove.api.base import Manifest
from grove.api.core import HELD_FOR_ROOM, Pod
from grove.plan.core.writes import Delete, Plan, Update, Write, earliest
from grove.plan.placement import narrowing
from grove.plan.placement.narrowing import IdleRoom
from grove.plan.placement.pod_tree import PodTree, Term, narrowing_of, pod_id

_NODE_PROVISION_TIME = timedelta(minutes=15)
"""How long Cluster Autoscaler waits for a node. It is also more than it needs to remove one."""
_NARROW_AFTER = timedelta(minutes=1)
"""Nodes of one scale-up arrive one by one, and may get their topology labels a little later."""
_HOUR = timedelta(hours=1)
_PAUSED = "Grove keeps the pod gated, and asks for the nodes of its gang again at the full hour"
_NOT_ASKING = "Grove keeps the pod gated"


class Need(NamedTuple):
    """The minimum of a request that lacks room."""

    tree: PodTree
    idle: IdleRoom


def ask_for_nodes(
    pods: Iterable[Pod], needs: Sequence[Need], waiting_since: datetime, now: datetime
) -> Plan:
    """`pods` are all of a gang's. Those that are in no need ask for no node."""
    gated = {pod_id(pod): pod for pod in pods if pod.gated}
    needed = {pod for need in needs for pod, _ in need.tree.all_pods()}
    others = (pod for name, pod in gated.items() if name not in needed)
    writes: list[Write] = [
        _saying(pod, _NOT_ASKING, now) for pod in others if _since(pod, HELD_FOR_ROOM)
    ]
    whole = (need for need in needs if all(pod in gated for pod, _ in need.tree.all_pods()))
    plans = [
        _ask(need, {p: gated[p] for p, _ in need.tree.all_pods()}, waiting_since, now)
        for need in whole
    ]
    writes += (write for plan in plans for write in plan.writes)
    return Plan(writes, earliest(plan.requeue_at for plan in plans))


def _ask(need: Need, by_id: Mapping[str, Pod], waiting_since: datetime, now: datetime) -> Plan:
    pods, idle = list(by_id.values()), need.idle
    joins = narrowing.wanted_terms(need.tree, by_id, (), 0)
    if misdirected := [pod for pod, terms in joins if _terms(pod, "In") - set(terms)]:
        return Plan(_recreated(misdirected))

    asked_at = earliest(_since(pod, HELD_FOR_ROOM) for pod in pods) or now
    grown_at = max(asked_at, min(now, idle.newest or asked_at))
    paused_at = earliest(_since(p, _PAUSED) for p in pods)
    is_over = now >= grown_at + _NODE_PROVISION_TIME
    if paused_at is None and is_over and idle.newest:
        paused_at = now
    if paused_at and now < (
        ends := (paused_at + _NODE_PROVISION_TIME).replace(minute=0, second=0) + _HOUR
    ):
        return Plan(list(_all_saying(pods, _PAUSED, paused_at)), ends)
    if (paused_at or is_over) and (excluding := [pod for pod in pods if _terms(pod, "NotIn")]):
        return Plan(_recreated(excluding))

    # An autoscaler must not see a pod before it has the domains that it must join.
    domains = idle.domains if now >= grown_at + _NARROW_AFTER else ()
    turn = max(0, (asked_at - waiting_since + _HOUR - _NODE_PROVISION_TIME) // _HOUR)
    wanted = narrowing.wanted_terms(need.tree, by_id, domains, turn)
    writes = list(filter(None, (narrowing.narrow(pod, terms) for pod, terms in wanted)))
    times = (grown_at + wait for wait in (_NARROW_AFTER, _NODE_PROVISION_TIME))
    requeue_at = earliest(time for time in times if now < time)
    return Plan(writes or list(_all_saying(pods, HELD_FOR_ROOM, asked_at)), requeue_at)


def _terms(pod: Pod, operator: str) -> set[Term]:
    return {term for term in narrowing_of(pod).terms if term.operator == operator}


def _recreated(pods: Iterable[Pod]) -> list[Write]:
    """Affinity cannot be taken off a pod."""
    return [Delete(kinds.POD, pod.metadata, if_unchanged=True) for pod in pods]


def _since(pod: Pod, message: str) -> datetime | None:
    verdict = pod.condition("PodScheduled")
    return verdict.last_transition_time if verdict and verdict.message == message else None


def _all_saying(pods: Iterable[Pod], message: str, since: datetime) -> Iterator[Update]:
    return (_saying(pod, message, since) for pod in pods if not _since(pod, message))


def _saying(pod: Pod, message: str, since: datetime) -> Update:
    reason = "Unschedulable" if message == HELD_FOR_ROOM else "SchedulingGated"
    found = (c for c in pod.status.conditions if c.type != "PodScheduled")
    conditions = [
        _condition(c.type, c.status, c.reason, c.message, c.last_transition_time) for c in found
    ]
    conditions.append(_condition("PodScheduled", "False", reason, message, since))
    patch = {"status": {"conditions": conditions}}
    return Update(kinds.POD, pod.metadata, patch, subresource="status")


def _condition(
    type_: str, status: str, reason: str, message: str, since: datetime | None
) -> Manifest:
    time = since and f"{since:%Y-%m-%dT%H:%M:%SZ}"
    return {
        "type": type_,
        "status": status,
        "reason": reason,
        "message": message,
        "lastTransitionTime": time,
    }
