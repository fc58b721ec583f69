"""One set with everything that was made from it, as a user's own requests found them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from grove.api import labels
from grove.api.core import Pod
from grove.api.meta import Object
from grove.api.podclique import PodClique
from grove.api.podcliqueset import PodCliqueSet, Revision
from grove.api.podgang import PodGang
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core.children import owned
from grove.plan.core.grouping import grouped
from grove.plan.core.keys import (
    GangKey,
    Replica,
    controller_uid,
    direct_replica_of,
    gang_key_of,
    group_replica_of,
)
from grove.plan.model import revisions
from grove.plan.model.gang import Gang
from grove.plan.model.gang_assembly import GangObjects, build_gang
from grove.plan.model.layout import recorded_layout
from grove.plan.model.replicas import SetReplicaState
from grove.plan.model.resolved import ResolvedSet
from grove.plan.workload.scale_in import with_chosen_replicas


def replica_number(obj: Object) -> int | None:
    return labels.parse_index(obj.metadata.labels.get(labels.SET_REPLICA))


@dataclass(frozen=True)
class Snapshot:
    """The objects are those that are labelled for the set, whoever controls them."""

    pcs: PodCliqueSet
    groups: Sequence[PodCliqueScalingGroup] = ()
    cliques: Sequence[PodClique] = ()
    pod_gangs: Sequence[PodGang] = ()
    pods: Sequence[Pod] = ()
    revisions: Sequence[Revision] = ()

    @property
    def name(self) -> str:
        return self.pcs.metadata.name

    @cached_property
    def history(self) -> list[Revision]:
        """Newest first."""
        return revisions.history_of(self.pcs.metadata, self.revisions)

    @cached_property
    def resolved(self) -> ResolvedSet | None:
        """None if no template of the set has been accepted."""
        data = [revision.data for revision in self.history]
        return self.with_replicas(ResolvedSet.of(self.pcs, *data)) if data else None

    def with_replicas(self, resolved: ResolvedSet) -> ResolvedSet:
        """Gives a set the indices and layouts that the operator would choose."""
        children: list[Object] = [*self.groups, *self.cliques]
        resolved = resolved.with_layouts(
            lambda h: (c for c in children if recorded_layout(c) == h and direct_replica_of(c))
        )
        replica_at = partial(self.set_replica, resolved)
        return with_chosen_replicas(resolved, None, lambda: children, replica_at)

    @cached_property
    def own_groups(self) -> dict[str, PodCliqueScalingGroup]:
        return owned(self.pcs.metadata, self.groups)

    @cached_property
    def own_cliques(self) -> dict[str, PodClique]:
        """By name, those that the set controls, directly or by a group."""
        owners = {self.pcs.metadata.uid, *(g.metadata.uid for g in self.own_groups.values())}
        return {
            clique.metadata.name: clique
            for clique in self.cliques
            if controller_uid(clique) in owners and not clique.metadata.terminating
        }

    @cached_property
    def components(self) -> list[PodClique | PodCliqueScalingGroup]:
        """The groups and the standalone cliques."""
        cliques = self.own_cliques.values()
        standalone = (c for c in cliques if labels.GROUP not in c.metadata.labels)
        return [*self.own_groups.values(), *standalone]

    def pods_of(self, clique: PodClique) -> list[Pod]:
        return self._pods_by_controller[clique.metadata.uid]

    def revision_of(self, clique: PodClique, pod: Pod) -> int | None:
        """The newest revision with the pod's template, even if the pod is older than that."""
        template = self.resolved.template_of(clique) if self.resolved else None
        if self.resolved is None or template is None:
            return None
        data = self.resolved.revision_with(template.name, pod.template_hash)
        return next((r.revision for r in self.history if r.data is data), None)

    def outdated_pods(self, replica: int | None = None) -> Iterator[Pod]:
        for clique in self.own_cliques.values() if replica is None else self.cliques_in[replica]:
            if self.resolved and (template := self.resolved.template_of(clique)):
                live = (pod for pod in self.pods_of(clique) if pod.live)
                yield from (p for p in live if not self.resolved.is_newest(template.name, p))

    @cached_property
    def groups_in(self) -> dict[int, list[PodCliqueScalingGroup]]:
        return grouped(self.own_groups.values(), replica_number)

    @cached_property
    def cliques_in(self) -> dict[int, list[PodClique]]:
        """By set replica, members of groups included."""
        return grouped(self.own_cliques.values(), replica_number)

    @cached_property
    def pod_gangs_at(self) -> dict[GangKey, list[PodGang]]:
        return grouped(owned(self.pcs.metadata, self.pod_gangs).values(), gang_key_of)

    def set_replica(self, resolved: ResolvedSet, replica: int) -> SetReplicaState:
        standalone = [c for c in self.cliques_in[replica] if labels.GROUP not in c.metadata.labels]
        groups, members_in = self.groups_in[replica], self.members_in.__getitem__
        return SetReplicaState(
            resolved, replica, groups, standalone, members_in, self.pods_of, self._indices_in
        )

    def _indices_in(self, group: PodCliqueScalingGroup) -> set[int]:
        replica = replica_number(group)
        found = map(group_replica_of, () if replica is None else self.cliques_in[replica])
        return {r.number for r in found if r and r.parent == group.metadata.name}

    def gang(self, key: GangKey) -> Gang | None:
        if self.resolved and key not in self._gangs:
            cliques = self._cliques_by_gang[key]
            pods = [pod for clique in cliques for pod in self.pods_of(clique)]
            groups = self.groups_in[key.set_replica.number]
            live = GangObjects(groups, cliques, pods, self.pod_gangs_at[key])
            self._gangs[key] = build_gang(self.resolved, key, live)
        return self._gangs.get(key)

    @cached_property
    def _gangs(self) -> dict[GangKey, Gang | None]:
        return {}

    @cached_property
    def _pods_by_controller(self) -> dict[str, list[Pod]]:
        return grouped(self.pods, controller_uid)

    @cached_property
    def members_in(self) -> dict[Replica, list[PodClique]]:
        return grouped(self.own_cliques.values(), group_replica_of)

    @cached_property
    def _cliques_by_gang(self) -> dict[GangKey, list[PodClique]]:
        return grouped(self.own_cliques.values(), gang_key_of)
