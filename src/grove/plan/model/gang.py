"""The observed state of a gang, of each scheduler's part of it, and of its cliques."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from grove.api.core import Pod
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate
from grove.plan.core.grouping import grouped
from grove.plan.core.incarnations import Recovery
from grove.plan.core.keys import controlling_clique
from grove.plan.model.accepted import SchedulerSubset
from grove.plan.model.location import (
    Location,
    cliques_of,
    group_with,
    outside_parents,
    parent_templates,
)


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
    was_available: bool = False
    """The clique has had its quorum ready since it was last at zero or recreated."""
    surplus: Sequence[Pod] = ()
    """While any pod is gated, those that the clique has too many, and is about to delete."""

    @property
    def has_served(self) -> bool:
        return self.was_available or self.ready_pods >= self.quorum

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
    incarnation: int
    """Rises when the whole gang is recreated."""
    placed: bool
    """The same as `Gang.placed`, for backends."""

    @property
    def pods(self) -> Iterator[Pod]:
        return (pod for member in self.members for pod in member.pods)

    @property
    def scheduled(self) -> bool:
        return all(member.bound_pods >= member.quorum for member in self.members)

    @cached_property
    def units(self) -> dict[str, list[GangMember]]:
        """The members of each group replica, and each standalone clique, by a name without dots."""
        units: dict[str, list[GangMember]] = {}
        for member in self.members:
            group, index = member.location.group, member.location.group_replica
            name = f"{group.name}-{index}" if group else member.template.name
            units.setdefault(name, []).append(member)
        return units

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
    available_cliques: Collection[str] = ()
    """The same for standalone cliques, if the gang is a scaled one that starts after them."""
    group_sizes: Mapping[str, int] = field(default_factory=dict)
    """Each group's number of replicas, by template name."""
    placed: bool = False
    """The gang has been scheduled since it was last created, recreated or at zero."""

    @property
    def is_empty(self) -> bool:
        """Whether everything is at zero. A base gang may lack members while scaled gangs run."""
        return not (self.members or any(self.group_sizes.values()))

    @property
    def is_first_placement(self) -> bool:
        return not (self.placed or any(subgang.holds_nodes for subgang in self.subgangs))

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
        if (key := (member.location.group_name, member.template.name)) not in self._parents_ready:
            self._parents_ready[key] = self._are_parents_ready(member)
        return self._parents_ready[key]

    @cached_property
    def _parents_ready(self) -> dict[tuple[str, str], bool]:
        """A cache by template, since a template's cliques in one gang have the same parents."""
        return {}

    def _are_parents_ready(self, member: GangMember) -> bool:
        for parent in outside_parents(member.location, member.template):
            is_group = isinstance(parent, GroupTemplate)
            if parent.name not in (self.available_groups if is_group else self.available_cliques):
                return False
        resolved = self.location.resolved
        pending, seen = list(parent_templates(resolved, member.template)), set[str]()
        while pending:
            template = pending.pop()
            group, known = group_with(member.location, template), resolved.cliques.get(template)
            wanted = cliques_of(member.location, template)
            parents = [self.members[name] for name in wanted if name in self.members]
            size = self.group_sizes.get(group.name, 0) if group else 0
            # A scale-in may have left the group's minimum to replicas outside the base gang.
            needed = min(size, len(wanted)) if known and known.spec.replicas else 0
            if known and wanted and not (parents or needed) and template not in seen:
                seen.add(template)
                pending += parent_templates(resolved, known)
            other_group = group is not member.location.group
            if group and other_group and group.name in self.available_groups:
                continue
            if any(parent.ready_pods < parent.quorum for parent in parents):
                return False
            if other_group and len(parents) < needed:
                return False
        return True


def by_location(members: Iterable[GangMember]) -> list[list[GangMember]]:
    """Groups the standalone cliques together, and the members of each group replica."""
    locations = grouped(members, lambda m: (m.location.group_name, m.location.group_replica))
    return list(locations.values())
