"""Reconciles a PodCliqueScalingGroup's status, and each of its replicas."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from grove.api import kinds, labels
from grove.api.core import Pod
from grove.api.meta import Owner
from grove.api.podcliqueset import RevisionData
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core.conditions import is_on_its_way
from grove.plan.core.indices import Indices
from grove.plan.core.keys import Replica, group_replica_of, is_leader, set_key_of
from grove.plan.core.surge import surge_of
from grove.plan.core.writes import Plan, earliest, finalizer_writes
from grove.plan.model.location import location_in
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.sizes import (
    capped_group,
    counted_indices,
    group_indices,
    may_differ_in_gangs,
    record_capped_size,
    recorded_indices,
)
from grove.plan.model.slow_start import SlowStarts
from grove.plan.reconcile.caches import Aggregators, VanishedPods
from grove.plan.reconcile.context import RECHECK, Context, Reconciler
from grove.plan.reconcile.effects import Apply, Outcome, Steps, When
from grove.plan.reconcile.podclique import report_losses
from grove.plan.reconcile.triggers import (
    DEBOUNCE,
    Trigger,
    by,
    edited,
    incarnation_changed,
    is_loss,
    itself,
    ownership_changed,
    pod_changed,
    repairs,
)
from grove.plan.recovery.ranks import plan_ranks, watches_ranks
from grove.plan.rollout.shutdown import plan_shutdown
from grove.plan.rollout.trial import group_replica_source
from grove.plan.rollout.units import group_replica_unit, reshaping_on_delete
from grove.plan.status.aggregate import (
    AggregateStatus,
    ReplicaSummary,
    would_miss_replicas,
)
from grove.plan.status.group import ExtraReplica, group_status
from grove.plan.status.summaries import summarise_group_replica
from grove.plan.workload.cliques import member_writes
from grove.plan.workload.scale_in import record_group_indices
from grove.runtime.objects import Key, Priority, key_of
from grove.runtime.store import Change


class GroupReconciler(Reconciler[Key]):
    """Chooses a group's replicas, and sums them up in its status."""

    name = "podcliquescalinggroup"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._aggregators = Aggregators(group_replica_of)
        self.view.groups.subscribe(self._forget_outdated)

    def reconcile(self, key: Key, outcome: Outcome) -> Steps[When | None]:
        if (group := self.view.groups.get(key)) is None:
            return None
        owner, old = Owner(kinds.GROUP, group.metadata), group.status

        # Go Grove's finalizer guards nothing, and would block a deletion with no operator running.
        yield Apply(owner, finalizer_writes(owner, labels.GROUP_FINALIZER, wanted=False))
        if outcome.applied or (resolved := self.sets.controlling(group)) is None:
            return None
        size = capped_group(resolved, group).spec.replicas
        yield Apply(owner, record_capped_size(owner, group.spec.replicas, size))
        if outcome.applied:  # The write triggers another reconcile, which sees its result.
            return None

        # Record which replicas the group is to have. A scale-in deletes nothing before that.
        existing = partial(self.view.indices_in_group, group)
        replica_at = partial(self.view.group_replica, resolved, group)
        yield Apply(owner, record_group_indices(resolved, group, existing, replica_at))
        if outcome.applied or outcome.stale:
            return None

        aggregate = self._aggregate(resolved, group)
        failures = self.context.group_errors.of(key)
        extras = self._extras(resolved, group)
        status, requeue_at = group_status(resolved, group, aggregate, extras, failures, self.now())
        if is_on_its_way(status) and self.backpressure.may_delay_status(group.metadata, old):
            return self.now() + RECHECK

        # Keep the old selector of the scale subresource until adopted pods match the new one.
        pods = self.view.pods_under(self.view.members_of, key)
        label, available = labels.REPRESENTS_GROUP_REPLICA, status.available_replicas
        if would_miss_replicas(old.selector, status.selector, label, pods, available):
            status = status.model_copy(update={"selector": old.selector})
            requeue_at = earliest((requeue_at, self.now() + RECHECK))
        if (yield from self.set_status(owner, old, status)) and group.spec.replicas:
            yield from report_losses(owner, old, status)
        return requeue_at

    def triggers(self) -> list[Trigger[Key]]:
        view, debounce = self.view, self.backpressure.debounce
        return [
            Trigger("group", view.groups, by(key_of), self.changed_externally, delay=debounce),
            Trigger("member", view.cliques, self._aggregators.invalidate, delay=debounce),
            Trigger("child error", self.context.group_errors.changed, itself, delay=DEBOUNCE),
            Trigger("set", self.sets.replicas_changed, self._groups_in, priority=Priority.LOW),
        ]

    def _aggregate(self, resolved: ResolvedSet, group: PodCliqueScalingGroup) -> AggregateStatus:
        existing = partial(self.view.indices_in_group, group)
        indices, summarise = _counted(resolved, group), partial(self._summarise, resolved, group)
        return self._aggregators.aggregate(key_of(group), indices, existing, summarise)

    def _summarise(
        self, resolved: ResolvedSet, group: PodCliqueScalingGroup, index: int
    ) -> ReplicaSummary:
        if (location := location_in(resolved, group, index)) is None:
            return ReplicaSummary()
        members = self.view.members_in[Replica(*key_of(group), index)]
        return summarise_group_replica(location, group, members)

    def _extras(self, resolved: ResolvedSet, group: PodCliqueScalingGroup) -> list[ExtraReplica]:
        indices = surge_of(group).of_update
        if not (indices and (state := self.view.group_state(resolved, group))):
            return []
        units = {index: group_replica_unit(state, index) for index in indices}
        return [
            ExtraReplica(
                self._summarise(resolved, group, i), None if u.replacement else u.ready_since
            )
            for i, u in units.items()
        ]

    def _forget_outdated(self, change: Change[PodCliqueScalingGroup]) -> None:
        old, new = change.old, change.new
        if old and (new is None or ownership_changed(old, new) or incarnation_changed(old, new)):
            self._aggregators.forget(key_of(old))

    def _groups_in(self, replicas: list[Replica]) -> Iterator[Key]:
        for key in (key_of(group) for r in replicas for group in self.view.groups_in[r]):
            self._aggregators.forget(key)
            yield key


class GroupReplicaReconciler(Reconciler[Replica]):
    """Keeps the member cliques of one group replica, and watches its ranks."""

    name = "podcliquescalinggroup-replica"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._vanished = VanishedPods(self.view, self._replica_if_watched)
        self._slow_starts = SlowStarts(self._has_pods)

    def reconcile(self, key: Replica, outcome: Outcome) -> Steps[When | None]:
        yield from self._vanished.confirm(key)
        plan, group = Plan(), self.view.groups.get(key.parent_key)
        resolved = self.sets.controlling(group) if group else None
        if group and resolved and (shutdown := self._plan_shutdown(resolved, group, key)):
            plan = shutdown
            yield Apply(Owner(kinds.GROUP, group.metadata), plan.writes)
        elif group and resolved:
            source = partial(self._source, resolved, group, key.number)
            writes = member_writes(resolved, group, key.number, self.view.members_in[key], source)
            yield Apply(Owner(kinds.GROUP, group.metadata), writes)
            # Recreate the replica if it has lost a rank and cannot simply get another.
            if not (outcome.stale or key in self._vanished):
                plan = self._plan_ranks(resolved, group, key)
                yield Apply(resolved.owner, plan.writes)
        self.context.group_errors.report(key.parent_key, key, outcome.failures)
        return plan.requeue_at

    def triggers(self) -> list[Trigger[Replica]]:
        view, low = self.view, Priority.LOW
        return [
            Trigger("member", view.cliques, by(group_replica_of), edited),
            Trigger("rank", view.pods, by(self._replica_if_watched), pod_changed, delay=DEBOUNCE),
            Trigger("lost rank", view.pods, self._with_lost_rank, priority=Priority.HIGH),
            repairs(self.sets.repairs_found, group_replica_of),
            Trigger("stopping leader", view.pods, _with_stopping_leader, pod_changed),
            # These have a higher priority than new set replicas, so that one that was begun is
            # finished before the next.
            Trigger("group", view.groups, self._affected_by, overflow=low),
            Trigger("slow start by pod", view.pods, self._next_replicas, overflow=low),
            Trigger("slow start by member", view.cliques, self._next_replicas, overflow=low),
            Trigger("set", self.sets.replicas_changed, self._replicas_in, priority=low),
        ]

    def set_of(self, key: Replica) -> Key | None:
        group = self.view.groups.get(key.parent_key)
        return set_key_of(group) if group else None

    def _source(
        self, resolved: ResolvedSet, group: PodCliqueScalingGroup, index: int
    ) -> RevisionData | None:
        state = self.view.group_state(resolved, group) if resolved.earlier else None
        return group_replica_source(state, index) if state else None

    def _plan_shutdown(
        self, resolved: ResolvedSet, group: PodCliqueScalingGroup, key: Replica
    ) -> Plan | None:
        if key.number in group_indices(resolved, group) or recorded_indices(group) is None:
            return None
        replica = self.view.group_replica(resolved, group, key.number)
        return plan_shutdown(replica, self.now()) if replica else None

    def _plan_ranks(
        self, resolved: ResolvedSet, group: PodCliqueScalingGroup, key: Replica
    ) -> Plan:
        replica = self.view.group_replica(resolved, group, key.number)
        if replica is None or key.number not in group_indices(resolved, group):
            return Plan()
        if reshaping := reshaping_on_delete(replica):
            return Plan([reshaping])
        return plan_ranks(replica, partial(self.view.pod_named, key.namespace), self.now())

    def _replica_if_watched(self, pod: Pod) -> Replica | None:
        """The pod's group replica, if its loss may have that replaced whole."""
        replica, set_key = group_replica_of(pod), set_key_of(pod)
        resolved = self.sets.get(set_key) if replica and set_key else None
        if resolved is None:
            return None
        may_reshape = resolved.earlier and not resolved.rolls
        return replica if may_reshape or any(map(watches_ranks, resolved.groups)) else None

    def _with_lost_rank(self, change: Change[Pod]) -> list[Replica | None]:
        return [self._replica_if_watched(change.objects[0])] if is_loss(change) else []

    def _affected_by(self, change: Change[PodCliqueScalingGroup]) -> list[Replica]:
        old, new, key = change.old, change.new, key_of(change.objects[-1])
        if new is None or (resolved := self.sets.controlling(new)) is None:
            self._slow_starts.forget(key)
            return []
        is_known = key in self._slow_starts
        if not (old and is_known) or ownership_changed(old, new) or incarnation_changed(old, new):
            return self._all_replicas(resolved, new)
        if may_differ_in_gangs(old, new) or recorded_indices(old) is None:
            return self._all_replicas(resolved, new)
        before, after = group_indices(resolved, old), group_indices(resolved, new)
        # The lowest replica may have the set's first pod.
        numbers = {_counted(resolved, g).lowest for g in (old, new)} if edited(old, new) else set()
        numbers |= set(surge_of(old).indices) ^ set(surge_of(new).indices)
        if before != after:
            numbers |= {n for n in self.view.indices_in_group(new) if (n in before) != (n in after)}
        if _wanted(resolved, old) != (wanted := _wanted(resolved, new)):
            numbers.update(self._slow_starts.resize(key, wanted))
        return _replicas(key, numbers)

    def _next_replicas(self, change: Change[Any]) -> list[Replica]:
        replica = group_replica_of(change.new) if change.new else None
        return _replicas(replica.parent_key, self._slow_starts.recheck(replica)) if replica else []

    def _replicas_in(self, set_replicas: list[Replica]) -> Iterator[Replica]:
        for group in (g for replica in set_replicas for g in self.view.groups_in[replica]):
            if resolved := self.sets.controlling(group):
                yield from self._all_replicas(resolved, group)

    def _all_replicas(self, resolved: ResolvedSet, group: PodCliqueScalingGroup) -> list[Replica]:
        """The replicas that the group has, and the first ones that it lacks."""
        key = key_of(group)
        # All groups of a set replica may be waiting at once, so each counts all of its cliques.
        due = self._slow_starts.restart(key, _wanted(resolved, group), len(resolved.cliques))
        return _replicas(key, {*self.view.indices_in_group(group), *due})

    def _has_pods(self, replica: Replica) -> bool:
        group, members = self.view.groups.get(replica.parent_key), self.view.members_in[replica]
        resolved = self.sets.controlling(group) if group and members else None
        location = location_in(resolved, group, replica.number) if resolved and group else None
        if location is None or len(members) < len(location.as_found(members).templates):
            return False
        return all(len(self.view.pods_of(member)) >= member.spec.quorum for member in members)


def _with_stopping_leader(change: Change[Pod]) -> list[Replica | None]:
    pod = change.objects[-1]
    is_stopping = is_leader(pod) and not (change.new and pod.live)
    return [group_replica_of(pod)] if is_stopping else []


def _counted(resolved: ResolvedSet, group: PodCliqueScalingGroup) -> Indices:
    """A group's indices, but no more than its size, even before a scale-in is recorded."""
    return counted_indices(resolved, group).resized(capped_group(resolved, group).spec.replicas)


def _wanted(resolved: ResolvedSet, group: PodCliqueScalingGroup) -> Indices:
    return _counted(resolved, group).including(surge_of(group).indices)


def _replicas(group: Key, numbers: Iterable[int]) -> list[Replica]:
    return [Replica(*group, number) for number in sorted(numbers)]
