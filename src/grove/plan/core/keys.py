"""The keys of replicas, gangs and scopes, and how to read them from an object's labels."""

from functools import lru_cache
from typing import NamedTuple

from grove.api import kinds, labels, names
from grove.api.kinds import Kind
from grove.api.meta import Object, ObjectMeta
from grove.api.podclique import PodClique
from grove.api.podgang import PodGang
from grove.runtime.objects import Key


class Replica(NamedTuple):
    """One replica of a set or of a scaling group."""

    namespace: str
    parent: str
    number: int

    @property
    def parent_key(self) -> Key:
        return Key(self.namespace, self.parent)

    def template_name(self, child: str) -> str:
        """The name in the template of a clique or a group that is directly in this replica."""
        return child.removeprefix(names.child(self.parent, self.number, ""))

    def __str__(self) -> str:
        return f"{self.namespace}/{self.parent}[{self.number}]"


def set_replica_of(obj: Object) -> Replica | None:
    return _replica_of(obj.metadata, labels.PART_OF, labels.SET_REPLICA)


def group_replica_of(obj: Object) -> Replica | None:
    return _replica_of(obj.metadata, labels.GROUP, labels.GROUP_REPLICA)


def _replica_of(metadata: ObjectMeta, parent_label: str, index_label: str) -> Replica | None:
    if (parent := metadata.labels.get(parent_label)) is None:
        return None
    return _replica(metadata.namespace, parent, metadata.labels.get(index_label))


@lru_cache(maxsize=1024)  # Every index and subscriber asks, for each change of each object.
def _replica(namespace: str, parent: str, index: str | None) -> Replica | None:
    number = labels.parse_index(index)
    return None if number is None else Replica(namespace, parent, number)


class GangKey(NamedTuple):
    """Identifies a gang, with all its subgangs, by its replica. No name has to be parsed."""

    set_replica: Replica
    group_replica: Replica | None = None
    """Set for a scaled gang."""

    def __str__(self) -> str:
        return str(self.group_replica or self.set_replica)


def gang_key_of(obj: Object) -> GangKey | None:
    """The key of the gang that a clique, pod or PodGang belongs to."""
    replica = set_replica_of(obj)
    if replica is None:
        return None
    scaled = isinstance(obj, PodGang) or labels.BASE_GANG in obj.metadata.labels
    return GangKey(replica, group_replica_of(obj) if scaled else None)


class ScopeKey(NamedTuple):
    """The scope whose pod resources one reconcile handles. A clique's includes its pods."""

    namespace: str
    set_name: str
    kind: Kind
    name: str
    number: int | None = None

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" + ("" if self.number is None else f"[{self.number}]")


def scope_key_of(obj: Object) -> ScopeKey | None:
    """The scope that a pod resource is labelled for."""
    found, namespace = obj.metadata.labels, obj.metadata.namespace
    if (set_name := found.get(labels.PART_OF)) is None:
        return None
    if labels.CLIQUE in found:
        return ScopeKey(namespace, set_name, kinds.CLIQUE, found[labels.CLIQUE])
    if labels.GROUP in found:
        number = labels.parse_index(found.get(labels.GROUP_REPLICA))
        return ScopeKey(namespace, set_name, kinds.GROUP, found[labels.GROUP], number)
    number = labels.parse_index(found.get(labels.SET_REPLICA))
    return ScopeKey(namespace, set_name, kinds.SET, set_name, number)


def set_key_of(obj: Object) -> Key | None:
    """The set that an object is labelled for."""
    return _key_in_label(obj, labels.PART_OF)


def group_key_of(obj: Object) -> Key | None:
    """The scaling group that an object is labelled for."""
    return _key_in_label(obj, labels.GROUP)


def _key_in_label(obj: Object, label: str) -> Key | None:
    name = obj.metadata.labels.get(label)
    return None if name is None else Key(obj.metadata.namespace, name)


def direct_replica_of(obj: Object) -> Replica | None:
    """The set replica that an object is in, unless it belongs to a group there."""
    return None if labels.GROUP in obj.metadata.labels else set_replica_of(obj)


def kind_of(component: Object) -> Kind:
    """The kind of a clique or a group."""
    return kinds.CLIQUE if isinstance(component, PodClique) else kinds.GROUP


def is_leader(pod: Object) -> bool:
    """Whether a pod is rank 0 of its group replica."""
    return pod.metadata.labels.get(labels.GROUP_POD_INDEX) == "0"


def controller_uid(obj: Object) -> str | None:
    controller = obj.metadata.controller
    return None if controller is None else controller.uid


def controlling_clique(pod: Object) -> Key | None:
    controller = pod.metadata.controller
    if controller is None or controller.kind != kinds.CLIQUE.kind:
        return None
    return Key(pod.metadata.namespace, controller.name)


def orphans_clique(pod: Object) -> Key | None:
    """The clique that a pod is labelled for, if nothing controls the pod."""
    if pod.metadata.controller or pod.metadata.terminating:
        return None
    return _key_in_label(pod, labels.CLIQUE)


def labelled_clique(pod: Object) -> Key:
    return Key(pod.metadata.namespace, pod.metadata.labels.get(labels.CLIQUE, ""))


def labelled_pod_gang(pod: Object) -> Key:
    return Key(pod.metadata.namespace, pod.metadata.labels.get(labels.GANG, ""))


def pod_gang_key_of(obj: Object) -> Key:
    """The PodGang that a scheduler's object was made for, even if the object is an orphan."""
    metadata, controller = obj.metadata, obj.metadata.controller
    name = controller.name if controller else metadata.labels.get(labels.GANG, metadata.name)
    return Key(metadata.namespace, name)
