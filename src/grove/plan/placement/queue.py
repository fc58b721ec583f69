"""Shares the free room among the gangs that wait for it.

All of this is derived state. After a restart the gangs ask again, and what was released is in the
node cache; only the memory of timeouts, and of room that was being kept, is lost."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from grove.api.core import Pod
from grove.api.podgang import Shortfall, ShortfallReason
from grove.plan.core.keys import GangKey, Replica
from grove.plan.core.writes import earliest
from grove.plan.placement.cycle import Cycle, Reservation
from grove.plan.placement.nodes import NodeCache
from grove.plan.placement.pod_tree import pod_id
from grove.plan.placement.requests import Answer, Rank, Request, Tier
from grove.plan.placement.requirements import requests_of

_SOFTLY_RESERVED_FOR = timedelta(minutes=1)
_NOMINATED_FOR = timedelta(seconds=30)
_HEAD_START = timedelta(seconds=5)
_KEPT_INFORMED = 16
"""Further back in the line a gang keeps its first answer, or each freed node would cost a status
write for every gang."""


@dataclass
class _Entry:
    gang: GangKey
    request: Request
    answer: Answer | None = None


class _Backoff(NamedTuple):
    timed_out_at: datetime | None
    tried: Counter[tuple[str, str | None]]


_NO_BACKOFF = _Backoff(None, Counter())


class PlacementQueue:
    def __init__(self, started: datetime) -> None:
        self._started = started
        self._opens: datetime | None = None
        self._asking: dict[Replica, set[GangKey]] = {}
        self._entries: dict[GangKey, dict[str, _Entry]] = {}
        self._reservations: dict[str, Reservation] = {}
        self._nominations: dict[str, tuple[Reservation, datetime]] = {}
        self._backoffs: dict[GangKey, _Backoff] = {}
        self._room_may_have_grown = False
        self.requeue_at: datetime | None = None
        """When room that the last cycle kept for someone lapses."""

    @property
    def may_have_room(self) -> bool:
        """Whether a cycle could change an answer."""
        return self._room_may_have_grown and bool(self._entries)

    def post(self, gang: GangKey, requests: Sequence[Request]) -> list[Answer | None]:
        """Replaces all that the gang asked before. None stands for no answer yet."""
        old, new = self._entries.pop(gang, {}), {}
        for request in requests:
            same = (
                request.placement_group in old and old[request.placement_group].request == request
            )
            new[request.placement_group] = (
                old.pop(request.placement_group) if same else _Entry(gang, request)
            )
        for withdrawn in old.values():
            assignments = withdrawn.answer.assignments if withdrawn.answer else None
            unused = withdrawn.request.ready.intersection(assignments or (), self._reservations)
            # One that was refused may have had room set aside.
            self._room_may_have_grown |= assignments is None or bool(unused)
            for pod in unused:
                del self._reservations[pod]
        asking = self._asking.setdefault(gang.set_replica, set())
        asking.discard(gang)
        if new:
            self._entries[gang] = new
            asking.add(gang)
        if not asking:
            del self._asking[gang.set_replica]
        return [entry.answer for entry in new.values()]

    def gangs_asking(self, replica: Replica) -> Collection[GangKey]:
        return self._asking.get(replica, ())

    def is_unanswered(self, gang: GangKey) -> bool:
        entries = self._entries.get(gang, {}).values()
        return any(each.answer is None and each.request.ready for each in entries)

    def note_room(self) -> None:
        self._room_may_have_grown = True

    def note_release(self, pod: Pod) -> None:
        """From now on the node cache counts it."""
        self._reservations.pop(pod_id(pod), None)
        if self._nominations.pop(pod_id(pod), None):
            self.note_room()

    def note_loss(self, pod: Pod, now: datetime) -> None:
        """Of a bound pod that is to be replaced. Its room is its successor's, for a while."""
        ends = max(now, pod.metadata.deletion_timestamp or now) + _NOMINATED_FOR
        self._nominations[pod_id(pod)] = (
            Reservation(pod.spec.node_name, requests_of(pod.spec)),
            ends,
        )

    def note_timeout(
        self, gang: GangKey, tried: Iterable[tuple[str, str]], now: datetime, *, timed_out: bool
    ) -> None:
        """It tries other domains first. If it had its turn, it goes to the back of the line."""
        self.post(gang, [])
        before = self._backoffs.get(gang, _NO_BACKOFF)
        at = now if timed_out else before.timed_out_at
        self._backoffs[gang] = _Backoff(at, before.tried + Counter(tried))

    def forget(self, gang: GangKey) -> None:
        self.post(gang, [])
        self.forgive(gang)

    def forgive(self, gang: GangKey) -> None:
        self._backoffs.pop(gang, None)

    def refuse_all(self, cause: str) -> Iterator[GangKey | None]:
        for entry in self._line():
            before = entry.answer
            entry.answer = Answer({}) if entry.request.optional else _not_searched(cause)
            yield None if before == entry.answer else entry.gang

    def cycle(self, node_cache: NodeCache, now: datetime) -> Iterator[GangKey | None]:
        """One step for each request, with its gang if there is news. Anything may change between
        steps. A request that does not fit holds up none behind it."""
        grown = self._room_may_have_grown or bool(self.requeue_at and self.requeue_at <= now)
        self._room_may_have_grown, self._opens = False, self._opens or now + _HEAD_START
        everyone = self._line()
        line = [each for each in everyone if now >= self._opens or not self._must_wait(each)]
        self.requeue_at = self._opens if len(line) < len(everyone) else None
        kept = len(self._nominations)
        self._expire(line, now)
        grown |= len(self._nominations) < kept
        if not any(entry.request.ready for entry in line):
            return

        nominations = {pod: reservation for pod, (reservation, _) in self._nominations.items()}
        cycle = Cycle(node_cache, self._reservations, nominations, now)
        ends = (ends for _, ends in self._nominations.values())
        self.requeue_at = earliest((self.requeue_at, cycle.requeue_at, *ends))
        for position, entry in enumerate(line):
            withdrawn = (
                self._entries.get(entry.gang, {}).get(entry.request.placement_group) is not entry
            )
            if withdrawn or (entry.answer and not (grown or cycle.has_departures)):
                continue
            if entry.request.chooses_for_set and self._is_being_chosen(entry.gang):
                self.post(entry.gang, [])
                yield entry.gang
                continue
            try:
                answer = self._decide(entry, cycle, now)
            except Exception as error:  # The gangs of all other sets are in this cycle too.
                answer = _not_searched(f"Grove failed to look for it: {error!r}")
            informed = position < _KEPT_INFORMED or entry.answer is None
            is_news = (
                answer is not None and answer != entry.answer and (informed or not answer.shortfall)
            )
            entry.answer = answer if is_news else entry.answer
            yield entry.gang if is_news else None

    def _must_wait(self, entry: _Entry) -> bool:
        """What broke while the operator was down takes a few passes to get in line."""
        rank = self._rank(entry)
        return rank.tier is Tier.NEWCOMER and rank.since < self._started

    def _expire(self, line: Sequence[_Entry], now: datetime) -> None:
        asking = {pod for entry in line for pod in entry.request.pods}
        self._reservations = {
            pod: reservation
            for pod, reservation in self._reservations.items()
            if reservation.until is None
            or (now < reservation.until and (pod in self._nominations or pod not in asking))
        }
        # A gang that has timed out is a newcomer again, and has no right to its old room.
        forfeited = {p for e in line if self._rank(e).tier is Tier.NEWCOMER for p in e.request.pods}
        self._nominations = {
            pod: (reservation, ends)
            for pod, (reservation, ends) in self._nominations.items()
            if now < ends and pod not in forfeited
        }

    def _is_being_chosen(self, gang: GangKey) -> bool:
        rivals = (self._entries[each].values() for each in self.gangs_asking(gang.set_replica))
        return any(
            e.request.chooses_for_set and e.answer and e.answer.assignments
            for r in rivals
            for e in r
        )

    def _decide(self, entry: _Entry, cycle: Cycle, now: datetime) -> Answer | None:
        request, backoff = entry.request, self._backoffs.get(entry.gang, _NO_BACKOFF)
        # After a timeout the minimum goes alone, since its surplus may have taken its room.
        options = request.options[-1:] if backoff.timed_out_at else request.options
        if not request.ready:
            if not cycle.set_aside(options[0]):
                cycle.set_aside(options[-1])
            return None
        if assignments := cycle.find(options, backoff.tried):
            requirements = dict(options[0].everything())
            for pod, assignment in assignments.items():
                until = None if pod in request.ready else now + _SOFTLY_RESERVED_FOR
                self._reservations[pod] = Reservation(
                    assignment.node, requirements[pod].requests, until
                )
                cycle.reserve(pod, self._reservations[pod])
            return Answer(assignments)
        cause = cycle.explain(options[-1], request.level_names)
        if cycle.has_departures and cycle.set_aside(options[-1]):
            message = f"{cause.message}; terminating pods will make room"
            return Answer(None, Shortfall(reason=cause.reason, message=message))
        return Answer({}) if request.optional else Answer(None, cause)

    def _line(self) -> list[_Entry]:
        entries = (entry for each in self._entries.values() for entry in each.values())
        waiting = (
            each for each in entries if each.answer is None or each.answer.assignments is None
        )
        return sorted(
            waiting, key=lambda e: (self._rank(e), str(e.gang), e.request.placement_group)
        )

    def _rank(self, entry: _Entry) -> Rank:
        own, again = entry.request.rank, self._backoffs.get(entry.gang, _NO_BACKOFF).timed_out_at
        return Rank(Tier.NEWCOMER, own.negated_priority, 0, again) if again else own


def _not_searched(message: str) -> Answer:
    return Answer(None, Shortfall(reason=ShortfallReason.UNKNOWN, message=message))
