"""Grove's own objects, indexed so that no pass has to scan."""

from collections.abc import Iterator, Sequence
from typing import Any

from grove.api import kinds, labels
from grove.api.core import Builtin, Pod
from grove.api.kinds import Kind
from grove.api.meta import Object, ObjectMeta
from grove.api.podclique import PodClique
from grove.api.podgang import PodGang
from grove.api.revision import Revision
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core.keys import (
    GangKey,
    Replica,
    ScopeKey,
    gang_key_of,
    group_replica_of,
    set_replica_of,
)
from grove.plan.model.gang import GangObjects
from grove.plan.model.replicas import SetReplicaState
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.topology import binding_of
from grove.plan.status.gang import is_troubled
from grove.plan.workload.set_replica import ReplicaObjects
from grove.reconcilers.stored_set import StoredSet
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.controller import controller_key
from grove.runtime.informer import Informer
from grove.runtime.objects import Key, key_of
from grove.runtime.selector import Selector
from grove.runtime.store import Index

controlling_clique = controller_key(kinds.CLIQUE.kind)


def set_key_of(obj: Object) -> Key | None:
    return _key_in_label(obj, labels.PART_OF)


def _key_in_label(obj: Object, label: str) -> Key | None:
    name = obj.metadata.labels.get(label)
    return None if name is None else Key(obj.metadata.namespace, name)


def parent_key(replica: Replica) -> Key:
    return Key(replica.namespace, replica.parent)


def direct_replica_of(obj: Object) -> Replica | None:
    """The set replica that an object is in, unless it is a member of a group there."""
    return None if labels.GROUP in obj.metadata.labels else set_replica_of(obj)


def orphans_clique(pod: Pod) -> Key | None:
    """The clique that a pod is labelled for, if nothing controls the pod."""
    name = pod.metadata.labels.get(labels.CLIQUE)
    if name is None or pod.metadata.controller or pod.metadata.terminating:
        return None
    return Key(pod.metadata.namespace, name)


def labelled_gang(pod: Pod) -> Key:
    return Key(pod.metadata.namespace, pod.metadata.labels.get(labels.GANG, ""))


def troubled_set(gang: PodGang) -> Key | None:
    return set_key_of(gang) if is_troubled(gang) else None


class Cache:
    def __init__(self, client: Client) -> None:
        managed = Selector(labels.MANAGED)
        self.sets = Informer(Api(client, kinds.SET, StoredSet))
        self.groups = Informer(Api(client, kinds.GROUP, PodCliqueScalingGroup))
        self.cliques = Informer(Api(client, kinds.CLIQUE, PodClique))
        self.gangs = Informer(Api(client, kinds.GANG, PodGang))
        # A pod that the cache left out would not hold its index, and would get a twin.
        pods = Api(client, kinds.POD, Pod, optional_fields=("spec", "status"))
        self.pods = Informer(pods, managed)
        self.mislabelled_pods = Informer(
            pods, Selector().exists(labels.CLIQUE).not_equal(labels.MANAGED_BY, labels.OPERATOR)
        )
        """Pods of cliques whose label `managed-by` was changed, so that `pods` lacks them."""
        self.services = Informer(Api(client, kinds.SERVICE, Builtin), managed)
        self.autoscalers = Informer(Api(client, kinds.HPA, Builtin), managed)
        self.revisions = Informer(
            Api(client, kinds.REVISION, Revision),
            managed.equal({labels.COMPONENT: labels.REVISION_COMPONENT}),
        )
        self.informers: dict[Kind, Informer[Any]] = {
            kinds.SET: self.sets,
            kinds.GROUP: self.groups,
            kinds.CLIQUE: self.cliques,
            kinds.GANG: self.gangs,
            kinds.POD: self.pods,
            kinds.SERVICE: self.services,
            kinds.HPA: self.autoscalers,
            kinds.REVISION: self.revisions,
        }

        self.sets_bound_to = self.sets.index(lambda pcs: binding_of(pcs.spec.template))
        self.revisions_of = self.revisions.index(set_key_of)
        self.services_in = self.services.index(set_replica_of)
        self.autoscalers_in = self.autoscalers.index(set_replica_of)
        self.groups_in = self.groups.index(set_replica_of)
        self.standalone_cliques_in = self.cliques.index(direct_replica_of)
        self.cliques_in = self.cliques.index(set_replica_of)
        self.members_in = self.cliques.index(group_replica_of)
        self.members_of = self.cliques.index(lambda c: _key_in_label(c, labels.GROUP))
        self.groups_of = self.groups.index(set_key_of)
        self.cliques_of = self.cliques.index(set_key_of)
        self.gangs_of = self.gangs.index(set_key_of)
        self.gangs_in = self.gangs.index(set_replica_of)
        self.gangs_at = self.gangs.index(gang_key_of)
        self.troubled_gangs_of = self.gangs.index(troubled_set)
        self.orphaned_pods_of = self.pods.index(orphans_clique)
        self.orphaned_pods_in = self.pods.index(lambda p: orphans_clique(p) and set_key_of(p))
        self.mislabelled_pods_of = self.mislabelled_pods.index(_controller_uid)
        self.pods_naming = self.pods.index(controlling_clique)
        """By the name of their controller, so with those of an earlier clique of that name."""
        self.pods_from_template = self.pods.index(lambda p: (set_key_of(p), p.template_hash))
        self.live_pods_in = self.pods.index(lambda pod: labelled_gang(pod) if pod.live else None)
        self._cliques_of_gang = self.cliques.index(gang_key_of)
        self._pods_of_gang = self.pods.index(gang_key_of)
        self._by_controller = {
            kind: self.informers[kind].index(_controller_uid)
            for kind in (kinds.GROUP, kinds.CLIQUE, kinds.GANG, kinds.SERVICE, kinds.HPA)
        }
        self._pods_by_controller = self.pods.index(_controller_uid)

    def pods_of(self, clique: PodClique) -> list[Pod]:
        return self._pods_by_controller[clique.metadata.uid]

    def pods_and_orphans_of(self, clique: PodClique) -> list[Pod]:
        """With those that it is about to adopt, which must not be taken for lost."""
        return [*self.pods_of(clique), *self.orphaned_pods_of[key_of(clique)]]

    def pod_named(self, key: Key) -> Pod | None:
        return self.pods.get(key) or self.mislabelled_pods.get(key)

    def pods_under(self, cliques: Index[Key, PodClique], key: Key) -> Iterator[Pod]:
        for clique in cliques[key]:
            yield from self.pods_of(clique)

    def indices_in_set(self, key: Key) -> set[int]:
        """Of the replicas that have a clique or a group."""
        children: list[Object] = [*self.cliques_of[key], *self.groups_of[key]]
        return {replica.number for replica in map(set_replica_of, children) if replica}

    def indices_in_group(self, group: Object) -> set[int]:
        """Of the replicas that have a clique."""
        replicas = map(group_replica_of, self.members_of[key_of(group)])
        return {replica.number for replica in replicas if replica}

    def children_of(self, owner: ObjectMeta) -> list[Object]:
        """Of a set or a group: everything that it controls, apart from revisions."""
        return [child for index in self._by_controller.values() for child in index[owner.uid]]

    def cliques_under(self, home: ScopeKey) -> Sequence[Object]:
        key = Key(home.namespace, home.name)
        if home.kind == kinds.CLIQUE:
            return list(filter(None, [self.cliques.get(key)]))
        if home.number is not None:
            within = self.cliques_in if home.kind == kinds.SET else self.members_in
            return within[Replica(*key, home.number)]
        if home.kind == kinds.SET:
            return self.cliques_of[key]
        group = self.groups.get(key)
        return self.children_of(group.metadata) if group else []

    def replica_objects(self, replica: Replica) -> ReplicaObjects:
        return ReplicaObjects(
            services=self.services_in[replica],
            autoscalers=self.autoscalers_in[replica],
            cliques=self.standalone_cliques_in[replica],
            groups=self.groups_in[replica],
        )

    def set_replica(self, resolved: ResolvedSet, replica: Replica) -> SetReplicaState:
        groups, cliques = self.groups_in[replica], self.standalone_cliques_in[replica]
        members_in = self.members_in.__getitem__
        return SetReplicaState(
            resolved,
            replica.number,
            groups,
            cliques,
            members_in,
            self.pods_and_orphans_of,
            self.indices_in_group,
        )

    def gang_objects(self, key: GangKey) -> GangObjects:
        groups = self.groups_in[key.set_replica]
        return GangObjects(groups, self._cliques_of_gang[key], self._pods_of_gang[key])


def _controller_uid(obj: Object) -> str | None:
    controller = obj.metadata.controller
    return None if controller is None else controller.uid
