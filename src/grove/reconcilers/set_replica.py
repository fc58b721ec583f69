"""One replica of a PodCliqueSet: its Service, autoscalers, standalone cliques and groups."""

from functools import partial

from grove.api.podclique import PodClique
from grove.plan.core.keys import Replica, set_replica_of
from grove.plan.workload.set_replica import replica_writes
from grove.reconcilers.cache import direct_replica_of, parent_key
from grove.reconcilers.changes import builtin_edited, edited
from grove.reconcilers.context import Context
from grove.reconcilers.writer import Outcome
from grove.runtime.controller import Requeue
from grove.runtime.priority import Priority


class SetReplicaReconciler:
    def __init__(self, context: Context, workers: int) -> None:
        self._context = context
        cache = context.cache
        self.controller = context.controller(
            "podcliqueset-replica", self.reconcile, workers, parent_key
        )
        self.controller.watch(cache.services, set_replica_of, when=builtin_edited)
        self.controller.watch(cache.autoscalers, set_replica_of, when=builtin_edited)
        self.controller.watch(cache.cliques, direct_replica_of, when=_may_change_version)
        self.controller.watch(cache.groups, set_replica_of, when=edited)
        context.blueprints.subscribe_to_batches(
            partial(self.controller.queue.add_many, first_few=Priority.LOW, rest=Priority.BULK)
        )

    async def reconcile(self, replica: Replica) -> Requeue | None:
        context, outcome = self._context, Outcome()
        if resolved := context.blueprints.get(parent_key(replica)):
            live = context.cache.replica_objects(replica)
            writes = replica_writes(resolved, replica.number, live)
            await context.writer.apply(resolved.owner, writes, outcome)
        context.set_failures.post(parent_key(replica), replica, outcome.failures)
        return outcome.conclude()


def _may_change_version(old: PodClique, new: PodClique) -> bool:
    before, after = (each.status.current_pod_template_hash for each in (old, new))
    return edited(old, new) or before not in (None, after)
