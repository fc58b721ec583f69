"""The constraints around each clique of a gang, and the domains that released pods have fixed."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from grove.api import labels
from grove.api.core import Pod
from grove.api.podgang import PodGang
from grove.plan.core import incarnations
from grove.plan.gang.podgangs import BackendResult
from grove.plan.model.backend import PlacementPolicy
from grove.plan.model.gang import Gang, GangMember, SubGang, by_location
from grove.plan.model.topology import Packing, PackKeys
from grove.plan.placement.narrowing import widened
from grove.plan.placement.pod_tree import NO_AFFINITY, Affinity, DomainValues, LevelKeys, record_of
from grove.plan.placement.requirements import Terms
from grove.plan.placement.volumes import VolumeTopology

NodeLabels = Callable[[str], Mapping[str, str] | None]


class Peers(NamedTuple):
    """The rest of a gang's set replica, which is looked up only if it matters."""

    base: Callable[[], Gang | None]
    of_scaled_gangs: Callable[[], Iterable[Pod]]


@dataclass(frozen=True, eq=False)
class ConstraintScope:
    """The pack constraint of a set replica, a group replica or a clique, with its released pods."""

    required: LevelKeys
    preferred: LevelKeys
    released: Sequence[Pod]
    labels_of: NodeLabels

    @property
    def level(self) -> LevelKeys:
        return self.preferred or self.required

    @property
    def undecided(self) -> bool:
        return bool(self.level) and not self.released

    @cached_property
    def bound(self) -> list[Pod]:
        return [pod for pod in self.released if pod.scheduled]

    @cached_property
    def anchor(self) -> DomainValues:
        """The domain that most of the pods are in, since adopted pods may be anywhere.

        Empty if no pod is in a domain of the required level. There is then none to join.
        """
        domains = Counter(filter(None, map(self._domain_of, self.bound or self.released)))
        return min(domains, key=lambda domain: (-domains[domain], str(domain)), default=())

    def _domain_of(self, pod: Pod) -> DomainValues:
        found = self.labels_of(pod.spec.node_name)
        if found is None:
            record = record_of(pod)
            found = record.preferred | record.required
        if self.required and self.required[-1] not in found:
            return ()
        known = [depth for depth, key in enumerate(self.level, 1) if key in found]
        return tuple(map(found.get, self.level[: max(known, default=0)]))


@dataclass(frozen=True)
class GangLayout:
    """The subgang that Grove places, with the constraints around each of its cliques."""

    gang: Gang
    subgang: SubGang
    pod_gang: PodGang
    policy: PlacementPolicy
    packing: Packing
    labels_of: NodeLabels
    peers: Peers
    volumes: VolumeTopology | None = None

    @property
    def is_bound(self) -> bool:
        """Whether all pods have nodes, so that placing the gang needs no node cache."""
        return all(pod.scheduled for pod in self.subgang.pods)

    @property
    def gave_way(self) -> bool:
        """Whether Grove has deleted its pods for another gang, and it is not whole again."""
        return labels.HELD in self.pod_gang.metadata.annotations

    @cached_property
    def attempts(self) -> dict[str, tuple[datetime, str]]:
        """By UID, when and in which attempt room was found for each pod."""
        # A PodGang that was made anew has forgotten that earlier attempts succeeded.
        oldest = self.pod_gang.metadata.creation_timestamp - self.policy.timeout
        records = ((pod.metadata.uid, record_of(pod)) for pod in self.subgang.pods)
        return {
            uid: (record.planned_at, record.attempt)
            for uid, record in records
            if record.attempt and record.planned_at and record.planned_at >= oldest
        }

    @cached_property
    def was_placed(self) -> bool:
        """Whether each clique that must fit has had nodes since the gang was (re)created."""
        if self.pod_gang.status.placed_incarnation == self.subgang.incarnation:
            return True
        held = list(filter(self.must_fit, self.subgang.members))
        # The others may never be placed, and then the gang's status would never say so.
        return len(held) < len(self.subgang.members) and all(m.established for m in held)

    @cached_property
    def set_scope(self) -> ConstraintScope:
        own, keys = list(self.subgang.pods), self.packing.of_set
        if not any(keys) or (self.subgang.holds_nodes and not self.gang.location.scaled):
            return self.scope(keys, own)
        base = self.peers.base() if self.gang.location.scaled else self.gang
        pods = [pod for sub in base.subgangs for pod in sub.pods if pod.scheduled] if base else []
        if base and not pods:
            pods = incarnations.current(self.peers.of_scaled_gangs(), base.subgangs[0].incarnation)
        return self.scope(keys, {pod.metadata.uid: pod for pod in (*own, *pods)}.values())

    def scopes_of(self, member: GangMember) -> Sequence[ConstraintScope]:
        """The scopes of set, group and clique. A standalone clique's group has no constraint."""
        return self._scopes[member.name]

    def affinity_of(self, member: GangMember, *, bound_only: bool = False) -> Affinity:
        """The affinity of a pod that joins the others. If scopes disagree, the innermost wins."""
        affinity = NO_AFFINITY
        for scope in self.scopes_of(member):
            if scope.bound or not bound_only:
                affinity = affinity.within(scope.required, scope.level, scope.anchor)
        return affinity

    def volumes_in(self, scope: ConstraintScope) -> frozenset[Terms]:
        """Where the volumes of a scope's pods can be attached, if it has yet to choose a domain.

        Those of pods that come later count too, or the choice could shut them out for good.
        """
        if not (self.volumes and scope.required and scope.undecided):
            return frozenset()
        if scope not in self._volumes_in:
            inside = [m for m in self.subgang.members if scope in self.scopes_of(m)]
            location, depth = inside[0].location, self.scopes_of(inside[0]).index(scope)
            cliques = {member.name for member in inside} if depth else None
            own = self.volumes.of_pods(pod for member in inside for pod in member.pods)
            self._volumes_in[scope] = own | self.volumes.of_any_index(location, cliques)
        return self._volumes_in[scope]

    @cached_property
    def _volumes_in(self) -> dict[ConstraintScope, frozenset[Terms]]:
        return {}

    def must_fit(self, member: GangMember) -> bool:
        """Whether the member's pods stay gated for lack of room."""
        is_held = self.policy.holds and member.name not in self._spared
        return is_held or any(scope.required for scope in self.scopes_of(member))

    @cached_property
    def _spared(self) -> set[str]:
        """The cliques that go on serving in a gang which gave way before it was ever whole."""
        units = self.subgang.units.values() if self.gave_way and not self.subgang.placed else ()
        return {m.name for unit in units if all(m.has_served for m in unit) for m in unit}

    def is_unplaced(self, member: GangMember) -> bool:
        """Whether the member lacks its minimum, other than by losing pods while it served."""
        return member.bound_pods < member.quorum and not (member.established and self.was_placed)

    def scope(self, keys: PackKeys, pods: Iterable[Pod] = ()) -> ConstraintScope:
        order = list(self.packing.domains)
        required, preferred = (tuple(order[: order.index(k) + 1]) if k else () for k in keys)
        released = [pod for pod in pods if pod.live and not pod.gated]
        narrower = preferred if preferred != required else ()
        return ConstraintScope(required, narrower, released, self.labels_of)

    @cached_property
    def _scopes(self) -> dict[str, Sequence[ConstraintScope]]:
        scopes: dict[str, Sequence[ConstraintScope]] = {}
        for members in by_location(self.subgang.members):
            pods = (pod for member in members for pod in member.pods)
            group = self.scope(self.packing.of_group(members[0].location), pods)
            for member in members:
                own = self.scope(self.packing.of_clique(member), member.pods)
                scopes[member.name] = self.set_scope, group, own
        return scopes


def layout_of(
    gang: Gang,
    results: Iterable[BackendResult],
    labels_of: NodeLabels,
    peers: Peers,
    volumes: VolumeTopology,
) -> GangLayout | None:
    """Returns None unless one of the gang's backends leaves placement to Grove."""
    for result in results:
        if (policy := result.placement_policy) and (pod_gang := result.pod_gang):
            subgang, packing = widened(result.subgang), result.packing
            return GangLayout(gang, subgang, pod_gang, policy, packing, labels_of, peers, volumes)
    return None
