"""A set's history of accepted templates.

Revisions are only appended, and never edited. Whether a pod template changed is decided by
comparing content. A hash is merely the name that the content got when it was first seen."""

import base64
import hashlib
from collections.abc import Callable, Iterable, Sequence

from grove.api import kinds, labels, names
from grove.api.meta import ObjectMeta, Owner
from grove.api.podclique import claim_template_name
from grove.api.podcliqueset import (
    CliqueTemplate,
    Revision,
    RevisionData,
    SetTemplate,
)
from grove.plan.core.canonical import as_text, canonical
from grove.plan.core.children import new_manifest, owned
from grove.plan.core.layouts import layout_of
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


def describe(
    accepted: AcceptedTemplate, history: Sequence[RevisionData], *, replaces_all: bool = False
) -> RevisionData:
    """Builds the data of a new revision. What the history has keeps its name."""
    template = accepted.template
    hashes = _pod_template_hashes(template, history, replaces_all=replaces_all)
    layout = layout_of(template)
    layouts = (data.layout_hash for data in history if layout_of(data.template) == layout)
    layout_hash = next(layouts, _digest(as_text(layout)) if history else None)
    alike = [data for data in history if data.pod_template_hashes == hashes]
    generations = (data.generation_hash for data in alike if data.layout_hash == layout_hash)
    generation = next(generations, generation_hash_of(hashes, layout_hash))
    routing = routing_revision_of(alike[0]) if alike else generation
    return RevisionData(
        template=template,
        pod_template_hashes=hashes,
        generation_hash=generation,
        routing_revision=None if routing == generation else routing,
        layout_hash=layout_hash,
        default_scheduler=accepted.default_scheduler,
        fallback_schedulers=dict(accepted.fallback_schedulers),
        enrols_dra_gpus=accepted.enrols_dra_gpus,
        aliases=history[0].aliases if history else {},
        gang_names=history[0].gang_names if history else {},
        fixed_annotations=dict(accepted.fixed_annotations),
    )


def _pod_template_hashes(
    template: SetTemplate, history: Sequence[RevisionData], *, replaces_all: bool
) -> dict[str, str]:
    """With `replaces_all`, a pod template keeps its hash only together with all the others."""
    wanted = {clique.name: _content(template, clique) for clique in template.cliques}
    # An earlier release gave members of different shapes one hash. It stands for the newest shape.
    contents = {
        (clique.name, data.pod_template_hashes[clique.name]): _content(data.template, clique)
        for data in reversed(history)
        for clique in data.template.cliques
    }
    if replaces_all and history:
        for hashes in (data.pod_template_hashes for data in history):
            if {entry[0]: contents[entry] for entry in hashes.items()} == wanted:
                return hashes
        whole = _digest(as_text(wanted))
        return {name: _digest(whole + content) for name, content in wanted.items()}
    known = {
        (name, contents[name, hash_]): hash_
        for data in reversed(history)
        for name, hash_ in data.pod_template_hashes.items()
    }
    return {name: known.get((name, text)) or _digest(text) for name, text in wanted.items()}


def generation_hash_of(pod_template_hashes: dict[str, str], layout_hash: str | None = None) -> str:
    return _digest(as_text(pod_template_hashes) + (layout_hash or ""))


def routing_revision_of(revision: RevisionData) -> str:
    return revision.routing_revision or revision.generation_hash


def prune(
    history: Sequence[Revision],
    in_use: Callable[[str], bool],
    limit: int | None = None,
    settled: str | None = None,
    has_layout: Callable[[str | None], bool] = lambda _: False,
) -> list[Write]:
    """Deletes revisions that repeat a newer one's pod templates, and unused ones past the limit.

    `in_use` says whether any pod of the set has a given template hash. The `settled` generation
    stays too, since replicas may yet be built from it. So do those that a partition holds, and each
    layout that a replica has.
    """
    writes: list[Write] = []
    generations: set[str] = set()
    kept: set[tuple[str, str]] = set()
    layouts: set[str | None] = set()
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
        needed |= revision.data.generation_hash in history[0].data.held.values()
        needed |= any(in_use(hash_) for _, hash_ in hashes - kept)
        needed |= revision.data.layout_hash not in layouts and has_layout(revision.data.layout_hash)
        if revision.data.generation_hash not in generations and (recent or needed):
            generations.add(revision.data.generation_hash)
            kept |= hashes
            layouts.add(revision.data.layout_hash)
        else:
            writes.append(Delete(kinds.REVISION, revision.metadata))
    return writes


def _content(template: SetTemplate, clique: CliqueTemplate) -> str:
    """Serialises everything that affects a clique's pods, and nothing else."""
    pod_spec = canonical(clique.spec.pod_spec)
    if template.priority_class_name:
        pod_spec.setdefault("priorityClassName", template.priority_class_name)
    shape = shape_of(template, clique.name)
    if claims := sorted(map(claim_template_name, clique.spec.volume_claim_templates)):
        pod_spec["volumeClaimTemplates"] = claims  # A pod has only their names.
    return as_text([clique.labels, clique.annotations, pod_spec, *([shape] if shape else [])])


def shape_of(template: SetTemplate, clique: str) -> list[tuple[str, int, int]]:
    """The name, size and minimum of each member of a clique's group. Every rank depends on them."""
    group = template.groups_by_member().get(clique)
    specs = {c.name: c.spec for c in template.cliques}
    members = (name for name in (group.clique_names if group else ()) if name in specs)
    return [(name, specs[name].replicas, specs[name].quorum) for name in members]


def _digest(text: str) -> str:
    return base64.b32encode(hashlib.sha256(text.encode()).digest()).decode().lower()[:12]
