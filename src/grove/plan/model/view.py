"""The cluster as reconciles read it: one store for each kind, and indexes over them.

A driver fills the stores, and nothing in `plan` changes them. The indexes spare a reconcile every
scan, so that its cost does not depend on the size of its set.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

from grove.api import kinds
from grove.api.core import Builtin, ForeignPod, Node, Pod, Stateful
from grove.api.kinds import Kind
from grove.api.meta import Object, ObjectMeta
from grove.api.podclique import PodClique
from grove.api.podcliqueset import PodCliqueSet, Revision
from grove.api.podgang import PodGang
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.api.topology import ClusterTopologyBinding
from grove.plan.core import keys
from grove.plan.core.keys import GangKey, Replica, ScopeKey
from grove.plan.model.backend import SchedulerObjects
from grove.plan.model.environment import Environment
from grove.plan.model.feature import original_of
from grove.plan.model.gang import Gang, GangObjects, SubGang, build_gang
from grove.plan.model.replicas import SetReplicaState
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.topology import binding_of
from grove.runtime.objects import Key, key_of
from grove.runtime.store import Change, Index, Store

E = TypeVar("E")

_CHILD_KINDS = (kinds.GROUP, kinds.CLIQUE, kinds.GANG, kinds.SERVICE, kinds.HPA)


class Signal(Generic[E]):
    """Tells subscribers of a change that is in no store, as a store tells them of its own."""

    def __init__(self) -> None:
        self._subscribers: list[Callable[[E], None]] = []

    def subscribe(self, subscriber: Callable[[E], None]) -> None:
        self._subscribers.append(subscriber)

    def send(self, event: E) -> None:
        for subscriber in self._subscribers:
            subscriber(event)


class View:
    """An index named `*_of` is by a parent's key, and one named `*_in` by a replica."""

    def __init__(
        self,
        environment: Environment,
        stores: Mapping[Kind, Store[Any]],
        mislabelled_pods: Store[Pod],
        foreign_pods: Store[ForeignPod],
    ) -> None:
        self.stores = stores
        self.sets: Store[PodCliqueSet] = stores[kinds.SET]
        self.groups: Store[PodCliqueScalingGroup] = stores[kinds.GROUP]
        self.cliques: Store[PodClique] = stores[kinds.CLIQUE]
        self.pod_gangs: Store[PodGang] = stores[kinds.GANG]
        self.pods: Store[Pod] = stores[kinds.POD]
        self.services: Store[Builtin] = stores[kinds.SERVICE]
        self.autoscalers: Store[Builtin] = stores[kinds.HPA]
        self.revisions: Store[Revision] = stores[kinds.REVISION]
        self.bindings: Store[ClusterTopologyBinding] = stores[kinds.BINDING]
        self.mislabelled_pods = mislabelled_pods
        """Pods of cliques whose label `managed-by` was changed, so that `pods` lacks them."""

        # Nodes, and the pods of others on them, are watched only once placement asks for them.
        self.nodes: Store[Node] = stores[kinds.NODE]
        self.foreign_pods = foreign_pods
        self.nodes_answered = False
        """Whether the API server has answered both lists, if only with a refusal."""
        self.why_no_nodes: str | None = None
        self.node_access_changed = Signal[None]()

        self.cluster_changed = Signal[None]()
        """Sent when a kind, a field of one, or a topology level may have come or gone."""
        self.given_environment = environment
        self._environment: Environment | None = None
        self._index_own_kinds()
        self._index_other_kinds()

    def _index_own_kinds(self) -> None:
        self.sets_bound_to = self.sets.index(lambda pcs: binding_of(pcs.spec.template))
        self.revisions_of = self.revisions.index(keys.set_key_of)
        self.services_in = self.services.index(keys.set_replica_of)
        self.autoscalers_in = self.autoscalers.index(keys.set_replica_of)
        self.groups_of = self.groups.index(keys.set_key_of)
        self.groups_in = self.groups.index(keys.set_replica_of)
        self.cliques_of = self.cliques.index(keys.set_key_of)
        self.cliques_in = self.cliques.index(keys.set_replica_of)
        self.standalone_cliques_in = self.cliques.index(keys.direct_replica_of)
        self.members_of = self.cliques.index(keys.group_key_of)
        self.members_in = self.cliques.index(keys.group_replica_of)
        self.pod_gangs_of = self.pod_gangs.index(keys.set_key_of)
        self.pod_gangs_in = self.pod_gangs.index(keys.set_replica_of)
        self.pod_gangs_by_gang = self.pod_gangs.index(keys.gang_key_of)
        self.orphaned_pods_of = self.pods.index(keys.orphans_clique)
        self.orphaned_pods_by_set = self.pods.index(
            lambda p: keys.orphans_clique(p) and keys.set_key_of(p)
        )
        self.mislabelled_pods_by_owner = self.mislabelled_pods.index(keys.controller_uid)
        self.pods_by_owner_name = self.pods.index(keys.controlling_clique)
        """Includes the pods of an earlier clique of that name."""
        self.pods_by_template = self.pods.index(
            lambda pod: (keys.set_key_of(pod), pod.template_hash)
        )
        self.live_pods_by_pod_gang = self.pods.index(
            lambda pod: keys.labelled_pod_gang(pod) if pod.live else None
        )
        self._cliques_by_gang = self.cliques.index(keys.gang_key_of)
        self._pods_by_gang = self.pods.index(keys.gang_key_of)
        self._pods_by_owner = self.pods.index(keys.controller_uid)
        self._children_by_owner = [self.stores[k].index(keys.controller_uid) for k in _CHILD_KINDS]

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

    # Grove's own objects.

    def pods_of(self, clique: PodClique) -> list[Pod]:
        """The pods that the clique controls."""
        return self._pods_by_owner[clique.metadata.uid]

    def pods_and_orphans_of(self, clique: PodClique) -> list[Pod]:
        """Also the pods that the clique is about to adopt, which must not count as lost."""
        return [*self.pods_of(clique), *self.orphaned_pods_of[key_of(clique)]]

    def pods_under(self, cliques: Index[Key, PodClique], parent: Key) -> Iterator[Pod]:
        for clique in cliques[parent]:
            yield from self.pods_of(clique)

    def pod_named(self, namespace: str, name: str) -> Pod | None:
        key = Key(namespace, name)
        return self.pods.get(key) or self.mislabelled_pods.get(key)

    def children_of(self, owner: ObjectMeta) -> list[Object]:
        """Everything that a set or a group controls, apart from revisions and pod resources."""
        return [child for index in self._children_by_owner for child in index[owner.uid]]

    def indices_in_set(self, key: Key) -> set[int]:
        """The indices of the set's replicas that have a clique or a group."""
        children: list[Object] = [*self.cliques_of[key], *self.groups_of[key]]
        return {replica.number for replica in map(keys.set_replica_of, children) if replica}

    def indices_in_group(self, group: Object) -> set[int]:
        """The indices of the group's replicas that have a clique."""
        replicas = map(keys.group_replica_of, self.members_of[key_of(group)])
        return {replica.number for replica in replicas if replica}

    def cliques_under(self, scope: ScopeKey) -> Sequence[Object]:
        key = Key(scope.namespace, scope.name)
        if scope.kind == kinds.CLIQUE:
            return list(filter(None, [self.cliques.get(key)]))
        if scope.number is not None:
            within = self.cliques_in if scope.kind == kinds.SET else self.members_in
            return within[Replica(*key, scope.number)]
        if scope.kind == kinds.SET:
            return self.cliques_of[key]
        group = self.groups.get(key)
        return self.children_of(group.metadata) if group else []

    def set_replica(self, resolved: ResolvedSet, replica: Replica) -> SetReplicaState:
        return SetReplicaState(
            resolved,
            replica.number,
            self.groups_in[replica],
            self.standalone_cliques_in[replica],
            self.members_in.__getitem__,
            self.pods_and_orphans_of,
            self.indices_in_group,
        )

    def gang_objects(self, key: GangKey) -> GangObjects:
        groups, pod_gangs = self.groups_in[key.set_replica], self.pod_gangs_by_gang[key]
        return GangObjects(groups, self._cliques_by_gang[key], self._pods_by_gang[key], pod_gangs)

    def gang(self, resolved: ResolvedSet, key: GangKey) -> Gang | None:
        """The gang as it is now, or None if the set calls for no such gang."""
        return build_gang(resolved, key, self.gang_objects(key))

    def scheduler_objects(self, subgang: SubGang) -> SchedulerObjects:
        """The objects that a backend has made for one PodGang, by kind."""
        backend = self.given_environment.schedulers.backends.get(subgang.subset.scheduler)
        key = Key(subgang.subset.metadata.namespace, subgang.name)
        return {kind: self._by_pod_gang[kind][key] for kind in (backend.writes if backend else ())}

    def with_replacements(self, kind: Kind, key: Key) -> list[Stateful]:
        """Those that exist of a pod resource and its replacements, oldest first."""
        found = filter(None, (self.stores[kind].get(key), *self._replacements[kind][key]))
        return sorted(found, key=lambda resource: original_of(resource.metadata.name).number)

    # The rest of the cluster.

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
