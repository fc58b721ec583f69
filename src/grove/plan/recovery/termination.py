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
from grove.plan.model.gang import Lineup
from grove.plan.model.location import Place
from grove.plan.model.replicas import Crew, Fleet, Inventory
from grove.plan.model.resolved import Blueprint
from grove.plan.status.clique import clique_status
from grove.plan.status.gang import half_placed_since

_MOST_DOUBLINGS = 4

StoredLineup = tuple[Lineup, Sequence[PodGang]]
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


class Verdict(NamedTuple):
    """A recreation that will take place unless its cause goes."""

    due: datetime
    cause: str
    group_replica: Place | None
    """None for the whole set replica."""
    writes: Callable[[], list[Write]]


def regressed_since(status: PodCliqueStatus) -> datetime | None:
    """Only what once served counts, and only if it has had nodes since it was last recreated."""
    return status.since(BREACHED) if status.was_available and status.established else None


def plan_termination(
    inventory: Inventory,
    regressed: Sequence[PodClique],
    split: Sequence[StoredLineup],
    now: datetime,
) -> Plan:
    """`regressed` and `split` are the cliques and gangs whose stored status may call for it."""
    pending = verdicts_on(inventory, regressed, split, now)
    due = [each for each in pending if each.due <= now]
    due = [each for each in due if each.group_replica is None][:1] or due
    later = earliest(each.due for each in pending if each.due > now)
    return Plan([write for verdict in due for write in verdict.writes()], later)


def verdicts_on(
    inventory: Inventory,
    regressed: Sequence[PodClique],
    split: Sequence[StoredLineup],
    now: datetime,
) -> list[Verdict]:
    if inventory.replica >= inventory.blueprint.replicas:
        return []
    half_placed = {place: fault for each in split for place, fault in _half_placed(*each)}
    suspects = set(filter(None, map(group_replica_of, regressed)))
    breaches = [_breach(inventory.standalone, now)]
    verdicts = []
    for fleet in inventory.fleets:
        name = fleet.group.metadata.name
        crews = {
            r.number: fleet.crew(r.number)
            for r in suspects
            if r.parent == name and r.number < fleet.size
        }
        faults = {index: fault for index, crew in crews.items() if (fault := _breach(crew, now))}
        alone = {index: fault for (group, index), fault in half_placed.items() if group == name}
        if len(faults) > fleet.size - fleet.quorum:
            breaches.append(_group_breach(fleet, list(faults.values())))
        else:
            alone |= {i: late for i, f in faults.items() if (late := _once_fitted(f, [crews[i]]))}
        verdicts += [_of_group_replica(fleet.crew(i), alone[i], now) for i in sorted(alone)]

    breach = min(filter(None, breaches), default=None)
    breach = breach and _once_fitted(breach, inventory.crews(base_only=True))
    whole = [_of_set_replica(inventory, f, now) for f in (breach, half_placed.get(_WHOLE)) if f]
    return [*whole, *verdicts]


def _breach(crew: Crew, now: datetime) -> _Fault | None:
    return min(_breaches(crew, now), default=None)


def _breaches(crew: Crew, now: datetime) -> Iterator[_Fault]:
    blueprint = crew.place.blueprint
    for clique in crew.cliques:
        current = clique.status.incarnation >= crew.incarnation
        since = regressed_since(clique.status) if current else None
        if since and since + blueprint.termination_delay <= now:
            since = regressed_since(
                clique_status(blueprint, clique, crew.all_pods_of(clique), [], now)
            )
        if since:
            yield _Fault(since, f"PodClique {clique.metadata.name} is below minAvailable")


def _group_breach(fleet: Fleet, faults: list[_Fault]) -> _Fault | None:
    """It began when one replica too many broke, or when scaling took the last spare one."""
    since = fleet.group.status.since(BREACHED)
    return sorted(faults)[fleet.size - fleet.quorum].not_before(since) if since else None


def _once_fitted(fault: _Fault, crews: Iterable[Crew]) -> _Fault | None:
    """While one clique has not yet had nodes, the others may fail for that, and would again."""
    for crew in crews:
        times = [clique.status.fitted_at for clique in crew.cliques if clique.spec.replicas]
        if not (crew.complete and all(times)):
            return None
        fault = fault.not_before(*filter(None, times))
    return fault


def _half_placed(lineup: Lineup, gangs: Sequence[PodGang]) -> Iterator[tuple[_Where, _Fault]]:
    """Of a gang that has been whole, only a recreated group replica: the rest may be serving."""
    stored = {gang.metadata.name: gang.status for gang in gangs}
    parts = [(part, stored[part.name]) for part in lineup.parts if part.name in stored]
    was_whole = any(status.placed_incarnation == part.incarnation for part, status in parts)
    for (lagging, status), (placed, other) in itertools.permutations(parts, 2):
        since, scheduler = half_placed_since(status, other), lagging.share.scheduler
        if since is None or lagging.scheduled or not (placed.members and placed.scheduled):
            continue
        fault = _Fault(since, f"{scheduler} has not placed {lagging.name}", scheduler)
        fault = fault.not_before(*(recovery.at for recovery, _ in lineup.recoveries))
        if not was_whole:
            yield _where(lineup.place), fault
            continue
        waiting = {
            _where(m.place) for m in lagging.members if m.recreated and m.scheduled < m.quorum
        }
        holding = {_where(member.place) for member in placed.members}
        yield from ((each, fault) for each in (waiting & holding) - {_WHOLE})


def _where(place: Place) -> _Where:
    return place.group_name, place.group_replica


def _of_set_replica(inventory: Inventory, fault: _Fault, now: datetime) -> Verdict:
    name = names.replica(inventory.blueprint.name, inventory.replica)
    notice = Notice("PodCliqueSetReplicaDelete", f"Recreating set replica {name}: {fault}")
    return _verdict(inventory.blueprint, inventory.leaders, inventory.crews(), fault, notice, now)


def _of_group_replica(crew: Crew, fault: _Fault, now: datetime) -> Verdict:
    notice = crew.notice(str(fault))
    return _verdict(crew.place.blueprint, crew.cliques, [crew], fault, notice, now, crew.place)


def _verdict(
    blueprint: Blueprint,
    leaders: Sequence[Object],
    crews: Iterable[Crew],
    fault: _Fault,
    notice: Notice,
    now: datetime,
    group_replica: Place | None = None,
) -> Verdict:
    delay = blueprint.termination_delay
    repeats = repeats_after(last_recovery(leaders), fault.since, delay + FORGIVEN_AFTER)

    def writes() -> list[Write]:
        recovery = Recovery(
            incarnation=max(crew.next_incarnation for crew in crews),
            at=now,
            suspends=None if group_replica else blueprint.revision.generation_hash,
            repeats=repeats,
            first_scheduler=fault.first_scheduler,
        )
        return [recreation(leader, recovery, notice) for leader in leaders[:1]]

    due = fault.since + delay * 2 ** min(repeats, _MOST_DOUBLINGS)
    return Verdict(due, fault.cause, group_replica, writes)
