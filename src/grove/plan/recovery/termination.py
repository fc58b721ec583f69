"""Gang termination: recreates what has stayed broken, or half placed, for `terminationDelay`.

Timers are the transition times of stored conditions, so they survive the operator. What a stored
condition claims is checked against the pods, since it may be from before a restart.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from grove.api import names
from grove.api.meta import Object
from grove.api.podclique import PodClique, PodCliqueStatus
from grove.api.podgang import PodGang
from grove.plan.core.conditions import BREACHED
from grove.plan.core.incarnations import (
    FORGIVEN_AFTER,
    Recovery,
    last_recovery,
    recreation,
    repeats_after,
)
from grove.plan.core.keys import group_replica_of
from grove.plan.core.writes import Notice, Plan, Write, earliest
from grove.plan.model.gang import Gang
from grove.plan.model.location import Location
from grove.plan.model.replicas import GroupState, ReplicaCliques, SetReplicaState
from grove.plan.model.resolved import ResolvedSet
from grove.plan.status.clique import clique_status
from grove.plan.status.gang import half_placed_since

_MOST_DOUBLINGS = 4

StoredGang = tuple[Gang, Sequence[PodGang]]
_Where = tuple[str, int]
"""A group, and the index of its replica."""
_WHOLE = ("", 0)


class _Fault(NamedTuple):
    since: datetime
    cause: str
    first_scheduler: str | None = None

    def not_before(self, *times: datetime) -> "_Fault":
        return self._replace(since=max((self.since, *times)))

    def __str__(self) -> str:
        return f"since {self.since:%Y-%m-%dT%H:%M:%SZ}, {self.cause}"


class PendingRecreation(NamedTuple):
    """A recreation that will take place unless its cause goes."""

    due: datetime
    cause: str
    group_replica: Location | None
    """None for the whole set replica."""
    writes: Callable[[], list[Write]]


def regressed_since(status: PodCliqueStatus) -> datetime | None:
    """Only what once served counts, and only if it has had nodes since it was last recreated."""
    return status.since(BREACHED) if status.was_available and status.established else None


def plan_termination(
    set_replica: SetReplicaState,
    regressed: Sequence[PodClique],
    split: Sequence[StoredGang],
    now: datetime,
) -> Plan:
    """`regressed` and `split` are the cliques and gangs whose stored status may call for it."""
    pending = pending_recreations(set_replica, regressed, split, now)
    due = [each for each in pending if each.due <= now]
    due = [each for each in due if each.group_replica is None][:1] or due
    later = earliest(each.due for each in pending if each.due > now)
    return Plan([write for each in due for write in each.writes()], later)


def pending_recreations(
    set_replica: SetReplicaState,
    regressed: Sequence[PodClique],
    split: Sequence[StoredGang],
    now: datetime,
) -> list[PendingRecreation]:
    if set_replica.replica >= set_replica.resolved.replicas:
        return []
    half_placed = {location: fault for each in split for location, fault in _half_placed(*each)}
    suspects = set(filter(None, map(group_replica_of, regressed)))
    breaches = [_breach(set_replica.standalone, now)]
    verdicts = []
    for group_state in set_replica.group_states:
        name = group_state.group.metadata.name
        all_replica_cliques = {
            r.number: group_state.replica_cliques(r.number)
            for r in suspects
            if r.parent == name and r.number < group_state.size
        }
        faults = {
            index: fault
            for index, replica_cliques in all_replica_cliques.items()
            if (fault := _breach(replica_cliques, now))
        }
        alone = {index: fault for (group, index), fault in half_placed.items() if group == name}
        if len(faults) > group_state.size - group_state.quorum:
            breaches.append(_group_breach(group_state, list(faults.values())))
        else:
            alone |= {
                i: late
                for i, f in faults.items()
                if (late := _once_fitted(f, [all_replica_cliques[i]]))
            }
        verdicts += [
            _of_group_replica(group_state.replica_cliques(i), alone[i], now) for i in sorted(alone)
        ]

    breach = min(filter(None, breaches), default=None)
    breach = breach and _once_fitted(breach, set_replica.all_replica_cliques(base_only=True))
    whole = [_of_set_replica(set_replica, f, now) for f in (breach, half_placed.get(_WHOLE)) if f]
    return [*whole, *verdicts]


def _breach(replica_cliques: ReplicaCliques, now: datetime) -> _Fault | None:
    return min(_breaches(replica_cliques, now), default=None)


def _breaches(replica_cliques: ReplicaCliques, now: datetime) -> Iterator[_Fault]:
    resolved = replica_cliques.location.resolved
    for clique in replica_cliques.cliques:
        current = clique.status.incarnation >= replica_cliques.incarnation
        since = regressed_since(clique.status) if current else None
        if since and since + resolved.termination_delay <= now:
            since = regressed_since(
                clique_status(resolved, clique, replica_cliques.all_pods_of(clique), [], now)
            )
        if since:
            yield _Fault(since, f"PodClique {clique.metadata.name} is below minAvailable")


def _group_breach(group_state: GroupState, faults: list[_Fault]) -> _Fault | None:
    """It began when one replica too many broke, or when scaling took the last spare one."""
    since = group_state.group.status.since(BREACHED)
    return (
        sorted(faults)[group_state.size - group_state.quorum].not_before(since) if since else None
    )


def _once_fitted(fault: _Fault, all_replica_cliques: Iterable[ReplicaCliques]) -> _Fault | None:
    """While one clique has not yet had nodes, the others may fail for that, and would again."""
    for replica_cliques in all_replica_cliques:
        times = [
            clique.status.fitted_at for clique in replica_cliques.cliques if clique.spec.replicas
        ]
        if not (replica_cliques.complete and all(times)):
            return None
        fault = fault.not_before(*filter(None, times))
    return fault


def _half_placed(gang: Gang, pod_gangs: Sequence[PodGang]) -> Iterator[tuple[_Where, _Fault]]:
    """Of a gang that has been whole, only a recreated group replica: the rest may be serving."""
    stored = {pod_gang.metadata.name: pod_gang.status for pod_gang in pod_gangs}
    subgangs = [
        (subgang, stored[subgang.name]) for subgang in gang.subgangs if subgang.name in stored
    ]
    was_whole = any(
        status.placed_incarnation == subgang.incarnation for subgang, status in subgangs
    )
    for (lagging, status), (placed, other) in itertools.permutations(subgangs, 2):
        since, scheduler = half_placed_since(status, other), lagging.subset.scheduler
        if since is None or lagging.scheduled or not (placed.members and placed.scheduled):
            continue
        fault = _Fault(since, f"{scheduler} has not placed {lagging.name}", scheduler)
        fault = fault.not_before(*(recovery.at for recovery, _ in gang.recoveries))
        if not was_whole:
            yield _where(gang.location), fault
            continue
        waiting = {
            _where(m.location) for m in lagging.members if m.recreated and m.scheduled < m.quorum
        }
        holding = {_where(member.location) for member in placed.members}
        yield from ((each, fault) for each in (waiting & holding) - {_WHOLE})


def _where(location: Location) -> _Where:
    return location.group_name, location.group_replica


def _of_set_replica(
    set_replica: SetReplicaState, fault: _Fault, now: datetime
) -> PendingRecreation:
    name = names.replica(set_replica.resolved.name, set_replica.replica)
    notice = Notice("PodCliqueSetReplicaDelete", f"Recreating set replica {name}: {fault}")
    return _pending_recreation(
        set_replica.resolved,
        set_replica.leaders,
        set_replica.all_replica_cliques(),
        fault,
        notice,
        now,
    )


def _of_group_replica(
    replica_cliques: ReplicaCliques, fault: _Fault, now: datetime
) -> PendingRecreation:
    notice = replica_cliques.notice(str(fault))
    return _pending_recreation(
        replica_cliques.location.resolved,
        replica_cliques.cliques,
        [replica_cliques],
        fault,
        notice,
        now,
        replica_cliques.location,
    )


def _pending_recreation(
    resolved: ResolvedSet,
    leaders: Sequence[Object],
    all_replica_cliques: Iterable[ReplicaCliques],
    fault: _Fault,
    notice: Notice,
    now: datetime,
    group_replica: Location | None = None,
) -> PendingRecreation:
    delay = resolved.termination_delay
    repeats = repeats_after(last_recovery(leaders), fault.since, delay + FORGIVEN_AFTER)

    def writes() -> list[Write]:
        recovery = Recovery(
            incarnation=max(
                replica_cliques.next_incarnation for replica_cliques in all_replica_cliques
            ),
            at=now,
            suspends=None if group_replica else resolved.revision.generation_hash,
            repeats=repeats,
            first_scheduler=fault.first_scheduler,
        )
        return [recreation(leader, recovery, notice) for leader in leaders[:1]]

    due = fault.since + delay * 2 ** min(repeats, _MOST_DOUBLINGS)
    return PendingRecreation(due, fault.cause, group_replica, writes)
