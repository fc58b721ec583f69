"""Works out which cliques and pods form a gang, and how the gang divides among schedulers."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from grove.api import labels, names
from grove.api.core import Pod
from grove.api.meta import Object, ObjectMeta
from grove.api.podclique import PodClique
from grove.api.podcliqueset import CliqueTemplate
from grove.api.podgang import PodGang
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core import incarnations, limits
from grove.plan.core.children import owned
from grove.plan.core.incarnations import Recovery, last_recovery
from grove.plan.core.indices import Indices
from grove.plan.core.keys import GangKey, controlling_clique
from grove.plan.model.accepted import SchedulerSubset
from grove.plan.model.location import Location, cliques_of, parent_templates
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.sizes import capped_clique, group_indices


@dataclass(frozen=True)
class GangObjects:
    """The objects that are labelled as part of one gang, whoever controls them."""

    groups: Sequence[PodCliqueScalingGroup] = ()
    """All groups of the set replica."""
    cliques: Sequence[PodClique] = ()
    pods: Sequence[Pod] = ()
    pod_gangs: Sequence[PodGang] = ()


@dataclass(frozen=True)
class GangMember:
    """One clique of a gang, standalone or in a group. The PodClique need not exist yet."""

    location: Location
    template: CliqueTemplate
    name: str
    replicas: int
    quorum: int
    pods: Sequence[Pod]
    """The live pods of the clique's current incarnation."""
    established: bool = False
    """The clique has had its quorum on nodes since it was last at zero or recreated, so a missing
    pod is a replacement."""
    recreated: bool = False
    """The clique had nodes before it was last recreated, and has not had them since."""

    @cached_property
    def bound_pods(self) -> int:
        return sum(pod.scheduled for pod in self.pods)

    @cached_property
    def ready_pods(self) -> int:
        return sum(pod.ready for pod in self.pods)


@dataclass(frozen=True)
class SubGang:
    """The cliques of a gang that one scheduler places, in one PodGang. Most gangs have only one."""

    name: str
    subset: SchedulerSubset
    members: Sequence[GangMember]
    """In gang order, without cliques that are scaled to zero."""
    leaving: Sequence[Pod]
    """Pods that no longer belong to a member, but that the scheduler still has."""
    incarnation: int = 0
    """Rises when the whole gang is recreated."""
    placed: bool = False
    """The same as `Gang.placed`, for backends."""

    @property
    def pods(self) -> Iterator[Pod]:
        return (pod for member in self.members for pod in member.pods)

    @property
    def scheduled(self) -> bool:
        return all(member.bound_pods >= member.quorum for member in self.members)

    @cached_property
    def holds_nodes(self) -> bool:
        return any(member.bound_pods for member in self.members)


@dataclass(frozen=True)
class Gang:
    """The cliques that are scheduled together or not at all.

    A set replica's base gang has its standalone cliques and the first `minAvailable` replicas of
    each group. Every further group replica is a scaled gang.
    """

    location: Location
    subgangs: Sequence[SubGang]
    recoveries: Sequence[tuple[Recovery, Sequence[GangMember]]] = ()
    """The recoveries that began the current incarnation, each with the members it recreated."""
    available_groups: Collection[str] = ()
    """The template names of the available groups. Replicas in other gangs count too."""
    group_sizes: Mapping[str, int] = field(default_factory=dict)
    """Each group's number of replicas, by template name."""
    placed: bool = False
    """The gang has been scheduled since it was last created, recreated or at zero."""

    @property
    def is_empty(self) -> bool:
        """Whether everything is at zero. A base gang may lack members while scaled gangs run."""
        return not (self.members or any(self.group_sizes.values()))

    @cached_property
    def pods(self) -> list[Pod]:
        return [pod for subgang in self.subgangs for pod in subgang.pods]

    @cached_property
    def leaving(self) -> list[Pod]:
        """The cliques' pods that no longer belong to a member, and that run or may yet run."""
        pods = (pod for subgang in self.subgangs for pod in subgang.leaving)
        return [pod for pod in pods if controlling_clique(pod) and (pod.scheduled or pod.live)]

    @cached_property
    def members(self) -> dict[str, GangMember]:
        return {member.name: member for subgang in self.subgangs for member in subgang.members}

    @cached_property
    def scheduled(self) -> bool:
        return all(subgang.scheduled for subgang in self.subgangs)

    def parents_ready(self, clique: str) -> bool:
        """Whether a clique may start. In place of a parent at zero, that one's parents count."""
        member = self.members[clique]
        if member.template.name not in self._parents_ready:
            self._parents_ready[member.template.name] = self._are_parents_ready(member)
        return self._parents_ready[member.template.name]

    @cached_property
    def _parents_ready(self) -> dict[str, bool]:
        """A cache by template, since a template's cliques in one gang have the same parents."""
        return {}

    def _are_parents_ready(self, member: GangMember) -> bool:
        resolved = self.location.resolved
        pending, seen = list(parent_templates(resolved, member.template)), set[str]()
        while pending:
            template = pending.pop()
            group, wanted = resolved.group_of.get(template), cliques_of(member.location, template)
            parents = [self.members[name] for name in wanted if name in self.members]
            size = self.group_sizes.get(group.name, 0) if group else 0
            # A scale-in may have left the group's minimum to replicas outside the base gang.
            needed = min(size, len(wanted)) if resolved.cliques[template].spec.replicas else 0
            if wanted and not (parents or needed) and template not in seen:
                seen.add(template)
                pending += parent_templates(resolved, resolved.cliques[template])
            other_group = group is not member.location.group
            if group and other_group and group.name in self.available_groups:
                continue
            if any(parent.ready_pods < parent.quorum for parent in parents):
                return False
            if other_group and len(parents) < needed:
                return False
        return True


def build_gang(resolved: ResolvedSet, key: GangKey, live: GangObjects) -> Gang | None:
    """Assembles a gang. None if the set has no such gang, or it is too large ever to be whole."""
    groups = owned(resolved.metadata, live.groups)
    indices = _group_indices(resolved, key.set_replica.number, groups)
    sizes = {name: len(found) for name, found in indices.items()}
    if key.group_replica is None and _lacks_too_many(resolved, sizes, live):
        return None
    locations = list(_locations(resolved, key, indices))
    if not locations:
        return None
    owners = {"": resolved.metadata} | {name: group.metadata for name, group in groups.items()}
    observed = _ObservedGang(live, owners)
    # These objects carry the incarnation of the whole gang.
    carriers: list[Object] = [*groups.values(), *observed.cliques_at(locations[0]).values()]
    incarnation = incarnations.highest(carriers)
    members: dict[str, list[GangMember]] = {}
    recoveries = []
    for location in locations:
        here = list(observed.members(location, incarnation))
        if location.group and not location.scaled:
            own = _current_recovery([*groups.values(), *observed.cliques_at(location).values()])
            recoveries += [(own, here)] if own and own.incarnation > incarnation else []
        for member in here:
            members.setdefault(resolved.accepted.scheduler_of(member.template), []).append(member)
    if key.group_replica is None:
        # A group at zero has no members, but its scheduler's subgang of the base gang stays.
        members = {scheduler: [] for scheduler in resolved.accepted.by_scheduler} | members
    stored = owned(resolved.metadata, live.pod_gangs).values()
    placed = any(pod_gang.status.placed_incarnation == incarnation for pod_gang in stored)
    subgangs = [
        observed.subgang(
            locations[0].gang_name, subset, members[scheduler], incarnation, placed=placed
        )
        for scheduler, subset in resolved.accepted.by_scheduler.items()
        if scheduler in members
    ]
    if recovery := _current_recovery(carriers):
        recoveries.append((recovery, [m for subgang in subgangs for m in subgang.members]))
    available = [
        template.name
        for template in resolved.groups
        if (group := groups.get(names.child(resolved.name, locations[0].replica, template.name)))
        if group.status.incarnation >= incarnation and group.available
    ]
    return Gang(locations[0], subgangs, recoveries, available, sizes, placed)


def _lacks_too_many(resolved: ResolvedSet, sizes: Mapping[str, int], live: GangObjects) -> bool:
    """Whether a base gang lacks more cliques than a gang may have."""
    members = (min(sizes[g.name], g.min_available) * len(g.clique_names) for g in resolved.groups)
    return sum(members) > len(live.cliques) + limits.MAX_GANG_CLIQUES


def _current_recovery(objects: Sequence[Object]) -> Recovery | None:
    recovery = last_recovery(objects)
    return recovery if recovery and recovery.incarnation == incarnations.highest(objects) else None


def _group_indices(
    resolved: ResolvedSet, replica: int, groups: Mapping[str, PodCliqueScalingGroup]
) -> dict[str, Indices]:
    found = ((t, groups.get(names.child(resolved.name, replica, t.name))) for t in resolved.groups)
    return {
        t.name: group_indices(resolved, g) if g else Indices.below(t.replicas) for t, g in found
    }


def _locations(
    resolved: ResolvedSet, key: GangKey, indices: Mapping[str, Indices]
) -> Iterator[Location]:
    replica = key.set_replica.number
    if replica not in resolved.indices:
        return
    if key.group_replica is None:
        yield Location(resolved, replica)
    for template in resolved.groups:
        name, wanted = names.child(resolved.name, replica, template.name), indices[template.name]
        if key.group_replica is None:
            for index in itertools.takewhile(template.min_available.__gt__, wanted):
                yield Location(resolved, replica, template, index)
        else:
            _, group, index = key.group_replica
            if group == name and index >= template.min_available and index in wanted:
                yield Location(resolved, replica, template, index)


class _ObservedGang:
    def __init__(self, live: GangObjects, owners: dict[str, ObjectMeta]) -> None:
        self._owners = owners
        self._cliques = {clique.metadata.name: clique for clique in live.cliques}
        self._pods = live.pods
        self._pods_of: dict[str, list[Pod]] = {}
        for pod in live.pods:
            if controller := pod.metadata.controller:
                self._pods_of.setdefault(controller.uid, []).append(pod)

    def cliques_at(self, location: Location) -> dict[str, PodClique]:
        owner = self._owners.get(location.group_name)
        found = (self._cliques.get(location.clique_name(t.name)) for t in location.templates)
        return owned(owner, filter(None, found)) if owner else {}

    def members(self, location: Location, least_incarnation: int) -> Iterator[GangMember]:
        cliques = self.cliques_at(location)
        incarnation = max(least_incarnation, incarnations.highest(cliques.values()))
        for template in location.templates:
            name = location.clique_name(template.name)
            if (clique := cliques.get(name)) is None:
                spec = template.spec
                yield GangMember(location, template, name, spec.replicas, spec.quorum, ())
                continue
            pods = incarnations.current(self._pods_of.get(clique.metadata.uid, ()), incarnation)
            gang = location.pod_gang_name(template)
            spec = capped_clique(location.resolved, clique).spec
            live = [p for p in pods if p.live and p.metadata.labels.get(labels.GANG) == gang]
            established = clique.status.established and clique.status.incarnation >= incarnation
            recreated = clique.status.fitted_at is not None and not established
            yield GangMember(
                location, template, name, spec.replicas, spec.quorum, live, established, recreated
            )

    def subgang(
        self,
        gang: str,
        subset: SchedulerSubset,
        members: list[GangMember],
        incarnation: int,
        *,
        placed: bool,
    ) -> SubGang:
        name = subset.gang_name(gang)
        members = [member for member in members if member.replicas]
        staying = {pod.metadata.uid for member in members for pod in member.pods}
        others = (p for p in self._pods if not (p.metadata.uid in staying or p.gated or p.finished))
        leaving = [pod for pod in others if pod.metadata.labels.get(labels.GANG) == name]
        return SubGang(name, subset, members, leaving, incarnation, placed)
