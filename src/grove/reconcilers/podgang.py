"""PodGang: list its pods, release them, and report how far they have come."""

from collections.abc import Iterable

from grove.api import kinds
from grove.api.core import Pod
from grove.api.meta import Object, Owner
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.blueprint import Blueprint, Replica, group_replica_of, set_replica_of
from grove.plan.children import owned
from grove.plan.gangs import GangKey, Lineup, gang_key_of, gang_writes, lineup_of
from grove.plan.gates import release
from grove.plan.status.gang import gang_status
from grove.reconcilers.cache import parent_key
from grove.reconcilers.changes import GATHER, edited, pod_changed, relinked
from grove.reconcilers.context import Context, new_controller, now
from grove.reconcilers.writer import Outcome
from grove.runtime.controller import Requeue
from grove.runtime.store import Change
from grove.runtime.workqueue import Priority


class GangReconciler:
    def __init__(self, context: Context, workers: int) -> None:
        self._context = context
        self._cache = cache = context.cache
        self.controller = new_controller("podgang", self.reconcile, workers)
        self.controller.watch(cache.gangs, gang_key_of, when=edited, delay=GATHER)
        self.controller.watch(cache.cliques, gang_key_of, when=edited, delay=GATHER)
        self.controller.watch(cache.pods, gang_key_of, when=pod_changed, delay=GATHER)
        cache.pods.subscribe(self._on_pod)
        cache.groups.subscribe(self._on_group)
        context.blueprints.subscribe(self._on_blueprint)

    async def reconcile(self, key: GangKey) -> Requeue | None:
        set_key, outcome = parent_key(key.set_replica), Outcome()
        if blueprint := self._context.blueprints.get(set_key):
            await self._sync(blueprint, key, outcome)
        self._context.set_failures.post(set_key, key, outcome.failures)
        return outcome.conclude()

    async def _sync(self, blueprint: Blueprint, key: GangKey, outcome: Outcome) -> None:
        writer, gangs = self._context.writer, self._cache.gangs_at
        lineup = self._lineup(blueprint, key)
        environment = self._context.environment()
        if writes := list(gang_writes(blueprint, key, lineup, gangs[key], environment)):
            await writer.apply(blueprint.owner, writes, outcome)
            # Observe again: pods may have changed during the write, and a release is for good.
            lineup = self._lineup(blueprint, key)
        if lineup is None or outcome.stale:
            return
        gang = owned(blueprint.metadata, gangs[key]).get(lineup.place.gang)
        if gang is None:
            return
        if key.group_replica is None and lineup.scheduled:
            self._enqueue(self._cache.pods_behind_base_gang[key.set_replica], Priority.NORMAL)

        def base_scheduled() -> bool:
            base = self._lineup(blueprint, GangKey(key.set_replica))
            return base is not None and base.scheduled

        owner = Owner(kinds.GANG, gang.metadata)
        ungates = list(release(gang, lineup, base_scheduled))
        await writer.apply(owner, ungates, outcome)
        # Released pods bring another pass at once, which has more to report.
        if not (ungates and outcome.complete):
            await writer.set_status(owner, gang.status, gang_status(gang, lineup, now()), outcome)

    def _lineup(self, blueprint: Blueprint, key: GangKey) -> Lineup | None:
        return lineup_of(blueprint, key, self._cache.gang_objects(key))

    def _on_pod(self, change: Change[Pod]) -> None:
        """Releasing a new pod into a gang that has been running goes ahead of new gangs."""
        if change.old is None and change.new is not None and not change.replayed:
            key = gang_key_of(change.new)
            if key and any(gang.status.last_scheduled for gang in self._cache.gangs_at[key]):
                self.controller.queue.add(key, Priority.HIGH)

    def _on_group(self, change: Change[PodCliqueScalingGroup]) -> None:
        old, new = change.old, change.new
        if old is None or new is None or relinked(old, new):
            for replica in filter(None, map(set_replica_of, change.objects)):
                self._wake(replica, self._cache.gangs_in[replica])
        elif old.spec.replicas != new.spec.replicas and (home := set_replica_of(new)):
            self._wake(home, (gang for gang in self._cache.gangs_in[home] if _beyond(gang, new)))

    def _wake(self, replica: Replica, gangs: Iterable[Object]) -> None:
        """The base gang, which may not exist yet, and `gangs`."""
        self._enqueue(gangs, Priority.LOW)
        self.controller.queue.add(GangKey(replica), delay=GATHER)

    def _on_blueprint(self, replica: Replica) -> None:
        """A new replica's gangs follow its cliques, by when they have pods to list."""
        self._enqueue(
            [*self._cache.gangs_in[replica], *self._cache.cliques_in[replica]], Priority.LOW
        )

    def _enqueue(self, objects: Iterable[Object], priority: Priority) -> None:
        for key in filter(None, map(gang_key_of, objects)):
            self.controller.queue.add(key, priority)


def _beyond(gang: Object, group: PodCliqueScalingGroup) -> bool:
    replica = group_replica_of(gang)
    if replica is None or replica.parent != group.metadata.name:
        return False
    return replica.number >= group.spec.replicas
