"""A set's history of accepted templates.

Revisions are only appended, and never edited. Whether a pod template changed is decided by
comparing content. A hash is merely the name that the content got when it was first seen."""

import base64
import hashlib
from collections.abc import Callable, Iterable, Sequence

from grove.api import kinds, labels, names
from grove.api.meta import ObjectMeta, Owner
from grove.api.podcliqueset import (
    CliqueTemplate,
    Revision,
    RevisionData,
    SetTemplate,
)
from grove.plan.core.canonical import as_text, canonical
from grove.plan.core.children import new_manifest, owned
from grove.plan.core.writes import Create, Delete, Write
from grove.plan.model.accepted import AcceptedTemplate

HISTORY_LIMIT = 10
"""The default of `revisionHistoryLimit`."""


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
    # An earlier release gave members of different shapes one hash. It stands for the newest shape.
    contents = {
        (clique.name, data.pod_template_hashes[clique.name]): _content(data.template, clique)
        for data in reversed(history)
        for clique in data.template.cliques
    }
    known = {(name, content): hash_ for (name, hash_), content in contents.items()}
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
    shape = shape_of(template, clique.name)
    return as_text([clique.labels, clique.annotations, pod_spec, *([shape] if shape else [])])


def shape_of(template: SetTemplate, clique: str) -> list[tuple[int, int]]:
    """The size and minimum of each member of a clique's group. Every rank depends on them all."""
    group, specs = (
        template.groups_by_member().get(clique),
        {c.name: c.spec for c in template.cliques},
    )
    members = (specs[name] for name in (group.clique_names if group else ()) if name in specs)
    return [(spec.replicas, spec.quorum) for spec in members]


def _digest(text: str) -> str:
    return base64.b32encode(hashlib.sha256(text.encode()).digest()).decode().lower()[:12]
