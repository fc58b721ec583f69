"""The changes to the cluster that a decision can ask for."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar, NamedTuple

from grove.api import kinds, labels
from grove.api.base import Manifest
from grove.api.kinds import Kind
from grove.api.meta import ObjectMeta, Owner


@dataclass(frozen=True)
class Create:
    kind: Kind
    manifest: Manifest
    optional_fields: Collection[str] = ()
    """Fields of the spec to leave out if the server does not know them."""
    dry_run_first: bool = False
    """Create the pod only if a dry run shows that admission leaves it recognisable to Grove."""


class Notice(NamedTuple):
    """An Event about a write. Its reason is `action` followed by Successful or Failed."""

    action: str
    message: str
    cause: str = ""
    """For a move, the label under which metrics count it."""


@dataclass(frozen=True)
class Update:
    """A merge patch. By default it applies only to the observed resourceVersion of the target."""

    kind: Kind
    target: ObjectMeta
    patch: Manifest
    if_unchanged: bool = True
    notice: Notice | None = None
    subresource: str = ""

    @property
    def adopts(self) -> bool:
        return "ownerReferences" in self.patch.get("metadata", ())


@dataclass(frozen=True)
class Delete:
    kind: Kind
    target: ObjectMeta
    if_unchanged: bool = False
    """Set when the target was chosen for a state that it might since have left."""
    new_owner: Owner | None = None
    """Set when the target may be deleted only if this object is still the owner of that name."""


@dataclass(frozen=True)
class Ungate:
    """Removes Grove's scheduling gate from a pod, and no other gate. This cannot be undone."""

    target: ObjectMeta
    patch: Manifest = field(default_factory=dict)
    """What else to change in the same write."""
    kind: ClassVar[Kind] = kinds.POD


Write = Create | Update | Delete | Ungate


@dataclass(frozen=True)
class Plan:
    writes: Iterable[Write] = ()
    """May be lazy: a reconcile takes only as many as it may make."""
    requeue_at: datetime | None = None


def alike(write: Write) -> tuple[object, ...]:
    """Writes of pods in a row with equal keys would all fail if one does, so drivers stop there."""
    found = write.manifest["metadata"].get("labels", {}) if isinstance(write, Create) else {}
    return (
        type(write),
        write.kind,
        found.get(labels.TEMPLATE_HASH) if write.kind == kinds.POD else None,
    )


def earliest(times: Iterable[datetime | None]) -> datetime | None:
    return min(filter(None, times), default=None)


def annotating(annotations: Manifest) -> Manifest:
    return {"metadata": {"annotations": annotations}}


def merge_patch(old: Manifest, new: Manifest) -> Manifest:
    """The JSON merge patch from `old` to `new`. Empty if they are equal."""
    patch: Manifest = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        if old.get(key) != value:
            nested = isinstance(value, dict) and isinstance(old.get(key), dict)
            patch[key] = merge_patch(old[key], value) if nested else value
    return patch


def merged(target: Any, patch: Any) -> Any:
    """Applies a JSON merge patch to `target`."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        result[key] = merged(result.get(key), value)
    return {key: value for key, value in result.items() if value is not None}


def finalizer_patch(metadata: ObjectMeta, finalizer: str, *, wanted: bool) -> Manifest:
    """The patch of `metadata` that adds or removes a finalizer. Empty if nothing is to do."""
    if (finalizer in metadata.finalizers) == wanted:
        return {}
    others = [name for name in metadata.finalizers if name != finalizer]
    return {"finalizers": [*others, finalizer] if wanted else others}


def finalizer_writes(owner: Owner, finalizer: str, *, wanted: bool = True) -> list[Write]:
    """Adds a wanted finalizer to a live object, and otherwise removes the finalizer."""
    metadata = owner.metadata
    patch = finalizer_patch(metadata, finalizer, wanted=wanted and not metadata.terminating)
    return [Update(owner.kind, metadata, {"metadata": patch})] if patch else []
