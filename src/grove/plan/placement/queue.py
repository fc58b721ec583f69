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
from grove.plan.placement.answers import STAYS, Answers, Decision, Past
from grove.plan.placement.cycle import Cycle, Job
from grove.plan.placement.node_cache import NodeCache
from grove.plan.placement.nodes import Reservation
from grove.plan.placement.pod_tree import pod_id
from grove.plan.placement.preemption import PreemptionPlan, Protections
from grove.plan.placement.requests import Answer, PlacementRequest, SortKey, Tier
from grove.plan.placement.requirements import usage_of
from grove.plan.placement.starvation import HeadOfLine

_NOMINATED_FOR = timedelta(seconds=30)
_NEW_GANG_DELAY = timedelta(seconds=5)
_PREEMPTION_BACKOFF, _MAX_DOUBLINGS = timedelta(minutes=10), 5
"""A gang that timed out may be one that the scheduler never binds, whatever is evicted for it."""
_SKIPPED_PER_STEP = 256
_RETRY = timedelta(seconds=1)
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
    timeouts: int = 0

    @property
    def preempts_at(self) -> datetime | None:
        doublings = min(max(0, self.timeouts - 1), _MAX_DOUBLINGS)
        return self.timed_out_at and self.timed_out_at + _PREEMPTION_BACKOFF * (1 << doublings)


@dataclass
class Preempting:
    """A cycle's order to begin a preemption."""

    gang: GangKey
    request: PlacementRequest
    plan: PreemptionPlan
    is_done: bool = False
    """The placement reconcile sets this once it has carried the order out."""


class _Nomination(NamedTuple):
    room: Reservation
    ends: datetime
    moves_with: frozenset[str] = frozenset()
    """Set if the room is the destination of a move: all the pods of that move."""


_LACKS = (ShortfallReason.NO_CAPACITY, ShortfallReason.NO_DOMAIN_FITS)
_NO_BACKOFF = _Backoff(None, Counter())


class PlacementQueue:
    def __init__(self, started: datetime) -> None:
        self._started = started
        self._new_gangs_at: datetime | None = None
        self._pending_gangs: dict[Replica, set[GangKey]] = {}
        self._entries: dict[GangKey, dict[str, _Entry]] = {}
        self._reservations: dict[str, Reservation] = {}
        self._nominations: dict[str, _Nomination] = {}
        self._backoffs: dict[GangKey, _Backoff] = {}
        self._line = HeadOfLine()
        self._gated_priority: int | None = None
        self._room_may_have_grown = self._has_staying_moves = self._has_queued = False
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

    def note_gated_at_start(self, pods: Iterable[Pod]) -> None:
        """Room may have been made or kept for these before a restart, so others wait for them."""
        # Timestamps are in whole seconds, so a pod of the start's own second may be older than it.
        earlier = (pod for pod in pods if pod.metadata.creation_timestamp <= self._started)
        self._gated_priority = max((pod.spec.priority for pod in earlier), default=None)

    def note_room(self) -> None:
        self._room_may_have_grown = True

    def note_room_taken(self) -> None:
        """Less room changes no answer, except that pods which could stay may now have to move."""
        self._room_may_have_grown |= self._has_staying_moves

    def note_counted(self, pod: Pod) -> None:
        """Drops the pod's reservation and nomination, since the node cache now counts the pod."""
        was_awaited = self._reservations.pop(pod_id(pod), None) and self._has_queued
        if self._nominations.pop(pod_id(pod), None) or was_awaited:
            self.note_room()

    def nominate(self, pod: Pod, now: datetime) -> None:
        """Keeps the room of a bound pod that is being lost for its replacement, for a while."""
        ends = max(now, pod.metadata.deletion_timestamp or now) + _NOMINATED_FOR
        kept = self._nominations.get(pod_id(pod))
        if not (kept and kept.moves_with and now < kept.ends):
            room = Reservation(pod.spec.node_name, usage_of(pod), priority=pod.spec.priority)
            self._nominations[pod_id(pod)] = _Nomination(room, ends)
        elif kept.ends < ends:  # A move keeps its whole destination until its last pod has gone.
            for other in kept.moves_with & self._nominations.keys():
                self._nominations[other] = self._nominations[other]._replace(ends=ends)

    def note_move(self, move: PlacementRequest, now: datetime) -> None:
        """Keeps the room that was found for a request, for the replacements of its pods."""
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
        failed = before.failed_domains + Counter(domains)
        self._backoffs[gang] = _Backoff(at, failed, before.timeouts + timed_out)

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

    def cycle(
        self, cache: NodeCache, protections: Protections, now: datetime
    ) -> Iterator[GangKey | Job | Preempting | None]:
        """Answers the waiting requests in order.

        Yields after each, with its gang if the answer is new. Anything may change during a yield.
        """
        grown = self._room_may_have_grown or bool(self.requeue_at and self.requeue_at <= now)
        self._room_may_have_grown = False
        opens = self._new_gangs_at = self._new_gangs_at or now + _NEW_GANG_DELAY
        waiting = self._waiting()
        self._has_staying_moves = any(entry.answer == STAYS for entry in waiting)
        entries = [entry for entry in waiting if now >= opens or not self._must_wait(entry)]
        self.requeue_at = opens if len(entries) < len(waiting) else None
        kept = len(self._nominations)
        self._expire(entries, now)
        grown |= len(self._nominations) < kept
        if any(entry.request.ready for entry in entries):
            yield from self._answer(entries, cache, protections, now, grown=grown)

    def _answer(
        self,
        entries: Sequence[_Entry],
        cache: NodeCache,
        protections: Protections,
        now: datetime,
        *,
        grown: bool,
    ) -> Iterator[GangKey | Job | Preempting | None]:
        nominations = {pod: kept.room for pod, kept in self._nominations.items()}
        cycle = Cycle(cache, self._reservations, nominations, now)
        self._requeue(cycle.requeue_at, *(kept.ends for kept in self._nominations.values()))
        self._line.begin_cycle(now)
        self._has_queued = any(map(_is_queued, entries))
        answers = Answers(cycle, self._line, protections, now)
        last = max((i for i, entry in enumerate(entries) if entry.request.gives_way), default=0)
        for position, entry in enumerate(entries):
            if self._is_withdrawn(entry):
                continue
            is_due = not entry.answer or grown or cycle.has_terminating_pods
            if is_due and entry.request.chooses_for_set and self._is_being_chosen(entry.gang):
                self.post(entry.gang, [])
                yield entry.gang
                continue
            try:
                past = self._past(entry.gang, now)
                decision = Decision(None)
                if is_due:
                    decision = yield from answers.decide(entry.gang, entry.request, past)
                if position < last and _lacks_room(entry.request, decision.answer or entry.answer):
                    yield from self._line.consider(entry.gang, entry.request, cycle, now)
            except Exception as error:  # The gangs of all other sets are in this cycle too.
                decision = Decision(_not_searched(f"Grove failed to look for it: {error!r}"))
            if not self._is_withdrawn(entry) and (is_due or decision.answer):
                yield from self._record(entry, decision, position)
            elif position % _SKIPPED_PER_STEP == 0:
                yield None
        self._requeue(*(head.until for head in self._line.heads if self._has_queued))
        if answers.is_unfinished:
            self.note_room()
            self._requeue(now + _RETRY)

    def _record(
        self, entry: _Entry, decision: Decision, position: int
    ) -> Iterator[GangKey | Preempting | None]:
        if decision.preemption:
            self._room_may_have_grown |= decision.preemption.deletes  # The deletions may fail.
            yield (order := Preempting(entry.gang, entry.request, decision.preemption))
            if not order.is_done or self._is_withdrawn(entry):
                return
        answer, before = decision.answer, entry.answer
        self._reservations.update(decision.reservations)
        may_change = position < _MAX_UPDATED_SHORTFALLS or entry.request.move
        is_same_in_kind = _reason(answer) is not None and _reason(answer) == _reason(before)
        if answer and before and is_same_in_kind and not may_change:
            has_grown = (answer.idle and answer.idle.newest) != (before.idle and before.idle.newest)
            answer = answer._replace(shortfall=before.shortfall) if has_grown else before
        is_news = answer and answer != before
        entry.answer = answer if is_news else before
        self._has_staying_moves |= entry.answer == STAYS
        self._has_queued |= _is_queued(entry)
        yield entry.gang if is_news else None

    def _past(self, gang: GangKey, now: datetime) -> Past:
        backoff = self._backoffs.get(gang, _NO_BACKOFF)
        if must_wait := bool(backoff.preempts_at and now < backoff.preempts_at):
            self._requeue(backoff.preempts_at)
        return Past(bool(backoff.timed_out_at), backoff.failed_domains, may_preempt=not must_wait)

    def _requeue(self, *times: datetime | None) -> None:
        self.requeue_at = earliest((self.requeue_at, *times))

    def _is_withdrawn(self, entry: _Entry) -> bool:
        return self._entries.get(entry.gang, {}).get(entry.request.name) is not entry

    def _must_wait(self, entry: _Entry) -> bool:
        """After a restart, a request waits until those that may go before it have been posted."""
        sort_key, above = self._sort_key(entry), self._gated_priority
        rank = entry.request.priority, not entry.request.gives_way
        is_outranked = above is not None and rank < (above, True)
        return is_outranked or (sort_key.tier >= Tier.MOVE and sort_key.since < self._started)

    def _expire(self, entries: Sequence[_Entry], now: datetime) -> None:
        requested = {pod for entry in entries for pod in entry.request.pods}
        self._reservations = {
            pod: room
            for pod, room in self._reservations.items()
            if room.until is None
            or (now < room.until and (pod in self._nominations or pod not in requested))
        }
        # A gang that has timed out counts as new again, and loses the room that its pods had.
        new = {p for e in entries if self._sort_key(e).tier is Tier.NEW for p in e.request.pods}
        nominations = self._nominations.items()
        self._nominations = {
            pod: kept
            for pod, kept in nominations
            if now < kept.ends and (kept.moves_with or pod not in new)
        }

    def _is_being_chosen(self, gang: GangKey) -> bool:
        """Whether another gang has just been given the domain that the set replica shares."""
        gangs = self.pending_gangs(gang.set_replica)
        entries = (entry for other in gangs for entry in self._entries[other].values())
        return any(e.request.chooses_for_set and e.answer and e.answer.assignments for e in entries)

    def _waiting(self) -> list[_Entry]:
        entries = (entry for by_name in self._entries.values() for entry in by_name.values())
        waiting = (e for e in entries if e.answer is None or e.answer.assignments is None)
        return sorted(waiting, key=lambda e: (self._sort_key(e), str(e.gang), e.request.name))

    def _sort_key(self, entry: _Entry) -> SortKey:
        own = entry.request.sort_key
        timed_out_at = self._backoffs.get(entry.gang, _NO_BACKOFF).timed_out_at
        return SortKey(own.negated_priority, Tier.NEW, 0, timed_out_at) if timed_out_at else own


def _reason(answer: Answer | None) -> str | None:
    return answer.shortfall.reason if answer and answer.shortfall else None


def _is_queued(entry: _Entry) -> bool:
    return _reason(entry.answer) == ShortfallReason.QUEUED


def _lacks_room(request: PlacementRequest, answer: Answer | None) -> bool:
    return not request.move and _reason(answer) in _LACKS


def _not_searched(message: str) -> Answer:
    return Answer(None, Shortfall(reason=ShortfallReason.UNKNOWN, message=message))
