"""The room during one round of answers, in which it only shrinks."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from datetime import datetime
from itertools import chain, islice, repeat
from typing import NamedTuple

from grove.plan.placement.ledger import Ledger
from grove.plan.placement.room import Room
from grove.plan.placement.search import Tried, place
from grove.plan.placement.shapes import Amounts, Shape
from grove.plan.placement.shortfall import shortfall
from grove.plan.placement.units import Spot, Unit
from grove.plan.writes import earliest


class Claim(NamedTuple):
    """Room for a pod that is not released yet."""

    node: str
    requests: Amounts
    until: datetime | None = None
    """Set for a mere earmark, which others avoid if they can: its pod is to follow later."""


class Vacancy(NamedTuple):
    """What a lost pod has left, until its successor has room."""

    node: str
    shape: Shape
    until: datetime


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

    def keep(self, vacancies: Iterable[Vacancy]) -> None:
        """Or as much room elsewhere, where another repair has taken one."""
        hosts, elsewhere = self._room.hosts, Counter[Shape]()
        for node, shape, _ in vacancies:
            if node in hosts.positions and self._room.fitting(
                hosts.positions[node], shape.requests
            ):
                self.take(Claim(node, shape.requests))
            else:
                elsewhere[shape._replace(filter=shape.filter._replace(terms=()))] += 1
        for shape, count in elsewhere.items():
            seats = chain.from_iterable(map(repeat, hosts.all, self._room.slots(shape)))
            for host in islice(seats, count):
                self.take(Claim(host.name, shape.requests))

    def find(self, options: Sequence[Unit], tried: Tried) -> dict[str, Spot] | None:
        """Spots for the first option that fits."""
        if options[-1].signature in self._shortfalls:
            return None
        attempts = [(options[0], self._beside_earmarks), *((each, self._room) for each in options)]
        found = (place(unit, room, tried) for unit, room in attempts if room)
        return next(filter(None, found), None)

    def refuse(self, unit: Unit, level_names: Mapping[str, str]) -> str:
        """Returns why. If it will fit once terminating pods are gone, that room is set aside, or
        smaller gangs from further back would take each node as it came free."""
        signature = unit.signature
        if signature not in self._shortfalls:
            self._shortfalls[signature] = shortfall(unit, self._room, level_names, self._unpromised)
        if self.has_departures and signature not in self._hopeless and not self.set_aside([unit]):
            self._hopeless.add(signature)
        return self._shortfalls[signature]

    def set_aside(self, options: Sequence[Unit]) -> bool:
        """Keeps room for the first that fits, now or soon, from the rest of this round."""
        for unit in options:
            if spots := place(unit, self._after_departures or self._room):
                for pod, shape in unit.everything():
                    self.take(Claim(spots[pod].node, shape.requests))
                return True
        return False


def _take(room: Room, node: str, requests: Amounts, count: int = 1) -> None:
    if (position := room.hosts.positions.get(node)) is not None:
        room.take(position, requests, count)
