"""The part of the view that holds other parties' kinds: nodes, schedulers' objects and claims."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, Generic, TypeVar

from grove.api import kinds, kueue
from grove.api.core import Builtin, ForeignPod, Node, Stateful
from grove.api.kinds import Kind
from grove.api.meta import Object
from grove.api.topology import ClusterTopologyBinding
from grove.api.volumes import StorageClass, Volume, VolumeClaim
from grove.plan.core import keys
from grove.plan.model.environment import Environment
from grove.plan.model.feature import original_of
from grove.runtime.objects import Key
from grove.runtime.store import Change, Store

E = TypeVar("E")


class Signal(Generic[E]):
    """Tells subscribers of a change that is in no store, as a store tells them of its own."""

    def __init__(self) -> None:
        self._subscribers: list[Callable[[E], None]] = []

    def subscribe(self, subscriber: Callable[[E], None]) -> None:
        self._subscribers.append(subscriber)

    def send(self, event: E) -> None:
        for subscriber in self._subscribers:
            subscriber(event)


class ClusterView:
    def __init__(
        self,
        environment: Environment,
        stores: Mapping[Kind, Store[Any]],
        foreign_pods: Store[ForeignPod],
    ) -> None:
        self.stores = stores
        self.bindings: Store[ClusterTopologyBinding] = stores[kinds.BINDING]

        # Nodes, and the pods of others on them, are watched only once a reconcile asks for them.
        self.nodes: Store[Node] = stores[kinds.NODE]
        self.foreign_pods = foreign_pods
        self.nodes_answered = False
        """Whether the API server has answered both lists, if only with a refusal."""
        self.why_no_nodes: str | None = None
        self.node_access_changed = Signal[None]()

        # These three are watched only once a set needs them, too.
        self.volume_claims: Store[VolumeClaim] = stores[kinds.VOLUME_CLAIM]
        self.volumes: Store[Volume] = stores[kinds.VOLUME]
        self.storage_classes: Store[StorageClass] = stores[kinds.STORAGE_CLASS]

        self.cluster_changed = Signal[None]()
        """Sent when a kind, a field of one, or a topology level may have come or gone."""
        self.given_environment = environment
        self._environment: Environment | None = None
        self._index_other_kinds()

    def _index_other_kinds(self) -> None:
        stores, backends = self.stores, self.given_environment.schedulers.backends.values()
        self.scheduler_stores = {k: stores[k] for backend in backends for k in backend.writes}
        self.resource_stores = {f.kind: stores[f.kind] for f in self.given_environment.features}
        self.resources_of = {k: s.index(keys.set_key_of) for k, s in self.resource_stores.items()}
        self.resources_in = {k: s.index(keys.scope_key_of) for k, s in self.resource_stores.items()}
        self._replacements = {k: s.index(_replaced_by) for k, s in self.resource_stores.items()}
        self._by_pod_gang = {
            k: s.index(keys.pod_gang_key_of) for k, s in self.scheduler_stores.items()
        }
        self._by_name = {
            kind: store.index(lambda obj: obj.metadata.name)
            for kind, store in self.scheduler_stores.items()
        }
        self._limit_ranges = stores[kinds.LIMIT_RANGE].index(lambda obj: obj.metadata.namespace)
        self._read = {kind: stores[kind] for backend in backends for kind in backend.reads}
        for store in (stores[kinds.PRIORITY_CLASS], *self._read.values()):
            store.subscribe(self._forget_environment)
        self.bindings.subscribe(self._on_binding)
        stores[kueue.LOCAL_QUEUE].subscribe(self._on_local_queue)

    def made_for(self, pod_gang: Key, kind: Kind) -> list[Stateful]:
        """The scheduler objects of one kind that a PodGang has."""
        return list(self._by_pod_gang[kind][pod_gang])

    def with_replacements(self, kind: Kind, key: Key) -> list[Stateful]:
        """A pod resource and its replacements, as far as they exist, oldest first."""
        found = filter(None, (self.stores[kind].get(key), *self._replacements[kind][key]))
        return sorted(found, key=lambda resource: original_of(resource.metadata.name).number)

    @property
    def environment(self) -> Environment:
        """The environment that the driver gave, plus what the stores hold."""
        if self._environment is None:
            given, classes = self.given_environment.cluster_info, self.stores[kinds.PRIORITY_CLASS]
            cluster_info = replace(
                given,
                priority_classes=given.priority_classes | {c.metadata.name for c in classes},
                objects={
                    kind: {**given.objects.get(kind, {}), **{o.metadata.name: o for o in store}}
                    for kind, store in self._read.items()
                },
                bindings={**given.bindings, **{b.metadata.name: b.spec for b in self.bindings}},
                namespaces_with=self._namespaces_with,
                has_resource=self._has_resource,
                newest_resource=self._newest_resource,
                namespace_annotations=self._namespace_annotations,
                has_local_queue=self._has_local_queue,
                limit_ranges=lambda namespace: (r.spec for r in self._limit_ranges[namespace]),
            )
            self._environment = replace(self.given_environment, cluster_info=cluster_info)
        return self._environment

    def set_environment(self, environment: Environment) -> None:
        """Called by the driver when it learns which kinds the cluster serves."""
        self.given_environment, self._environment = environment, None
        self.cluster_changed.send(None)

    def set_node_access(self, *, answered: bool, obstacle: str | None = None) -> None:
        """Called by the driver when it learns whether it may list nodes and foreign pods."""
        self.nodes_answered, self.why_no_nodes = answered, obstacle
        self.node_access_changed.send(None)

    def _forget_environment(self, _: object) -> None:
        self._environment = None

    def _on_binding(self, change: Change[ClusterTopologyBinding]) -> None:
        if not (change.old and change.new and change.old.spec == change.new.spec):
            self.set_environment(self.given_environment)

    def _on_local_queue(self, change: Change[Builtin]) -> None:
        if change.objects[0].metadata.name == kueue.DEFAULT_QUEUE and not (
            change.old and change.new
        ):
            self.set_environment(self.given_environment)

    def _has_local_queue(self, namespace: str, name: str) -> bool:
        return self.stores[kueue.LOCAL_QUEUE].get(Key(namespace, name)) is not None

    def _namespaces_with(self, kind: Kind, name: str) -> list[str]:
        return [obj.metadata.namespace for obj in self._by_name[kind][name]]

    def _namespace_annotations(self, namespace: str) -> Mapping[str, str]:
        found: Builtin | None = self.stores[kinds.NAMESPACE].get(Key("", namespace))
        return found.metadata.annotations if found else {}

    def _newest_resource(self, kind: Kind, namespace: str, name: str) -> str:
        found = self.with_replacements(kind, Key(namespace, name))
        return found[-1].metadata.name if found else name

    def _has_resource(self, kind: Kind, namespace: str, name: str, owners: Collection[str]) -> bool:
        """A resource that cannot be listed counts as present, or no lost pod would be replaced."""
        found = self.stores[kind].get(Key(namespace, self._newest_resource(kind, namespace, name)))
        if found is None or found.metadata.terminating:
            return kind in self.given_environment.cluster_info.unlisted
        return keys.controller_uid(found) in owners


def _replaced_by(resource: Object) -> Key | None:
    origin = original_of(resource.metadata.name)
    return Key(resource.metadata.namespace, origin.name) if origin.number else None
