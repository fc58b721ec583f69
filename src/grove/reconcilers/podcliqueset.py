"""PodCliqueSet: accept its template, publish its blueprint, and sum up its replicas."""

from dataclasses import replace
from functools import partial

from grove.api import kinds, labels
from grove.api.meta import Object, Owner
from grove.api.podcliqueset import PodCliqueSet
from grove.api.revision import RevisionData
from grove.plan import revisions
from grove.plan.blueprint import Blueprint, Replica
from grove.plan.companions.homes import Holder
from grove.plan.companions.teardown import awaited, teardown, teardown_status
from grove.plan.intent import Intent
from grove.plan.problems import Problem
from grove.plan.status.replica import summarise_set_replica
from grove.plan.status.set import new_troubles, set_status
from grove.plan.status.tally import Summary, Total
from grove.plan.takeover import inherited_revision
from grove.plan.validation import review
from grove.plan.writes import finalizer_writes
from grove.reconcilers.cache import direct_replica_of, set_key_of, troubled_set
from grove.reconcilers.changes import GATHER
from grove.reconcilers.context import Context, new_controller, now
from grove.reconcilers.tallies import Tallies
from grove.reconcilers.writer import Outcome
from grove.runtime.controller import Requeue
from grove.runtime.objects import Key, key_of
from grove.runtime.priority import Priority


class SetReconciler:
    def __init__(self, context: Context, workers: int) -> None:
        self._context = context
        self._cache = cache = context.cache
        self.controller = new_controller("podcliqueset", self.reconcile, workers)
        self._tallies = Tallies(self.controller.queue, context.tempo)
        self.controller.watch(cache.sets, key_of, when=context.writer.disturbed)
        self.controller.watch(cache.revisions, set_key_of)
        self.controller.watch(cache.gangs, troubled_set, delay=GATHER)
        for store in context.surroundings.companions.values():
            self.controller.watch(store, self._if_deleted, delay=GATHER)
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

        errors = await self._accept(key, pcs, outcome)
        if outcome.stale:
            return outcome.conclude()
        recorded = "ERR_CREATE_CONTROLLERREVISION" not in (
            failure.code for failure in outcome.failures
        )
        blueprint = await self._publish(key, pcs, outcome, recorded=recorded)

        failures = [*outcome.failures, *self._context.set_failures.read(key)]
        built = (blueprint, self._total(key, blueprint)) if blueprint else None
        troubled, environment = self._cache.troubled_gangs_of[key], self._context.environment()
        status = set_status(
            pcs, built, errors, failures, troubled, environment, now(), recorded=recorded
        )
        owner = Owner(kinds.SET, pcs.metadata)
        if await writer.set_status(owner, pcs.status, status, outcome):
            for trouble in new_troubles(pcs.status, status):
                self._context.warn(owner, trouble.reason, trouble.message)
            if blueprint and (stored := self._cache.sets.get(key)):
                # A replica gets its turn only once that is stored, so a restart picks the same.
                self._context.blueprints.publish(key, blueprint.with_status(stored.status))
        return outcome.conclude()

    async def _protect(self, pcs: PodCliqueSet, outcome: Outcome) -> None:
        owner = Owner(kinds.SET, pcs.metadata)
        writes = finalizer_writes(owner, labels.SET_FINALIZER)
        # Not sooner: validation takes the finalizer for a sign that the set was once accepted.
        if writes and self._context.accepted(pcs.metadata):
            await self._context.writer.apply(owner, writes, outcome)

    async def _tear_down(self, pcs: PodCliqueSet, outcome: Outcome) -> None:
        context, metadata, owner = self._context, pcs.metadata, Owner(kinds.SET, pcs.metadata)
        companions = context.surroundings.companions_of(key_of(pcs))
        cause = awaited(metadata, context.accepted(metadata), companions, context.environment())
        holders = (each for each in self._cache.children_of(metadata) if isinstance(each, Holder))
        await context.writer.apply(owner, teardown(owner, holders, waiting=bool(cause)), outcome)
        if cause:
            status = teardown_status(pcs, cause, now())
            await context.writer.set_status(owner, pcs.status, status, outcome)

    def _if_deleted(self, companion: Object) -> Key | None:
        key = set_key_of(companion)
        pcs = self._cache.sets.get(key) if key else None
        return key if pcs and pcs.metadata.terminating else None

    async def _accept(self, key: Key, pcs: PodCliqueSet, outcome: Outcome) -> list[Problem]:
        """Judge the template, and store it as the newest revision if it is valid."""
        context, owner = self._context, Owner(kinds.SET, pcs.metadata)
        previous = context.accepted(pcs.metadata)
        verdict = review(pcs, previous, context.environment_of(pcs))
        errors = verdict.lasting_errors
        accepted = previous if errors else verdict.intent
        if accepted is None:
            return errors
        inheritance = partial(self._inheritance, pcs, accepted)
        writes = revisions.record(accepted, self._cache.revisions_of[key], inheritance)
        await context.writer.apply(owner, writes, outcome)
        if writes and outcome.complete and not errors:
            for warning in (*verdict.errors, *verdict.warnings):
                context.warn(owner, "SpecWarning", str(warning))
        return errors

    def _inheritance(self, pcs: PodCliqueSet, intent: Intent) -> list[RevisionData]:
        if published := self._context.blueprints.get(key_of(pcs)):  # Its revisions were deleted.
            return [published.revision, *published.earlier]
        cliques = self._cache.cliques_of[key_of(pcs)]
        return [inherited_revision(pcs, intent, cliques, self._cache.pods_of)]

    async def _publish(
        self, key: Key, pcs: PodCliqueSet, outcome: Outcome, *, recorded: bool
    ) -> Blueprint | None:
        history = revisions.history_of(pcs.metadata, self._cache.revisions_of[key])
        if not history:
            return None
        blueprint = Blueprint.of(
            pcs, *(each.data for each in history), features=self._context.environment().features
        )
        if not recorded:  # The template that it would roll out is no longer wanted.
            blueprint = replace(blueprint, paused=True)
        if self._context.blueprints.publish(key, blueprint):
            self._tallies.discard(key)
        unused = revisions.prune(
            history,
            lambda hash_: (key, hash_) in self._cache.pods_from_template,
            pcs.spec.revision_history_limit,
            blueprint.settled_hash,
        )
        await self._context.writer.apply(blueprint.owner, unused, outcome)
        return blueprint

    def _total(self, key: Key, blueprint: Blueprint) -> Total:
        def summarise(index: int) -> Summary:
            replica = Replica(*key, index)
            cliques = self._cache.standalone_cliques_in[replica]
            return summarise_set_replica(blueprint, index, cliques, self._cache.groups_in[replica])

        return self._tallies.total(key, blueprint.replicas, summarise)

    def _enqueue_all(self) -> None:
        for pcs in self._cache.sets:
            self.controller.queue.add(key_of(pcs), Priority.LOW, delay=GATHER)
