"""Gang termination: recreates what has stayed broken, or half placed, for `terminationDelay`.

Timers are the transition times of stored conditions, so they survive the operator. What a stored
condition claims is checked against the pods, since it may be from before a restart.
"""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from grove.api import names
from grove.api.meta import Object
from grove.api.podclique import PodClique, PodCliqueStatus
from grove.api.podgang import PodGang
from grove.plan.inventory import Crew, Inventory
from grove.plan.lineup import Lineup
from grove.plan.recovery.record import (
    FORGIVEN_AFTER,
    Recovery,
    last_recovery,
    recreation,
    repeats_after,
)
from grove.plan.status.clique import clique_status
from grove.plan.status.conditions import BREACHED
from grove.plan.status.gang import half_placed_since
from grove.plan.writes import Notice, Plan, Write, earliest

_MOST_DOUBLINGS = 4

StoredLineup = tuple[Lineup, Sequence[PodGang]]


class _Fault(NamedTuple):
    since: datetime
    cause: str
    first_scheduler: str | None = None

    def __str__(self) -> str:
        return f"since {self.since:%Y-%m-%dT%H:%M:%SZ}, {self.cause}"


class _Verdict(NamedTuple):
    due: datetime
    write: Callable[[], Write]


def regressed_since(status: PodCliqueStatus) -> datetime | None:
    """Only what once served counts, and only if it has had nodes since it was last recreated."""
    breach = status.condition(BREACHED) if status.was_available and status.established else None
    return breach.last_transition_time if breach and breach.status == "True" else None


def plan_termination(inventory: Inventory, split: Sequence[StoredLineup], now: datetime) -> Plan:
    """`split` are the replica's gangs that say that they are partly placed."""
    if inventory.replica >= inventory.blueprint.replicas:
        return Plan()
    half_placed = {
        lineup.place.gang: fault for lineup, gangs in split if (fault := _half(lineup, gangs))
    }
    breaches = [_breach(inventory.standalone, now)]
    alone: dict[Crew, _Fault] = {}
    for template, _, crews in inventory.fleets:
        broken = [(crew, fault) for crew in crews if (fault := _breach(crew, now))]
        spare = len(crews) - min(len(crews), template.min_available)
        if len(broken) > spare:  # The group fell below its minimum when one too many broke.
            breaches.append(sorted(fault for _, fault in broken)[spare])
        else:
            alone |= {crew: fault for crew, fault in broken if _has_fitted(crew)}
        for crew in crews[template.min_available :] if half_placed else ():
            if fault := half_placed.get(crew.place.gang):
                alone.setdefault(crew, fault)

    fitted = all(_has_fitted(crew) for crew in inventory.crews if not crew.place.scaled)
    faults = [*(breaches if fitted else ()), half_placed.get(inventory.standalone.place.gang)]
    whole = [_of_set_replica(inventory, fault, now) for fault in faults if fault]
    for verdict in whole:
        if verdict.due <= now:
            return Plan([verdict.write()])
    verdicts = [
        _of_group_replica(crew, fault, now) for crew, fault in alone.items() if crew.cliques
    ]
    return Plan(
        [verdict.write() for verdict in verdicts if verdict.due <= now],
        earliest(verdict.due for verdict in (*whole, *verdicts) if verdict.due > now),
    )


def _breach(crew: Crew, now: datetime) -> _Fault | None:
    return min(_breaches(crew, now), default=None)


def _breaches(crew: Crew, now: datetime) -> Iterator[_Fault]:
    for clique in crew.cliques:
        if regressed_since(clique.status) and clique.status.incarnation >= crew.incarnation:
            status = clique_status(crew.place.blueprint, clique, crew.all_pods_of(clique), [], now)
            if since := regressed_since(status):
                yield _Fault(since, f"PodClique {clique.metadata.name} is below minAvailable")


def _has_fitted(crew: Crew) -> bool:
    """If one of its cliques has never had nodes, the others fail for that, and would again."""
    return crew.complete and all(map(_needs_no_more_room, crew.cliques))


def _needs_no_more_room(clique: PodClique) -> bool:
    return not clique.spec.replicas or bool(clique.status.last_scheduled)


def _half(lineup: Lineup, gangs: Sequence[PodGang]) -> _Fault | None:
    """Never of a gang that has been whole: that one serves, or is breached."""
    stored = {gang.metadata.name: gang.status for gang in gangs}
    parts = [(part, stored[part.name]) for part in lineup.parts if part.name in stored]
    if any(status.placed_incarnation == part.incarnation for part, status in parts):
        return None
    for lagging, status in parts:
        for placed, other in parts:
            if placed.members and placed.scheduled and not lagging.scheduled:
                since, scheduler = half_placed_since(status, other), lagging.share.scheduler
                if since is not None:
                    since = max(since, lineup.recovery.at) if lineup.recovery else since
                    return _Fault(since, f"{scheduler} has not placed {lagging.name}", scheduler)
    return None


def _of_set_replica(inventory: Inventory, fault: _Fault, now: datetime) -> _Verdict:
    name = names.replica(inventory.blueprint.name, inventory.replica)
    notice = Notice("PodCliqueSetReplicaDelete", f"Recreating set replica {name}: {fault}")
    return _verdict(inventory.leaders, inventory.crews, fault, notice, now)


def _of_group_replica(crew: Crew, fault: _Fault, now: datetime) -> _Verdict:
    return _verdict(crew.cliques, [crew], fault, crew.notice(str(fault)), now)


def _verdict(
    leaders: Sequence[Object], crews: Sequence[Crew], fault: _Fault, notice: Notice, now: datetime
) -> _Verdict:
    delay = crews[0].place.blueprint.termination_delay
    repeats = repeats_after(last_recovery(leaders), fault.since, delay + FORGIVEN_AFTER)

    def write() -> Write:
        recovery = Recovery(
            incarnation=max(crew.next_incarnation for crew in crews),
            at=now,
            repeats=repeats,
            first_scheduler=fault.first_scheduler,
        )
        return recreation(leaders[0], recovery, notice)

    return _Verdict(fault.since + delay * 2 ** min(repeats, _MOST_DOUBLINGS), write)
