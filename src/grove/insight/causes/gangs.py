"""Finds why Grove keeps a gang's pods gated."""

from collections.abc import Iterator, Mapping, Sequence

from grove.api import kueue
from grove.api.podgang import HoldReason, HoldStatus, PodGang, ShortfallReason
from grove.insight.causes.cause import Advice, Cause, Why, capitalised, room_advice, room_opening
from grove.insight.snapshot import Snapshot
from grove.plan.core.conditions import GANG_DEGRADED, WAITING_FOR_ROOM, count
from grove.plan.core.keys import GangKey
from grove.plan.model.gang import Gang, GangMember, SubGang
from grove.plan.status.gang import PART_HELD_BACK, PARTLY_PLACED

_SHORTFALLS: dict[str, Why] = {
    ShortfallReason.NO_CAPACITY: Why.NO_CAPACITY,
    ShortfallReason.AWAITING_TERMINATION: Why.WAITING_FOR_ROOM,
    ShortfallReason.QUEUED: Why.WAITING_FOR_ROOM,
    ShortfallReason.NO_DOMAIN_FITS: Why.NO_DOMAIN_FITS,
    ShortfallReason.NO_MATCHING_NODE: Why.NO_MATCHING_NODE,
}


def of_gang(snapshot: Snapshot, key: GangKey) -> Iterator[Cause]:
    if (gang := snapshot.gang(key)) is None:
        return
    stored = {pod_gang.metadata.name: pod_gang for pod_gang in snapshot.pod_gangs_at[key]}
    group = gang.location.group if gang.location.scaled else None
    for subgang in gang.subgangs:
        pod_gang = stored.get(subgang.name)
        hold = _hold(snapshot, key, gang, subgang, pod_gang)
        causes = (hold and hold._replace(gated_only=True), _degradation(gang, subgang, pod_gang))
        for cause in filter(None, causes):
            dedup_key = cause.dedup_key or f"{group and group.name} {subgang.subset.scheduler}"
            yield cause._replace(dedup_key=dedup_key, noun="gang")


def _names(members: Sequence[GangMember]) -> list[str]:
    return [member.name for member in members]


def _explain_advice(name: str) -> Advice:
    return Advice("It goes on by itself then. Ask about that:", ("grove", "explain", name))


def _hold(
    snapshot: Snapshot, key: GangKey, gang: Gang, subgang: SubGang, pod_gang: PodGang | None
) -> Cause | None:
    gated = _names([m for m in subgang.members if any(pod.gated for pod in m.pods)])
    missing = _names([m for m in subgang.members if len(m.pods) < m.replicas])
    base = snapshot.gang(GangKey(key.set_replica)) if gang.location.scaled else None
    holds = {hold.reason: hold for hold in pod_gang.status.holds} if pod_gang else {}
    if cause := _reported(holds):
        return cause
    follows = HoldReason.BASE_GANG in holds or (base and not base.placed and (gated or missing))
    if follows and base and not base.scheduled:
        name = base.location.gang_name
        sentence = f"Gang {subgang.name} waits until its base gang, {name}, has nodes"
        advice = [_explain_advice(next(sub.name for sub in base.subgangs if not sub.scheduled))]
        return Cause(Why.WAITING_FOR_BASE_GANG, sentence, advice, gated + missing, base.members)
    if not gated:
        return None
    if pod_gang and (condition := pod_gang.status.condition(WAITING_FOR_ROOM)):
        why, sentence = Why.UNSCHEDULABLE, capitalised(condition.message)
        if shortfall := pod_gang.status.shortfall:  # An older operator writes only the condition.
            why = _SHORTFALLS.get(shortfall.reason, why)
            sentence = f"{room_opening(why)} gang {subgang.name}: {shortfall.message}"
        return Cause(why, sentence, room_advice(why, snapshot.name), gated)
    if short := next((m for m in subgang.members if len(m.pods) < m.quorum), None):
        sentence = (
            f"Gang {subgang.name} is released only when it is whole, and {short.name} has "
            f"{len(short.pods)} of the {count(short.quorum, 'pod')} that it needs"
        )
        advice = [_explain_advice(short.name)]
        return Cause(Why.WAITING_FOR_GANG, sentence, advice, gated, [short.name])
    if other := next((p for p in gang.subgangs if p is not subgang and _lags(p, pod_gang)), None):
        return _behind(other, f"Gang {subgang.name} stays gated until", gated)
    until = f"{subgang.subset.scheduler} has all that it needs to place it"
    if HoldReason.UPDATE_STEP in holds:
        until = "all new pods of the Coherent step exist"
    advice = [Advice("Wait: this takes moments, unless one of the other causes prevents it.")]
    sentence = f"Gang {subgang.name} stays gated until {until}"
    return Cause(Why.WAITING_FOR_GANG, sentence, advice, gated)


def _reported(holds: Mapping[str, HoldStatus]) -> Cause | None:
    """The holds whose own message says all."""
    if hold := holds.get(HoldReason.TOPOLOGY_LEVEL):
        return Cause(Why.WAITING_FOR_GANG, capitalised(hold.message), (), hold.pod_cliques)
    if hold := holds.get(HoldReason.QUOTA):
        look = ("kubectl", "get", f"{kueue.LOCAL_QUEUE.resource},{kueue.WORKLOAD.resource}")
        advice = [Advice("Wait until others give quota back, raise the quota, or scale in:", look)]
        return Cause(Why.WAITING_FOR_QUOTA, capitalised(hold.message), advice, hold.pod_cliques)
    if hold := holds.get(HoldReason.PREDECESSOR):
        text = "Wait: on a node that no longer answers, that takes the pod's grace period."
        sentence = capitalised(hold.message)
        return Cause(Why.WAITING_FOR_PREDECESSOR, sentence, [Advice(text)], hold.pod_cliques)
    if hold := holds.get(HoldReason.VOLUME):
        advice = [Advice("Look at the claims and their Events:", ("kubectl", "describe", "pvc"))]
        return Cause(Why.WAITING_FOR_VOLUME, capitalised(hold.message), advice, hold.pod_cliques)
    return None


def _lags(other: SubGang, pod_gang: PodGang | None) -> bool:
    """Whether `pod_gang` is gated until another scheduler has placed `other`."""
    degraded = pod_gang.status.condition(GANG_DEGRADED) if pod_gang else None
    held_back = degraded is not None and degraded.reason == PART_HELD_BACK
    return not other.scheduled and (held_back or all(pod.gated for pod in other.pods))


def _behind(other: SubGang, opening: str, cliques: list[str]) -> Cause:
    sentence = f"{opening} {other.subset.scheduler} can place its part, {other.name}"
    advice, blockers = [_explain_advice(other.name)], _names(other.members)
    return Cause(Why.WAITING_FOR_OTHER_SCHEDULER, sentence, advice, cliques, blockers)


def _degradation(gang: Gang, subgang: SubGang, pod_gang: PodGang | None) -> Cause | None:
    condition = pod_gang.status.condition(GANG_DEGRADED) if pod_gang else None
    if condition is None or condition.reason == PART_HELD_BACK:
        return None
    if condition.reason != PARTLY_PLACED:
        sentence = f"Gang {subgang.name} may be placed in part: {condition.message}"
        cliques, reason = _names(subgang.members), condition.reason
        return Cause(Why.WEAKER_GUARANTEE, sentence, (), cliques, dedup_key=reason, latent=True)
    placed = next((sub for sub in gang.subgangs if sub.members and sub.scheduled), None)
    if placed is None or subgang.scheduled:
        return None
    opening = f"Gang {placed.name} holds its nodes to no use until"
    return _behind(subgang, opening, _names(placed.members))
