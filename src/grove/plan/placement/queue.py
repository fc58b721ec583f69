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
from grove.plan.placement.requirements import usage_of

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


class _Nomination(NamedTuple):
    room: Reservation
    ends: datetime
    moves_with: frozenset[str] = frozenset()
    """Set if the room is the destination of a move: all the pods of that move."""


_NO_BACKOFF = _Backoff(None, Counter())
_STAYS = Answer(None)
"""The answer to a move whose stuck pods have room where they are, or soon will."""


class PlacementQueue:
    def __init__(self, started: datetime) -> None:
        self._started = started
        self._new_gangs_at: datetime | None = None
        self._pending_gangs: dict[Replica, set[GangKey]] = {}
        self._entries: dict[GangKey, dict[str, _Entry]] = {}
        self._reservations: dict[str, Reservation] = {}
        self._nominations: dict[str, _Nomination] = {}
        self._backoffs: dict[GangKey, _Backoff] = {}
        self._room_may_have_grown = self._has_staying_moves = False
        self.requeue_at: datetime | None = None
        """When room that the last cycle kept for a pod is freed."""

    @property
    def may_have_room(self) -> bool:
        """Whether a cycle could change an answer."""
        return self._room_may_have_grown and bool(self._entries)

    def post(
        self, gang: GangKey, requests: Sequence[PlacementRequest], *, moves: bool = False
    ) -> list[Answer | None]:
        """Replaces the gang's requests for `moves`, or else its other ones.

        Returns their answers. None is no answer yet.
        """
        old = self._entries.pop(gang, {})
        new = {name: old.pop(name) for name in list(old) if bool(old[name].request.move) != moves}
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
        return [new[request.name].answer for request in requests]

    def fits_nowhere(self, gang: GangKey, move: PlacementRequest) -> bool:
        """Whether this request for a move was posted, and has room neither here nor elsewhere."""
        entry = self._entries.get(gang, {}).get(move.name)
        answer = entry.answer if entry and entry.request == move else None
        return bool(answer and answer.shortfall and not answer.assignments)

    def pending_gangs(self, replica: Replica) -> Collection[GangKey]:
        return self._pending_gangs.get(replica, ())

    def is_unanswered(self, gang: GangKey) -> bool:
        entries = self._entries.get(gang, {}).values()
        return any(entry.answer is None and entry.request.ready for entry in entries)

    def note_room(self) -> None:
        self._room_may_have_grown = True

    def note_room_taken(self) -> None:
        """Less room changes no answer, except that pods which could stay may now have to move."""
        self._room_may_have_grown |= self._has_staying_moves

    def note_counted(self, pod: Pod) -> None:
        """Drops the pod's reservation and nomination, since the node cache now counts the pod."""
        self._reservations.pop(pod_id(pod), None)
        if self._nominations.pop(pod_id(pod), None):
            self.note_room()

    def nominate(self, pod: Pod, now: datetime) -> None:
        """Keeps the room of a bound pod that is being lost for its replacement, for a while."""
        ends = max(now, pod.metadata.deletion_timestamp or now) + _NOMINATED_FOR
        kept = self._nominations.get(pod_id(pod))
        if not (kept and kept.moves_with and now < kept.ends):
            room = Reservation(pod.spec.node_name, usage_of(pod))
            self._nominations[pod_id(pod)] = _Nomination(room, ends)
        elif kept.ends < ends:  # A move keeps its whole destination until its last pod has gone.
            for other in kept.moves_with & self._nominations.keys():
                self._nominations[other] = self._nominations[other]._replace(ends=ends)

    def note_move(self, move: PlacementRequest, now: datetime) -> None:
        """Keeps the room that was found for a move, for the replacements of its pods."""
        pods = move.ready.intersection(self._reservations)
        for pod in pods:
            self._nominations[pod] = _Nomination(
                self._reservations[pod], now + _NOMINATED_FOR, pods
            )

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
        self._has_staying_moves = any(entry.answer == _STAYS for entry in waiting)
        entries = [entry for entry in waiting if now >= opens or not self._must_wait(entry)]
        self.requeue_at = opens if len(entries) < len(waiting) else None
        kept = len(self._nominations)
        self._expire(entries, now)
        grown |= len(self._nominations) < kept
        if not any(entry.request.ready for entry in entries):
            return

        nominations = {pod: kept.room for pod, kept in self._nominations.items()}
        cycle = Cycle(cache, self._reservations, nominations, now)
        ends = (kept.ends for kept in self._nominations.values())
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
            may_change = (
                position < _MAX_UPDATED_SHORTFALLS or not entry.answer or entry.request.move
            )
            is_news = answer and answer != entry.answer and (may_change or not answer.shortfall)
            entry.answer = answer if is_news else entry.answer
            self._has_staying_moves |= entry.answer == _STAYS
            yield entry.gang if is_news else None

    def _must_wait(self, entry: _Entry) -> bool:
        """After a restart moves and new gangs wait until replacements have been posted."""
        sort_key = self._sort_key(entry)
        return sort_key.tier >= Tier.MOVE and sort_key.since < self._started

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
        self._nominations = {p: kept for p, kept in nominations if now < kept.ends and p not in new}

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
        move, cause = request.move, None
        if move and not (cause := cycle.lasting_shortfall(move.stuck, request.level_names)):
            return _STAYS
        if assignments := cycle.find(options, backoff.failed_domains, move.vacated if move else ()):
            requirements = dict(options[0].all_pods())
            for pod, assignment in assignments.items():
                until = None if pod in request.ready else now + _SOFTLY_RESERVED_FOR
                room = Reservation(assignment.node, requirements[pod].requests, until)
                self._reservations[pod] = room
                cycle.reserve(pod, room)
            return Answer(assignments, cause)
        if move:
            return Answer(None, cause)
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
