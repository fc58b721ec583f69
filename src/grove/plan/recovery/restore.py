"""Resumes a set that was restored from a backup, with new UIDs and no owners or statuses."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from grove.api import kinds, labels
from grove.api.meta import Object, Owner
from grove.api.podclique import PodClique
from grove.api.podcliqueset import (
    PodCliqueSet,
    PodCliqueSetStatus,
    Revision,
)
from grove.plan.core import conditions
from grove.plan.core.children import adoption
from grove.plan.core.conditions import Blocker, Reason, progressing
from grove.plan.core.writes import Update, Write, annotating
from grove.plan.model import revisions
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.environment import Environment
from grove.plan.model.replicas import PodsOf
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.view import View
from grove.plan.validation import check_changes, validate_set
from grove.runtime.objects import key_of

_QUIET = timedelta(seconds=5)
"""A restore counts as complete once none of the set's objects has been created for this long."""


def is_restored(pcs: PodCliqueSet) -> bool:
    """Whether a set has run before, and yet has no status."""
    return pcs.has_run and not pcs.status.observed_generation


def awaits_objects_until(objects: Iterable[Object], now: datetime) -> datetime | None:
    """How long to wait for a restore to end. `objects` are the set and those labelled for it.

    Objects come back in any order, and what Grove created in the meantime would take their names.
    """
    latest = max(obj.metadata.creation_timestamp for obj in objects)
    return latest + _QUIET if abs(now - latest) < _QUIET else None


def awaiting_status(pcs: PodCliqueSet, now: datetime) -> PodCliqueSetStatus:
    blocker = Blocker(Reason.RECONCILING, "it comes from a backup, and waits for its other objects")
    revised = conditions.revise(pcs.status, pcs.metadata, now, [progressing([blocker], [])])
    return pcs.status.model_copy(update={"conditions": revised})


def adoptions(
    pcs: PodCliqueSet, labelled: Sequence[Revision], environment: Environment
) -> list[Write]:
    """Adopts orphaned revisions into the history, newest first.

    A set that was deleted with orphaning may be created again in a shape that no edit could have
    given it. Such a set starts a history of its own.
    """
    orphans = [r for r in labelled if r.metadata.controller is None and not r.metadata.terminating]
    orphans.sort(key=lambda revision: -revision.revision)
    if not orphans:
        return []
    accepted = revisions.last_accepted(pcs.metadata, labelled)
    if accepted is None:
        accepted = AcceptedTemplate.stored(pcs.metadata, orphans[0].data)
        is_valid_edit = not validate_set(pcs, accepted, environment).lasting_errors
        if not is_valid_edit and not validate_set(pcs, None, environment).lasting_errors:
            return []
    return [
        adoption(Owner(kinds.SET, pcs.metadata), kinds.REVISION, orphan.metadata)
        for orphan in orphans
        if not any(check_changes(AcceptedTemplate.stored(pcs.metadata, orphan.data), accepted))
    ]


def settled_record(resolved: ResolvedSet, newest: Revision) -> list[Write]:
    """Annotates the newest revision with the one that a pause, partition or layout keeps in use.

    The status has that hash too, but backups leave statuses out.
    """
    settled = resolved.settled.generation_hash
    has_other_layout = resolved.settled.layout_hash != newest.data.layout_hash
    in_use = (
        resolved.keeps_an_old_template or has_other_layout
    ) and settled != newest.data.generation_hash
    kept = settled if in_use else None
    if newest.metadata.annotations.get(labels.SETTLED) == kept:
        return []
    return [Update(kinds.REVISION, newest.metadata, annotating({labels.SETTLED: kept}))]


def recorded_good(newest: Revision) -> dict[str, str]:
    entries = newest.metadata.annotations.get(labels.LAST_GOOD, "").split(",")
    return {name: hash_ for name, _, hash_ in (e.partition("=") for e in entries) if hash_}


def last_good_record(view: View, resolved: ResolvedSet, newest: Revision) -> list[Write]:
    """Annotates the newest revision with what each component falls back on until it has served.

    The components' statuses have that too, and a record stays until all of them have reported.
    """
    if not resolved.earlier:
        return []
    by_status, found = replace(resolved, recorded_good={}), dict[str, str]()
    for component in resolved.components:
        if good := view.last_good(by_status, component):
            found[component.name] = good.generation_hash
    if found == resolved.recorded_good:
        return []
    children = view.groups_of[key_of(resolved)], view.cliques_of[key_of(resolved)]
    if resolved.recorded_good and not all(
        c.status.observed_generation for cs in children for c in cs
    ):
        return []
    text = ",".join(f"{name}={hash_}" for name, hash_ in found.items())
    return [Update(kinds.REVISION, newest.metadata, annotating({labels.LAST_GOOD: text or None}))]


def settled_hash(
    resolved: ResolvedSet, newest: Revision, cliques: Iterable[PodClique], pods_of: PodsOf
) -> str:
    """Recovers `settledGenerationHash`: the recorded one, or else the oldest still in use."""
    if recorded := newest.metadata.annotations.get(labels.SETTLED):
        return recorded
    versions = {
        (template.name, metadata.labels.get(labels.TEMPLATE_HASH))
        for clique in cliques
        if (template := resolved.template_of(clique))
        for metadata in (clique.metadata, *(pod.metadata for pod in pods_of(clique)))
    }
    found = filter(None, (resolved.revision_with(*version) for version in versions))
    in_use = {revision.generation_hash for revision in found}
    oldest_first = (revision.generation_hash for revision in reversed(resolved.earlier))
    return next((hash_ for hash_ in oldest_first if hash_ in in_use), newest.data.generation_hash)
