"""Reconciles the moves of one set replica: off drained nodes, and off those that announce it."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from grove.api import kinds, labels
from grove.api.core import Node, Pod
from grove.api.meta import Owner
from grove.api.podclique import PodClique
from grove.api.podgang import PodGang
from grove.plan import disruption
from grove.plan.core import conditions
from grove.plan.core.conditions import MOVING
from grove.plan.core.disruptions import disruptions_of
from grove.plan.core.keys import Replica, controlling_clique, kind_of, set_key_of, set_replica_of
from grove.plan.core.surge import surge_of
from grove.plan.core.writes import earliest
from grove.plan.disruption.nodes import NodeSignals
from grove.plan.disruption.observe import Moves
from grove.plan.disruption.report import moving_condition
from grove.plan.model.cluster_view import Signal
from grove.plan.model.replicas import GroupState
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.sizes import recorded_indices
from grove.plan.reconcile.context import Context, Reconciler
from grove.plan.reconcile.effects import Apply, Outcome, StartWatch, Steps, When
from grove.plan.reconcile.stuck_extras import reindex_stuck_extra
from grove.plan.reconcile.triggers import DEBOUNCE, Trigger, is_loss, pod_changed
from grove.plan.recovery.lost_resources import holds_up_a_peer, lost_resource, lost_shared_claims
from grove.plan.resources import CliqueOrGroup
from grove.plan.rollout.repairs import components_with_repairs, has_lost_nodes
from grove.runtime.objects import Key, Priority
from grove.runtime.store import Change, Index

_EVERY_SET = Key("", "")
_FAN_OUT_DEBOUNCE = 1
"""Seconds. When a cloud marks every node, thousands of replicas may be waiting to move."""


class DisruptionReconciler(Reconciler[Replica | Key]):
    """The key of a set only wakes those of its replicas that have a move or an eviction."""

    name = "disruption"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        view = self.view
        self._signals = NodeSignals(view.nodes, view.given_environment.disruption.node_signals)
        self._busy_in = [store.index(_replica_if_busy) for store in (view.cliques, view.groups)]
        self._granting_in = [store.index(_set_if_granting) for store in (view.cliques, view.groups)]
        self._lost_by = partial(lost_resource, view)
        self._woken = Signal[list[Replica]]()
        self._pods_on: Index[str, Pod] | None = None  # It is made once a unit may move.

    def reconcile(self, key: Replica | Key, outcome: Outcome) -> Steps[When | None]:
        if isinstance(key, Key):
            busy = (replica for index in self._busy_in for replica in index)
            self._woken.send([r for r in busy if key in (_EVERY_SET, r.parent_key)])
            return None
        if self._may_have_work(key):
            if self._pods_on is None:
                self._pods_on = self.view.pods.index(lambda pod: pod.spec.node_name or None)
            yield StartWatch(kinds.NODE)  # Without the nodes, moves would look called off.
        resolved, requeue_at = self.sets.get(key.parent_key), None
        if resolved and key.number in resolved.indices and self._has_work(resolved, key):
            planned = []
            for moves in self._moves(resolved, key):
                reindexing = reindex_stuck_extra(
                    self.view, moves.set_replica, moves.state, moves.component
                )
                planned.append((moves, disruption.next_writes(moves) or (yield from reindexing)))
            yield Apply(resolved.owner, [write for _, writes in planned for write in writes])
            # A write triggers another reconcile, which has more to say.
            for moves in (moves for moves, writes in planned if not writes or outcome.failures):
                yield from self._report(moves)
            requeue_at = earliest(disruption.requeue_at(moves) for moves, _ in planned)
        self.context.set_errors.report(key.parent_key, (self.name, key), outcome.failures)
        return requeue_at

    def triggers(self) -> list[Trigger[Replica | Key]]:
        view, busy, low, slow = self.view, self._if_busy, Priority.LOW, _FAN_OUT_DEBOUNCE
        repair, differ = self._with_repair, self._signals.differ
        return [
            Trigger("pod", view.pods, busy, pod_changed, delay=DEBOUNCE),
            Trigger("disrupted pod", view.pods, self._if_disrupted, pod_changed, delay=DEBOUNCE),
            Trigger("lost pod", view.pods, self._with_lost_pod, priority=Priority.HIGH),
            Trigger("clique", view.cliques, busy, delay=DEBOUNCE),
            Trigger("group", view.groups, busy, delay=DEBOUNCE),
            Trigger("record", view.cliques, _with_record, delay=DEBOUNCE),
            Trigger("record", view.groups, _with_record, delay=DEBOUNCE),
            *(
                Trigger("new resource", view.stores[feature.kind], _in_replica_if_new, priority=low)
                for feature in view.environment.features
                if feature.outdates_pods
            ),
            Trigger("new shared claim", view.stores[kinds.CLAIM], self._with_new_shared_claim),
            Trigger("gang", view.pod_gangs, busy, delay=DEBOUNCE),
            Trigger("signal", view.nodes, self._on_marked_node, differ, delay=DEBOUNCE),
            Trigger("set", self.sets.replicas_changed, self._to_check, priority=low),
            # A substitute waits for repairs in other replicas, and may use a recovered node.
            Trigger("repair", view.cliques, lambda change: repair(change.objects), delay=slow),
            Trigger(
                "pod of a repair", view.pods, self._with_pod_of_repair, pod_changed, delay=slow
            ),
            Trigger("gang of a repair", view.pod_gangs, self._with_gang_of_repair, delay=slow),
            Trigger("node", view.nodes, lambda _: [_EVERY_SET], differ, delay=slow),
            Trigger("busy replica", self._woken, iter, priority=low),
        ]

    def set_of(self, key: Replica | Key) -> Key | None:
        return key.parent_key if isinstance(key, Replica) else None

    def _moves(self, resolved: ResolvedSet, key: Replica) -> list[Moves]:
        set_replica, units = self.view.set_replica(resolved, key), self.context.units
        rest = units.rest_of_set(resolved, key)
        found = components_with_repairs(set_replica, rest, units.of(key), self.now())
        drain_needs_room = any(component.drain_substitutes for component in found)
        components_with_grants = (c for index in self._granting_in for c in index[key.parent_key])
        granting = {r.number for r in map(set_replica_of, components_with_grants) if r}
        siblings: list[Moves] = []
        for state, component in zip(set_replica.component_states, found, strict=True):
            if not (isinstance(state, GroupState) and recorded_indices(state.group) is None):
                moves = Moves(
                    set_replica,
                    state,
                    component,
                    self._signals,
                    drain_needs_room,
                    siblings,
                    self._lost_by,
                    granting,
                    partial(holds_up_a_peer, self.view),
                    partial(lost_shared_claims, self.view),
                )
                siblings.append(moves)
        return siblings

    def _report(self, moves: Moves) -> Steps[None]:
        live, updates = moves.state.live, filter(None, [moving_condition(moves, self.view)])
        revised = conditions.revise(live.status, live.metadata, self.now(), updates, [MOVING])
        status = live.status.model_copy(update={"conditions": revised})
        yield from self.set_status(Owner(kind_of(live), live.metadata), live.status, status)

    def _has_work(self, resolved: ResolvedSet, key: Replica) -> bool:
        is_open = _may_move(resolved, key) or self._may_lose_resources(key)
        cliques = self.view.cliques_in[key] if is_open else ()
        pods = (pod for clique in cliques for pod in self.view.pods_of(clique))
        return self._is_busy(key) or any(self._is_disrupted(resolved, pod) for pod in pods)

    def _is_disrupted(self, resolved: ResolvedSet, pod: Pod) -> bool:
        is_named = pod.metadata.name in resolved.pods_to_move
        is_due = is_named or pod.spec.node_name in self._signals.by_node or pod.evicted
        return is_due or self._lost_by(pod) is not None

    def _may_lose_resources(self, replica: Replica) -> bool:
        resolved = self.sets.get(replica.parent_key)
        return resolved is not None and any(f.outdates_pods for f in resolved.features)

    def _is_busy(self, replica: Replica) -> bool:
        return any(replica in index for index in self._busy_in)

    # The keys of the triggers.

    def _may_have_work(self, replica: Replica) -> bool:
        resolved = self.sets.get(replica.parent_key)
        return resolved is not None and (_may_move(resolved, replica) or self._is_busy(replica))

    def _to_check(self, replicas: list[Replica]) -> Iterator[Replica]:
        return (r for r in replicas if self._may_have_work(r) or self._may_lose_resources(r))

    def _with_new_shared_claim(self, change: Change[Any]) -> Iterator[Replica]:
        claim = change.new.metadata if change.new and change.old is None else None
        for kind, store in self.view.resource_stores.items():
            if claim and claim.controller and claim.controller.kind == kind.kind:
                resource = store.get(Key(claim.namespace, claim.controller.name))
                yield from filter(None, [resource and set_replica_of(resource)])

    def _if_busy(self, change: Change[Any]) -> list[Replica]:
        replica = set_replica_of(change.objects[-1])
        return [replica] if replica and self._is_busy(replica) else []

    def _with_lost_pod(self, change: Change[Pod]) -> list[Replica]:
        return self._if_busy(change) if is_loss(change) else []

    def _if_disrupted(self, change: Change[Pod]) -> Iterator[Replica]:
        pod = change.objects[-1]
        resolved = self.sets.get(replica.parent_key) if (replica := set_replica_of(pod)) else None
        if (
            replica
            and resolved
            and (_may_move(resolved, replica) or self._may_lose_resources(replica))
            and self._is_disrupted(resolved, pod)
        ):
            yield replica

    def _on_marked_node(self, change: Change[Node]) -> Iterator[Replica]:
        name = change.objects[0].metadata.name
        pods = (
            self._pods_on[name]
            if self._pods_on is not None and name in self._signals.by_node
            else ()
        )
        return filter(self._may_have_work, filter(None, map(set_replica_of, pods)))

    def _with_repair(self, cliques: Iterable[PodClique | None]) -> Iterable[Key | None]:
        in_use = cliques if any(self._busy_in) else ()
        return (set_key_of(clique) for clique in in_use if clique and has_lost_nodes(clique))

    def _with_pod_of_repair(self, change: Change[Pod]) -> Iterable[Key | None]:
        owners = filter(None, map(controlling_clique, change.objects))
        return self._with_repair(map(self.view.cliques.get, owners))

    def _with_gang_of_repair(self, change: Change[PodGang]) -> Iterable[Key | None]:
        pod_gang = change.objects[-1]
        keys = (Key(pod_gang.metadata.namespace, group.name) for group in pod_gang.spec.podgroups)
        return self._with_repair(map(self.view.cliques.get, keys))


def _may_move(resolved: ResolvedSet, replica: Replica) -> bool:
    return bool(resolved.pods_to_move) or resolved.at(replica.number).has_budgets


def _in_replica_if_new(change: Change[Any]) -> list[Replica | Key | None]:
    return [set_replica_of(change.new)] if change.new and change.old is None else []


def _set_if_granting(component: CliqueOrGroup) -> Key | None:
    return set_key_of(component) if disruptions_of(component).granted else None


def _with_record(change: Change[Any]) -> Iterator[Replica | Key | None]:
    """When the last grant goes, other replicas of the set may be waiting for their turn."""
    yield from map(_replica_if_busy, change.objects)
    if change.old and not (change.new and _set_if_granting(change.new)):
        yield _set_if_granting(change.old)


def _replica_if_busy(component: CliqueOrGroup) -> Replica | None:
    has_record = labels.DISRUPTIONS in component.metadata.annotations
    is_busy = has_record or surge_of(component).substitutes or component.status.says(MOVING)
    return set_replica_of(component) if is_busy else None
