"""A set's revisions: adopts those of a restore, records each valid template, and prunes them."""

import asyncio
from dataclasses import replace
from datetime import datetime

from grove.api import kinds, names
from grove.api.meta import Object, Owner
from grove.api.podcliqueset import PodCliqueSet
from grove.api.revision import RevisionData
from grove.plan.core.fields import FieldError
from grove.plan.core.writes import Write
from grove.plan.model import revisions
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.resolved import ResolvedSet
from grove.plan.recovery import restore
from grove.plan.validation import validate_set
from grove.plan.workload.takeover import inherited_revision
from grove.reconcilers.context import Context, now
from grove.reconcilers.stored_set import StoredSet
from grove.reconcilers.writer import Outcome
from grove.runtime.errors import NotFound, Unreadable
from grove.runtime.objects import Key, key_of


class History:
    def __init__(self, context: Context) -> None:
        self._context, self._cache = context, context.cache

    def awaits_restore(self, key: Key, pcs: PodCliqueSet) -> datetime | None:
        """Until when a restored set is left alone, since its objects are still coming."""
        cache = self._cache
        if not restore.is_restored(pcs) or self._context.accepted(pcs.metadata):
            return None
        indexes = cache.revisions_of, cache.groups_of, cache.cliques_of, cache.orphaned_pods_in
        objects: list[Object] = [pcs, *(each for index in indexes for each in index[key])]
        return restore.awaits_objects_until(objects, now())

    async def accept(self, key: Key, pcs: StoredSet, outcome: Outcome) -> list[FieldError]:
        """Judge the template, and store it as the newest revision if it is valid."""
        context, owner = self._context, Owner(kinds.SET, pcs.metadata)
        environment = context.environment_of(pcs)
        if adoptions := restore.adoptions(pcs, self._cache.revisions_of[key], environment):
            await context.writer.apply(owner, adoptions, outcome)
            if not outcome.complete:
                return []
        previous = context.accepted(pcs.metadata)
        verdict = None if pcs.excesses else validate_set(pcs, previous, environment)
        errors = verdict.lasting_errors if verdict else pcs.excesses
        accepted = verdict.accepted if verdict and not errors else previous
        if accepted is None:
            return errors
        writes = await self._recording(key, pcs, accepted)
        await context.writer.apply(owner, writes, outcome)
        if verdict and writes and outcome.complete and not errors:
            for warning in (*verdict.errors, *verdict.warnings):
                context.warn(owner, "SpecWarning", str(warning))
        return errors

    async def _recording(
        self, key: Key, pcs: PodCliqueSet, accepted: AcceptedTemplate
    ) -> list[Write]:
        """The write of a new revision, if one is due, under a name that nothing else has."""
        labelled = self._cache.revisions_of[key]
        history = [each.data for each in revisions.history_of(pcs.metadata, labelled)]
        if revisions.is_recorded(accepted, history):
            return []
        number = revisions.next_number(labelled)
        while await self._is_foreign(pcs, names.revision(key.name, number)):
            number += 1
        earlier = history or self._inheritance(pcs, accepted)
        # A thread keeps the event loop free, since this reads every pod spec of the history.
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

    def _inheritance(self, pcs: PodCliqueSet, accepted: AcceptedTemplate) -> list[RevisionData]:
        if published := self._context.blueprints.get(key_of(pcs)):  # Its revisions were deleted.
            return [published.revision, *published.earlier]
        cliques = self._cache.cliques_of[key_of(pcs)]
        return [inherited_revision(pcs, accepted, cliques, self._cache.pods_and_orphans_of)]

    def resolved(self, key: Key, pcs: PodCliqueSet) -> ResolvedSet | None:
        """None until a template is recorded. What a restored status lacks is made up for."""
        history = revisions.history_of(pcs.metadata, self._cache.revisions_of[key])
        if not history:
            return None
        if not (pcs.status.observed_generation or pcs.status.replicas):
            # If its size is past the limit, it is held at the size that it had.
            size = max(self._cache.indices_in_set(key), default=-1) + 1
            status = pcs.status.model_copy(update={"replicas": size})
            pcs = pcs.model_copy(update={"status": status})
        features = self._context.environment().features
        resolved = ResolvedSet.of(pcs, *(each.data for each in history), features=features)
        if resolved.settled_hash is None and resolved.earlier:
            cliques, pods_of = self._cache.cliques_of[key], self._cache.pods_and_orphans_of
            settled = restore.settled_hash(resolved, history[0], cliques, pods_of)
            return replace(resolved, settled_hash=settled)
        return resolved

    def upkeep(self, key: Key, pcs: PodCliqueSet, resolved: ResolvedSet) -> list[Write]:
        history = revisions.history_of(pcs.metadata, self._cache.revisions_of[key])
        unused = revisions.prune(
            history,
            lambda hash_: (key, hash_) in self._cache.pods_from_template,
            pcs.spec.revision_history_limit,
            resolved.settled_hash,
        )
        return [*restore.settled_record(resolved, history[0]), *unused]
