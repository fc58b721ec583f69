"""Steers the gangs whose scheduler asks for it, and holds the rounds that give them room."""

import asyncio
from collections.abc import Sequence

from grove.api import kinds, labels
from grove.api.core import Pod
from grove.api.meta import Owner
from grove.plan.core.keys import GangKey, Replica, gang_key_of, set_replica_of
from grove.plan.core.writes import Ungate
from grove.plan.gang.podgangs import BackendResult
from grove.plan.model.gang import Gang
from grove.plan.model.resolved import ResolvedSet
from grove.plan.placement.layout import Peers, layout_of
from grove.plan.placement.place import PlacementResult, is_at_rest, place_gang
from grove.plan.placement.queue import PlacementQueue
from grove.reconcilers.changes import GATHER
from grove.reconcilers.context import Context, new_controller, now, seconds_until
from grove.reconcilers.writer import Outcome
from grove.runtime.controller import Requeue
from grove.runtime.objects import Key
from grove.runtime.priority import Priority
from grove.runtime.store import Change
from grove.runtime.workqueue import WorkQueue

_ROUND = "round"
_GATHER_ROOM = 1
"""Seconds. Pods end all the time in a large cluster, and each round tries every waiting gang."""


class Placer:
    def __init__(self, context: Context, gangs: WorkQueue[GangKey]) -> None:
        self._context, self._gangs = context, gangs
        self._cache, self._survey = context.cache, context.survey
        self._queue = PlacementQueue(now())
        self._is_in_use = False
        self._behind_survey: set[GangKey] = set()
        self._scaled_pods_in = self._cache.pods.index(_replica_if_scaled_and_released)
        self._pinned_and_unbound_in = self._cache.pods.index(_replica_if_pinned_and_unbound)
        self.controller = new_controller("placement", self._round, workers=1)
        self._cache.pods.subscribe(self._on_pod)
        self._survey.observe(self._on_survey)

    async def place_gang(
        self,
        key: GangKey,
        gang: Gang,
        results: Sequence[BackendResult],
        ungates: Sequence[Ungate],
        outcome: Outcome,
    ) -> PlacementResult:
        """Gives up the pods that must go. The course has those of `ungates` that may be written."""
        context, peers = self._context, self._peers(key.set_replica, gang.location.resolved)
        layout = layout_of(gang, results, self._survey.node_cache.labels_of, peers)
        if layout is None:
            self.forget(key)
            return PlacementResult(ungates)
        self._is_in_use = True
        if not (is_at_rest(layout) or self._survey.is_ready()):
            self._behind_survey.add(key)
            return PlacementResult(shortfall=None)

        placement = place_gang(key, layout, ungates, self._queue, now())
        self._call_round(at_once=self._queue.is_unanswered(key))
        if (
            key.group_replica is None
            and any(layout.packing.of_set)
            and not layout.subgang.holds_nodes
        ):
            self._wake_scaled_gangs(key.set_replica)
        await context.writer.apply(
            Owner(kinds.GANG, layout.pod_gang.metadata), placement.deletions, outcome
        )
        if placement.timed_out:
            message = f"gang {layout.subgang.name} gives its nodes back: {placement.timed_out}"
            context.warn(gang.location.resolved.owner, "PlacementTimedOut", message)
        return placement

    def forget(self, key: GangKey) -> None:
        self._queue.forget(key)
        self._call_round()

    def _peers(self, replica: Replica, resolved: ResolvedSet) -> Peers:
        return Peers(
            lambda: self._context.base_gangs.gang(resolved, replica),
            lambda: self._scaled_pods_in[replica],
        )

    def _wake_scaled_gangs(self, replica: Replica) -> None:
        """Those that wait in the domain of a base gang which may now go elsewhere."""
        pinned_in = filter(None, map(gang_key_of, self._pinned_and_unbound_in[replica]))
        for key in {*pinned_in, *self._queue.gangs_asking(replica)} - {GangKey(replica)}:
            self._gangs.add(key, Priority.LOW, delay=GATHER)

    def _call_round(self, *, at_once: bool = False) -> None:
        if at_once or self._queue.may_have_room:
            self.controller.queue.add(_ROUND, delay=GATHER if at_once else _GATHER_ROOM)

    async def _round(self, _: str) -> Requeue | None:
        queue, obstacle = self._queue, self._survey.obstacle
        for gang in (
            queue.refuse_all(obstacle) if obstacle else queue.cycle(self._survey.node_cache, now())
        ):
            if gang is not None:
                self._gangs.add(gang)
            await asyncio.sleep(0)
        delay = None if obstacle else seconds_until(queue.requeue_at)
        return None if delay is None else Requeue(delay)

    def _on_survey(self) -> None:
        self._queue.note_room()
        self._call_round()
        while self._behind_survey and self._survey.is_ready():
            self._gangs.add(self._behind_survey.pop())

    def _will_be_replaced(self, pod: Pod) -> bool:
        clique = self._cache.cliques.get(
            Key(pod.metadata.namespace, pod.metadata.labels.get(labels.CLIQUE, ""))
        )
        if clique is None or (pod.index or 0) >= clique.spec.replicas:
            return False
        return self._context.blueprints.governing(clique) is not None

    def _on_pod(self, change: Change[Pod]) -> None:
        old, new = change.old, change.new
        if old is None:
            return
        if old.gated and new and not new.gated:
            self._queue.note_release(new)
        if old.live and not old.gated and not (new and new.live):
            if old.scheduled and self._is_in_use and self._will_be_replaced(old):
                self._queue.note_loss(new or old, now())
            # A base gang with no nodes takes its domain from its scaled gangs.
            replica = set_replica_of(old)
            if replica and (
                self._queue.gangs_asking(replica) or replica in self._pinned_and_unbound_in
            ):
                self._gangs.add(GangKey(replica), Priority.LOW, delay=GATHER)


def _replica_if_scaled_and_released(pod: Pod) -> Replica | None:
    scaled = labels.BASE_GANG in pod.metadata.labels
    return set_replica_of(pod) if scaled and not pod.gated else None


def _replica_if_pinned_and_unbound(pod: Pod) -> Replica | None:
    pinned = labels.PLACEMENT in pod.metadata.annotations
    return set_replica_of(pod) if pinned and not pod.scheduled else None
