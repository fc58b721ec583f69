"""A set that was restored from a backup: it has new UIDs, and no owners or statuses."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from grove.api import kinds, labels
from grove.api.meta import Object, Owner
from grove.api.podclique import PodClique
from grove.api.podcliqueset import PodCliqueSet, PodCliqueSetStatus, Revision
from grove.plan.core import conditions
from grove.plan.core.children import adoption
from grove.plan.core.conditions import Blocker, Reason, progressing
from grove.plan.core.writes import Update, Write, annotating
from grove.plan.model import revisions
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.environment import Environment
from grove.plan.model.replicas import PodsOf
from grove.plan.model.resolved import ResolvedSet
from grove.plan.validation import check_changes, validate_set

_QUIET = timedelta(seconds=5)
"""How long none of a restored set's objects must have been created, for all to count as back."""


def is_restored(pcs: PodCliqueSet) -> bool:
    """Whether it has run, and yet has no status."""
    return pcs.has_run and not pcs.status.observed_generation


def awaits_objects_until(objects: Iterable[Object], now: datetime) -> datetime | None:
    """`objects` are a restored set and those that are labelled for it.

    They come back in any order, and what Grove made in the meantime would take their names.
    """
    latest = max(each.metadata.creation_timestamp for each in objects)
    return latest + _QUIET if abs(now - latest) < _QUIET else None


def awaiting_status(pcs: PodCliqueSet, now: datetime) -> PodCliqueSetStatus:
    blocker = Blocker(Reason.RECONCILING, "it comes from a backup, and waits for its other objects")
    revised = conditions.revise(pcs.status, pcs.metadata, now, [progressing([blocker], [])])
    return pcs.status.model_copy(update={"conditions": revised})


def adoptions(
    pcs: PodCliqueSet, labelled: Sequence[Revision], environment: Environment
) -> list[Write]:
    """Take orphaned revisions into the history, newest first.

    A set that was deleted with orphaning may be created again in a shape that no edit could have
    given it. It then starts a history of its own.
    """
    orphans = [r for r in labelled if r.metadata.controller is None and not r.metadata.terminating]
    orphans.sort(key=lambda each: -each.revision)
    if not orphans:
        return []
    accepted = revisions.last_accepted(pcs.metadata, labelled)
    if accepted is None:
        accepted = AcceptedTemplate.stored(pcs.metadata, orphans[0].data)
        is_valid_edit = not validate_set(pcs, accepted, environment).lasting_errors
        if not is_valid_edit and not validate_set(pcs, None, environment).lasting_errors:
            return []
    return [
        adoption(Owner(kinds.SET, pcs.metadata), kinds.REVISION, each.metadata)
        for each in orphans
        if not any(check_changes(AcceptedTemplate.stored(pcs.metadata, each.data), accepted))
    ]


def settled_record(resolved: ResolvedSet, newest: Revision) -> list[Write]:
    """Note on the newest revision which one a pause or partition keeps in use.

    The status has it too, but backups leave statuses out.
    """
    settled = resolved.settled.generation_hash
    kept = settled if resolved.withholds(0) and settled != newest.data.generation_hash else None
    if newest.metadata.annotations.get(labels.SETTLED) == kept:
        return []
    return [Update(kinds.REVISION, newest.metadata, annotating({labels.SETTLED: kept}))]


def settled_hash(
    resolved: ResolvedSet, newest: Revision, cliques: Iterable[PodClique], pods_of: PodsOf
) -> str:
    """For a status that lacks it: the recorded one, or else the oldest that is still in use."""
    if recorded := newest.metadata.annotations.get(labels.SETTLED):
        return recorded
    versions = {
        (template.name, metadata.labels.get(labels.TEMPLATE_HASH))
        for clique in cliques
        if (template := resolved.template_of(clique))
        for metadata in (clique.metadata, *(pod.metadata for pod in pods_of(clique)))
    }
    found = filter(None, (resolved.revision_with(*version) for version in versions))
    in_use = {each.generation_hash for each in found}
    oldest_first = (each.generation_hash for each in reversed(resolved.earlier))
    return next((each for each in oldest_first if each in in_use), newest.data.generation_hash)
