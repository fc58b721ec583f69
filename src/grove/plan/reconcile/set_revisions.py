"""Stores each accepted template of a PodCliqueSet as a revision, and prunes the old ones."""

from datetime import datetime
from functools import partial

from grove.api import kinds, names
from grove.api.meta import Object, Owner
from grove.api.podcliqueset import PodCliqueSet, Revision, RevisionData
from grove.plan.core.fields import FieldError
from grove.plan.core.writes import Delete, Write
from grove.plan.model import revisions
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.held import with_held
from grove.plan.model.resolved import ResolvedSet, replaces_all
from grove.plan.reconcile.context import Context
from grove.plan.reconcile.effects import Apply, Compute, Event, Get, Outcome, Steps
from grove.plan.recovery import restore
from grove.plan.validation import validate_set
from grove.plan.validation.size import StoredSet
from grove.plan.workload.takeover import are_obsolete, inherited_revision
from grove.runtime.objects import Key, key_of


class SetRevisions:
    def __init__(self, context: Context) -> None:
        self._context, self._view, self._sets = context, context.view, context.sets

    def awaits_restore(self, pcs: PodCliqueSet) -> datetime | None:
        """Until when a set from a backup waits for its revisions and its other objects."""
        view, key = self._view, key_of(pcs)
        if not restore.is_restored(pcs) or self._context.accepted(pcs.metadata):
            return None
        indexes = view.revisions_of, view.groups_of, view.cliques_of, view.orphaned_pods_by_set
        objects: list[Object] = [pcs, *(obj for index in indexes for obj in index[key])]
        return restore.awaits_objects_until(objects, self._context.now())

    def obsolete(self, pcs: PodCliqueSet) -> list[Write]:
        """Deletes the revisions of an earlier takeover, if Go Grove has updated the set since."""
        if self._sets.get(key := key_of(pcs)):  # The status may lag behind a published revision.
            return []
        history = revisions.history_of(pcs.metadata, self._view.revisions_of[key])
        obsolete = history if are_obsolete(pcs, history) else []
        return [Delete(kinds.REVISION, revision.metadata) for revision in obsolete]

    def accept(self, pcs: PodCliqueSet) -> Steps[tuple[list[FieldError], bool]]:
        """Returns the template's errors, and whether every write of a revision succeeded."""
        owner, environment = Owner(kinds.SET, pcs.metadata), self._context.environment_of(pcs)
        if adoptions := restore.adoptions(pcs, self._view.revisions_of[key_of(pcs)], environment):
            adopted: Outcome = yield Apply(owner, adoptions)
            if not adopted.complete:
                return [], False
        previous = self._context.accepted(pcs.metadata)
        excesses = pcs.excesses if isinstance(pcs, StoredSet) else []
        result = None if excesses else validate_set(pcs, previous, environment)
        errors = result.lasting_errors if result else excesses
        accepted = result.accepted if result and not errors else previous
        if accepted is None:
            return errors, True
        written: Outcome = yield Apply(owner, (yield from self._new_revision(pcs, accepted)))
        if result and written.applied and not errors:
            for warning in (*result.errors, *result.warnings):
                yield Event(owner, "SpecWarning", str(warning))
        return errors, not written.failures

    def _new_revision(self, pcs: PodCliqueSet, accepted: AcceptedTemplate) -> Steps[list[Write]]:
        """The write of a revision, if one is due, under a name that no other object has."""
        namespace, name = key = key_of(pcs)
        labelled = self._view.revisions_of[key]
        history = [revision.data for revision in revisions.history_of(pcs.metadata, labelled)]
        if revisions.is_recorded(accepted, history):
            return []
        number = revisions.next_number(labelled)
        while found := (yield Get(kinds.REVISION, Key(namespace, names.revision(name, number)))):
            if found.controlled_by(pcs.metadata):
                break
            number += 1
        earlier = history or self._inherited(pcs, accepted)
        describe = partial(revisions.describe, replaces_all=replaces_all(pcs))
        # This is slow for a large set, since it reads every pod spec of the history.
        data = yield Compute(partial(describe, accepted, earlier))
        view = self._view
        data = with_held(
            data,
            history,
            lambda: [*view.groups_of[key], *view.cliques_of[key]],
            partial(self._is_in_use, key),
        )
        return [revisions.creation(pcs.metadata, number, data)]

    def _is_in_use(self, key: Key, template_hash: str) -> bool:
        return (key, template_hash) in self._view.pods_by_template

    def _inherited(self, pcs: PodCliqueSet, accepted: AcceptedTemplate) -> list[RevisionData]:
        """For a set with no revision, the hashes and gang names that its objects have already."""
        if resolved := self._sets.get(key_of(pcs)):  # Someone has deleted the revisions.
            return list(resolved.history)
        cliques = self._view.cliques_of[key_of(pcs)]
        return [inherited_revision(pcs, accepted, cliques, self._view.pods_and_orphans_of)]

    def upkeep(
        self, pcs: PodCliqueSet, resolved: ResolvedSet, history: list[Revision]
    ) -> list[Write]:
        """Records which revisions have settled and served, and prunes the unused ones."""
        unused = revisions.prune(
            history,
            partial(self._is_in_use, key_of(pcs)),
            pcs.spec.revision_history_limit,
            resolved.settled_hash,
            lambda hash_: (
                resolved.has_other_layouts and bool(self._view.children_on(key_of(pcs), hash_))
            ),
        )
        # Each record's write triggers another reconcile, which makes the next.
        records = restore.settled_record(resolved, history[0])
        return [*(records or restore.last_good_record(self._view, resolved, history[0])), *unused]
