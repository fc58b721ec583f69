"""Compares a set's revisions and edits, and builds the patches that apply and restart."""

import json
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from grove.api import labels
from grove.api.base import Manifest, part_of
from grove.api.podcliqueset import PodCliqueSet, Revision, SetTemplate
from grove.insight.snapshot import Snapshot
from grove.plan.core.children import without
from grove.plan.core.defaults import effective_template, restart_stamps, without_restart_stamps
from grove.plan.model import revisions
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.resolved import replaces_all


class FieldChange(NamedTuple):
    path: str
    old: Any
    new: Any
    """Either is None for a field that is absent."""


def apply_patch(stored: Manifest, written: Manifest) -> Manifest:
    """Returns the merge patch of `kubectl apply`, which removes what only the last apply wrote."""
    before = {}
    with suppress(KeyError, ValueError, RecursionError):
        before = json.loads(stored["metadata"]["annotations"][labels.LAST_APPLIED])
    patch = dict(_with_removals(_owned_part(before), _owned_part(written)))
    # A file saved from the cluster applies only to the object that it was saved from.
    given = written.get("metadata", {})
    patch["metadata"] |= {key: given[key] for key in ("uid", "resourceVersion") if given.get(key)}
    return patch


def _owned_part(manifest: Any) -> Manifest:
    given = manifest if isinstance(manifest, dict) else {}
    metadata = given.get("metadata") if isinstance(given.get("metadata"), dict) else {}
    kept = {key: metadata[key] for key in ("labels", "annotations") if metadata and key in metadata}
    # kubectl always has an annotation of its own to send, so it never removes them all.
    kept["annotations"] = kept.get("annotations") or {}
    return {k: v for k, v in given.items() if k != "status"} | {"metadata": kept}


def _with_removals(before: Any, now: Any) -> Any:
    if not (isinstance(before, dict) and isinstance(now, dict)):
        return now
    nested = {key: _with_removals(before.get(key), value) for key, value in now.items()}
    return dict.fromkeys(before.keys() - now.keys()) | nested


def comparable(pcs: PodCliqueSet, template: SetTemplate) -> Manifest:
    """`template` is the set's effective one, so that spelling out a default is no change."""
    metadata = pcs.metadata
    annotations = without(metadata.annotations, [labels.LAST_APPLIED])
    spec = pcs.spec.manifest() | {"updateStrategy": pcs.strategy.manifest()}
    spec |= _with_stamps_apart(template)
    return {"metadata": {"labels": metadata.labels, "annotations": annotations}, "spec": spec}


def template_changes(old: SetTemplate, new: SetTemplate) -> list[FieldChange]:
    return list(changes(_with_stamps_apart(old), _with_stamps_apart(new), "spec"))


def _with_stamps_apart(template: SetTemplate) -> Manifest:
    stamps = restart_stamps(template)
    return {"template": without_restart_stamps(template).manifest(), "restartedAt": stamps}


def changes(old: Any, new: Any, path: str = "") -> Iterator[FieldChange]:
    """Yields the fields that differ. List items are matched by name, where they have names."""
    if old == new:
        return
    if isinstance(old, dict | None) and isinstance(new, dict | None) and (old or new):
        old, new = old or {}, new or {}
        for key in {**old, **new}:
            step = f".{key}" if key.isalnum() else f"[{key}]"
            yield from changes(old.get(key), new.get(key), (path + step).lstrip("."))
    elif (before := _by_name(old)) is not None and (after := _by_name(new)) is not None:
        yield from _item_changes(before, after, path)
    else:
        yield FieldChange(path, old, new)


def _item_changes(before: Manifest, after: Manifest, path: str) -> Iterator[FieldChange]:
    for name in {**before, **after}:
        old, new = before.get(name), after.get(name)
        if old and new:
            yield from changes(old, new, f"{path}[{name}]")
        else:
            yield FieldChange(f"{path}[{name}]", old, new)
    if [name for name in before if name in after] != [name for name in after if name in before]:
        yield FieldChange(path, list(before), list(after))


def _by_name(items: Any) -> Manifest | None:
    if not isinstance(items, list | None):
        return None
    names = [part_of(i).get("name", part_of(i, "metadata").get("name")) for i in items or ()]
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        return None
    return {str(name): item for name, item in zip(names, items or (), strict=True)}


class HistoryEntry(NamedTuple):
    revision: Revision
    pods: int
    """How many live pods run the revision."""
    changes: list[FieldChange] | None
    """The changes since the previous revision that is still kept. None for the oldest."""


def history_entries(snapshot: Snapshot) -> Iterator[HistoryEntry]:
    """Yields the set's revisions, the oldest first."""
    running = Counter(
        snapshot.revision_of(clique, pod)
        for clique in snapshot.own_cliques.values()
        for pod in snapshot.pods_of(clique)
        if pod.live
    )
    before = None
    for revision in reversed(snapshot.history):
        template = revision.data.template
        changes = template_changes(before, template) if before else None
        yield HistoryEntry(revision, running[revision.revision], changes)
        before = template


def matches_spec(snapshot: Snapshot, revision: Revision) -> bool:
    """Whether the spec has the revision's pods and layout, even if no operator has seen it yet."""
    pcs, history = snapshot.pcs, [kept.data for kept in snapshot.history]
    template = effective_template(pcs.spec, history[0].template)
    # No undo takes back a change of the startup type, which is invalid.
    data = revision.data
    template = template.model_copy(
        update={"clique_startup_type": data.template.clique_startup_type}
    )
    accepted = AcceptedTemplate(pcs.metadata, template, "")
    asked = revisions.describe(accepted, history, replaces_all=replaces_all(pcs))
    has_pods = asked.pod_template_hashes == data.pod_template_hashes
    return has_pods and asked.layout_hash == data.layout_hash


def previous(snapshot: Snapshot) -> Revision | None:
    return next((kept for kept in snapshot.history if not matches_spec(snapshot, kept)), None)


def components_of(pcs: PodCliqueSet) -> dict[str, list[str]]:
    """Maps each name that can be restarted to the cliques whose pods that replaces."""
    template = pcs.spec.template
    group_of, names = template.groups_by_member(), (clique.name for clique in template.cliques)
    cliques = {name: group_of[name].clique_names if name in group_of else [name] for name in names}
    return cliques | {g.name: g.clique_names for g in template.pod_clique_scaling_groups}


def restart_patch(cliques: Collection[str], now: datetime) -> Manifest:
    """Returns the spec patch that restarts the cliques."""
    stamp = now.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return {"restartedAt": dict.fromkeys(cliques, stamp)}
