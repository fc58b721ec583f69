"""The set replica whose turn it is: replace its next outdated pods and group replicas."""

from grove.api.meta import Object
from grove.plan.core.keys import Replica, set_replica_of
from grove.plan.rollout import is_running, plan_rollout
from grove.reconcilers.cache import parent_key
from grove.reconcilers.changes import GATHER, pod_changed
from grove.reconcilers.context import Context, now, seconds_until
from grove.reconcilers.writer import Outcome
from grove.runtime.controller import Requeue


class RolloutReconciler:
    def __init__(self, context: Context, workers: int) -> None:
        self._context = context
        cache = context.cache
        self.controller = context.controller("rollout", self.reconcile, workers, parent_key)
        self.controller.watch(cache.pods, self._key_of, when=pod_changed, delay=GATHER)
        self.controller.watch(cache.cliques, self._key_of, delay=GATHER)
        self.controller.watch(cache.groups, self._key_of, delay=GATHER)
        context.blueprints.subscribe(self._on_blueprint)

    async def reconcile(self, replica: Replica) -> Requeue | None:
        context, outcome, requeue_at = self._context, Outcome(), None
        resolved = context.blueprints.get(parent_key(replica))
        if resolved and is_running(resolved, replica.number):
            set_replica = context.cache.set_replica(resolved, replica)
            plan = plan_rollout(set_replica, context.unit_memos.of(replica), now())
            await context.writer.apply(resolved.owner, plan.writes, outcome)
            requeue_at = plan.requeue_at
        context.set_failures.post(parent_key(replica), ("rollout", replica), outcome.failures)
        return outcome.conclude(seconds_until(requeue_at))

    def _key_of(self, obj: Object) -> Replica | None:
        replica = set_replica_of(obj)
        return replica if replica and self._is_running(replica) else None

    def _on_blueprint(self, replica: Replica) -> None:
        if self._is_running(replica):
            self.controller.queue.add(replica, delay=GATHER)

    def _is_running(self, replica: Replica) -> bool:
        resolved = self._context.blueprints.get(parent_key(replica))
        return resolved is not None and is_running(resolved, replica.number)
