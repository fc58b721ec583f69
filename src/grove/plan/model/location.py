"""Where a clique lives in its set, and the names and startup order that follow from that."""

from dataclasses import dataclass, replace

from grove.api import labels, names
from grove.api.podclique import PodClique
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, StartupType
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core.keys import group_replica_of, set_replica_of
from grove.plan.model.accepted import SchedulerSubset
from grove.plan.model.feature import Scope
from grove.plan.model.resolved import ResolvedSet


@dataclass(frozen=True)
class Location:
    """Where cliques live: directly in a set replica, or in one replica of a group there."""

    resolved: ResolvedSet
    replica: int
    group: GroupTemplate | None = None
    group_replica: int = 0

    @property
    def group_name(self) -> str:
        """The name of the PodCliqueScalingGroup, or empty for standalone cliques."""
        return names.child(self.resolved.name, self.replica, self.group.name) if self.group else ""

    @property
    def templates(self) -> list[CliqueTemplate]:
        if self.group is None:
            return self.resolved.standalone
        return [self.resolved.cliques[name] for name in self.group.clique_names]

    @property
    def scaled(self) -> bool:
        """Whether the cliques here form a gang of their own."""
        return self.group is not None and self.group_replica >= self.group.min_available

    @property
    def base_gang_name(self) -> str:
        return self._as_adopted(names.replica(self.resolved.name, self.replica))

    @property
    def gang_name(self) -> str:
        if self.group is None or not self.scaled:
            return self.base_gang_name
        name = names.scaled_gang(self.group_name, self.group_replica, self.group.min_available)
        return self._as_adopted(name)

    def _as_adopted(self, gang_name: str) -> str:
        return self.resolved.revision.gang_names.get(gang_name, gang_name)

    def pod_gang_name(self, template: CliqueTemplate) -> str:
        """The name of the PodGang that holds a clique: the gang's for the clique's scheduler."""
        return self._subset(template).gang_name(self.gang_name)

    def base_pod_gang_name(self, template: CliqueTemplate) -> str:
        return self._subset(template).gang_name(self.base_gang_name)

    def _subset(self, template: CliqueTemplate) -> SchedulerSubset:
        accepted = self.resolved.accepted
        return accepted.by_scheduler[accepted.scheduler_of(template)]

    @property
    def group_labels(self) -> dict[str, str]:
        return {labels.GROUP: self.group_name, labels.GROUP_REPLICA: str(self.group_replica)}

    def scope(self, clique: CliqueTemplate | None = None) -> Scope:
        group_replica = self.group_replica if self.group else None
        replica = self.resolved.scope.at(self.replica)
        return replace(replica, group=self.group, group_replica=group_replica, clique=clique)

    def clique_name(self, template_name: str) -> str:
        if self.group is None:
            return names.child(self.resolved.name, self.replica, template_name)
        return names.child(self.group_name, self.group_replica, template_name)


def location_in(resolved: ResolvedSet, group: PodCliqueScalingGroup, index: int) -> Location | None:
    """The location of one replica of a live group, or None if the set has no such group."""
    replica = set_replica_of(group)
    template = replica and resolved.group_named(replica.number, group.metadata.name)
    return Location(resolved, replica.number, template, index) if replica and template else None


def location_of(resolved: ResolvedSet, clique: PodClique) -> Location | None:
    replica, member = set_replica_of(clique), group_replica_of(clique)
    if replica is None or member is None:
        return replica and Location(resolved, replica.number)
    group = resolved.group_named(replica.number, member.parent)
    return Location(resolved, replica.number, group, member.number) if group else None


def scope_of(resolved: ResolvedSet, clique: PodClique) -> Scope | None:
    location, template = location_of(resolved, clique), resolved.template_of(clique)
    return location.scope(template) if location and template else None


def parents_of(location: Location, template: CliqueTemplate) -> list[str]:
    """The names of the PodCliques to start after. They are always in the clique's own gang."""
    parents = parent_templates(location.resolved, template)
    return [name for parent in parents for name in cliques_of(location, parent)]


def cliques_of(location: Location, template: str) -> list[str]:
    """The PodCliques of a template that are in the same gang as `location`."""
    resolved, group = location.resolved, location.resolved.group_of.get(template)
    if location.scaled:
        locations = [location] if group is location.group else []
    elif group is None:
        locations = [Location(resolved, location.replica)]
    else:
        indices = range(group.min_available)
        locations = [Location(resolved, location.replica, group, index) for index in indices]
    return [found.clique_name(template) for found in locations]


def parent_templates(resolved: ResolvedSet, template: CliqueTemplate) -> list[str]:
    match resolved.template.clique_startup_type:
        case StartupType.ANY_ORDER:
            return []
        case StartupType.IN_ORDER:
            order = list(resolved.cliques)
            return order[: order.index(template.name)][-1:]
        case StartupType.EXPLICIT:
            return template.spec.starts_after
