"""The cluster as reconciles read it: one store for each kind, and indexes over them.

A driver fills the stores, and nothing in `plan` changes them. The indexes spare a reconcile every
scan, so that its cost does not depend on the size of its set.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from grove.api import kinds
from grove.api.core import Builtin, ForeignPod, Pod
from grove.api.kinds import Kind
from grove.api.meta import Object, ObjectMeta
from grove.api.podclique import PodClique
from grove.api.podcliqueset import (
    CliqueTemplate,
    GroupTemplate,
    PodCliqueSet,
    Revision,
    RevisionData,
)
from grove.api.podgang import PodGang
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core import incarnations, keys
from grove.plan.core.keys import GangKey, Replica, ScopeKey
from grove.plan.model import versions
from grove.plan.model.backend import SchedulerObjects
from grove.plan.model.cluster_view import ClusterView
from grove.plan.model.environment import Environment
from grove.plan.model.gang import Gang, SubGang
from grove.plan.model.gang_assembly import GangObjects, build_gang
from grove.plan.model.layout import recorded_layout
from grove.plan.model.location import location_in
from grove.plan.model.replicas import GroupState, ReplicaCliques, SetReplicaState
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.topology import binding_of
from grove.plan.model.volume_claims import made_for
from grove.runtime.objects import Key, key_of
from grove.runtime.store import Change, Index, Store

_CHILD_KINDS = (kinds.GROUP, kinds.CLIQUE, kinds.GANG, kinds.SERVICE, kinds.HPA)


class View(ClusterView):
    """An index named `*_of` is by a parent's key, and one named `*_in` by a replica."""

    def __init__(
        self,
        environment: Environment,
        stores: Mapping[Kind, Store[Any]],
        mislabelled_pods: Store[Pod],
        foreign_pods: Store[ForeignPod],
    ) -> None:
        super().__init__(environment, stores, foreign_pods)
        self.sets: Store[PodCliqueSet] = stores[kinds.SET]
        self.groups: Store[PodCliqueScalingGroup] = stores[kinds.GROUP]
        self.cliques: Store[PodClique] = stores[kinds.CLIQUE]
        self.pod_gangs: Store[PodGang] = stores[kinds.GANG]
        self.pods: Store[Pod] = stores[kinds.POD]
        self.services: Store[Builtin] = stores[kinds.SERVICE]
        self.autoscalers: Store[Builtin] = stores[kinds.HPA]
        self.revisions: Store[Revision] = stores[kinds.REVISION]
        self.mislabelled_pods = mislabelled_pods
        """Pods of cliques whose label `managed-by` was changed, so that `pods` lacks them."""

        self._index_own_kinds()
        self._pods_by_claim: dict[Key, dict[str, Pod]] = {}  # A pod may have several claims.
        self.pods.subscribe(self._index_claims)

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
        self.made_claims_of = self.volume_claims.index(made_for)
        self.made_claims_in = self.volume_claims.index(
            lambda claim: keys.set_replica_of(claim) if made_for(claim) else None
        )
        self._by_layout = [store.index(_recorded_layout) for store in (self.groups, self.cliques)]
        self._served_groups = self.groups.index(_served_generation)
        self._served_cliques = self.cliques.index(_served_generation)
        self._cliques_by_gang = self.cliques.index(keys.gang_key_of)
        self._pods_by_gang = self.pods.index(keys.gang_key_of)
        self.pods_by_group = self.pods.index(keys.group_key_of)
        self._pods_by_owner = self.pods.index(keys.controller_uid)
        self._children_by_owner = [self.stores[k].index(keys.controller_uid) for k in _CHILD_KINDS]

    def _index_claims(self, change: Change[Pod]) -> None:
        pod = change.objects[-1]
        for volume in pod.spec.volumes:
            key = Key(pod.metadata.namespace, volume.claim_name)
            users = self._pods_by_claim.setdefault(key, {})
            users[pod.metadata.uid] = pod
            if change.new is None:
                del users[pod.metadata.uid]
            if not users:
                del self._pods_by_claim[key]

    def pods_with_claim(self, claim: Key) -> list[Pod]:
        """Grove's pods that have a PersistentVolumeClaim among their volumes."""
        return list(self._pods_by_claim.get(claim, {}).values())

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

    def children_on(self, key: Key, layout_hash: str | None) -> list[Object]:
        """The groups and standalone cliques that are labelled for a set, and record a layout."""
        return [child for index in self._by_layout for child in index[key, layout_hash]]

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
            partial(self.last_good, resolved),
            lambda group: self.pods_by_group[key_of(group)],
        )

    def replica_at(self, resolved: ResolvedSet, number: int) -> SetReplicaState:
        return self.set_replica(resolved, Replica(*key_of(resolved), number))

    def group_state(self, resolved: ResolvedSet, group: PodCliqueScalingGroup) -> GroupState | None:
        replica = keys.set_replica_of(group)
        states = self.set_replica(resolved, replica).group_states if replica else ()
        return next((s for s in states if s.group.metadata.uid == group.metadata.uid), None)

    def group_replica(
        self, resolved: ResolvedSet, group: PodCliqueScalingGroup, index: int
    ) -> ReplicaCliques | None:
        if (location := location_in(resolved, group, index)) is None:
            return None
        members, pods_of = self.members_in[Replica(*key_of(group), index)], self.pods_and_orphans_of
        return ReplicaCliques(location, group.metadata, members, pods_of, incarnations.of(group))

    def last_good(
        self, resolved: ResolvedSet, component: CliqueTemplate | GroupTemplate
    ) -> RevisionData | None:
        """See `versions.last_good`. A unit of the component in any set replica counts."""
        index = (
            self._served_groups if isinstance(component, GroupTemplate) else self._served_cliques
        )
        name = key_of(resolved), component.name
        return versions.last_good(resolved, component, lambda hash_: (*name, hash_) in index)

    def gang_objects(self, key: GangKey) -> GangObjects:
        groups, pod_gangs = self.groups_in[key.set_replica], self.pod_gangs_by_gang[key]
        cliques = self._cliques_by_gang[key]
        standalone = partial(self._with_pods, key.set_replica)
        return GangObjects(groups, cliques, self._pods_by_gang[key], pod_gangs, standalone)

    def _with_pods(self, replica: Replica) -> Iterator[tuple[PodClique, list[Pod]]]:
        return ((clique, self.pods_of(clique)) for clique in self.standalone_cliques_in[replica])

    def gang(self, resolved: ResolvedSet, key: GangKey) -> Gang | None:
        """The gang as it is now, or None if the set calls for no such gang."""
        return build_gang(resolved, key, self.gang_objects(key))

    def scheduler_objects(self, subgang: SubGang) -> SchedulerObjects:
        """The objects that a backend has made for one PodGang, by kind."""
        backend = self.given_environment.schedulers.backends.get(subgang.subset.scheduler)
        key = Key(subgang.subset.metadata.namespace, subgang.name)
        return {kind: self._by_pod_gang[kind][key] for kind in (backend.writes if backend else ())}


def _recorded_layout(child: Object) -> tuple[Key, str | None] | None:
    replica = keys.direct_replica_of(child)
    return replica and (replica.parent_key, recorded_layout(child))


def _served_generation(obj: PodClique | PodCliqueScalingGroup) -> tuple[Key, str, str] | None:
    """A component's set and name in the template, and the generation that it last served on."""
    generation = obj.status.served_generation_hash
    if generation is None or (replica := keys.set_replica_of(obj)) is None:
        return None
    return replica.parent_key, replica.template_name(obj.metadata.name), generation
