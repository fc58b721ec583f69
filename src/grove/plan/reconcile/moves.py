"""Moves what is broken and stuck in its topology domain, as a step of its gang's reconcile."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from grove.plan.core.keys import GangKey, Replica, gang_key_of, set_replica_of
from grove.plan.core.writes import earliest
from grove.plan.model.cluster_view import Signal
from grove.plan.model.gang import Gang
from grove.plan.model.replicas import SetReplicaState
from grove.plan.placement.layout import GangLayout
from grove.plan.placement.moves import NO_PEERS, StuckPods, request_for
from grove.plan.placement.queue import PlacementQueue
from grove.plan.placement.requests import PlacementRequest
from grove.plan.reconcile.context import Context
from grove.plan.reconcile.effects import Apply, Steps
from grove.plan.recovery import moves
from grove.plan.recovery.moves import Move
from grove.runtime.store import Change


class Mover:
    def __init__(
        self, context: Context, queue: PlacementQueue, wake: Signal[Iterable[GangKey]]
    ) -> None:
        self._view, self._now, self._queue, self._wake = context.view, context.now, queue, wake
        self._leaving_in = self._view.cliques.index(
            lambda clique: gang_key_of(clique) if moves.is_leaving(clique) else None
        )
        # By set replica, the stuck gangs that may have it move whole.
        self._stuck_in: dict[Replica, set[GangKey]] = {}
        for store in (self._view.pods, self._view.cliques, self._view.groups):
            store.subscribe(self._on_part)

    def evacuate(self, key: GangKey, gang: Gang) -> Steps[datetime | None]:
        """Goes on with the moves of standalone cliques. Returns when to run again."""
        pods_of, now = self._view.pods_of, self._now()
        plans = [moves.departure(clique, pods_of(clique), now) for clique in self._leaving_in[key]]
        yield Apply(gang.location.resolved.owner, [w for plan in plans for w in plan.writes])
        return earliest(plan.requeue_at for plan in plans)

    def move(
        self, key: GangKey, gang: Gang, stuck: Sequence[tuple[GangLayout, StuckPods]]
    ) -> Steps[datetime | None]:
        """Asks for room for what is stuck, and moves what has got it. Returns when to ask again."""
        resolved, now = gang.location.resolved, self._now()
        set_replica = self._view.set_replica(resolved, key.set_replica)
        leaving = {clique.metadata.name for clique in self._leaving_in[key]}
        self._note_not_stuck(key)
        asked: list[tuple[Move, PlacementRequest]] = []
        backoffs = []

        def ask(move: Move, layout: GangLayout, pods: StuckPods) -> bool:
            """Returns whether it is known that this move cannot take place."""
            if not leaving.isdisjoint(move.cliques):
                return False
            bound = move.bound_pods
            if not (bound and move.keeps_templates):
                return True
            if until := move.backoff_until(now):
                backoffs.append(until)
                return False
            request = request_for(layout, move.subject, move.cliques, pods, bound)
            asked.append((move, request))
            return self._queue.fits_nowhere(key, request)

        for layout, pods in stuck:
            ruled_out = [ask(move, layout, pods) for move in _units(set_replica, layout, pods)]
            # The whole set replica moves only if no smaller move helps.
            if layout.packing.of_set.required and layout.was_placed and _is_first(set_replica, key):
                self._stuck_in.setdefault(key.set_replica, set()).add(key)
                if all(ruled_out) and (whole := moves.of_set_replica(set_replica, now)):
                    ask(whole, replace(layout, peers=NO_PEERS), pods)

        # A group replica may be stuck under two schedulers, and still moves once.
        by_subject = {move.subject: (move, request) for move, request in asked}.values()
        answers = self._queue.post(key, [request for _, request in by_subject], moves=True)
        writes = []
        for (move, request), answer in zip(by_subject, answers, strict=True):
            if answer and answer.assignments and answer.shortfall:
                self._queue.note_move(request, now)
                writes.append(move.write(answer.shortfall.message, now))
        yield Apply(resolved.owner, writes)
        return earliest(backoffs)

    def forget(self, key: GangKey) -> None:
        self._note_not_stuck(key)
        self._queue.post(key, [], moves=True)

    def _note_not_stuck(self, key: GangKey) -> None:
        if others := self._stuck_in.pop(key.set_replica, set()) - {key}:
            self._stuck_in[key.set_replica] = others

    def _on_part(self, change: Change[Any]) -> None:
        """A gang decides on its set replica's move by the state of the other gangs too."""
        replica = set_replica_of(change.objects[-1]) if self._stuck_in else None
        if replica and replica in self._stuck_in:
            self._wake.send(list(self._stuck_in[replica]))


def _is_first(set_replica: SetReplicaState, key: GangKey) -> bool:
    """Whether a gang is the base gang, or has a group's lowest replica since a scale-in."""
    lowest = (group.replica(group.indices.lowest) for group in set_replica.group_states)
    return key.group_replica is None or key.group_replica in lowest


def _units(set_replica: SetReplicaState, layout: GangLayout, stuck: StuckPods) -> Iterator[Move]:
    """Yields the moves of stuck standalone cliques and group replicas.

    One that has not had its nodes since it was recreated is left to the placement timeout.
    """
    for unit in layout.subgang.units.values():
        is_due = any(m.name in stuck for m in unit) and all(m.established for m in unit)
        if is_due and (move := moves.of_member(set_replica, unit[0])):
            yield move
