"""The history of a set's accepted templates. It only grows at the end, and no entry is edited.

Whether a pod template changed is decided by comparing content. A hash is merely the name that the
content got when it was first seen.
"""

import base64
import hashlib
from collections.abc import Callable, Iterable, Sequence

from grove.api import kinds, labels, names
from grove.api.meta import ObjectMeta, Owner
from grove.api.podcliqueset import CliqueTemplate, SetTemplate
from grove.api.revision import Revision, RevisionData
from grove.plan.canonical import as_text, canonical
from grove.plan.children import new_manifest, owned
from grove.plan.intent import Intent
from grove.plan.writes import Create, Delete, Write

HISTORY_LIMIT = 10
"""The default of `revisionHistoryLimit`."""


def history_of(set_metadata: ObjectMeta, revisions: Iterable[Revision]) -> list[Revision]:
    """The set's own revisions, newest first."""
    return sorted(owned(set_metadata, revisions).values(), key=lambda each: -each.revision)


def last_accepted(set_metadata: ObjectMeta, revisions: Iterable[Revision]) -> Intent | None:
    for newest in history_of(set_metadata, revisions):
        return Intent.stored(set_metadata, newest.data)
    return None


def record(
    intent: Intent,
    revisions: Sequence[Revision],
    inheritance: Callable[[], Sequence[RevisionData]] = tuple,
) -> list[Write]:
    """Append an accepted template, unless it is the newest already.

    `revisions` are all that are labelled for a set of this name, a predecessor's too. If none is
    its own, `inheritance` gives the names that its pods and gangs have already.
    """
    history = [each.data for each in history_of(intent.metadata, revisions)]
    if is_recorded(intent, history):
        return []
    data = describe(intent, history or inheritance())
    return [creation(intent.metadata, next_number(revisions), data)]


def is_recorded(intent: Intent, history: Sequence[RevisionData]) -> bool:
    return bool(history) and history[0].template == intent.template


def next_number(revisions: Iterable[Revision]) -> int:
    return max((each.revision for each in revisions), default=0) + 1


def creation(set_metadata: ObjectMeta, number: int, data: RevisionData) -> Create:
    metadata = {
        "name": names.revision(set_metadata.name, number),
        "labels": labels.of_set(set_metadata.name) | {labels.COMPONENT: labels.REVISION_COMPONENT},
    }
    owner, body = Owner(kinds.SET, set_metadata), {"revision": number, "data": data.manifest()}
    return Create(kinds.REVISION, new_manifest(owner, kinds.REVISION, metadata, **body))


def describe(intent: Intent, history: Sequence[RevisionData]) -> RevisionData:
    """Name the pod templates. Content that the history knows keeps its name."""
    template = intent.template
    known = {
        (clique.name, _content(data.template, clique)): data.pod_template_hashes[clique.name]
        for data in reversed(history)
        for clique in data.template.cliques
    }
    hashes = {}
    for clique in template.cliques:
        content = _content(template, clique)
        hashes[clique.name] = known.get((clique.name, content)) or _digest(content)
    generation_hash = next(
        (data.generation_hash for data in history if data.pod_template_hashes == hashes),
        generation_hash_of(hashes),
    )
    return RevisionData(
        template=template,
        pod_template_hashes=hashes,
        generation_hash=generation_hash,
        default_scheduler=intent.default_scheduler,
        aliases=history[0].aliases if history else {},
        gang_names=history[0].gang_names if history else {},
        fixed_annotations=dict(intent.fixed_annotations),
    )


def generation_hash_of(pod_template_hashes: dict[str, str]) -> str:
    return _digest(as_text(pod_template_hashes))


def prune(
    history: Sequence[Revision],
    in_use: Callable[[str], bool],
    limit: int | None = None,
    settled: str | None = None,
) -> list[Write]:
    """Delete revisions that repeat a newer one's pod templates, and unused ones past the limit.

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
    """All that would make a clique's pods different, and nothing else."""
    pod_spec = canonical(clique.spec.pod_spec)
    if template.priority_class_name:
        pod_spec.setdefault("priorityClassName", template.priority_class_name)
    return as_text([clique.labels, clique.annotations, pod_spec])


def _digest(text: str) -> str:
    return base64.b32encode(hashlib.sha256(text.encode()).digest()).decode().lower()[:12]
