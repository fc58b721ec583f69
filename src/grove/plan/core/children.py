"""Compares the children that an owner should have with those that exist, and returns writes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from grove.api import kinds, labels, names
from grove.api.base import Manifest
from grove.api.kinds import Kind
from grove.api.meta import Object, ObjectMeta, Owner, OwnerReference
from grove.plan.core.writes import Create, Delete, Update, Write, merge_patch

T = TypeVar("T", bound=Object)

_INHERITANCE_RECORDS = {
    "labels": labels.INHERITED_LABELS,
    "annotations": labels.INHERITED_ANNOTATIONS,
}


@dataclass(frozen=True)
class Child:
    """A desired object. Labels and annotations that are not named here belong to others."""

    name: str
    spec: Manifest
    labels: Mapping[str, str]
    annotations: Mapping[str, str] = field(default_factory=dict)
    inherited_labels: Mapping[str, str] = field(default_factory=dict)
    inherited_annotations: Mapping[str, str] = field(default_factory=dict)

    def metadata(self) -> dict[str, dict[str, str]]:
        """Merges the keys, and Grove's win. Inherited keys are recorded for later removal."""
        inherited = {
            "labels": without(self.inherited_labels, labels.PLACING),
            "annotations": without(self.inherited_annotations, labels.BOOKKEEPING),
        }
        records = {
            record: ",".join(sorted(inherited[part]))
            for part, record in _INHERITANCE_RECORDS.items()
            if inherited[part]
        }
        return {
            "labels": {**inherited["labels"], **self.labels},
            "annotations": {**inherited["annotations"], **records, **self.annotations},
        }


def without(mapping: Mapping[str, str], keys: Iterable[str]) -> dict[str, str]:
    unwanted = frozenset(keys)
    return {key: value for key, value in mapping.items() if key not in unwanted}


def new_manifest(owner: Owner, kind: Kind, metadata: Manifest, **body: object) -> Manifest:
    """Builds an object that `owner` controls, in the owner's namespace."""
    metadata = metadata | {"namespace": owner.metadata.namespace}
    return {
        "apiVersion": kind.api_version,
        "kind": kind.kind,
        "metadata": {
            **{key: value for key, value in metadata.items() if value},
            "ownerReferences": [_reference(_controller(owner))],
        },
        **body,
    }


def converge(
    owner: Owner,
    replica: int,
    kind: Kind,
    desired: Iterable[Child],
    live: Iterable[T],
    spec_of: Callable[[T, Child], Manifest],
) -> Iterator[Write]:
    """Creates, repairs and deletes the objects of one kind in one of the owner's replicas.

    `spec_of` returns the part of a live spec that Grove owns, in the form of the child's spec.
    """
    unmatched = {obj.metadata.name: obj for obj in live}
    for child in desired:
        yield from converge_one(owner, kind, child, unmatched.pop(child.name, None), spec_of)
    # Labels can be edited, so an object is deleted only if its name puts it in this replica too.
    prefix = names.child(owner.metadata.name, replica, "")
    if kind == kinds.GANG and len(prefix) > names.HASHED_PREFIX:
        prefix = prefix[: names.HASHED_PREFIX].rstrip("-")
    for name, obj in owned(owner.metadata, unmatched.values()).items():
        if f"{name}-".startswith(prefix):
            yield Delete(kind, obj.metadata)


def converge_one(
    owner: Owner, kind: Kind, child: Child, live: T | None, spec_of: Callable[[T, Child], Manifest]
) -> Iterator[Write]:
    if live is None or _is_foreign(live.metadata, owner):
        # For a foreign object this fails, and the failure tells the user what is in the way.
        metadata = {"name": child.name, **child.metadata()}
        yield Create(kind, new_manifest(owner, kind, metadata, spec=child.spec))
    elif is_leftover(live.metadata, owner):
        yield delete_stale(owner, kind, live.metadata)
    elif not live.metadata.terminating:
        parts = {
            "metadata": _metadata_patch(owner, live.metadata, child),
            "spec": merge_patch(spec_of(live, child), child.spec),
        }
        if patch := {name: part for name, part in parts.items() if part}:
            yield Update(kind, live.metadata, patch)


def is_leftover(metadata: ObjectMeta, owner: Owner) -> bool:
    """Whether an object belongs to an earlier owner of the same name, and is not yet deleted."""
    if metadata.terminating or metadata.controlled_by(owner.metadata):
        return False
    return metadata.controller is not None and not _is_foreign(metadata, owner)


def delete_stale(owner: Owner, kind: Kind, leftover: ObjectMeta) -> Write:
    """Frees a leftover's name. The garbage collector may be late, or have missed the leftover."""
    return Delete(kind, leftover, if_unchanged=True, new_owner=owner)


def adoption(owner: Owner, kind: Kind, orphan: ObjectMeta) -> Write:
    return Update(kind, orphan, {"metadata": _adoption_patch(owner, orphan)})


def with_second_owner(references: Iterable[OwnerReference], owner: Owner) -> list[Manifest]:
    """References that include one to `owner`, in place of any other of its kind."""
    kind, metadata = owner.kind, owner.metadata
    added = OwnerReference(kind.api_version, kind.kind, metadata.name, metadata.uid)
    return [_reference(ref) for ref in (*(r for r in references if r.kind != kind.kind), added)]


def owned(owner: ObjectMeta, objects: Iterable[T]) -> dict[str, T]:
    """By name, the objects that `owner` controls and that are not being deleted."""
    return {
        obj.metadata.name: obj
        for obj in objects
        if obj.metadata.controlled_by(owner) and not obj.metadata.terminating
    }


def replicas_for(
    template_replicas: int, live: tuple[ObjectMeta, int] | None, *, autoscaled: bool
) -> int:
    """Returns the size of a clique or group, which belongs to whoever scales it.

    The template's value applies at creation, and again each time it changes. The child records the
    value that it last saw, in the same write.
    """
    if live is None:
        return template_replicas
    metadata, replicas = live
    recorded = labels.parse_index(metadata.annotations.get(labels.TEMPLATE_REPLICAS))
    changed = recorded is not None and recorded != template_replicas
    return template_replicas if changed and not autoscaled else replicas


def _is_foreign(metadata: ObjectMeta, owner: Owner) -> bool:
    controller = metadata.controller
    if controller is None:
        return False
    return (controller.kind, controller.name) != (owner.kind.kind, owner.metadata.name)


def _metadata_patch(owner: Owner, live: ObjectMeta, child: Child) -> Manifest:
    patch: Manifest = {}
    for part, desired in child.metadata().items():
        ours = {*desired, *live.annotations.get(_INHERITANCE_RECORDS[part], "").split(",")}
        ours |= labels.PLACING if part == "labels" else labels.BOOKKEEPING - labels.RECORDS
        current = {key: value for key, value in getattr(live, part).items() if key in ours}
        if changes := merge_patch(current, desired):
            patch[part] = changes
    if live.controller is None:
        patch |= _adoption_patch(owner, live)
    return patch


def _adoption_patch(owner: Owner, orphan: ObjectMeta) -> Manifest:
    others = [ref for ref in orphan.owner_references if ref.uid != owner.metadata.uid]
    return {"ownerReferences": [_reference(ref) for ref in (*others, _controller(owner))]}


def _controller(owner: Owner) -> OwnerReference:
    kind, metadata = owner.kind, owner.metadata
    return OwnerReference(kind.api_version, kind.kind, metadata.name, metadata.uid, True, True)


def _reference(owner: OwnerReference) -> Manifest:
    fields = {
        "apiVersion": owner.api_version,
        "kind": owner.kind,
        "name": owner.name,
        "uid": owner.uid,
        "controller": owner.controller,
        "blockOwnerDeletion": owner.block_owner_deletion,
    }
    return {key: value for key, value in fields.items() if value is not None}
