"""What applying a file makes of a stored set, and which fields that changes."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from grove.api import labels
from grove.api.base import Manifest
from grove.api.podcliqueset import PodCliqueSet, SetTemplate, UpdateStrategy
from grove.plan import restarts
from grove.plan.children import without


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
    marks = restarts.marks_of(template)
    return {"template": restarts.without_marks(template).manifest(), "restartedAt": marks}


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
