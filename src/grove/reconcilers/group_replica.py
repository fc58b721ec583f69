"""One replica of a PodCliqueScalingGroup: its member cliques, and the watch over its ranks."""

from grove.api import kinds
from grove.api.core import Pod
from grove.api.meta import Owner
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan import incarnations
from grove.plan.blueprint import Blueprint, Replica, group_replica_of
from grove.plan.cliques import member_writes, place_in
from grove.plan.inventory import Crew
from grove.plan.recovery.ranks import plan_ranks, watches_ranks
from grove.plan.sizes import held_group
from grove.plan.writes import Plan
from grove.reconcilers.cache import parent_key, set_key_of
from grove.reconcilers.changes import GATHER, edited, pod_changed, reborn, relinked
from grove.reconcilers.context import Context, new_controller, now, seconds_until
from grove.reconcilers.writer import Outcome
from grove.runtime.controller import Requeue
from grove.runtime.objects import key_of
from grove.runtime.priority import Priority
from grove.runtime.store import Change


class GroupReplicaReconciler:
    def __init__(self, context: Context, workers: int) -> None:
        self._context = context
        self._cache = cache = context.cache
        self.controller = new_controller("podcliquescalinggroup-replica", self.reconcile, workers)
        self.controller.watch(cache.cliques, group_replica_of, when=edited)
        cache.pods.subscribe(self._on_pod)
        cache.groups.subscribe(self._on_group)
        context.blueprints.subscribe(self._on_blueprint)

    async def reconcile(self, replica: Replica) -> Requeue | None:
        context, outcome, ranks = self._context, Outcome(), Plan()
        group = self._cache.groups.get(parent_key(replica))
        if group is not None and (blueprint := context.blueprints.governing(group)):
            writes = member_writes(
                blueprint, group, replica.number, self._cache.members_in[replica]
            )
            await context.writer.apply(Owner(kinds.GROUP, group.metadata), writes, outcome)
            if not outcome.stale:
                ranks = self._plan_ranks(blueprint, group, replica)
                await context.writer.apply(blueprint.owner, ranks.writes, outcome)
                context.meters.terminated(blueprint.metadata, "pod_failure", outcome.done)
        context.group_failures.post(parent_key(replica), replica, outcome.failures)
        return outcome.conclude(seconds_until(ranks.look_again))

    def _plan_ranks(
        self, blueprint: Blueprint, group: PodCliqueScalingGroup, replica: Replica
    ) -> Plan:
        place, cache = place_in(blueprint, group, replica.number), self._cache
        if place is None or replica.number >= held_group(blueprint, group).spec.replicas:
            return Plan()
        members, incarnation = cache.members_in[replica], incarnations.of(group)
        return plan_ranks(Crew(place, group.metadata, members, cache.pods_of, incarnation), now())

    def _on_pod(self, change: Change[Pod]) -> None:
        old, new, pod = change.old, change.new, change.objects[0]
        replica, set_key = group_replica_of(pod), set_key_of(pod)
        if replica is None or set_key is None or (old and new and not pod_changed(old, new)):
            return
        blueprint = self._context.blueprints.get(set_key)
        if blueprint and any(map(watches_ranks, blueprint.groups)):
            lost = old is not None and old.live and not (new and new.live)
            priority, delay = (Priority.HIGH, 0) if lost else (Priority.NORMAL, GATHER)
            self.controller.queue.add(replica, priority, delay=delay)

    def _on_group(self, change: Change[PodCliqueScalingGroup]) -> None:
        old, new = change.old, change.new
        if new is None or (blueprint := self._context.blueprints.governing(new)) is None:
            return
        if old is None or relinked(old, new) or reborn(old, new):
            replicas = self._replicas_of(new)
        else:
            sizes = (held_group(blueprint, each).spec.replicas for each in (old, new))
            replicas = [Replica(*key_of(new), number) for number in range(*sorted(sizes))]
        # A set replica that was begun is finished before the next is.
        self.controller.queue.add_many(replicas, first_few=Priority.NORMAL, rest=Priority.LOW)

    def _on_blueprint(self, replica: Replica) -> None:
        for group in self._cache.groups_in[replica]:
            for each in self._replicas_of(group):
                self.controller.queue.add(each, Priority.LOW)

    def _replicas_of(self, group: PodCliqueScalingGroup) -> list[Replica]:
        """Those that it should have, and those that it has."""
        blueprint = self._context.blueprints.governing(group)
        size = held_group(blueprint, group).spec.replicas if blueprint else 0
        existing = map(group_replica_of, self._cache.children_of(group.metadata))
        numbers = {*range(size), *(each.number for each in existing if each)}
        return [Replica(*key_of(group), number) for number in sorted(numbers)]
