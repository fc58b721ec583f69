"""The room during one round of answers."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from grove.plan.placement.ledger import Ledger
from grove.plan.placement.room import Room
from grove.plan.placement.search import Tried, place
from grove.plan.placement.shapes import Amounts
from grove.plan.placement.shortfall import shortfall
from grove.plan.placement.units import Spot, Unit
from grove.plan.writes import earliest


class Claim(NamedTuple):
    """Room for a pod that is not released yet."""

    node: str
    requests: Amounts
    until: datetime | None = None
    """Set for a mere earmark, which others avoid if they can: its pod is to follow later."""


class Round:
    def __init__(self, ledger: Ledger, claims: Iterable[Claim], now: datetime) -> None:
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
                _take(self._after_departures, tenant.node, tenant.requests, -1)
        for claim in claims:
            self.take(claim)

    @property
    def has_departures(self) -> bool:
        return self._after_departures is not None

    def take(self, claim: Claim) -> None:
        if claim.until and self._beside_earmarks is None:
            self._beside_earmarks = self._room.copy()
        firm = () if claim.until else (self._room, self._after_departures)
        for room in filter(None, (self._beside_earmarks, *firm)):
            _take(room, claim.node, claim.requests)

    def give_back(self, claim: Claim) -> None:
        for room in filter(None, (self._beside_earmarks, self._room, self._after_departures)):
            _take(room, claim.node, claim.requests, -1)
        self._shortfalls.clear()
        self._hopeless.clear()

    def find(self, options: Sequence[Unit], tried: Tried) -> dict[str, Spot] | None:
        """Spots for the first option that fits."""
        if options[-1].signature in self._shortfalls:
            return None
        attempts = [(options[0], self._beside_earmarks), *((each, self._room) for each in options)]
        found = (place(unit, room, tried) for unit, room in attempts if room)
        return next(filter(None, found), None)

    def explain(self, unit: Unit, level_names: Mapping[str, str]) -> str:
        if unit.signature not in self._shortfalls:
            cause = shortfall(unit, self._room, level_names, self._unpromised)
            self._shortfalls[unit.signature] = cause
        return self._shortfalls[unit.signature]

    def set_aside(self, unit: Unit) -> Collection[str]:
        """Keeps room from the rest of this round, if the unit fits once terminating pods are gone.

        Smaller gangs from further back would take each node as it came free. Returns the pods.
        """
        hopeless = unit.signature in self._hopeless
        spots = None if hopeless else place(unit, self._after_departures or self._room)
        if spots is None:
            self._hopeless.add(unit.signature)
            return ()
        for pod, shape in unit.everything():
            self.take(Claim(spots[pod].node, shape.requests))
        return spots.keys()


def _take(room: Room, node: str, requests: Amounts, count: int = 1) -> None:
    if (position := room.hosts.positions.get(node)) is not None:
        room.take(position, requests, count)
