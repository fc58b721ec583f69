"""Finds room for gangs whose scheduler does not place them as a whole, as kube-scheduler does not.

A gang's reconcile calls `place`, which posts the gang's request in the `PlacementQueue` and
returns. This reconcile then runs a cycle that answers all requests in order, and wakes their gangs.
"""

from collections.abc import Iterable, Sequence
from functools import partial

from grove.api import kinds, kueue, labels, volumes
from grove.api.core import ForeignPod, Node, Pod
from grove.api.devices import DeviceClass, ResourceSlice
from grove.api.meta import Owner
from grove.plan.core.keys import (
    GangKey,
    Replica,
    gang_key_of,
    group_replica_of,
    labelled_clique,
    set_replica_of,
)
from grove.plan.core.surge import surge_of
from grove.plan.core.writes import Ungate, earliest
from grove.plan.gang.podgangs import BackendResult
from grove.plan.model.cluster_view import Signal
from grove.plan.model.gang import Gang
from grove.plan.model.sizes import group_indices
from grove.plan.placement.devices import DeviceCounts
from grove.plan.placement.layout import GangLayout, Peers, layout_of
from grove.plan.placement.moves import layouts_of, stuck_pods
from grove.plan.placement.node_cache import NodeCache, takes_room
from grove.plan.placement.place import PlacementResult, place_gang
from grove.plan.placement.queue import PlacementQueue, Preempting
from grove.plan.placement.requirements import node_info
from grove.plan.placement.volumes import VolumeTopology
from grove.plan.reconcile.context import Context, Reconciler
from grove.plan.reconcile.deadlocks import Deadlocks
from grove.plan.reconcile.effects import (
    Apply,
    Compute,
    Event,
    Outcome,
    Pause,
    StartWatch,
    Steps,
    When,
)
from grove.plan.reconcile.moves import Mover
from grove.plan.reconcile.preemption import preempt, protections_in
from grove.plan.reconcile.triggers import DEBOUNCE, Trigger, is_loss, itself
from grove.runtime.objects import Key
from grove.runtime.store import Change

CYCLE, DEADLOCKS = "cycle", "deadlocks"
"""The only keys."""
_WATCHED = (kinds.NODE, kinds.POD, kinds.DEVICE_CLASS, kinds.RESOURCE_SLICE, kinds.POD_BUDGET)
_NODES_PER_STEP = 64
_ROOM_DEBOUNCE = 1
"""Seconds. Pods end all the time in a large cluster, and each cycle tries every waiting gang."""


class PlacementReconciler(Reconciler[str]):
    name = "placement"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.answered = Signal[GangKey]()
        """A gang whose request has a new answer."""
        self.domain_freed = Signal[Iterable[GangKey]]()
        """Gangs that share a domain with others, and may now get another one."""
        self._requested = Signal[str]()
        self._room_freed = Signal[str]()
        self._queue, self._nodes = PlacementQueue(self.now()), NodeCache()
        self._devices, self._volumes = DeviceCounts(), VolumeTopology(self.view)
        self._mover = Mover(context, self._queue, self.domain_freed)
        self._deadlocks = Deadlocks(context, self._nodes)
        self._is_in_use = self._is_watching = False
        self._awaiting_nodes: set[GangKey] = set()
        self._scaled_pods_in = self.view.pods.index(_replica_if_scaled_and_released)
        self._pinned_and_unbound_in = self.view.pods.index(_replica_if_pinned_and_unbound)
        self.view.pods.subscribe(self._on_own_pod)
        self.view.node_access_changed.subscribe(lambda _: self._on_room())

    def reconcile(self, key: str, outcome: Outcome) -> Steps[When | None]:
        if key == DEADLOCKS:
            return (yield from self._end_deadlocks(outcome))
        yield from self._count_devices()
        queue, obstacle = self._queue, self.view.why_no_nodes
        cycle = queue.cycle(self._nodes, protections_in(self.view, self.sets), self.now())
        for step in queue.refuse_all(obstacle) if obstacle else cycle:
            if isinstance(step, GangKey):
                self.answered.send(step)
            elif isinstance(step, Preempting):
                step.is_done = yield from preempt(self.view, step.gang, step.request, step.plan)
            elif step is not None:
                yield Compute(step)
            yield Pause()
        return None if obstacle else queue.requeue_at

    def _end_deadlocks(self, outcome: Outcome) -> Steps[When | None]:
        if stuck := self._deadlocks.stuck()[0]:
            yield from self._watch_nodes()
            if not self.view.nodes_answered or self.view.why_no_nodes:
                return None
            yield from self._count_devices()
            yield from self._deadlocks.resolve(stuck, outcome)
        return self._deadlocks.stuck()[1]

    def _count_devices(self) -> Steps[None]:
        for count, (node, devices) in enumerate(self._devices.recount(), 1):
            self._nodes.set_devices(node, devices)
            if not count % _NODES_PER_STEP:
                yield Pause()

    def triggers(self) -> list[Trigger[str]]:
        return [
            Trigger("request", self._requested, itself, delay=DEBOUNCE),
            Trigger("room", self._room_freed, itself, delay=_ROOM_DEBOUNCE),
            Trigger(
                "partly placed",
                self._deadlocks.changed,
                lambda _: [DEADLOCKS],
                delay=_ROOM_DEBOUNCE,
            ),
        ]

    def place(
        self, key: GangKey, gang: Gang, results: Sequence[BackendResult], ungates: Sequence[Ungate]
    ) -> Steps[PlacementResult]:
        """Returns those of `ungates` that have room.

        Deletes pods that found no node in time, and moves what is stuck in its domain.
        """
        resolved = gang.location.resolved
        replica = key.set_replica
        labels_of = self._nodes.labels_of
        peers = Peers(
            lambda: self.context.gangs.base_gang(resolved, replica),
            lambda: self._scaled_pods_in[replica],
        )
        if layout := layout_of(gang, results, labels_of, peers, self._volumes):
            result = yield from self._place(key, layout, ungates)
        else:  # The scheduler places the gang by itself.
            self._queue.forget(key)
            result = PlacementResult(ungates)

        stuck = [
            (constrained, pods)
            for constrained in layouts_of(gang, results, labels_of, peers, self._volumes)
            if (pods := stuck_pods(constrained, waits_for_room=bool(result.shortfall)))
        ]
        # Any other write triggers another reconcile, which sees what is still stuck.
        is_at_rest, ask_at = not (result.ungates or result.deletions), None
        if not stuck:
            self._mover.forget(key)
        elif is_at_rest and (yield from self._knows_nodes(key, gang)):
            ask_at = yield from self._mover.move(key, gang, stuck)
        left_at = yield from self._mover.evacuate(key, gang)
        yield from self._deadlocks.observe(key, gang, results, peers)
        if self._queue.is_unanswered(key):
            self._requested.send(CYCLE)
        else:
            self._cycle_if_room()
        return result._replace(requeue_at=earliest((result.requeue_at, ask_at, left_at)))

    def _place(
        self, key: GangKey, layout: GangLayout, ungates: Sequence[Ungate]
    ) -> Steps[PlacementResult]:
        self._is_in_use = True
        if not (layout.is_bound or (yield from self._knows_nodes(key, layout.gang))):
            return PlacementResult(pending=True)
        result = place_gang(key, layout, ungates, self._queue, self.now())
        subgang, replica = layout.subgang, key.set_replica
        if key.group_replica is None and any(layout.packing.of_set) and not subgang.holds_nodes:
            # Scaled gangs may be waiting in the domain that this base gang is free to leave.
            pinned = filter(None, map(gang_key_of, self._pinned_and_unbound_in[replica]))
            self.domain_freed.send({*pinned, *self._queue.pending_gangs(replica)} - {key})
        yield Apply(
            Owner(kinds.GANG, layout.pod_gang.metadata),
            [*result.deletions, *result.for_autoscalers],
        )
        if result.timed_out:
            message = f"gang {subgang.name} gives its nodes back: {result.timed_out}"
            yield Event(layout.gang.location.resolved.owner, "PlacementTimedOut", message)
        return result

    def forget(self, key: GangKey) -> None:
        """Withdraws a gang's requests, and frees the room that was reserved for it."""
        self._queue.forget(key)
        self._mover.forget(key)
        self._deadlocks.note(key, None)
        self._cycle_if_room()

    def _knows_nodes(self, key: GangKey, gang: Gang) -> Steps[bool]:
        """If the answer is no, the gang is reconciled again once it is yes."""
        for kind in volumes.MODELS if any(pod.spec.volumes for pod in gang.pods) else ():
            yield StartWatch(kind)
        yield from self._watch_nodes()
        if not self.view.nodes_answered:
            self._awaiting_nodes.add(key)
        return self.view.nodes_answered

    def _watch_nodes(self) -> Steps[None]:
        """Begins to watch nodes and all pods on them, which is costly, when first asked."""
        if not self._is_watching:
            self._is_in_use = self._is_watching = True
            self.view.pods.subscribe(self._on_pod)
            self.view.foreign_pods.subscribe(partial(self._on_pod, foreign=True))
            self._queue.note_gated_at_start(pod for pod in self.view.pods if pod.gated)
            self.view.nodes.subscribe(self._on_node)
            self.view.stores[kinds.DEVICE_CLASS].subscribe(self._on_device_class)
            self.view.stores[kinds.RESOURCE_SLICE].subscribe(self._on_resource_slice)
            for kind in _WATCHED:
                yield StartWatch(kind, wait=False)

    def _cycle_if_room(self) -> None:
        if self._queue.may_have_room:
            self._room_freed.send(CYCLE)

    def _on_room(self) -> None:
        self._queue.note_room()
        self._deadlocks.note_room()
        self._cycle_if_room()
        while self._awaiting_nodes and self.view.nodes_answered:
            self.answered.send(self._awaiting_nodes.pop())

    def _on_pod(self, change: Change[Pod] | Change[ForeignPod], *, foreign: bool = False) -> None:
        if self._nodes.set_pod(change.objects[-1], gone=change.new is None, foreign=foreign):
            self._on_room()
        elif (
            change.new
            and change.new.spec.node_name
            and not (change.old and change.old.spec.node_name)
        ):
            self._queue.note_room_taken()
            self._cycle_if_room()

    def _on_node(self, change: Change[Node]) -> None:
        info = node_info(change.new) if change.new else None
        if self._nodes.set_node(change.objects[0].metadata.name, info):
            self._on_room()

    def _on_device_class(self, change: Change[DeviceClass]) -> None:
        self._devices.set_class(change.objects[0].metadata.name, change.new)
        self._on_room()

    def _on_resource_slice(self, change: Change[ResourceSlice]) -> None:
        self._devices.set_slice(change.objects[-1], gone=change.new is None)
        self._on_room()

    def _on_own_pod(self, change: Change[Pod]) -> None:
        old, new = change.old, change.new
        if old and new and takes_room(new) and not takes_room(old):
            self._queue.note_counted(new)
        if old and not old.gated and is_loss(change):
            if old.scheduled and self._is_in_use and self._will_be_replaced(old):
                self._queue.nominate(new or old, self.now())
            # A base gang with no nodes takes its domain from its scaled gangs.
            replica, pinned = set_replica_of(old), self._pinned_and_unbound_in
            if replica and (self._queue.pending_gangs(replica) or replica in pinned):
                self.domain_freed.send([GangKey(replica)])

    def _will_be_replaced(self, pod: Pod) -> bool:
        clique = self.view.cliques.get(labelled_clique(pod))
        resolved = self.sets.controlling(clique) if clique else None
        if not (clique and resolved) or labels.SURGE in pod.metadata.labels:
            return False
        quota = Key(pod.metadata.namespace, kueue.workload_of(pod) or "")
        if (workload := self.view.stores[kueue.WORKLOAD].get(quota)) and workload.must_stop:
            return False
        if replica := group_replica_of(clique):
            group = self.view.groups.get(replica.parent_key)
            is_wanted = group is not None and replica.number in group_indices(resolved, group)
            return is_wanted and (pod.index or 0) < clique.spec.replicas
        others = (p for p in self.view.pods_of(clique) if labels.SURGE not in p.metadata.labels)
        staying = sum(p.live and p.metadata.uid != pod.metadata.uid for p in others)
        return staying < clique.spec.replicas and pod.metadata.uid not in surge_of(clique).retired


def _replica_if_scaled_and_released(pod: Pod) -> Replica | None:
    scaled = labels.BASE_GANG in pod.metadata.labels
    return set_replica_of(pod) if scaled and not pod.gated else None


def _replica_if_pinned_and_unbound(pod: Pod) -> Replica | None:
    pinned = labels.PLACEMENT in pod.metadata.annotations
    return set_replica_of(pod) if pinned and not pod.scheduled else None
