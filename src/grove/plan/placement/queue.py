"""The queue of gangs that wait for room, with their reservations, nominations and backoffs."""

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
from grove.plan.placement.requests import Answer, PlacementRequest, SortKey, Tier
from grove.plan.placement.requirements import requests_of

_SOFTLY_RESERVED_FOR = timedelta(minutes=1)
_NOMINATED_FOR = timedelta(seconds=30)
_NEW_GANG_DELAY = timedelta(seconds=5)
_MAX_UPDATED_SHORTFALLS = 16
"""Gangs further back keep their first shortfall, or a freed node would cost each a status write."""


@dataclass
class _Entry:
    gang: GangKey
    request: PlacementRequest
    answer: Answer | None = None


class _Backoff(NamedTuple):
    timed_out_at: datetime | None
    failed_domains: Counter[tuple[str, str | None]]


_NO_BACKOFF = _Backoff(None, Counter())


class PlacementQueue:
    def __init__(self, started: datetime) -> None:
        self._started = started
        self._new_gangs_at: datetime | None = None
        self._pending_gangs: dict[Replica, set[GangKey]] = {}
        self._entries: dict[GangKey, dict[str, _Entry]] = {}
        self._reservations: dict[str, Reservation] = {}
        self._nominations: dict[str, tuple[Reservation, datetime]] = {}
        self._backoffs: dict[GangKey, _Backoff] = {}
        self._room_may_have_grown = False
        self.requeue_at: datetime | None = None
        """When room that the last cycle kept for a pod is freed."""

    @property
    def may_have_room(self) -> bool:
        """Whether a cycle could change an answer."""
        return self._room_may_have_grown and bool(self._entries)

    def post(self, gang: GangKey, requests: Sequence[PlacementRequest]) -> list[Answer | None]:
        """Replaces the gang's requests, and returns their answers. None is no answer yet."""
        old, new = self._entries.pop(gang, {}), {}
        for request in requests:
            same = request.name in old and old[request.name].request == request
            new[request.name] = old.pop(request.name) if same else _Entry(gang, request)
        for withdrawn in old.values():
            assignments = withdrawn.answer.assignments if withdrawn.answer else None
            unused = withdrawn.request.ready.intersection(assignments or (), self._reservations)
            # A request that did not fit may have had room set aside.
            self._room_may_have_grown |= assignments is None or bool(unused)
            for pod in unused:
                del self._reservations[pod]
        pending = self._pending_gangs.setdefault(gang.set_replica, set())
        pending.discard(gang)
        if new:
            self._entries[gang] = new
            pending.add(gang)
        if not pending:
            del self._pending_gangs[gang.set_replica]
        return [entry.answer for entry in new.values()]

    def pending_gangs(self, replica: Replica) -> Collection[GangKey]:
        return self._pending_gangs.get(replica, ())

    def is_unanswered(self, gang: GangKey) -> bool:
        entries = self._entries.get(gang, {}).values()
        return any(entry.answer is None and entry.request.ready for entry in entries)

    def note_room(self) -> None:
        self._room_may_have_grown = True

    def note_release(self, pod: Pod) -> None:
        """Drops the pod's reservation and nomination, since the node cache now counts the pod."""
        self._reservations.pop(pod_id(pod), None)
        if self._nominations.pop(pod_id(pod), None):
            self.note_room()

    def nominate(self, pod: Pod, now: datetime) -> None:
        """Keeps the room of a bound pod that is being lost for its replacement, for a while."""
        ends = max(now, pod.metadata.deletion_timestamp or now) + _NOMINATED_FOR
        room = Reservation(pod.spec.node_name, requests_of(pod.spec))
        self._nominations[pod_id(pod)] = room, ends

    def note_timeout(
        self, gang: GangKey, domains: Iterable[tuple[str, str]], now: datetime, *, timed_out: bool
    ) -> None:
        """The gang will try `domains` last. If it `timed_out`, it also moves to the back."""
        self.post(gang, [])
        before = self._backoffs.get(gang, _NO_BACKOFF)
        at = now if timed_out else before.timed_out_at
        self._backoffs[gang] = _Backoff(at, before.failed_domains + Counter(domains))

    def forget(self, gang: GangKey) -> None:
        self.post(gang, [])
        self.clear_backoff(gang)

    def clear_backoff(self, gang: GangKey) -> None:
        self._backoffs.pop(gang, None)

    def refuse_all(self, cause: str) -> Iterator[GangKey | None]:
        for entry in self._waiting():
            before = entry.answer
            entry.answer = Answer({}) if entry.request.optional else _not_searched(cause)
            yield None if before == entry.answer else entry.gang

    def cycle(self, cache: NodeCache, now: datetime) -> Iterator[GangKey | None]:
        """Answers the waiting requests in order. One that does not fit holds up none behind it.

        Yields after each, with its gang if the answer is new. Anything may change during a yield.
        """
        grown = self._room_may_have_grown or bool(self.requeue_at and self.requeue_at <= now)
        self._room_may_have_grown = False
        opens = self._new_gangs_at = self._new_gangs_at or now + _NEW_GANG_DELAY
        waiting = self._waiting()
        entries = [entry for entry in waiting if now >= opens or not self._must_wait(entry)]
        self.requeue_at = opens if len(entries) < len(waiting) else None
        kept = len(self._nominations)
        self._expire(entries, now)
        grown |= len(self._nominations) < kept
        if not any(entry.request.ready for entry in entries):
            return

        nominations = {pod: reservation for pod, (reservation, _) in self._nominations.items()}
        cycle = Cycle(cache, self._reservations, nominations, now)
        ends = (ends for _, ends in self._nominations.values())
        self.requeue_at = earliest((self.requeue_at, cycle.requeue_at, *ends))
        for position, entry in enumerate(entries):
            withdrawn = self._entries.get(entry.gang, {}).get(entry.request.name) is not entry
            if withdrawn or (entry.answer and not (grown or cycle.has_terminating_pods)):
                continue
            if entry.request.chooses_for_set and self._is_being_chosen(entry.gang):
                self.post(entry.gang, [])
                yield entry.gang
                continue
            try:
                answer = self._decide(entry, cycle, now)
            except Exception as error:  # The gangs of all other sets are in this cycle too.
                answer = _not_searched(f"Grove failed to look for it: {error!r}")
            may_change = position < _MAX_UPDATED_SHORTFALLS or entry.answer is None
            is_news = answer and answer != entry.answer and (may_change or not answer.shortfall)
            entry.answer = answer if is_news else entry.answer
            yield entry.gang if is_news else None

    def _must_wait(self, entry: _Entry) -> bool:
        """After a restart new gangs wait, since replacements take a few reconciles to be posted."""
        sort_key = self._sort_key(entry)
        return sort_key.tier is Tier.NEW and sort_key.since < self._started

    def _expire(self, entries: Sequence[_Entry], now: datetime) -> None:
        requested = {pod for entry in entries for pod in entry.request.pods}
        self._reservations = {
            pod: room
            for pod, room in self._reservations.items()
            if room.until is None
            or (now < room.until and (pod in self._nominations or pod not in requested))
        }
        # A gang that has timed out counts as new again, and loses its nominations.
        new = {p for e in entries if self._sort_key(e).tier is Tier.NEW for p in e.request.pods}
        nominations = self._nominations.items()
        self._nominations = {p: kept for p, kept in nominations if now < kept[1] and p not in new}

    def _is_being_chosen(self, gang: GangKey) -> bool:
        """Whether another gang has just been given the domain that the set replica shares."""
        gangs = self.pending_gangs(gang.set_replica)
        entries = (entry for other in gangs for entry in self._entries[other].values())
        return any(e.request.chooses_for_set and e.answer and e.answer.assignments for e in entries)

    def _decide(self, entry: _Entry, cycle: Cycle, now: datetime) -> Answer | None:
        request, backoff = entry.request, self._backoffs.get(entry.gang, _NO_BACKOFF)
        # After a timeout the minimum goes alone, since its surplus may have taken its room.
        options = request.options[-1:] if backoff.timed_out_at else request.options
        if not request.ready:
            if not cycle.set_aside(options[0]):
                cycle.set_aside(options[-1])
            return None
        if assignments := cycle.find(options, backoff.failed_domains):
            requirements = dict(options[0].all_pods())
            for pod, assignment in assignments.items():
                until = None if pod in request.ready else now + _SOFTLY_RESERVED_FOR
                room = Reservation(assignment.node, requirements[pod].requests, until)
                self._reservations[pod] = room
                cycle.reserve(pod, room)
            return Answer(assignments)
        cause = cycle.explain(options[-1], request.level_names)
        if cycle.has_terminating_pods and cycle.set_aside(options[-1]):
            message = f"{cause.message}; terminating pods will make room"
            return Answer(None, Shortfall(reason=cause.reason, message=message))
        return Answer({}) if request.optional else Answer(None, cause)

    def _waiting(self) -> list[_Entry]:
        entries = (entry for by_name in self._entries.values() for entry in by_name.values())
        waiting = (e for e in entries if e.answer is None or e.answer.assignments is None)
        return sorted(waiting, key=lambda e: (self._sort_key(e), str(e.gang), e.request.name))

    def _sort_key(self, entry: _Entry) -> SortKey:
        own = entry.request.sort_key
        timed_out_at = self._backoffs.get(entry.gang, _NO_BACKOFF).timed_out_at
        return SortKey(Tier.NEW, own.negated_priority, 0, timed_out_at) if timed_out_at else own


def _not_searched(message: str) -> Answer:
    return Answer(None, Shortfall(reason=ShortfallReason.UNKNOWN, message=message))
