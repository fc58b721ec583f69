"""Answers the requests of one cycle: with free room, with room that others give up, or not yet."""

from collections.abc import Hashable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from grove.api.podgang import Shortfall, ShortfallReason
from grove.plan.core.keys import GangKey
from grove.plan.placement.cycle import Cycle, Work, computed, reservations_for
from grove.plan.placement.nodes import Reservation
from grove.plan.placement.pod_tree import Assignment, PodTree
from grove.plan.placement.preemption import Preemption, PreemptionPlan, Preemptor, Protections
from grove.plan.placement.requests import Answer, PlacementRequest
from grove.plan.placement.search import FailedDomains, place
from grove.plan.placement.starvation import HeadOfLine

STAYS = Answer(None)
"""The answer to a move whose stuck pods have room where they are, or soon will."""

_CURED_BY_NODES = set(ShortfallReason) - {
    ShortfallReason.AWAITING_TERMINATION,
    ShortfallReason.UNKNOWN,
}
_SOFTLY_RESERVED_FOR = timedelta(minutes=1)
_MAX_PREEMPTIONS = 4
"""The most in one cycle, since each search for victims delays the answers to lower priorities."""


class Past(NamedTuple):
    """What a gang's timeouts mean for its next attempt."""

    timed_out: bool
    failed_domains: FailedDomains
    may_preempt: bool


class Decision(NamedTuple):
    answer: Answer | None
    """None leaves the request as it was."""
    reservations: Mapping[str, Reservation] = {}
    """By pod ID, the room to keep beyond this cycle."""
    preemption: PreemptionPlan | None = None
    """Set if victims are to go now."""


class Answers:
    def __init__(
        self, cycle: Cycle, line: HeadOfLine, protections: Protections, now: datetime
    ) -> None:
        self._cycle, self._line, self._protections, self._now = cycle, line, protections, now
        self._unschedulable: set[Hashable] = set()
        self._preemptions = 0
        self.is_unfinished = False
        """Whether a request has been left for the next cycle."""

    def decide(self, gang: GangKey, request: PlacementRequest, past: Past) -> Work[Decision]:
        decision = yield from self._decide(gang, request, past)
        answer = None if request.move or request.optional else decision.answer
        if answer and answer.shortfall and answer.shortfall.reason in _CURED_BY_NODES:
            idle = self._cycle.idle_room(request.options[-1])
            return decision._replace(answer=answer._replace(idle=idle))
        return decision

    def _decide(self, gang: GangKey, request: PlacementRequest, past: Past) -> Work[Decision]:
        cycle, move, cause = self._cycle, request.move, None
        # After a timeout the minimum goes alone, since its surplus may have taken its room.
        options = request.options[-request.minimums :] if past.timed_out else request.options
        if not request.ready:
            if not cycle.set_aside(options[0], None):
                cycle.set_aside(options[-1], None)
            return Decision(None)
        if move and not (cause := cycle.lasting_shortfall(move.stuck, request.level_names)):
            return Decision(STAYS)
        kept = self._line.kept if request.gives_way else []
        found = cycle.find(options, past.failed_domains, move.vacated if move else ())
        if found and kept:
            yield None
            elsewhere = cycle.find(options, past.failed_domains, kept=kept)
            if not (elsewhere or request.optional):
                return Decision(Answer(None, self._behind_head(gang, found)))
            found = elsewhere or found
        if found:
            return Decision(Answer(found, cause), self._reserve(request, found))
        if move:
            return Decision(Answer(None, cause))
        return (yield from self._without_room(request, past, kept))

    def _without_room(
        self, request: PlacementRequest, past: Past, kept: list[Reservation]
    ) -> Work[Decision]:
        cycle, tree, priority = self._cycle, request.options[-1], request.priority
        cause = cycle.explain(tree, request.level_names)
        if cycle.has_terminating_pods and cycle.set_aside(tree, priority, kept):
            return Decision(_awaiting_termination(cause))
        if request.optional:
            # Once released, the pods could take that room before the other gang is.
            is_early = cycle.is_awaited_above(priority, tree)
            message = f"{cause.message}; a gang of higher priority goes first"
            behind = Shortfall(reason=ShortfallReason.QUEUED, message=message)
            return Decision(Answer(None, behind) if is_early else Answer({}))
        if request.preemptor and past.may_preempt:
            return (yield from self._preempt(request, request.preemptor, past, kept, cause))
        return Decision(Answer(None, cause))

    def _preempt(
        self,
        request: PlacementRequest,
        preemptor: Preemptor,
        past: Past,
        kept: list[Reservation],
        cause: Shortfall,
    ) -> Work[Decision]:
        cycle, tree, failed = self._cycle, request.options[-1], past.failed_domains
        # A failure holds for like gangs of any set, unless victims had to be searched for.
        key: Hashable = (cycle.key_of(tree), preemptor.priority, bool(kept))
        has_failed = not self._unschedulable.isdisjoint((key, (key, preemptor)))
        rooms = None if has_failed else cycle.rooms_above(preemptor.priority, tree, kept)
        if rooms is None:
            return Decision(Answer(None, cause))
        yield None
        plan = None
        if place(
            tree, cycle.without_pods_below(preemptor.priority, tree, rooms.after_terminations)
        ):
            yield None
            if found := place(tree, rooms.now, failed):
                plan = PreemptionPlan(found)
            elif found := place(tree, rooms.after_terminations, failed):
                plan = PreemptionPlan(found, waits=True)
            elif self._preemptions >= _MAX_PREEMPTIONS:
                self.is_unfinished = True
                return Decision(None)
            else:
                key = key, preemptor
                inputs = rooms, cycle.bound, frozenset(cycle.doomed), self._protections, failed
                plan = yield from computed(Preemption(tree, preemptor, *inputs).plan)
        if plan is None:
            self._unschedulable.add(key)
            return Decision(Answer(None, cause))
        return self._follow(plan, tree, preemptor, cause)

    def _follow(
        self, plan: PreemptionPlan, tree: PodTree, preemptor: Preemptor, cause: Shortfall
    ) -> Decision:
        victims: dict[str, list[str]] = {a.node: [] for a in plan.assignments.values()}
        for victim in plan.victims:
            victims[victim.node].append(victim.uid)
        reservations = {
            pod: room._replace(priority=preemptor.priority, victims=tuple(victims[room.node]))
            for pod, room in reservations_for(tree, plan.assignments).items()
        }
        for pod, room in reservations.items():
            self._cycle.reserve(pod, room)
        if plan.waits:
            return Decision(_awaiting_termination(cause))
        if self._cycle.has_changed(victims):  # Pods came or went while the search ran.
            self.is_unfinished = True
            return Decision(None)
        self._preemptions += bool(plan.victims)
        if plan.stays_gated:
            return Decision(_awaiting_termination(cause), preemption=plan)
        graces = (victim.pod.spec.termination_grace_period_seconds for victim in plan.victims)
        answer = Answer(plan.assignments, None, victims, timedelta(seconds=max(graces, default=0)))
        return Decision(answer, reservations, plan if plan.victims else None)

    def _reserve(
        self, request: PlacementRequest, assignments: Mapping[str, Assignment]
    ) -> dict[str, Reservation]:
        reservations = {}
        for pod, room in reservations_for(request.options[0], assignments).items():
            until = None if pod in request.ready else self._now + _SOFTLY_RESERVED_FOR
            reservations[pod] = room._replace(until=until, priority=request.priority)
            self._cycle.reserve(pod, reservations[pod])
        return reservations

    def _behind_head(self, gang: GangKey, wanted: Mapping[str, Assignment]) -> Shortfall:
        nodes, heads = {assignment.node for assignment in wanted.values()}, self._line.heads
        head = next((h for h in heads if any(room.node in nodes for room in h.room)), heads[0])
        is_near = head.gang.set_replica.namespace == gang.set_replica.namespace
        name = f"gang {head.name}" if is_near else "a gang in another namespace"
        message = f"the room that it could use is kept for {name}, which is ahead in the queue"
        return Shortfall(reason=ShortfallReason.QUEUED, message=message)


def _awaiting_termination(cause: Shortfall) -> Answer:
    message = f"{cause.message}; terminating pods will make room"
    return Answer(None, Shortfall(reason=ShortfallReason.AWAITING_TERMINATION, message=message))
