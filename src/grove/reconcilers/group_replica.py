"""One replica of a PodCliqueScalingGroup: its member cliques, and the watch over its ranks."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from grove.api import kinds
from grove.api.core import Pod
from grove.api.meta import Owner
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core import incarnations
from grove.plan.core.keys import Replica, group_replica_of
from grove.plan.core.writes import Plan
from grove.plan.model.location import location_in
from grove.plan.model.replicas import ReplicaCliques, capped_group
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.slow_start import SlowStart
from grove.plan.recovery.ranks import plan_ranks, watches_ranks
from grove.plan.workload.cliques import member_writes
from grove.reconcilers.cache import parent_key, set_key_of
from grove.reconcilers.changes import GATHER, edited, pod_changed, reborn, relinked
from grove.reconcilers.context import Context, now, seconds_until
from grove.reconcilers.vanished import VanishedPods
from grove.reconcilers.writer import Outcome
from grove.runtime.controller import Requeue
from grove.runtime.objects import Key, key_of
from grove.runtime.priority import Priority
from grove.runtime.store import Change


class GroupReplicaReconciler:
    def __init__(self, context: Context, workers: int) -> None:
        self._context = context
        self._cache = cache = context.cache
        self._vanished = VanishedPods(cache, self._replica_if_watched)
        self._starts: dict[Key, SlowStart] = {}
        self.controller = context.controller(
            "podcliquescalinggroup-replica", self.reconcile, workers, self._set_of
        )
        self.controller.watch(cache.cliques, group_replica_of, when=edited)
        cache.pods.subscribe(self._on_pod)
        cache.pods.subscribe(self._on_child)
        cache.cliques.subscribe(self._on_child)
        cache.groups.subscribe(self._on_group)
        context.blueprints.subscribe(self._on_blueprint)

    async def reconcile(self, replica: Replica) -> Requeue | None:
        await self._vanished.confirm(replica)
        context, outcome, ranks = self._context, Outcome(), Plan()
        group = self._cache.groups.get(parent_key(replica))
        if group is not None and (resolved := context.blueprints.governing(group)):
            writes = member_writes(resolved, group, replica.number, self._cache.members_in[replica])
            await context.writer.apply(Owner(kinds.GROUP, group.metadata), writes, outcome)
            if not (outcome.stale or replica in self._vanished):
                ranks = self._plan_ranks(resolved, group, replica)
                await context.writer.apply(resolved.owner, ranks.writes, outcome)
                context.meters.terminated(resolved.metadata, "pod_failure", outcome.done)
        context.group_failures.post(parent_key(replica), replica, outcome.failures)
        return outcome.conclude(seconds_until(ranks.requeue_at))

    def _set_of(self, replica: Replica) -> Key | None:
        group = self._cache.groups.get(parent_key(replica))
        return set_key_of(group) if group else None

    def _plan_ranks(
        self, resolved: ResolvedSet, group: PodCliqueScalingGroup, replica: Replica
    ) -> Plan:
        location, cache = location_in(resolved, group, replica.number), self._cache
        if location is None or replica.number >= capped_group(resolved, group).spec.replicas:
            return Plan()
        members, incarnation = cache.members_in[replica], incarnations.of(group)
        replica_cliques = ReplicaCliques(
            location, group.metadata, members, cache.pods_and_orphans_of, incarnation
        )
        return plan_ranks(
            replica_cliques, lambda name: cache.pod_named(Key(replica.namespace, name)), now()
        )

    def _replica_if_watched(self, pod: Pod) -> Replica | None:
        """The pod's group replica, if its set has a group that watches its ranks."""
        replica, set_key = group_replica_of(pod), set_key_of(pod)
        resolved = self._context.blueprints.get(set_key) if replica and set_key else None
        return replica if resolved and any(map(watches_ranks, resolved.groups)) else None

    def _on_pod(self, change: Change[Pod]) -> None:
        old, new = change.old, change.new
        if old and new and not pod_changed(old, new):
            return
        if replica := self._replica_if_watched(change.objects[0]):
            lost = old is not None and old.live and not (new and new.live)
            priority, delay = (Priority.HIGH, 0) if lost else (Priority.NORMAL, GATHER)
            self.controller.queue.add(replica, priority, delay=delay)

    def _on_child(self, change: Change[Any]) -> None:
        replica = group_replica_of(change.new) if change.new else None
        start = self._starts.get(parent_key(replica)) if replica else None
        if replica and start and (begun := start.recheck(replica.number)):
            self._enqueue(parent_key(replica), begun, Priority.NORMAL)

    def _on_group(self, change: Change[PodCliqueScalingGroup]) -> None:
        old, new, key = change.old, change.new, key_of(change.objects[-1])
        if new is None or (resolved := self._context.blueprints.governing(new)) is None:
            self._starts.pop(key, None)
            return
        if old is None or relinked(old, new) or reborn(old, new) or key not in self._starts:
            numbers = self._restart(resolved, new)
        else:
            before, size = (capped_group(resolved, each).spec.replicas for each in (old, new))
            numbers = {0} if edited(old, new) else set()  # It may have the set's first pod.
            if resized := range(*sorted((before, size))):
                numbers |= {n for n in self._cache.indices_in_group(new) if n in resized}
                numbers.update(self._starts[key].resize(size))
        # A set replica that was begun is finished before the next is.
        self._enqueue(key, numbers, Priority.NORMAL)

    def _on_blueprint(self, replica: Replica) -> None:
        for group in self._cache.groups_in[replica]:
            if resolved := self._context.blueprints.governing(group):
                self._enqueue(key_of(group), self._restart(resolved, group), Priority.LOW)

    def _restart(self, resolved: ResolvedSet, group: PodCliqueScalingGroup) -> set[int]:
        """Returns the replicas that the group has, and those to begin."""
        key, has_pods = key_of(group), partial(self._has_pods, key_of(group))
        waiting = self._starts[key].resize(0) if key in self._starts else []
        # All groups of a set replica may be waiting at once, so each counts all its cliques.
        self._starts[key] = start = SlowStart(len(resolved.cliques), has_pods)
        begun = start.resize(capped_group(resolved, group).spec.replicas)
        return {*self._cache.indices_in_group(group), *waiting, *begun}

    def _has_pods(self, key: Key, number: int) -> bool:
        group, members = self._cache.groups.get(key), self._cache.members_in[Replica(*key, number)]
        if group is None or len(members) < len(group.spec.clique_names):
            return False
        return all(len(self._cache.pods_of(each)) >= each.spec.quorum for each in members)

    def _enqueue(self, group: Key, numbers: Iterable[int], first_few: Priority) -> None:
        replicas = (Replica(*group, number) for number in sorted(numbers))
        self.controller.queue.add_many(replicas, first_few=first_few, rest=Priority.LOW)
