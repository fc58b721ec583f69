"""PodCliqueSet: accept its template, publish its blueprint, and sum up its replicas."""

import asyncio
from dataclasses import replace
from datetime import datetime
from functools import partial

from grove.api import kinds, labels, names
from grove.api.meta import Object, Owner
from grove.api.podcliqueset import PodCliqueSet, PodCliqueSetStatus
from grove.api.revision import RevisionData
from grove.plan import restore, revisions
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
from grove.plan.writes import Write, finalizer_writes
from grove.reconcilers.cache import direct_replica_of, set_key_of, troubled_set
from grove.reconcilers.changes import GATHER
from grove.reconcilers.context import Context, now, seconds_until
from grove.reconcilers.selectors import would_miss_replicas
from grove.reconcilers.stored_set import StoredSet
from grove.reconcilers.tallies import Tallies
from grove.reconcilers.tempo import RECONSIDER
from grove.reconcilers.writer import Outcome
from grove.runtime.controller import Requeue
from grove.runtime.errors import NotFound, Unreadable
from grove.runtime.objects import Key, key_of
from grove.runtime.priority import Priority


class SetReconciler:
    def __init__(self, context: Context, workers: int) -> None:
        self._context = context
        self._cache = cache = context.cache
        self.controller = context.controller(
            "podcliqueset", self.reconcile, workers, lambda key: key
        )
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

        if until := self._awaits_restore(key, pcs):
            owner, status = Owner(kinds.SET, pcs.metadata), restore.awaiting_status(pcs, now())
            await writer.set_status(owner, pcs.status, status, outcome)
            return outcome.conclude(seconds_until(until))
        errors = await self._accept(key, pcs, outcome)
        if outcome.stale or outcome.unfinished:
            return outcome.conclude()
        recorded = not any(each.code.endswith("_CONTROLLERREVISION") for each in outcome.failures)
        blueprint = await self._publish(key, pcs, outcome, recorded=recorded)

        failures = [*outcome.failures, *self._context.set_failures.read(key)]
        built = (blueprint, self._total(key, blueprint)) if blueprint else None
        troubled, environment = self._cache.troubled_gangs_of[key], self._context.environment()
        status = set_status(
            pcs, built, errors, failures, troubled, environment, now(), recorded=recorded
        )
        look_again, old = None, pcs.status.hpa_pod_selector
        pods, label = (
            self._cache.pods_under(self._cache.cliques_of, key),
            labels.REPRESENTS_SET_REPLICA,
        )
        if would_miss_replicas(
            old, status.hpa_pod_selector, label, pods, status.available_replicas
        ):
            status = status.model_copy(update={"hpa_pod_selector": old})
            look_again = RECONSIDER.total_seconds()
        await self._report(key, pcs, status, blueprint, outcome)
        return outcome.conclude(look_again)

    async def _report(
        self,
        key: Key,
        pcs: PodCliqueSet,
        status: PodCliqueSetStatus,
        blueprint: Blueprint | None,
        outcome: Outcome,
    ) -> None:
        owner = Owner(kinds.SET, pcs.metadata)
        if await self._context.writer.set_status(owner, pcs.status, status, outcome):
            for trouble in new_troubles(pcs.status, status):
                self._context.warn(owner, trouble.reason, trouble.message)
            if blueprint and (stored := self._cache.sets.get(key)):
                # A replica gets its turn only once that is stored, so a restart picks the same.
                self._context.blueprints.publish(key, blueprint.with_status(stored.status))

    def _awaits_restore(self, key: Key, pcs: PodCliqueSet) -> datetime | None:
        cache = self._cache
        if not restore.is_restored(pcs) or self._context.accepted(pcs.metadata):
            return None
        indexes = cache.revisions_of, cache.groups_of, cache.cliques_of, cache.orphaned_pods_in
        objects: list[Object] = [pcs, *(each for index in indexes for each in index[key])]
        return restore.awaits_objects_until(objects, now())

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

    async def _accept(self, key: Key, pcs: StoredSet, outcome: Outcome) -> list[Problem]:
        """Judge the template, and store it as the newest revision if it is valid."""
        context, owner = self._context, Owner(kinds.SET, pcs.metadata)
        environment = context.environment_of(pcs)
        if adoptions := restore.adoptions(pcs, self._cache.revisions_of[key], environment):
            await context.writer.apply(owner, adoptions, outcome)
            if not outcome.complete:
                return []
        previous = context.accepted(pcs.metadata)
        verdict = None if pcs.excesses else review(pcs, previous, environment)
        errors = verdict.lasting_errors if verdict else pcs.excesses
        accepted = verdict.intent if verdict and not errors else previous
        if accepted is None:
            return errors
        writes = await self._recording(key, pcs, accepted)
        await context.writer.apply(owner, writes, outcome)
        if verdict and writes and outcome.complete and not errors:
            for warning in (*verdict.errors, *verdict.warnings):
                context.warn(owner, "SpecWarning", str(warning))
        return errors

    async def _recording(self, key: Key, pcs: PodCliqueSet, accepted: Intent) -> list[Write]:
        """The write of a new revision, if one is due, under a name that nothing else has."""
        labelled = self._cache.revisions_of[key]
        history = [each.data for each in revisions.history_of(pcs.metadata, labelled)]
        if revisions.is_recorded(accepted, history):
            return []
        number = revisions.next_number(labelled)
        while await self._is_foreign(pcs, names.revision(key.name, number)):
            number += 1
        # It reads every pod spec of the history, which may be long.
        earlier = history or self._inheritance(pcs, accepted)
        data = await asyncio.to_thread(revisions.describe, accepted, earlier)
        return [revisions.creation(pcs.metadata, number, data)]

    async def _is_foreign(self, pcs: PodCliqueSet, name: str) -> bool:
        """Whether a ControllerRevision has this name, and cannot be one of the set's."""
        try:
            found = await self._cache.revisions.get_live(Key(pcs.metadata.namespace, name))
        except NotFound:
            return False
        except Unreadable:
            return True
        return not found.metadata.controlled_by(pcs.metadata)

    def _inheritance(self, pcs: PodCliqueSet, intent: Intent) -> list[RevisionData]:
        if published := self._context.blueprints.get(key_of(pcs)):  # Its revisions were deleted.
            return [published.revision, *published.earlier]
        cliques = self._cache.cliques_of[key_of(pcs)]
        return [inherited_revision(pcs, intent, cliques, self._cache.pods_and_orphans_of)]

    async def _publish(
        self, key: Key, pcs: PodCliqueSet, outcome: Outcome, *, recorded: bool
    ) -> Blueprint | None:
        history = revisions.history_of(pcs.metadata, self._cache.revisions_of[key])
        if not history:
            return None
        if not (pcs.status.observed_generation or pcs.status.replicas):
            # If its size is past the limit, a restored set is held at the size that it had.
            size = max(self._cache.indices_in_set(key), default=-1) + 1
            pcs = pcs.model_copy(
                update={"status": pcs.status.model_copy(update={"replicas": size})}
            )
        blueprint = Blueprint.of(
            pcs, *(each.data for each in history), features=self._context.environment().features
        )
        if blueprint.settled_hash is None and blueprint.earlier:
            cliques, pods_of = self._cache.cliques_of[key], self._cache.pods_and_orphans_of
            settled = restore.settled_hash(blueprint, history[0], cliques, pods_of)
            blueprint = replace(blueprint, settled_hash=settled)
        record = restore.settled_record(blueprint, history[0])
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
        await self._context.writer.apply(blueprint.owner, [*record, *unused], outcome)
        return blueprint

    def _total(self, key: Key, blueprint: Blueprint) -> Total:
        def summarise(index: int) -> Summary:
            replica = Replica(*key, index)
            cliques = self._cache.standalone_cliques_in[replica]
            return summarise_set_replica(blueprint, index, cliques, self._cache.groups_in[replica])

        existing = partial(self._cache.indices_in_set, key)
        return self._tallies.total(key, blueprint.replicas, existing, summarise)

    def _enqueue_all(self) -> None:
        for pcs in self._cache.sets:
            self.controller.queue.add(key_of(pcs), Priority.LOW, delay=GATHER)
