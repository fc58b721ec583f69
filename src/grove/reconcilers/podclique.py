"""PodClique: one pod for each index."""

from datetime import datetime

from grove.api import kinds, labels
from grove.api.core import Builtin, Pod
from grove.api.meta import Owner
from grove.api.podclique import PodClique
from grove.api.podgang import PodGang
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core.children import adoption, delete_stale, is_leftover
from grove.plan.core.conditions import Failure, is_on_its_way
from grove.plan.core.keys import GangKey, Replica, gang_key_of, group_replica_of, scope_key_of
from grove.plan.core.writes import Create, Delete, Update, Write, earliest, finalizer_writes
from grove.plan.gang.release import has_its_pods
from grove.plan.model.backend import PodMutation
from grove.plan.model.replicas import capped_clique, record_capped_size
from grove.plan.model.resolved import ResolvedSet
from grove.plan.status.clique import CliqueReport
from grove.plan.workload.pods import plan_pods
from grove.reconcilers import reporting
from grove.reconcilers.cache import controlling_clique, orphans_clique, set_key_of
from grove.reconcilers.changes import GATHER, pod_changed, relinked
from grove.reconcilers.context import Context, now, seconds_until
from grove.reconcilers.tempo import RECONSIDER
from grove.reconcilers.vanished import VanishedPods
from grove.reconcilers.writer import Outcome
from grove.runtime.controller import Requeue
from grove.runtime.objects import Key, key_of
from grove.runtime.priority import Priority
from grove.runtime.store import Change


class CliqueReconciler:
    def __init__(self, context: Context, workers: int) -> None:
        self._context = context
        self._cache = cache = context.cache
        self._uncertain: set[Key] = set()
        self._lost_pods: set[Key] = set()
        self._vanished = VanishedPods(cache, controlling_clique)
        self.controller = context.controller("podclique", self.reconcile, workers, self._set_of)
        self.controller.watch(cache.cliques, key_of, when=context.writer.disturbed)
        self.controller.watch(
            cache.pods, controlling_clique, when=pod_changed, delay=context.tempo.gather
        )
        self.controller.watch(cache.pods, orphans_clique)
        self.controller.watch(cache.mislabelled_pods, controlling_clique, when=relinked)
        cache.pods.subscribe(self._on_pod)
        cache.gangs.subscribe(self._on_gang)
        cache.groups.subscribe(self._on_group)
        context.blueprints.subscribe(self._on_blueprint)
        for store in context.surroundings.companions.values():
            store.subscribe(self._on_companion)

    async def reconcile(self, key: Key) -> Requeue | None:
        if key in self._uncertain:
            # Pod names are generated, so the server would not refuse a second pod for an index.
            await self._cache.pods.list_live(key.namespace, {labels.CLIQUE: key.name})
            self._uncertain.remove(key)

        await self._vanished.confirm(key)
        context, clique = self._context, self._cache.cliques.get(key)
        if clique is None:
            self._lost_pods.discard(key)
            return None
        owner = Owner(kinds.CLIQUE, clique.metadata)
        needless = finalizer_writes(owner, labels.CLIQUE_FINALIZER, wanted=False)
        if (outcome := await context.writer.apply(owner, needless)).done:
            return Requeue()
        resolved = context.blueprints.governing(clique)
        if resolved is None or outcome.stale:
            return outcome.conclude()

        size = capped_clique(resolved, clique).spec.replicas
        record = record_capped_size(owner, clique.spec.replicas, size)
        if record and (await context.writer.apply(owner, record)).done:
            return Requeue()
        refusal = self._standing_refusal(clique)

        def mutation() -> PodMutation | None:
            if refusal and self._may_create(resolved, clique):
                outcome.add_refusal(key.namespace, refusal)
                return None
            return self._mutation(resolved, clique)

        pods = self._cache.pods_of(clique)
        plan = plan_pods(resolved, clique, pods, mutation, context.environment(), now())
        writes = self._legacy(key, owner) or self._mislabelled(owner)
        await context.writer.apply(owner, writes or plan.writes, outcome)
        if outcome.uncertain:
            self._uncertain.add(key)
        created = any(isinstance(write, Create) for write in outcome.done)
        if outcome.complete and created and not clique.status.last_errors:
            # The new pods are about to change; report on them then.
            return Requeue(context.tempo.gather())

        report_again = None if outcome.stale else await self._report(resolved, clique, outcome)
        return outcome.conclude(seconds_until(earliest((plan.requeue_at, report_again))))

    def _standing_refusal(self, clique: PodClique) -> Failure | None:
        """If its pods were refused and nothing has changed, it waits for its turn to try again.

        Thousands of cliques may be refused, and need not all ask again after a restart or an edit.
        """
        key, status = key_of(clique), clique.status
        is_due = self.controller.refused.pop_due(key)
        # A pod that has gone, or is going, may have left room in a quota.
        changed = status.observed_generation != clique.metadata.generation or key in self._lost_pods
        self._lost_pods.discard(key)
        for error in () if is_due or changed else status.last_errors:
            if error.code == "ERR_CREATE_POD":
                return Failure(error.code, error.description)
        return None

    def _set_of(self, key: Key) -> Key | None:
        clique = self._cache.cliques.get(key)
        return set_key_of(clique) if clique else None

    def _legacy(self, key: Key, owner: Owner) -> list[Write]:
        """The pods of an earlier clique hold indices too. Those that it orphaned are adopted."""
        orphans, named = self._cache.orphaned_pods_of[key], self._cache.pods_naming[key]
        leftovers = (pod for pod in named if is_leftover(pod.metadata, owner))
        return [
            *(adoption(owner, kinds.POD, pod.metadata) for pod in orphans),
            *(delete_stale(owner, kinds.POD, pod.metadata) for pod in leftovers),
        ]

    def _mislabelled(self, owner: Owner) -> list[Write]:
        """Pods that have lost the label by which Grove sees them. They hold indices too."""
        return [
            Delete(kinds.POD, pod.metadata, if_unchanged=True)
            if pod.gated
            else Update(kinds.POD, pod.metadata, {"metadata": {"labels": labels.MANAGED}})
            for pod in self._cache.mislabelled_pods_of[owner.metadata.uid]
            if not pod.metadata.terminating and self._cache.pods.get(key_of(pod)) is None
        ]

    async def _report(
        self, resolved: ResolvedSet, clique: PodClique, outcome: Outcome
    ) -> datetime | None:
        owner, old = Owner(kinds.CLIQUE, clique.metadata), clique.status
        report = CliqueReport(resolved, clique, self._cache.pods_of(clique), now())
        new = report.status(outcome.failures, may_create=self._may_create(resolved, clique))
        if is_on_its_way(new) and self._context.tempo.may_stay_silent(clique.metadata, old):
            return now() + RECONSIDER
        if await self._context.writer.set_status(owner, old, new, outcome) and clique.spec.replicas:
            reporting.report_losses(self._context.events, owner, old, new)
        return report.requeue_at

    def _mutation(self, resolved: ResolvedSet, clique: PodClique) -> PodMutation | None:
        context, key = self._context, gang_key_of(clique)
        if key is None or not self._may_create(resolved, clique):
            return None
        objects_of = context.surroundings.objects_of
        mutations = context.base_gangs.pod_mutations(
            resolved, key, objects_of, context.environment()
        )
        return mutations.get(clique.metadata.name)

    def _may_create(self, resolved: ResolvedSet, clique: PodClique) -> bool:
        key = gang_key_of(clique)
        if key is None or key.group_replica is None:
            return True
        parts = self._cache.gangs_at[GangKey(key.set_replica)]
        return sum(map(has_its_pods, parts)) >= len(resolved.accepted.subsets)

    def _on_gang(self, change: Change[PodGang]) -> None:
        """Wake the cliques of scaled gangs when their base gang gets its pods."""
        old, new = change.old, change.new
        key = gang_key_of(new) if new else None
        if not (new and key) or key.group_replica or change.replayed:
            return
        if has_its_pods(new) and not (old and has_its_pods(old) and not relinked(old, new)):
            cliques = self._cache.cliques_in[key.set_replica]
            scaled = (key_of(each) for each in cliques if labels.BASE_GANG in each.metadata.labels)
            self.controller.queue.add_many(scaled, first_few=Priority.NORMAL, rest=Priority.LOW)

    def _on_pod(self, change: Change[Pod]) -> None:
        """Replacing a lost pod goes ahead of all other work."""
        old, new = change.old, change.new
        if old and not (new and new.live) and (key := controlling_clique(old)):
            self._lost_pods.add(key)
            if old.live:
                self.controller.queue.add(key, Priority.HIGH)

    def _on_group(self, change: Change[PodCliqueScalingGroup]) -> None:
        """Members create no pods while they are beyond their group's size, or not its own."""
        old, new = change.old, change.new
        if old and new and (relinked(old, new) or new.spec.replicas > old.spec.replicas):
            first = 0 if relinked(old, new) else old.spec.replicas
            for member in self._cache.children_of(new.metadata):
                if (replica := group_replica_of(member)) and replica.number >= first:
                    self.controller.queue.add(key_of(member), Priority.LOW)

    def _on_companion(self, change: Change[Builtin]) -> None:
        """Pods are not created before what they refer to."""
        old, new = change.old, change.new
        if new and (old is None or relinked(old, new)) and (home := scope_key_of(new)):
            for clique in self._cache.cliques_under(home):
                self.controller.queue.add(key_of(clique), Priority.LOW, delay=GATHER)

    def _on_blueprint(self, replica: Replica) -> None:
        for clique in self._cache.cliques_in[replica]:
            self.controller.queue.add(key_of(clique), Priority.LOW)
