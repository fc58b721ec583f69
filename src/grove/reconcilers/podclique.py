"""PodClique: one pod for each index."""

from grove.api import kinds, labels
from grove.api.core import Pod
from grove.api.meta import Owner
from grove.api.podclique import PodClique
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.blueprint import Blueprint, Replica
from grove.plan.pods import plan_pods
from grove.plan.status.clique import clique_status
from grove.plan.writes import Create, finalizer_writes
from grove.reconcilers import reporting
from grove.reconcilers.changes import GATHER, edited, pod_changed, relinked
from grove.reconcilers.context import Context, new_controller, now
from grove.reconcilers.writer import Outcome
from grove.runtime.controller import Requeue, controller_key
from grove.runtime.objects import Key, key_of
from grove.runtime.store import Change
from grove.runtime.workqueue import Priority

_clique_key = controller_key(kinds.CLIQUE.kind)


class CliqueReconciler:
    def __init__(self, context: Context, workers: int) -> None:
        self._context = context
        self._cache = cache = context.cache
        self._uncertain: set[Key] = set()
        self.controller = new_controller("podclique", self.reconcile, workers)
        self.controller.watch(cache.cliques, key_of, when=edited)
        self.controller.watch(cache.pods, _clique_key, when=pod_changed, delay=GATHER)
        cache.pods.subscribe(self._on_pod)
        cache.groups.subscribe(self._on_group)
        context.blueprints.subscribe(self._on_blueprint)

    async def reconcile(self, key: Key) -> Requeue | None:
        if key in self._uncertain:
            # Pod names are generated, so the server would not refuse a second pod for an index.
            await self._cache.pods.list_live(key.namespace, {labels.CLIQUE: key.name})
            self._uncertain.remove(key)

        context, clique = self._context, self._cache.cliques.get(key)
        if clique is None:
            return None
        owner = Owner(kinds.CLIQUE, clique.metadata)
        if clique.metadata.terminating:
            writes = finalizer_writes(owner, labels.CLIQUE_FINALIZER)
            return (await context.writer.apply(owner, writes)).conclude()
        blueprint = context.blueprints.governing(clique)
        if blueprint is None:
            return None

        started = now()
        pods = self._cache.pods_of(clique)
        plan = plan_pods(blueprint, clique, pods, context.environment(), started)
        outcome = await context.writer.apply(owner, plan.writes)
        if outcome.uncertain:
            self._uncertain.add(key)
        if outcome.complete and any(isinstance(write, Create) for write in outcome.done):
            return Requeue(GATHER)  # The new pods are about to change; report on them then.

        if not outcome.stale:
            await self._report(blueprint, clique, outcome)
        wait = None if plan.look_again is None else (plan.look_again - started).total_seconds()
        return outcome.conclude(wait)

    async def _report(self, blueprint: Blueprint, clique: PodClique, outcome: Outcome) -> None:
        owner, old = Owner(kinds.CLIQUE, clique.metadata), clique.status
        new = clique_status(blueprint, clique, self._cache.pods_of(clique), outcome.failures, now())
        if await self._context.writer.set_status(owner, old, new, outcome) and clique.spec.replicas:
            reporting.scheduled_count_changed(
                self._context.events, owner, old.scheduled_replicas, new.scheduled_replicas
            )

    def _on_pod(self, change: Change[Pod]) -> None:
        """Replacing a lost pod goes ahead of all other work."""
        old, new = change.old, change.new
        if old and old.live and not (new and new.live) and (key := _clique_key(old)):
            self.controller.queue.add(key, Priority.HIGH)

    def _on_group(self, change: Change[PodCliqueScalingGroup]) -> None:
        if change.old and change.new and relinked(change.old, change.new):
            for member in self._cache.children_of(change.new.metadata):
                self.controller.queue.add(key_of(member), Priority.LOW)

    def _on_blueprint(self, replica: Replica) -> None:
        for clique in self._cache.cliques_in[replica]:
            self.controller.queue.add(key_of(clique), Priority.LOW)
