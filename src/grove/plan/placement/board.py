"""Shares the free room among the gangs that wait for it.

All of this is derived state. After a restart the gangs ask again, and what was released is in the
ledger; only the memory of timeouts, and of room that was being kept, is lost.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import IntEnum
from typing import NamedTuple

from grove.api.core import Pod
from grove.plan.lineup import GangKey
from grove.plan.placement.ledger import Ledger
from grove.plan.placement.rounds import Claim, Round, Vacancy
from grove.plan.placement.shapes import shape_of
from grove.plan.placement.units import Spot, Unit, pod_id
from grove.plan.writes import earliest

_EARMARKED_FOR = timedelta(minutes=1)
_VACANT_FOR = timedelta(seconds=30)
_KEPT_INFORMED = 16
"""Further back in the line a gang keeps its first answer, or each freed node would cost a status
write for every gang."""


class Tier(IntEnum):
    REPAIR = 0
    DISPLACED = 1
    """Its pods cannot be released yet. It gets no answer, and only keeps room from newcomers."""
    NEWCOMER = 2


class Rank(NamedTuple):
    """The least goes first."""

    tier: Tier
    negated_priority: int
    since: datetime


@dataclass(frozen=True)
class Request:
    squad: str
    """Names the pods within their gang."""
    options: Sequence[Unit]
    """From all that would be good to have room for, down to the least that is of use."""
    ready: frozenset[str]
    """The pods that can be released now."""
    rank: Rank
    level_names: Mapping[str, str]
    optional: bool = False
    """Without room, its pods are released all the same."""


class Answer(NamedTuple):
    spots: Mapping[str, Spot] | None
    shortfall: str = ""


@dataclass
class _Entry:
    gang: GangKey
    request: Request
    answer: Answer | None = None


class _Setback(NamedTuple):
    timed_out_at: datetime | None
    tried: Counter[tuple[str, str | None]]


_NO_SETBACK = _Setback(None, Counter())


class Board:
    def __init__(self) -> None:
        self._entries: dict[GangKey, dict[str, _Entry]] = {}
        self._claims: dict[str, Claim] = {}
        self._vacancies: dict[str, Vacancy] = {}
        self._setbacks: dict[GangKey, _Setback] = {}
        self._room_may_have_grown = False
        self.look_again: datetime | None = None
        """When room that the last round kept for someone lapses."""

    @property
    def may_have_room(self) -> bool:
        """Whether a round could change an answer."""
        return self._room_may_have_grown and bool(self._entries)

    def post(self, gang: GangKey, requests: Sequence[Request]) -> list[Answer | None]:
        """Replaces all that the gang asked before. None stands for no answer yet."""
        old, new = self._entries.pop(gang, {}), {}
        for request in requests:
            same = request.squad in old and old[request.squad].request == request
            new[request.squad] = old.pop(request.squad) if same else _Entry(gang, request)
        for withdrawn in old.values():
            spots = withdrawn.answer.spots if withdrawn.answer else None
            unused = withdrawn.request.ready.intersection(spots or (), self._claims)
            # One that was refused may have had room set aside.
            self._room_may_have_grown |= spots is None or bool(unused)
            for pod in unused:
                del self._claims[pod]
        if new:
            self._entries[gang] = new
        return [entry.answer for entry in new.values()]

    def is_asking(self, gang: GangKey) -> bool:
        return gang in self._entries

    def is_unanswered(self, gang: GangKey) -> bool:
        entries = self._entries.get(gang, {}).values()
        return any(each.answer is None and each.request.ready for each in entries)

    def note_room(self) -> None:
        self._room_may_have_grown = True

    def note_release(self, pod: Pod) -> None:
        """From now on the ledger counts it."""
        self._claims.pop(pod_id(pod), None)
        if self._vacancies.pop(pod_id(pod), None):
            self.note_room()

    def note_loss(self, pod: Pod, now: datetime) -> None:
        """Of a bound pod that is to be replaced. No newcomer must get its room in between."""
        if self._entries:
            vacancy = Vacancy(pod.spec.node_name, shape_of(pod.spec), now + _VACANT_FOR)
            self._vacancies[pod_id(pod)] = vacancy

    def note_setback(
        self, gang: GangKey, tried: Iterable[tuple[str, str]], now: datetime, *, timed_out: bool
    ) -> None:
        """It tries other domains first. If it had its turn, it goes to the back of the line."""
        self.post(gang, [])
        before = self._setbacks.get(gang, _NO_SETBACK)
        at = now if timed_out else before.timed_out_at
        self._setbacks[gang] = _Setback(at, before.tried + Counter(tried))

    def forget(self, gang: GangKey) -> None:
        self.post(gang, [])
        self._setbacks.pop(gang, None)

    def refuse_all(self, cause: str) -> Iterator[GangKey | None]:
        for entry in self._line():
            yield self._answer(entry, Answer({}) if entry.request.optional else Answer(None, cause))

    def round(self, ledger: Ledger, now: datetime) -> Iterator[GangKey | None]:
        """One step for each request, with its gang if there is news. Anything may change between
        steps. A request that does not fit holds up none behind it."""
        line, grown, self._room_may_have_grown = self._line(), self._room_may_have_grown, False
        grown |= self.look_again is not None and self.look_again <= now
        self._vacancies = {pod: each for pod, each in self._vacancies.items() if now < each.until}
        if not any(entry.request.ready for entry in line):
            self.look_again = None
            return
        asking = _pods_of(line)
        self._claims = {
            pod: claim
            for pod, claim in self._claims.items()
            if claim.until is None or (now < claim.until and pod not in asking)
        }
        round_ = Round(ledger, self._claims.values(), now)
        ends = (vacancy.until for vacancy in self._vacancies.values())
        self.look_again = earliest((round_.look_again, *ends))
        newcomers = [each for each in line if self._rank(each).tier is Tier.NEWCOMER]
        for position, entry in enumerate(line):
            if newcomers and entry is newcomers[0]:
                # A gang that has timed out is a newcomer itself, and has no right to its old room.
                vacant = self._vacancies.keys() - self._claims.keys() - _pods_of(newcomers)
                round_.keep(self._vacancies[pod] for pod in sorted(vacant))
            withdrawn = self._entries.get(entry.gang, {}).get(entry.request.squad) is not entry
            if withdrawn or (entry.answer and not (grown or round_.has_departures)):
                continue
            if not entry.request.ready:
                round_.set_aside(entry.request.options)
                yield None
            elif (answer := self._decide(entry, round_, now)).spots is not None:
                yield self._answer(entry, answer)
            else:
                informed = entry.answer is None or position < _KEPT_INFORMED
                yield self._answer(entry, answer) if informed else None

    def _decide(self, entry: _Entry, round_: Round, now: datetime) -> Answer:
        request, setback = entry.request, self._setbacks.get(entry.gang, _NO_SETBACK)
        # After a timeout the minimum goes alone, since its surplus may have taken its room.
        options = request.options[-1:] if setback.timed_out_at else request.options
        spots = round_.find(options, setback.tried)
        if spots is None and not request.optional:
            return Answer(None, round_.refuse(options[-1], request.level_names))
        for pod, shape in options[0].everything():
            if spots and pod in spots:
                until = None if pod in request.ready else now + _EARMARKED_FOR
                self._claims[pod] = claim = Claim(spots[pod].node, shape.requests, until)
                round_.take(claim)
        return Answer(spots or {})

    def _line(self) -> list[_Entry]:
        entries = (entry for each in self._entries.values() for entry in each.values())
        waiting = (each for each in entries if each.answer is None or each.answer.spots is None)
        return sorted(waiting, key=lambda e: (self._rank(e), str(e.gang), e.request.squad))

    def _rank(self, entry: _Entry) -> Rank:
        own, again = entry.request.rank, self._setbacks.get(entry.gang, _NO_SETBACK).timed_out_at
        return own._replace(tier=Tier.NEWCOMER, since=again) if again else own

    def _answer(self, entry: _Entry, answer: Answer) -> GangKey | None:
        before, entry.answer = entry.answer, answer
        return None if before == answer else entry.gang


def _pods_of(entries: Iterable[_Entry]) -> set[str]:
    return {pod for entry in entries for pod, _ in entry.request.options[0].everything()}
