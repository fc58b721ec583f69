"""PodCliqueScalingGroup: sum up its replicas."""

from functools import partial

from grove.api import kinds, labels
from grove.api.meta import Owner
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core.conditions import is_on_its_way
from grove.plan.core.keys import Replica, group_replica_of
from grove.plan.core.writes import earliest, finalizer_writes
from grove.plan.model.location import location_in
from grove.plan.model.replicas import capped_group, record_capped_size
from grove.plan.model.resolved import ResolvedSet
from grove.plan.status.aggregate import AggregateStatus, ReplicaSummary, summarise_group_replica
from grove.plan.status.group import group_status
from grove.reconcilers import reporting
from grove.reconcilers.changes import GATHER, reborn, relinked
from grove.reconcilers.context import Context, new_controller, now, seconds_until
from grove.reconcilers.selectors import would_miss_replicas
from grove.reconcilers.tallies import Tallies
from grove.reconcilers.tempo import RECONSIDER
from grove.runtime.controller import Requeue
from grove.runtime.objects import Key, key_of
from grove.runtime.priority import Priority
from grove.runtime.store import Change


class GroupReconciler:
    def __init__(self, context: Context, workers: int) -> None:
        self._context = context
        self._cache = cache = context.cache
        self.controller = new_controller("podcliquescalinggroup", self.reconcile, workers)
        self._tallies = Tallies(self.controller.queue, context.tempo)
        self.controller.watch(
            cache.groups, key_of, when=context.writer.disturbed, delay=context.tempo.gather
        )
        cache.groups.subscribe(self._on_group)
        self._tallies.follow(cache.cliques, group_replica_of)
        context.blueprints.subscribe(self._on_blueprint)
        context.group_failures.subscribe(lambda key: self.controller.queue.add(key, delay=GATHER))

    async def reconcile(self, key: Key) -> Requeue | None:
        context, group = self._context, self._cache.groups.get(key)
        if group is None:
            return None
        owner, requeue_at = Owner(kinds.GROUP, group.metadata), None
        needless = finalizer_writes(owner, labels.GROUP_FINALIZER, wanted=False)
        if (outcome := await context.writer.apply(owner, needless)).done:
            return Requeue()
        if resolved := context.blueprints.governing(group):
            size = capped_group(resolved, group).spec.replicas
            record = record_capped_size(owner, group.spec.replicas, size)
            if record and (await context.writer.apply(owner, record)).done:
                return Requeue()
            total, failures = self._total(resolved, group, size), context.group_failures.read(key)
            status, requeue_at = group_status(resolved, group, total, failures, now())
            if is_on_its_way(status) and context.tempo.may_stay_silent(
                owner.metadata, group.status
            ):
                return Requeue(RECONSIDER.total_seconds())
            old, label = group.status.selector, labels.REPRESENTS_GROUP_REPLICA
            pods = self._cache.pods_under(self._cache.members_of, key)
            if would_miss_replicas(old, status.selector, label, pods, status.available_replicas):
                status = status.model_copy(update={"selector": old})
                requeue_at = earliest((requeue_at, now() + RECONSIDER))
            written = await context.writer.set_status(owner, group.status, status, outcome)
            if written and group.spec.replicas:
                reporting.report_losses(context.events, owner, group.status, status)
        return outcome.conclude(seconds_until(requeue_at))

    def _total(
        self, resolved: ResolvedSet, group: PodCliqueScalingGroup, size: int
    ) -> AggregateStatus:
        key = key_of(group)

        def summarise(index: int) -> ReplicaSummary:
            location = location_in(resolved, group, index)
            members = self._cache.members_in[Replica(*key, index)]
            return (
                summarise_group_replica(location, group, members) if location else ReplicaSummary()
            )

        existing = partial(self._cache.indices_in_group, group)
        return self._tallies.total(key, size, existing, summarise)

    def _on_group(self, change: Change[PodCliqueScalingGroup]) -> None:
        old, new = change.old, change.new
        if old is not None and (new is None or relinked(old, new) or reborn(old, new)):
            self._tallies.discard(key_of(old))

    def _on_blueprint(self, replica: Replica) -> None:
        for key in map(key_of, self._cache.groups_in[replica]):
            self._tallies.discard(key)
            self.controller.queue.add(key, Priority.LOW)
