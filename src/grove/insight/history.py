"""A set's revisions and edits: what applying a file changes, and how to undo or restart."""

import json
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from grove.api import labels
from grove.api.base import Manifest
from grove.api.podcliqueset import PodCliqueSet, Revision, SetTemplate, UpdateStrategy
from grove.insight.snapshot import Snapshot
from grove.plan.core.children import without
from grove.plan.core.defaults import effective_template, restart_stamps, without_restart_stamps
from grove.plan.model import revisions
from grove.plan.model.accepted import AcceptedTemplate


class Change(NamedTuple):
    path: str
    old: Any
    new: Any
    """Either is None for a field that is absent."""


def apply_patch(stored: Manifest, written: Manifest) -> Manifest:
    """The merge patch of `kubectl apply`. What the last one wrote and this one omits is removed."""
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
    metadata, strategy = pcs.metadata, pcs.spec.update_strategy or UpdateStrategy()
    annotations = without(metadata.annotations, [labels.LAST_APPLIED])
    spec = pcs.spec.manifest() | {"updateStrategy": strategy.manifest()} | _unmarked(template)
    return {"metadata": {"labels": metadata.labels, "annotations": annotations}, "spec": spec}


def template_changes(old: SetTemplate, new: SetTemplate) -> list[Change]:
    return list(changes(_unmarked(old), _unmarked(new), "spec"))


def _unmarked(template: SetTemplate) -> Manifest:
    stamps = restart_stamps(template)
    return {"template": without_restart_stamps(template).manifest(), "restartedAt": stamps}


def changes(old: Any, new: Any, path: str = "") -> Iterator[Change]:
    """Items of a list are told apart by their names, where they have them."""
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
        yield Change(path, old, new)


def _item_changes(before: Manifest, after: Manifest, path: str) -> Iterator[Change]:
    for name in {**before, **after}:
        old, new = before.get(name), after.get(name)
        if old and new:
            yield from changes(old, new, f"{path}[{name}]")
        else:
            yield Change(f"{path}[{name}]", old, new)
    if [name for name in before if name in after] != [name for name in after if name in before]:
        yield Change(path, list(before), list(after))


def _by_name(items: Any) -> Manifest | None:
    if not isinstance(items, list | None):
        return None
    names = [item.get("name") if isinstance(item, dict) else None for item in items or ()]
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        return None
    return {str(name): item for name, item in zip(names, items or (), strict=True)}


class Chapter(NamedTuple):
    revision: Revision
    pods: int
    """The live ones that run it."""
    changes: list[Change] | None
    """Against the one before it that is still kept. None for the oldest."""


def chapters(snapshot: Snapshot) -> Iterator[Chapter]:
    """Oldest first."""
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
        yield Chapter(revision, running[revision.revision], changes)
        before = template


def is_asked_for(snapshot: Snapshot, revision: Revision) -> bool:
    """Whether the set's spec has its pod templates. The operator may not have seen that yet."""
    pcs, history = snapshot.pcs, [each.data for each in snapshot.history]
    template = effective_template(pcs.spec, history[0].template)
    asked = revisions.describe(AcceptedTemplate(pcs.metadata, template, ""), history)
    return asked.pod_template_hashes == revision.data.pod_template_hashes


def previous(snapshot: Snapshot) -> Revision | None:
    return next((each for each in snapshot.history if not is_asked_for(snapshot, each)), None)


def undoing(snapshot: Snapshot, stored: Manifest, target: Revision) -> Manifest:
    """The changes to the stored spec. Only what pods are built from goes back: sizes stay."""
    stamps, template = restart_stamps(target.data.template), stored["spec"]["template"]
    then = without_restart_stamps(target.data.template)
    present = {clique["name"]: clique for clique in template["cliques"]}
    cliques = []
    # Without webhooks, the edit to take back may be one that added or removed a clique.
    for old in _in_order(then, list(present)):
        clique = present.get(old["name"], old)
        metadata = {key: old[key] for key in ("labels", "annotations") if key in old}
        rest = {k: v for k, v in clique.items() if k not in ("labels", "annotations")}
        spec = clique["spec"] | {"podSpec": old["spec"]["podSpec"]}
        cliques.append(rest | metadata | {"spec": spec})
    withdrawn = {
        *restart_stamps(snapshot.history[0].data.template),
        *snapshot.pcs.spec.restarted_at,
    }
    return {
        "template": {"cliques": cliques, "priorityClassName": then.priority_class_name},
        "restartedAt": (dict.fromkeys(sorted(withdrawn), "") | stamps) or None,
    }


def _in_order(template: SetTemplate, names: list[str]) -> list[Manifest]:
    cliques = {clique.name: clique.manifest() for clique in template.cliques}
    return [cliques[name] for name in (names if sorted(names) == sorted(cliques) else cliques)]


def components_of(pcs: PodCliqueSet) -> dict[str, list[str]]:
    """What can be restarted, each with the cliques whose pods that replaces."""
    template = pcs.spec.template
    group_of = template.groups_by_member()
    cliques = {
        each.name: group_of[each.name].clique_names if each.name in group_of else [each.name]
        for each in template.cliques
    }
    return cliques | {each.name: each.clique_names for each in template.pod_clique_scaling_groups}


def restarting(cliques: Collection[str], now: datetime) -> Manifest:
    """The changes to the stored spec."""
    stamp = now.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return {"restartedAt": dict.fromkeys(cliques, stamp)}
