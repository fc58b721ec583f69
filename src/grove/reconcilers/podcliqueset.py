"""PodCliqueSet: accept its template, publish its blueprint, and sum up its replicas."""

from grove.api import kinds, labels
from grove.api.meta import Owner
from grove.api.podcliqueset import PodCliqueSet
from grove.plan import revisions
from grove.plan.blueprint import Blueprint, Replica
from grove.plan.status.conditions import PROGRESSING
from grove.plan.status.replica import summarise_set_replica
from grove.plan.status.set import set_status
from grove.plan.status.tally import Summary, Total
from grove.plan.validation import Verdict, review
from grove.plan.writes import finalizer_writes
from grove.reconcilers.cache import direct_replica_of, set_key_of
from grove.reconcilers.changes import GATHER, edited
from grove.reconcilers.context import Context, new_controller, now
from grove.reconcilers.tallies import Tallies
from grove.reconcilers.writer import Outcome
from grove.runtime.controller import Requeue
from grove.runtime.objects import Key, key_of


class SetReconciler:
    def __init__(self, context: Context, workers: int) -> None:
        self._context = context
        self._cache = cache = context.cache
        self.controller = new_controller("podcliqueset", self.reconcile, workers)
        self._tallies = Tallies(self.controller.queue)
        self.controller.watch(cache.sets, key_of, when=edited)
        self.controller.watch(cache.revisions, set_key_of)
        self._tallies.follow(cache.cliques, direct_replica_of)
        self._tallies.follow(cache.groups, direct_replica_of)
        context.set_failures.subscribe(lambda key: self.controller.queue.add(key, delay=GATHER))

    async def reconcile(self, key: Key) -> Requeue | None:
        writer, outcome = self._context.writer, Outcome()
        if pcs := self._cache.sets.get(key):
            owner = Owner(kinds.SET, pcs.metadata)
            await writer.apply(owner, finalizer_writes(owner, labels.SET_FINALIZER), outcome)
        pcs = self._cache.sets.get(key)
        if pcs is None or pcs.metadata.terminating:
            self._context.blueprints.withdraw(key)
            self._tallies.discard(key)
            return outcome.conclude()

        verdict = await self._accept(key, pcs, outcome)
        if outcome.stale:
            return outcome.conclude()
        blueprint = await self._publish(key, pcs, outcome)

        failures = [*outcome.failures, *self._context.set_failures.read(key)]
        built = (blueprint, self._total(key, blueprint)) if blueprint else None
        status = set_status(pcs, built, verdict.errors, failures, now())
        owner = Owner(kinds.SET, pcs.metadata)
        if await writer.set_status(owner, pcs.status, status, outcome):
            progress = status.condition(PROGRESSING)
            if verdict.errors and progress and progress != pcs.status.condition(PROGRESSING):
                self._warn(pcs, progress.reason, progress.message)
        return outcome.conclude()

    async def _accept(self, key: Key, pcs: PodCliqueSet, outcome: Outcome) -> Verdict:
        """Judge the template, and store it as the newest revision if it is valid."""
        stored = self._cache.revisions_of[key]
        history = revisions.history_of(pcs.metadata, stored)
        previous = history[0].data.template if history else None
        if previous is None and (published := self._context.blueprints.get(key)):
            previous = published.template  # Someone deleted the revisions.
        verdict = review(pcs, previous, self._context.environment())
        accepted = previous if verdict.errors else verdict.template
        writes = revisions.record(pcs.metadata, accepted, stored) if accepted else []
        await self._context.writer.apply(Owner(kinds.SET, pcs.metadata), writes, outcome)
        if writes and outcome.complete:
            for warning in verdict.warnings:
                self._warn(pcs, "SpecWarning", str(warning))
        return verdict

    async def _publish(self, key: Key, pcs: PodCliqueSet, outcome: Outcome) -> Blueprint | None:
        history = revisions.history_of(pcs.metadata, self._cache.revisions_of[key])
        if not history:
            return None
        blueprint = Blueprint.of(pcs, history[0].data)
        if self._context.blueprints.publish(key, blueprint):
            self._tallies.discard(key)
        unused = revisions.prune(history, lambda h: (key, h) in self._cache.pods_from_template)
        await self._context.writer.apply(blueprint.owner, unused, outcome)
        return blueprint

    def _total(self, key: Key, blueprint: Blueprint) -> Total:
        def summarise(index: int) -> Summary:
            replica = Replica(*key, index)
            cliques = self._cache.standalone_cliques_in[replica]
            return summarise_set_replica(blueprint, index, cliques, self._cache.groups_in[replica])

        return self._tallies.total(key, blueprint.replicas, summarise)

    def _warn(self, pcs: PodCliqueSet, reason: str, message: str) -> None:
        self._context.events.record(kinds.SET, pcs.metadata, "Warning", reason, message)
