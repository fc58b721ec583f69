"""Reconciles the moves of one set replica: off drained nodes, and off those that announce it."""

from collections.abc import Iterator
from typing import Any

from grove.api import kinds, labels
from grove.api.core import Node, Pod
from grove.api.meta import Owner
from grove.plan.core import conditions
from grove.plan.core.conditions import MOVING
from grove.plan.core.keys import Replica, kind_of, set_key_of, set_replica_of
from grove.plan.core.surge import surge_of
from grove.plan.core.writes import earliest
from grove.plan.disruption.moves import Moves
from grove.plan.disruption.nodes import NodeSignals
from grove.plan.disruption.report import moving_condition
from grove.plan.model.replicas import GroupState
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.sizes import recorded_indices
from grove.plan.reconcile.context import Context, Reconciler
from grove.plan.reconcile.effects import Apply, Outcome, StartWatch, Steps, When
from grove.plan.reconcile.triggers import DEBOUNCE, Trigger, pod_changed
from grove.plan.resources import CliqueOrGroup
from grove.plan.rollout.observe import components
from grove.plan.rollout.repairs import with_repairs
from grove.runtime.objects import Key, Priority
from grove.runtime.store import Change, Index


class DisruptionReconciler(Reconciler[Replica]):
    name = "disruption"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        view = self.view
        self._signals = NodeSignals(view.nodes, view.given_environment.disruption.node_signals)
        self._busy_in = [store.index(_set_if_busy) for store in (view.cliques, view.groups)]
        self._pods_on: Index[str, Pod] | None = None  # Made once a set has a budget.

    def reconcile(self, key: Replica, outcome: Outcome) -> Steps[When | None]:
        resolved, requeue_at = self.sets.get(key.parent_key), None
        if resolved and resolved.at(key.number).has_budgets and self._pods_on is None:
            self._pods_on = self.view.pods.index(lambda pod: pod.spec.node_name or None)
            yield StartWatch(kinds.NODE, wait=False)
        if resolved and key.number in resolved.indices and self._has_work(resolved, key):
            found = list(self._moves(resolved, key))
            planned = [(moves, moves.writes()) for moves in found]
            yield Apply(resolved.owner, [write for _, writes in planned for write in writes])
            for moves in (moves for moves, writes in planned if not writes or outcome.failures):
                yield from self._report(moves)
            requeue_at = earliest(moves.requeue_at for moves in found)
        self.context.set_errors.report(key.parent_key, (self.name, key), outcome.failures)
        return requeue_at

    def triggers(self) -> list[Trigger[Replica]]:
        view, busy, low = self.view, self._busy_beside, Priority.LOW
        return [
            Trigger("pod", view.pods, busy, pod_changed, delay=DEBOUNCE),
            Trigger("disrupted pod", view.pods, self._with_disrupted_pod, pod_changed),
            Trigger("clique", view.cliques, busy, delay=DEBOUNCE),
            Trigger("group", view.groups, busy, delay=DEBOUNCE),
            Trigger("gang", view.pod_gangs, busy, delay=DEBOUNCE),
            Trigger("node", view.nodes, self._affected_by, self._signals.differ, delay=DEBOUNCE),
            Trigger("set", self.sets.replicas_changed, self._that_may_move, priority=low),
        ]

    def set_of(self, key: Replica) -> Key:
        return key.parent_key

    def _moves(self, resolved: ResolvedSet, key: Replica) -> Iterator[Moves]:
        set_replica, units = self.view.set_replica(resolved, key), self.context.units
        found = list(components(set_replica, units.of(key), self.now()))
        found = with_repairs(set_replica, found, units.rest_of_set(set_replica.resolved))
        for state, component in zip(set_replica.component_states, found, strict=True):
            if not (isinstance(state, GroupState) and recorded_indices(state.group) is None):
                yield Moves(set_replica, state, component, self._signals)

    def _report(self, moves: Moves) -> Steps[None]:
        live, updates = moves.state.live, filter(None, [moving_condition(moves, self.view)])
        revised = conditions.revise(live.status, live.metadata, self.now(), updates, [MOVING])
        status = live.status.model_copy(update={"conditions": revised})
        yield from self.set_status(Owner(kind_of(live), live.metadata), live.status, status)

    def _has_work(self, resolved: ResolvedSet, key: Replica) -> bool:
        if key in self._busy(key.parent_key):
            return True
        cliques = self.view.cliques_in[key] if _may_move(resolved, key) else ()
        return any(self._is_disrupted(resolved, p) for c in cliques for p in self.view.pods_of(c))

    def _is_disrupted(self, resolved: ResolvedSet, pod: Pod) -> bool:
        is_named = pod.metadata.name in resolved.pods_to_move
        return is_named or pod.spec.node_name in self._signals.by_node or pod.evicted

    def _busy(self, key: Key | None) -> Iterator[Replica | None]:
        return (set_replica_of(c) for index in self._busy_in for c in (index[key] if key else ()))

    # The keys of the triggers.

    def _busy_beside(self, change: Change[Any]) -> Iterator[Replica | None]:
        """Substitutes also wait for repairs in other replicas."""
        return self._busy(set_key_of(change.objects[-1]))

    def _with_disrupted_pod(self, change: Change[Pod]) -> Iterator[Replica]:
        pod = change.objects[-1]
        resolved = self.sets.get(replica.parent_key) if (replica := set_replica_of(pod)) else None
        if (
            replica
            and resolved
            and _may_move(resolved, replica)
            and self._is_disrupted(resolved, pod)
        ):
            yield replica

    def _affected_by(self, change: Change[Node]) -> Iterator[Replica | None]:
        """Those that are on the node, and those whose substitutes may have avoided it."""
        name = change.objects[0].metadata.name
        pods = self._pods_on[name] if self._pods_on and name in self._signals.by_node else ()
        yield from self._that_may_move(list(filter(None, map(set_replica_of, pods))))
        for index in self._busy_in:
            yield from (replica for key in index for replica in self._busy(key))

    def _that_may_move(self, replicas: list[Replica]) -> Iterator[Replica]:
        for replica in replicas:
            resolved = self.sets.get(replica.parent_key)
            if resolved and (
                _may_move(resolved, replica) or replica in self._busy(replica.parent_key)
            ):
                yield replica


def _may_move(resolved: ResolvedSet, replica: Replica) -> bool:
    return bool(resolved.pods_to_move) or resolved.at(replica.number).has_budgets


def _set_if_busy(component: CliqueOrGroup) -> Key | None:
    has_record = labels.DISRUPTIONS in component.metadata.annotations
    is_busy = has_record or surge_of(component).substitutes or component.status.says(MOVING)
    return set_key_of(component) if is_busy else None
