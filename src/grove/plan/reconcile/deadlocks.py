"""Ends deadlocks between gangs that nothing places as a whole, as a step of placement."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial

from grove.api import kinds, labels
from grove.api.config import KUBE_SCHEDULER_PROFILES
from grove.api.core import Pod
from grove.api.meta import Owner
from grove.plan.core.keys import GangKey
from grove.plan.core.writes import Update, annotating, earliest
from grove.plan.gang.podgangs import BackendResult
from grove.plan.model.cluster_view import Signal
from grove.plan.model.gang import Gang
from grove.plan.placement.deadlocks import Handover, PartlyPlaced, handovers, partly_placed
from grove.plan.placement.layout import GangLayout, Peers
from grove.plan.placement.moves import NO_POLICY
from grove.plan.placement.node_cache import NodeCache
from grove.plan.placement.volumes import VolumeTopology
from grove.plan.reconcile.context import Context
from grove.plan.reconcile.effects import Apply, Compute, Event, Outcome, Steps
from grove.plan.reconcile.preemption import delete_all
from grove.plan.reconcile.triggers import pod_changed
from grove.runtime.objects import Key, key_of

_SEARCHED_EVERY = timedelta(seconds=10)
"""The least time between searches, since pods end all the time in a large cluster."""


class Deadlocks:
    def __init__(self, context: Context, nodes: NodeCache) -> None:
        self.changed = Signal[None]()
        self._view = context.view
        self._sets = context.sets
        self._now = context.now
        self._nodes = nodes
        self._gangs: dict[GangKey, PartlyPlaced] = {}
        self._searched: set[GangKey] = set()
        """The gangs of the last search, until anything changes."""
        self._next_search = context.now()

    def observe(
        self, key: GangKey, gang: Gang, results: Sequence[BackendResult], peers: Peers
    ) -> Steps[None]:
        """Notes whether a gang is partly placed, and ends its hold once it has been given room."""
        found = None
        for result in results:
            subgang, pod_gang, policy = result.subgang, result.pod_gang, result.placement_policy
            if pod_gang is None or subgang.subset.scheduler not in KUBE_SCHEDULER_PROFILES:
                continue
            own = policy or NO_POLICY, result.packing, self._nodes.labels_of, peers
            layout = GangLayout(gang, subgang, pod_gang, *own, VolumeTopology(self._view))
            if layout.gave_way and _has_had_its_turn(layout):
                unmark = Update(kinds.GANG, pod_gang.metadata, annotating({labels.HELD: None}))
                yield Apply(gang.location.resolved.owner, [unmark])
            has_timeout = policy is not None and policy.holds and not layout.gave_way
            if not (
                subgang.scheduled or has_timeout or any(p.scheduling_group for p in subgang.pods)
            ):
                found = partly_placed(key, layout)
        self.note(key, found)

    def note(self, key: GangKey, gang: PartlyPlaced | None) -> None:
        before = self._gangs.pop(key, None)
        self._gangs.update({key: gang} if gang else {})
        if gang != before:
            self.note_room()

    def note_room(self) -> None:
        self._searched = set()
        if len(self._gangs) > 1:
            self.changed.send(None)

    def stuck(self) -> tuple[list[PartlyPlaced], datetime | None]:
        """Returns the gangs that need a search now, and when to ask again. One alone needs none."""
        now, gangs = self._now(), list(self._gangs.values())
        stuck = [gang for gang in gangs if gang.stuck_at <= now]
        next_at = earliest(g.stuck_at for g in gangs if now < g.stuck_at) if gangs[1:] else None
        if not (stuck[1:] and any(gang.idle for gang in stuck)):
            return [], next_at
        if self._searched == {gang.key for gang in stuck}:
            return [], next_at
        if now < self._next_search:
            return [], earliest((next_at, self._next_search))
        return stuck, next_at

    def resolve(self, gangs: Sequence[PartlyPlaced], outcome: Outcome) -> Steps[None]:
        searched = self._searched = set[GangKey]()  # A change during the search replaces it.
        self._next_search = self._now() + _SEARCHED_EVERY
        now, later = self._nodes.snapshot(), self._nodes.snapshot()
        later.vacate(self._nodes.terminating(self._now()))
        found: list[Handover] = yield Compute(partial(handovers, gangs, now, later, self._now()))
        # A gang that has changed meanwhile is noted again, which brings another search.
        if all(self._is_current(gang) for h in found for gang in (h.giver, h.taker)):
            for key in dict.fromkeys(handover.giver.key for handover in found):
                yield from self._give_back([h for h in found if h.giver.key == key])
        if outcome.complete:
            searched.update(gang.key for gang in gangs)

    def _give_back(self, parts: Sequence[Handover]) -> Steps[None]:
        giver, taker, _ = parts[0]
        home = giver.key.set_replica
        pod_gang = self._view.pod_gangs.get(Key(home.namespace, giver.name))
        if pod_gang is None or (resolved := self._sets.get(home.parent_key)) is None:
            return
        if labels.HELD not in pod_gang.metadata.annotations:
            mark = Update(kinds.GANG, pod_gang.metadata, annotating({labels.HELD: "true"}))
            marked: Outcome = yield Apply(resolved.owner, [mark])
            if not marked.complete:
                return
        # Unbound pods go first, or they would take the room of the others.
        unbound = [pod for unit in giver.idle for pod in unit.pods if not pod.scheduled]
        owner = Owner(kinds.GANG, pod_gang.metadata)
        for pods in (unbound, [pod for part in parts for pod in part.pods]):
            current = list(self._unchanged(pods))
            if len(current) < len(pods) or not (
                yield from delete_all(owner, current, guarded=True)
            ):
                return
        is_near = taker.key.set_replica.namespace == home.namespace
        other = f"gang {taker.name}" if is_near else "a gang in another namespace"
        message = (
            f"gang {giver.name} gives its nodes back to {other}, since each had only a part of "
            "its nodes; it stays gated until its minimum fits"
        )
        yield Event(resolved.owner, "PlacementDeadlock", message)

    def _is_current(self, gang: PartlyPlaced) -> bool:
        return len(list(self._unchanged(gang.pods))) == len(gang.pods)

    def _unchanged(self, pods: Sequence[Pod]) -> Iterator[Pod]:
        """Yields the newest version of each pod that has not changed in what Grove reads."""
        for pod in pods:
            current = self._view.pods.get(key_of(pod))
            if current and not pod_changed(pod, current):
                yield current


def _has_had_its_turn(layout: GangLayout) -> bool:
    """Whether its minimum has nodes or was given room, and all its pods are released.

    If it stayed held after that, the placement timeout would delete pods that serve.
    """
    subgang, victim = layout.subgang, layout.pod_gang.metadata.annotations[labels.HELD]
    if layout.is_bound and any(pod.metadata.uid == victim for pod in subgang.pods):
        return False  # A preemption has yet to delete that pod.
    has_all = all(len(member.pods) >= member.replicas for member in subgang.members)
    is_released = not any(pod.gated for pod in subgang.pods)
    has_room = subgang.scheduled or bool(layout.attempts)
    return has_room and has_all and is_released and not subgang.leaving
