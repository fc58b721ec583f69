"""A cluster's objects in memory, for the in-memory driver to write to.

It applies writes and checks resource versions. It is no API server: it validates nothing, fills in
no default, and its garbage collector is never late.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from grove.api import kinds, kueue, volumes
from grove.api.base import Manifest
from grove.api.core import Builtin, Node, Pod, Stateful
from grove.api.devices import DeviceClass, ResourceSlice
from grove.api.kinds import Kind
from grove.api.meta import Object, ObjectMeta
from grove.api.pod_budget import PodDisruptionBudget
from grove.api.podclique import PodClique
from grove.api.podcliqueset import Revision
from grove.api.podgang import PodGang
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.api.topology import ClusterTopologyBinding
from grove.plan.core.keys import controller_uid
from grove.plan.core.writes import Create, Delete, Ungate, Write, merged
from grove.plan.validation.size import StoredSet
from grove.runtime.objects import Key, key_of
from grove.runtime.store import Store

MODELS: dict[Kind, type[Any]] = {
    kinds.SET: StoredSet,
    kinds.GROUP: PodCliqueScalingGroup,
    kinds.CLIQUE: PodClique,
    kinds.GANG: PodGang,
    kinds.BINDING: ClusterTopologyBinding,
    kinds.REVISION: Revision,
    kinds.SERVICE: Builtin,
    kinds.HPA: Builtin,
    kinds.POD: Pod,
    kinds.NODE: Node,
    kinds.DEVICE_CLASS: DeviceClass,
    kinds.RESOURCE_SLICE: ResourceSlice,
    kinds.POD_BUDGET: PodDisruptionBudget,
    **kueue.MODELS,
    **volumes.MODELS,
}
FIRST_VERSION = 2**63
"""Above any API server's, so that a write is newer than every object that was added."""


class Conflict(Exception):
    """The target of a write is gone, or has changed since it was read."""


class AlreadyExists(Exception):
    def __init__(self, live: ObjectMeta) -> None:
        self.live = live


class Cluster:
    def __init__(self, now: Callable[[], datetime]) -> None:
        self.stores: dict[Kind, Store[Any]] = defaultdict(Store)
        self.version = FIRST_VERSION
        """The resource version of the last write."""
        self._serial = itertools.count()  # Numbers the UIDs and the generated names.
        self._now = now
        self._manifests: dict[str, Manifest] = {}  # By UID, for the objects that were written.
        self._dependents: dict[str | None, dict[tuple[Kind, Key], None]] = defaultdict(dict)

    def skip_ahead(self) -> None:
        """Avoids the UIDs and versions of objects that are added from another `Cluster`."""
        self._serial, self.version = itertools.count(10**9), 2 * FIRST_VERSION

    def add(self, kind: Kind, objects: Iterable[Object]) -> None:
        """Stores objects as they are, such as those that were read from an API server."""
        for obj in objects:
            self._dependents[controller_uid(obj)][kind, key_of(obj)] = None
            self.stores[kind].watched(obj)

    def copy_from(self, other: "Cluster") -> None:
        """Stores the objects of another `Cluster`, whole."""
        self.skip_ahead()
        self._manifests |= other._manifests
        for kind, store in other.stores.items():
            self.add(kind, store)

    def relist(self) -> None:
        """Moves all objects to new stores, which have no subscribers and no indexes."""
        old, self.stores = self.stores, defaultdict(Store)
        for kind, store in old.items():
            self.add(kind, store)

    def manifest(self, kind: Kind, obj: Object) -> Manifest:
        """The object whole if it was written here, and otherwise the fields that Grove reads."""
        if written := self._manifests.get(obj.metadata.uid):
            return written
        dumped: Manifest = _adapter(kind).dump_python(
            obj, mode="json", by_alias=True, exclude_none=True
        )
        return dumped

    def apply(self, write: Write) -> None:
        """Raises `Conflict` or `AlreadyExists` where the API server would."""
        if isinstance(write, Create):
            self.create(write.kind, write.manifest)
            return
        guarded = not isinstance(write, Ungate) and write.if_unchanged
        obj = self.current(write.kind, write.target, if_unchanged=guarded)
        if isinstance(write, Delete):
            self.delete(write.kind, obj)
        elif isinstance(write, Ungate):
            gates = [{"name": name} for name in obj.other_gates] or None
            spec = write.patch.get("spec", {}) | {"schedulingGates": gates}
            self.patch(kinds.POD, obj, write.patch | {"spec": spec})
        else:
            self.patch(write.kind, obj, write.patch)

    def current(self, kind: Kind, target: ObjectMeta, *, if_unchanged: bool) -> Any:
        obj = self.stores[kind].get(Key(target.namespace, target.name))
        if obj is None or obj.metadata.uid != target.uid:
            raise Conflict
        if if_unchanged and obj.metadata.resource_version != target.resource_version:
            raise Conflict
        return obj

    def create(self, kind: Kind, manifest: Manifest) -> Object:
        metadata, number = manifest["metadata"], next(self._serial)
        name = metadata.get("name") or f"{metadata['generateName']}{number}"
        if live := self.stores[kind].get(Key(metadata.get("namespace", ""), name)):
            raise AlreadyExists(live.metadata)
        assigned = {"name": name, "uid": f"uid-{number}", "generation": 1}
        assigned["creationTimestamp"] = self._now().isoformat()
        return self._put(kind, manifest | {"metadata": metadata | assigned})

    def patch(self, kind: Kind, obj: Object, patch: Manifest) -> Object:
        """Applies a JSON merge patch."""
        old = self.manifest(kind, obj)
        return self.replace(kind, obj, old | {k: merged(old.get(k), v) for k, v in patch.items()})

    def replace(self, kind: Kind, obj: Object, manifest: Manifest) -> Object:
        manifest = {part: value for part, value in manifest.items() if value is not None}
        if manifest.get("spec") != self.manifest(kind, obj).get("spec"):
            manifest["metadata"] = manifest["metadata"] | {
                "generation": obj.metadata.generation + 1
            }
        new = self._put(kind, manifest)
        if new.metadata.terminating and obj.metadata.finalizers and not _lingers(new):
            self.remove(kind, new)
        return new

    def delete(self, kind: Kind, obj: Object) -> None:
        """An object with a finalizer stays as terminating, and so does a pod with a node."""
        if not _lingers(obj):
            self.remove(kind, obj)
        elif not obj.metadata.terminating:
            grace = self.manifest(kind, obj).get("spec", {}).get("terminationGracePeriodSeconds", 0)
            deadline = self._now() + timedelta(seconds=grace)
            self.patch(kind, obj, {"metadata": {"deletionTimestamp": deadline.isoformat()}})

    def evict(self, pod: Pod) -> None:
        """Marks and deletes a pod, as the eviction API does once nothing has refused."""
        if not pod.metadata.terminating:
            mark = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
            others = self.manifest(kinds.POD, pod).get("status", {}).get("conditions", ())
            self.patch(kinds.POD, pod, {"status": {"conditions": [*others, mark]}})
            self.delete(kinds.POD, self.current(kinds.POD, pod.metadata, if_unchanged=False))

    def remove(self, kind: Kind, obj: Object, *, cascade: bool = True) -> None:
        """Takes an object out at once. With `cascade`, deletes the objects that it controlled."""
        uid = obj.metadata.uid
        self.stores[kind].evict(key_of(obj))
        self.version += 1
        self._manifests.pop(uid, None)
        for child_kind, key in self._dependents.pop(uid, ()):
            child = self.stores[child_kind].get(key)
            if cascade and child and controller_uid(child) == uid:
                self._collect(child_kind, child, uid)

    def _collect(self, kind: Kind, obj: Object, owner_uid: str) -> None:
        """An object that has another owner loses only its reference to the one that is gone."""
        if len(obj.metadata.owner_references) == 1:
            self.delete(kind, obj)
            return
        references = self.manifest(kind, obj)["metadata"]["ownerReferences"]
        others = [reference for reference in references if reference["uid"] != owner_uid]
        self.patch(kind, obj, {"metadata": {"ownerReferences": others}})

    def _put(self, kind: Kind, manifest: Manifest) -> Object:
        self.version += 1
        metadata = manifest["metadata"] | {"resourceVersion": str(self.version)}
        manifest = manifest | {"metadata": metadata}
        obj: Object = _adapter(kind).validate_python(manifest)
        self._manifests[obj.metadata.uid] = manifest
        self.add(kind, [obj])
        return obj


def _lingers(obj: Object) -> bool:
    return bool(obj.metadata.finalizers) or (isinstance(obj, Pod) and obj.scheduled)


@cache
def _adapter(kind: Kind) -> TypeAdapter[Any]:
    return TypeAdapter(MODELS.get(kind, Stateful))
