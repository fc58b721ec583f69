"""Gang termination: recreates a replica that stays broken or half placed for `terminationDelay`.

Timers are the transition times of stored conditions, so they survive a restart of the operator. A
stored condition is checked against the pods before it is acted on, since it may be out of date."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from grove.api import names
from grove.api.meta import Object
from grove.api.podclique import PodClique, PodCliqueStatus
from grove.api.podgang import PodGang
from grove.plan.core import incarnations
from grove.plan.core.conditions import BREACHED
from grove.plan.core.incarnations import Recovery
from grove.plan.core.keys import group_replica_of
from grove.plan.core.writes import Notice, Plan, Write, earliest
from grove.plan.model.gang import Gang
from grove.plan.model.location import Location
from grove.plan.model.lost_levels import lacks_level
from grove.plan.model.replicas import GroupState, ReplicaCliques, SetReplicaState
from grove.plan.model.resolved import ResolvedSet
from grove.plan.status.clique import clique_status
from grove.plan.status.gang import half_placed_since

_MOST_DOUBLINGS = 4

StoredGang = tuple[Gang, Sequence[PodGang]]
_Where = tuple[str, int]
"""A group's name, and the index of its replica."""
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
    """When a breach began, if the clique once served and has had nodes since its recreation."""
    return status.since(BREACHED) if status.was_available and status.established else None


def plan_termination(
    set_replica: SetReplicaState,
    regressed: Sequence[PodClique],
    split: Sequence[StoredGang],
    now: datetime,
) -> Plan:
    """Recreates what is due. `regressed` and `split` are the suspects, by their stored status."""
    recreations = pending_recreations(set_replica, regressed, split, now)
    due = [r for r in recreations if r.due <= now]
    # Recreating the set replica recreates all its group replicas too.
    due = [r for r in due if r.group_replica is None][:1] or due
    later = earliest(r.due for r in recreations if r.due > now)
    return Plan([write for r in due for write in r.writes()], later)


def pending_recreations(
    set_replica: SetReplicaState,
    regressed: Sequence[PodClique],
    split: Sequence[StoredGang],
    now: datetime,
) -> list[PendingRecreation]:
    """The recreations that are due or will be, those of the whole set replica first.

    Nothing is recreated whose new pods would stay gated for lack of a topology level.
    """
    if set_replica.replica not in set_replica.resolved.indices:
        return []
    half_placed = {where: fault for gang in split for where, fault in _half_placed(*gang)}
    suspects = set(filter(None, map(group_replica_of, regressed)))
    breaches = [_breach(set_replica.standalone, now)]
    pending = []
    for group in set_replica.group_states:
        name = group.group.metadata.name
        indices = (r.number for r in suspects if r.parent == name and r.number in group.indices)
        replicas = {index: group.replica_cliques(index) for index in indices}
        faults = {i: fault for i, replica in replicas.items() if (fault := _breach(replica, now))}
        alone = {index: fault for (parent, index), fault in half_placed.items() if parent == name}
        # Broken replicas are recreated alone, unless the group is left below its quorum.
        if len(faults) > group.size - group.quorum:
            breaches.append(_group_breach(group, list(faults.values())))
        else:
            dated = ((i, _once_all_placed(fault, [replicas[i]])) for i, fault in faults.items())
            alone |= {index: fault for index, fault in dated if fault}
        for index in () if lacks_level(set_replica.resolved, group.template) else sorted(alone):
            pending.append(_of_group_replica(group.replica_cliques(index), alone[index], now))

    breach = min(filter(None, breaches), default=None)
    breach = breach and _once_all_placed(breach, set_replica.all_replica_cliques(base_only=True))
    causes = () if set_replica.resolved.lost_levels else (breach, half_placed.get(_WHOLE))
    whole = [_of_set_replica(set_replica, fault, now) for fault in causes if fault]
    return [*whole, *pending]


def _breach(replica: ReplicaCliques, now: datetime) -> _Fault | None:
    resolved, faults = replica.location.resolved, []
    for clique in replica.cliques:
        current = clique.status.incarnation >= replica.incarnation
        since = regressed_since(clique.status) if current else None
        if since and since + resolved.termination_delay <= now:
            status = clique_status(resolved, clique, replica.all_pods_of(clique), [], now)
            since = regressed_since(status)
        if since:
            faults.append(_Fault(since, f"PodClique {clique.metadata.name} is below minAvailable"))
    return min(faults, default=None)


def _group_breach(group: GroupState, faults: list[_Fault]) -> _Fault | None:
    """A group's breach began when one replica too many broke, or a scale-in took the last spare."""
    since = group.group.status.since(BREACHED)
    return sorted(faults)[group.size - group.quorum].not_before(since) if since else None


def _once_all_placed(fault: _Fault, replicas: Iterable[ReplicaCliques]) -> _Fault | None:
    """Dates a fault from when every clique has had nodes. Until then, recreation cannot help.

    The other cliques may be failing for want of the unplaced one, and would fail again.
    """
    for replica in replicas:
        times = [clique.status.fitted_at for clique in replica.cliques if clique.spec.replicas]
        if not (replica.complete and all(times)):
            return None
        fault = fault.not_before(*filter(None, times))
    return fault


def _half_placed(gang: Gang, pod_gangs: Sequence[PodGang]) -> Iterator[tuple[_Where, _Fault]]:
    """Finds what one scheduler has placed and another has not.

    In a gang that has been whole, only a recreated group replica counts: the rest may be serving.
    """
    stored = {pod_gang.metadata.name: pod_gang.status for pod_gang in pod_gangs}
    subgangs = [(s, stored[s.name]) for s in gang.subgangs if s.name in stored]
    was_whole = any(status.placed_incarnation == s.incarnation for s, status in subgangs)
    for (lagging, status), (placed, other) in itertools.permutations(subgangs, 2):
        since, scheduler = half_placed_since(status, other), lagging.subset.scheduler
        if since is None or lagging.scheduled or not (placed.members and placed.scheduled):
            continue
        fault = _Fault(since, f"{scheduler} has not placed {lagging.name}", scheduler)
        fault = fault.not_before(*(recovery.at for recovery, _ in gang.recoveries))
        if not was_whole:
            yield _where(gang.location), fault
            continue
        recreated = (member for member in lagging.members if member.recreated)
        waiting = {_where(m.location) for m in recreated if m.bound_pods < m.quorum}
        holding = {_where(member.location) for member in placed.members}
        yield from ((where, fault) for where in (waiting & holding) - {_WHOLE})


def _where(location: Location) -> _Where:
    return location.group_name, location.group_replica


def _of_set_replica(
    set_replica: SetReplicaState, fault: _Fault, now: datetime
) -> PendingRecreation:
    name = names.replica(set_replica.resolved.name, set_replica.replica)
    notice = Notice("PodCliqueSetReplicaDelete", f"Recreating set replica {name}: {fault}")
    resolved, replicas = set_replica.resolved, set_replica.all_replica_cliques()
    return _pending(resolved, set_replica.children, replicas, fault, notice, now)


def _of_group_replica(replica: ReplicaCliques, fault: _Fault, now: datetime) -> PendingRecreation:
    location, notice = replica.location, replica.notice(str(fault))
    return _pending(location.resolved, replica.cliques, [replica], fault, notice, now, location)


def _pending(
    resolved: ResolvedSet,
    objects: Sequence[Object],
    replicas: Iterable[ReplicaCliques],
    fault: _Fault,
    notice: Notice,
    now: datetime,
    group_replica: Location | None = None,
) -> PendingRecreation:
    delay = resolved.termination_delay
    window = delay + incarnations.BACKOFF_RESETS_AFTER
    repeats = incarnations.repeats_after(incarnations.last_recovery(objects), fault.since, window)

    def writes() -> list[Write]:
        recovery = Recovery(
            incarnation=max(replica.next_incarnation for replica in replicas),
            at=now,
            suspends=None if group_replica else resolved.revision.generation_hash,
            repeats=repeats,
            first_scheduler=fault.first_scheduler,
        )
        return [incarnations.recreation(obj, recovery, notice) for obj in objects[:1]]

    due = fault.since + delay * 2 ** min(repeats, _MOST_DOUBLINGS)
    return PendingRecreation(due, fault.cause, group_replica, writes)
