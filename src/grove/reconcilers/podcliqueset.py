"""PodCliqueSet: accept its template, publish its resolved set, and sum up its replicas."""

from dataclasses import replace
from functools import partial

from grove.api import kinds, labels
from grove.api.meta import Owner
from grove.api.podcliqueset import PodCliqueSet, PodCliqueSetStatus
from grove.plan.core.keys import Replica
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.resolved import ResolvedSet
from grove.plan.recovery import restore
from grove.plan.resources.sync import CliqueOrGroup
from grove.plan.resources.teardown import awaited, metadata_writes, teardown, teardown_status
from grove.plan.status.aggregate import AggregateStatus, ReplicaSummary, summarise_set_replica
from grove.plan.status.set import new_troubles, set_status
from grove.reconcilers.cache import direct_replica_of, set_key_of, troubled_set
from grove.reconcilers.changes import GATHER, edited
from grove.reconcilers.context import Context, now, seconds_until
from grove.reconcilers.history import History
from grove.reconcilers.selectors import would_miss_replicas
from grove.reconcilers.tallies import Tallies
from grove.reconcilers.tempo import RECONSIDER
from grove.reconcilers.writer import Outcome
from grove.runtime.controller import Requeue
from grove.runtime.objects import Key, key_of
from grove.runtime.priority import Priority


class SetReconciler:
    def __init__(self, context: Context, workers: int) -> None:
        self._context = context
        self._cache = cache = context.cache
        self.controller = context.controller(
            "podcliqueset", self.reconcile, workers, lambda key: key
        )
        self._history = History(context)
        self._tallies = Tallies(self.controller.queue, context.tempo)
        self.controller.watch(cache.sets, key_of, when=context.writer.disturbed)
        self.controller.watch(cache.revisions, set_key_of)
        self.controller.watch(cache.gangs, troubled_set, delay=GATHER)
        for feature in (each for each in context.environment().features if each.finalizer):
            store = context.surroundings.companions[feature.kind]
            self.controller.watch(store, set_key_of, when=edited, delay=GATHER)
        context.surroundings.observe(self._enqueue_all)
        self._tallies.follow(cache.cliques, direct_replica_of)
        self._tallies.follow(cache.groups, direct_replica_of)
        context.set_failures.subscribe(lambda key: self.controller.queue.add(key, delay=GATHER))

    async def reconcile(self, key: Key) -> Requeue | None:
        writer, outcome = self._context.writer, Outcome()
        if pcs := self._cache.sets.get(key):
            await (self._tear_down if pcs.metadata.terminating else self._protect)(pcs, outcome)
        pcs = self._cache.sets.get(key)
        if pcs is None or pcs.metadata.terminating:
            self._context.blueprints.withdraw(key)
            self._tallies.discard(key)
            return outcome.conclude()

        if until := self._history.awaits_restore(key, pcs):
            owner, status = Owner(kinds.SET, pcs.metadata), restore.awaiting_status(pcs, now())
            await writer.set_status(owner, pcs.status, status, outcome)
            return outcome.conclude(seconds_until(until))
        errors = await self._history.accept(key, pcs, outcome)
        if outcome.stale or outcome.unfinished:
            return outcome.conclude()
        recorded = not any(each.code.endswith("_CONTROLLERREVISION") for each in outcome.failures)
        resolved = await self._publish(key, pcs, outcome, recorded=recorded)

        failures = [*outcome.failures, *self._context.set_failures.read(key)]
        built = (resolved, self._total(key, resolved)) if resolved else None
        troubled, environment = self._cache.troubled_gangs_of[key], self._context.environment()
        status = set_status(
            pcs, built, errors, failures, troubled, environment, now(), recorded=recorded
        )
        requeue_at, selector = None, pcs.status.hpa_pod_selector
        pods = self._cache.pods_under(self._cache.cliques_of, key)
        label, available = labels.REPRESENTS_SET_REPLICA, status.available_replicas
        if would_miss_replicas(selector, status.hpa_pod_selector, label, pods, available):
            status = status.model_copy(update={"hpa_pod_selector": selector})
            requeue_at = RECONSIDER.total_seconds()
        await self._report(key, pcs, status, resolved, outcome)
        return outcome.conclude(requeue_at)

    async def _report(
        self,
        key: Key,
        pcs: PodCliqueSet,
        status: PodCliqueSetStatus,
        resolved: ResolvedSet | None,
        outcome: Outcome,
    ) -> None:
        owner = Owner(kinds.SET, pcs.metadata)
        if await self._context.writer.set_status(owner, pcs.status, status, outcome):
            for trouble in new_troubles(pcs.status, status):
                self._context.warn(owner, trouble.reason, trouble.message)
            if resolved and (stored := self._cache.sets.get(key)):
                # A replica gets its turn only once that is stored, so a restart picks the same.
                self._context.blueprints.publish(key, resolved.with_status(stored.status))

    async def _protect(self, pcs: PodCliqueSet, outcome: Outcome) -> None:
        accepted = self._context.accepted(pcs.metadata)
        would_wait = self._awaited(pcs, accepted) is not None
        writes = metadata_writes(pcs, accepted=accepted is not None, would_wait=would_wait)
        await self._context.writer.apply(Owner(kinds.SET, pcs.metadata), writes, outcome)

    def _awaited(self, pcs: PodCliqueSet, accepted: AcceptedTemplate | None) -> str | None:
        companions = partial(self._context.surroundings.companions_of, key_of(pcs))
        return awaited(pcs.metadata, accepted, companions, self._context.environment())

    async def _tear_down(self, pcs: PodCliqueSet, outcome: Outcome) -> None:
        context, metadata, owner = self._context, pcs.metadata, Owner(kinds.SET, pcs.metadata)
        cause = self._awaited(pcs, context.accepted(metadata))
        holders = (
            each for each in self._cache.children_of(metadata) if isinstance(each, CliqueOrGroup)
        )
        await context.writer.apply(owner, teardown(owner, holders, waiting=bool(cause)), outcome)
        if cause:
            status = teardown_status(pcs, cause, now())
            await context.writer.set_status(owner, pcs.status, status, outcome)

    async def _publish(
        self, key: Key, pcs: PodCliqueSet, outcome: Outcome, *, recorded: bool
    ) -> ResolvedSet | None:
        if (resolved := self._history.resolved(key, pcs)) is None:
            return None
        upkeep = self._history.upkeep(key, pcs, resolved)
        if not recorded:  # The template that it would roll out is no longer wanted.
            resolved = replace(resolved, paused=True)
        if self._context.blueprints.publish(key, resolved):
            self._tallies.discard(key)
        await self._context.writer.apply(resolved.owner, upkeep, outcome)
        return resolved

    def _total(self, key: Key, resolved: ResolvedSet) -> AggregateStatus:
        def summarise(index: int) -> ReplicaSummary:
            replica = Replica(*key, index)
            cliques = self._cache.standalone_cliques_in[replica]
            return summarise_set_replica(resolved, index, cliques, self._cache.groups_in[replica])

        existing = partial(self._cache.indices_in_set, key)
        return self._tallies.total(key, resolved.replicas, existing, summarise)

    def _enqueue_all(self) -> None:
        for pcs in self._cache.sets:
            self.controller.queue.add(key_of(pcs), Priority.LOW, delay=GATHER)
