"""The room during one round of answers."""

from collections.abc import Hashable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from grove.plan.core.writes import earliest
from grove.plan.placement.nodes import Ledger
from grove.plan.placement.pod_tree import Spot, Unit
from grove.plan.placement.requirements import Amounts
from grove.plan.placement.search import Tried, place, shortfall
from grove.plan.placement.snapshot import Room


class Claim(NamedTuple):
    """Room for a pod that is not released yet."""

    node: str
    requests: Amounts
    until: datetime | None = None
    """Set for a mere earmark, which others avoid if they can: its pod is to follow later."""


class Round:
    def __init__(
        self,
        ledger: Ledger,
        claims: Mapping[str, Claim],
        vacancies: Mapping[str, Claim],
        now: datetime,
    ) -> None:
        """Both are by pod. A vacancy is what its predecessor has left, and open only to it."""
        self._unpromised = ledger.room()
        self._room = self._unpromised.copy()
        patience_ends = ledger.seat_unbound(self._room, now)
        self._beside_earmarks: Room | None = None
        self._after_departures: Room | None = None
        # Many gangs are alike, and what did not fit before will not now.
        self._shortfalls: dict[Hashable, str] = {}
        self._hopeless: set[Hashable] = set()
        leaving = ledger.leaving(now)
        self.look_again = earliest((patience_ends, *(tenant.overdue_at for tenant in leaving)))
        if leaving:
            self._after_departures = self._room.copy()
            for tenant in leaving:
                _take(self._after_departures, Claim(tenant.node, tenant.requests), -1)
        self._vacancies = dict(vacancies)
        for vacancy in vacancies.values():
            self._take(vacancy)
        for pod, claim in claims.items():
            self.claim(pod, claim)

    @property
    def has_departures(self) -> bool:
        return self._after_departures is not None

    def claim(self, pod: str, claim: Claim) -> None:
        """It takes the place of the pod's vacancy. An earmark is then as firm as that was."""
        if vacancy := self._vacancies.pop(pod, None):
            self._take(vacancy, -1)
            if claim.until:
                claim = self._vacancies[pod] = claim._replace(until=None)
        self._take(claim)

    def find(self, options: Sequence[Unit], tried: Tried) -> dict[str, Spot] | None:
        """Spots for the first option that fits."""
        if self._likeness(options[-1]) in self._shortfalls:
            return None
        attempts = [(options[0], self._beside_earmarks), *((each, self._room) for each in options)]
        found = (place(unit, self._open_to(unit, room), tried) for unit, room in attempts if room)
        return next(filter(None, found), None)

    def explain(self, unit: Unit, level_names: Mapping[str, str]) -> str:
        if (likeness := self._likeness(unit)) not in self._shortfalls:
            room = self._open_to(unit, self._room)
            self._shortfalls[likeness] = shortfall(unit, room, level_names, self._unpromised)
        return self._shortfalls[likeness]

    def set_aside(self, unit: Unit) -> bool:
        """Keeps room from the rest of this round, if the unit fits once terminating pods are gone.

        Smaller gangs from further back would take each node as it came free.
        """
        if (likeness := self._likeness(unit)) in self._hopeless:
            return False
        spots = place(unit, self._open_to(unit, self._after_departures or self._room))
        if spots is None:
            self._hopeless.add(likeness)
            return False
        for pod, shape in unit.everything():
            self.claim(pod, Claim(spots[pod].node, shape.requests))
        return True

    def _own_vacancies(self, unit: Unit) -> tuple[Claim, ...]:
        return tuple(self._vacancies[pod] for pod, _ in unit.everything() if pod in self._vacancies)

    def _likeness(self, unit: Unit) -> Hashable:
        return unit.signature, self._own_vacancies(unit)

    def _open_to(self, unit: Unit, room: Room) -> Room:
        if own := self._own_vacancies(unit):
            room = room.copy()
            for vacancy in own:
                _take(room, vacancy, -1)
        return room

    def _take(self, claim: Claim, count: int = 1) -> None:
        if claim.until and self._beside_earmarks is None:
            self._beside_earmarks = self._room.copy()
        firm = () if claim.until else (self._room, self._after_departures)
        for room in filter(None, (self._beside_earmarks, *firm)):
            _take(room, claim, count)


def _take(room: Room, claim: Claim, count: int) -> None:
    if (position := room.hosts.positions.get(claim.node)) is not None:
        room.take(position, claim.requests, count)
