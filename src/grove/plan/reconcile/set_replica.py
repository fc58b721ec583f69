"""Reconciles one replica of a PodCliqueSet: its objects, and its gang termination."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from grove.api import labels
from grove.api.core import Pod
from grove.api.podclique import PodClique
from grove.api.podgang import PodGang
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core.conditions import BREACHED, GANG_SCHEDULED
from grove.plan.core.keys import (
    Replica,
    controlling_clique,
    direct_replica_of,
    gang_key_of,
    group_key_of,
    group_replica_of,
    orphans_clique,
    set_replica_of,
)
from grove.plan.core.writes import Plan
from grove.plan.gang.holds import is_published
from grove.plan.model.resolved import ResolvedSet
from grove.plan.reconcile.context import Context, Reconciler
from grove.plan.reconcile.effects import Apply, Outcome, Steps, When
from grove.plan.reconcile.triggers import DEBOUNCE, Trigger, builtin_edited, by, edited
from grove.plan.recovery.termination import plan_termination, regressed_since
from grove.plan.status.gang import is_partly_placed
from grove.plan.workload.set_replica import ReplicaObjects, replica_writes
from grove.runtime.objects import Key, Priority, key_of
from grove.runtime.store import Change

_SLOW_DEBOUNCE = 5
"""Seconds. A change that starts no timer may still decide what another timer's expiry leads to."""


class SetReplicaReconciler(Reconciler[Replica]):
    """Keeps a replica's Service, autoscalers, standalone cliques and groups."""

    name = "podcliqueset-replica"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._unpublished_pods_in = self.view.pods.index(_replica_if_unpublished)

    def reconcile(self, key: Replica, outcome: Outcome) -> Steps[When | None]:
        if resolved := self.sets.get(key.parent_key):
            live = ReplicaObjects(
                services=self.view.services_in[key],
                autoscalers=self.view.autoscalers_in[key],
                cliques=self.view.standalone_cliques_in[key],
                groups=self.view.groups_in[key],
                has_unpublished_pods=key in self._unpublished_pods_in,
                has_nodes=self._has_nodes,
                orphaned_in=lambda name: self._orphaned_in(Key(key.namespace, name)),
            )
            yield Apply(resolved.owner, replica_writes(resolved, key.number, live))
        self.context.set_errors.report(key.parent_key, key, outcome.failures)
        return None

    def triggers(self) -> list[Trigger[Replica]]:
        view, published = self.view, self.sets.replicas_changed
        return [
            Trigger("service", view.services, by(set_replica_of), builtin_edited),
            Trigger("autoscaler", view.autoscalers, by(set_replica_of), builtin_edited),
            Trigger("clique", view.cliques, by(direct_replica_of), _may_change_version),
            Trigger("group", view.groups, by(set_replica_of), edited),
            Trigger("last pod", view.pods, self._with_other_gangs, delay=DEBOUNCE),
            Trigger("adopted pod", view.pods, self._with_all_published, priority=Priority.LOW),
            Trigger("set", published, self._begun, priority=Priority.LOW, overflow=Priority.BULK),
            Trigger("new replica", published, self._not_begun, paced=True),
        ]

    def set_of(self, key: Replica) -> Key:
        return key.parent_key

    def _begun(self, replicas: list[Replica]) -> Iterator[Replica]:
        return filter(self._has_components, replicas)

    def _not_begun(self, replicas: list[Replica]) -> Iterator[Replica]:
        return itertools.filterfalse(self._has_components, replicas)

    def _has_components(self, replica: Replica) -> bool:
        return bool(self.view.cliques_in[replica] or self.view.groups_in[replica])

    def _has_nodes(self, group: PodCliqueScalingGroup) -> bool:
        return any(pod.scheduled for pod in self.view.pods_by_group[key_of(group)])

    def _orphaned_in(self, group: Key) -> Iterator[int]:
        for member in self.view.members_of[group]:
            is_counted = not (member.metadata.controller or labels.SURGE in member.metadata.labels)
            if is_counted and (replica := group_replica_of(member)):
                yield replica.number

    def _with_other_gangs(self, change: Change[Pod]) -> Iterator[Replica | None]:
        """A group's gangs follow a new `minAvailable` once none of its pods has a node."""
        key = group_key_of(change.old) if change.old and change.new is None else None
        group = self.view.groups.get(key) if key else None
        if group and labels.BASE_REPLICAS in group.metadata.annotations:
            yield set_replica_of(group)

    def _with_all_published(self, change: Change[Pod]) -> list[Replica | None]:
        replica = _replica_if_unpublished(change.old) if change.old else None
        return [] if replica is None or replica in self._unpublished_pods_in else [replica]


def _replica_if_unpublished(pod: Pod) -> Replica | None:
    is_ours = controlling_clique(pod) or orphans_clique(pod)
    return set_replica_of(pod) if pod.live and not is_published(pod) and is_ours else None


def _may_change_version(old: PodClique, new: PodClique) -> bool:
    """A clique that is held back returns to the template that its status names."""
    before, after = (clique.status.current_pod_template_hash for clique in (old, new))
    return edited(old, new) or before not in (None, after)


class _Timer(NamedTuple):
    """All that gang termination reads of one object."""

    since: datetime | None
    other_inputs: object


class TerminationReconciler(Reconciler[Replica]):
    """Recreates a replica, or group replicas in it, that stayed broken for `terminationDelay`."""

    name = "gang-termination"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._regressed_in = self.view.cliques.index(
            lambda clique: set_replica_of(clique) if regressed_since(clique.status) else None
        )
        self._partly_placed_in = self.view.pod_gangs.index(
            lambda pod_gang: set_replica_of(pod_gang) if is_partly_placed(pod_gang) else None
        )

    def reconcile(self, key: Replica, outcome: Outcome) -> Steps[When | None]:
        plan = Plan()
        if resolved := self.sets.get(key.parent_key):
            plan = self.plan(resolved, key)
            yield Apply(resolved.owner, plan.writes)
        self.context.set_errors.report(key.parent_key, (self.name, key), outcome.failures)
        return plan.requeue_at

    def plan(self, resolved: ResolvedSet, key: Replica) -> Plan:
        partly_placed = [
            (gang, self.view.pod_gangs_by_gang[gang_key])
            for gang_key in filter(None, set(map(gang_key_of, self._partly_placed_in[key])))
            if (gang := self.view.gang(resolved, gang_key))
        ]
        set_replica = self.view.set_replica(resolved, key)
        return plan_termination(set_replica, self._regressed_in[key], partly_placed, self.now())

    def triggers(self) -> list[Trigger[Replica]]:
        view = self.view
        return [
            self._timer("clique", view.cliques, _clique_timer),
            self._timer("group", view.groups, _group_timer),
            self._timer("gang", view.pod_gangs, _gang_timer),
            Trigger("set", self.sets.replicas_changed, self._broken, delay=DEBOUNCE),
        ]

    def _timer(self, name: str, store: Any, timer_of: Callable[[Any], _Timer]) -> Trigger[Replica]:
        """Queues a replica for when one object's timer ends. The queue keeps the earliest time."""

        def keys(change: Change[Any]) -> Iterator[Replica]:
            old, new = (timer_of(obj) if obj else None for obj in (change.old, change.new))
            return self._broken([set_replica_of(change.objects[-1])] if old != new else [])

        def due(change: Change[Any]) -> When:
            replica = set_replica_of(change.objects[-1])
            resolved = replica and self.sets.get(replica.parent_key)
            since = change.new and timer_of(change.new).since
            return since + resolved.termination_delay if since and resolved else _SLOW_DEBOUNCE

        return Trigger(name, store, keys, delay=due)

    def _broken(self, replicas: Iterable[Replica | None]) -> Iterator[Replica]:
        for replica in filter(None, replicas):
            if replica in self._regressed_in or replica in self._partly_placed_in:
                yield replica


def _clique_timer(clique: PodClique) -> _Timer:
    return _Timer(regressed_since(clique.status), (clique.status.fitted_at, clique.spec.replicas))


def _group_timer(group: PodCliqueScalingGroup) -> _Timer:
    return _Timer(group.status.since(BREACHED), group.spec.replicas)


def _gang_timer(pod_gang: PodGang) -> _Timer:
    scheduled = pod_gang.status.condition(GANG_SCHEDULED)
    return _Timer(scheduled.last_transition_time if scheduled else None, is_partly_placed(pod_gang))
