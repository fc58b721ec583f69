"""A set's history of accepted templates, and which version of its pod template each clique gets.

Revisions are only appended, and never edited. Whether a pod template changed is decided by
comparing content. A hash is merely the name that the content got when it was first seen."""

import base64
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from grove.api import kinds, labels, names
from grove.api.base import Manifest
from grove.api.meta import ObjectMeta, Owner
from grove.api.podclique import PodClique
from grove.api.podcliqueset import CliqueTemplate, Revision, RevisionData, SetTemplate
from grove.plan.core.canonical import as_text, canonical
from grove.plan.core.children import new_manifest, owned, without
from grove.plan.core.incarnations import Recovery, last_recovery
from grove.plan.core.keys import set_replica_of
from grove.plan.core.writes import Create, Delete, Write
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.resolved import ResolvedSet

HISTORY_LIMIT = 10
"""The default of `revisionHistoryLimit`."""

_GROVE_LABELS = {
    *labels.of_set(""),
    labels.COMPONENT,
    labels.NAME,
    labels.SET_REPLICA,
    labels.GANG,
    labels.TEMPLATE_HASH,
    *labels.PLACING,
}


def history_of(set_metadata: ObjectMeta, revisions: Iterable[Revision]) -> list[Revision]:
    """The set's own revisions, newest first."""
    return sorted(owned(set_metadata, revisions).values(), key=lambda r: -r.revision)


def last_accepted(
    set_metadata: ObjectMeta, revisions: Iterable[Revision]
) -> AcceptedTemplate | None:
    for newest in history_of(set_metadata, revisions):
        return AcceptedTemplate.stored(set_metadata, newest.data)
    return None


def is_recorded(accepted: AcceptedTemplate, history: Sequence[RevisionData]) -> bool:
    return bool(history) and history[0].template == accepted.template


def next_number(revisions: Iterable[Revision]) -> int:
    return max((r.revision for r in revisions), default=0) + 1


def creation(set_metadata: ObjectMeta, number: int, data: RevisionData) -> Create:
    metadata = {
        "name": names.revision(set_metadata.name, number),
        "labels": labels.of_set(set_metadata.name) | {labels.COMPONENT: labels.REVISION_COMPONENT},
    }
    owner, body = Owner(kinds.SET, set_metadata), {"revision": number, "data": data.manifest()}
    return Create(kinds.REVISION, new_manifest(owner, kinds.REVISION, metadata, **body))


def describe(accepted: AcceptedTemplate, history: Sequence[RevisionData]) -> RevisionData:
    """Builds the data of a new revision. A pod template that the history has keeps its hash."""
    template = accepted.template
    known = {
        (clique.name, _content(data.template, clique)): data.pod_template_hashes[clique.name]
        for data in reversed(history)
        for clique in data.template.cliques
    }
    hashes = {}
    for clique in template.cliques:
        content = _content(template, clique)
        hashes[clique.name] = known.get((clique.name, content)) or _digest(content)
    same = (data.generation_hash for data in history if data.pod_template_hashes == hashes)
    return RevisionData(
        template=template,
        pod_template_hashes=hashes,
        generation_hash=next(same, generation_hash_of(hashes)),
        default_scheduler=accepted.default_scheduler,
        aliases=history[0].aliases if history else {},
        gang_names=history[0].gang_names if history else {},
        fixed_annotations=dict(accepted.fixed_annotations),
    )


def generation_hash_of(pod_template_hashes: dict[str, str]) -> str:
    return _digest(as_text(pod_template_hashes))


def prune(
    history: Sequence[Revision],
    in_use: Callable[[str], bool],
    limit: int | None = None,
    settled: str | None = None,
) -> list[Write]:
    """Deletes revisions that repeat a newer one's pod templates, and unused ones past the limit.

    `in_use` says whether any pod of the set has a given template hash. The `settled` generation
    stays too, since replicas may yet be built from it.
    """
    writes: list[Write] = []
    generations: set[str] = set()
    kept: set[tuple[str, str]] = set()
    for revision in history:
        hashes = set(revision.data.pod_template_hashes.items())
        hashes |= {
            (template, alias)
            for template, aliases in revision.data.aliases.items()
            for alias, hash_ in aliases.items()
            if (template, hash_) in hashes
        }
        recent = len(generations) <= (HISTORY_LIMIT if limit is None else limit)
        needed = revision.data.generation_hash == settled
        needed |= any(in_use(hash_) for _, hash_ in hashes - kept)
        if revision.data.generation_hash not in generations and (recent or needed):
            generations.add(revision.data.generation_hash)
            kept |= hashes
        else:
            writes.append(Delete(kinds.REVISION, revision.metadata))
    return writes


def _content(template: SetTemplate, clique: CliqueTemplate) -> str:
    """Serialises everything that affects a clique's pods, and nothing else."""
    pod_spec = canonical(clique.spec.pod_spec)
    if template.priority_class_name:
        pod_spec.setdefault("priorityClassName", template.priority_class_name)
    return as_text([clique.labels, clique.annotations, pod_spec])


def _digest(text: str) -> str:
    return base64.b32encode(hashlib.sha256(text.encode()).digest()).decode().lower()[:12]


class TemplateVersion(NamedTuple):
    hash: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    pod_spec: Manifest


def version_in_revision(revision: RevisionData, template: str) -> TemplateVersion:
    clique = next(c for c in revision.template.cliques if c.name == template)
    hash_ = revision.pod_template_hashes[template]
    return TemplateVersion(hash_, clique.labels, clique.annotations, clique.spec.pod_spec)


def version_as_found(clique: PodClique) -> TemplateVersion:
    metadata = clique.metadata
    return TemplateVersion(
        metadata.labels.get(labels.TEMPLATE_HASH, ""),
        without(metadata.labels, _GROVE_LABELS),
        metadata.annotations,
        clique.spec.pod_spec,
    )


def version_differences(wanted: TemplateVersion, found: TemplateVersion) -> Iterator[str]:
    """The keys of labels and annotations that `found` lacks, or has with another value."""
    for own, theirs in (
        (without(wanted.labels, _GROVE_LABELS), found.labels),
        (without(wanted.annotations, labels.BOOKKEEPING), found.annotations),
    ):
        yield from (key for key, value in own.items() if theirs.get(key) != value)


def version_for_new(
    resolved: ResolvedSet, replica: int, template: str, siblings: Mapping[str, PodClique]
) -> TemplateVersion:
    """The version for a new clique. It matches `siblings`, the other members, by template."""
    hashes = {name: version_as_found(clique).hash for name, clique in siblings.items()}
    usual = resolved.settled if resolved.keeps_old_template(replica) else resolved.revision
    candidates = (usual, resolved.revision, *resolved.earlier)
    matching = (r for r in candidates if hashes.items() <= r.pod_template_hashes.items())
    return version_in_revision(next(matching, usual), template)


def version_for_existing(
    resolved: ResolvedSet, replica: int, template: str, live: PodClique, recovery: Recovery | None
) -> TemplateVersion:
    """The version for a clique that is not being replaced. `recovery` is its set replica's last."""
    member, found = labels.GROUP in live.metadata.labels, version_as_found(live)
    # A member waits for its group replica, so that a replacement matches the other ranks.
    stays = resolved.keeps_old_template(replica) or (resolved.rolls and member)
    if not (found.hash and (stays or is_suspended(resolved, recovery))):
        return version_in_revision(resolved.revision, template)
    # A standalone clique may have got a newer template already, which most of its pods never ran.
    last_reached = None if member else live.status.current_pod_template_hash
    for hash_ in filter(None, (last_reached, found.hash)):
        if revision := resolved.revision_with(template, hash_):
            return version_in_revision(revision, template)
    return found


def must_roll_back(resolved: ResolvedSet, clique: PodClique) -> bool:
    """Whether a recreated clique must return to its earlier template before it creates pods."""
    recovery, replica = last_recovery([clique]), set_replica_of(clique)
    template = resolved.template_of(clique) if is_suspended(resolved, recovery) else None
    if template is None or replica is None:
        return False
    wanted = version_for_existing(resolved, replica.number, template.name, clique, recovery)
    return wanted.hash != version_as_found(clique).hash


def is_suspended(resolved: ResolvedSet, recovery: Recovery | None) -> bool:
    """Whether a recovery suspends the update, which a recreation must not finish if it stalled.

    A later edit may be the fix, and is not suspended.
    """
    generation = resolved.revision.generation_hash
    return resolved.rolls and recovery is not None and recovery.suspends == generation
