"""Where a clique lives in its set, and the names and startup order that follow from that."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from grove.api import labels, names
from grove.api.podclique import PodClique
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, RevisionData, StartupType
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core import incarnations
from grove.plan.core.keys import group_replica_of, set_replica_of
from grove.plan.core.layouts import Role, clique_names_of, components_of
from grove.plan.model.accepted import SchedulerSubset
from grove.plan.model.feature import Scope
from grove.plan.model.layout import recorded_layout
from grove.plan.model.resolved import ResolvedSet


@dataclass(frozen=True)
class Location:
    """Where cliques live: directly in a set replica, or in one replica of a group there."""

    resolved: ResolvedSet
    replica: int
    group: GroupTemplate | None = None
    group_replica: int = 0
    base_replicas: int | None = None
    """How many of the group's indices are in the base gang. By default its `minAvailable`."""
    members: Sequence[CliqueTemplate] | None = None
    """The group replica's members, if they are not those of the set replica's layout."""

    def __post_init__(self) -> None:
        if self.resolved.layouts is not None:
            object.__setattr__(self, "resolved", self.resolved.at(self.replica))

    @property
    def group_name(self) -> str:
        """The name of the PodCliqueScalingGroup, or empty for standalone cliques."""
        return names.child(self.resolved.name, self.replica, self.group.name) if self.group else ""

    @property
    def subject(self) -> str:
        """Names a group replica in messages."""
        return f"replica {self.group_replica} of {self.group_name}"

    @property
    def templates(self) -> list[CliqueTemplate]:
        if self.group is None:
            return self.resolved.standalone
        return list(self.members or self.resolved.layout.cliques_of(self.group))

    def with_members_in(self, revision: RevisionData) -> "Location":
        """A group replica has the members of the revision that it was built from."""
        if self.group is None or not self.resolved.has_other_layouts:
            return self
        own = components_of(revision.template).get(Role.of(self.group), self.group)
        if clique_names_of(own) == self.group.clique_names:
            return replace(self, members=None)
        cliques = [*revision.template.cliques, *self.resolved.layout.cliques_of(self.group)]
        by_name = {clique.name: clique for clique in cliques}
        return replace(self, members=[by_name[name] for name in clique_names_of(own)])

    def as_found(self, cliques: Iterable[PodClique]) -> "Location":
        """With the members of the group replica that `cliques` form, or are being changed into."""
        if self.group is None or not self.resolved.has_other_layouts:
            return self
        for clique in sorted(cliques, key=lambda c: (-incarnations.of(c), c.metadata.name)):
            name = clique.metadata.name.removeprefix(self.clique_name(""))
            hash_ = clique.metadata.labels.get(labels.TEMPLATE_HASH)
            for revision in self.resolved.history:
                group = revision.template.groups_by_member().get(name)
                is_here = group is not None and group.name == self.group.name
                if is_here and revision.pod_template_hashes[name] == hash_:
                    return self.with_members_in(revision)
        return self

    @property
    def first_scaled(self) -> int:
        """The lowest index of the group that is a gang of its own."""
        return self.base_replicas or (self.group.min_available if self.group else 0)

    @property
    def scaled(self) -> bool:
        """Whether the cliques here form a gang of their own."""
        return self.group is not None and self.group_replica >= self.first_scaled

    @property
    def stands_in_for_base(self) -> bool:
        """Whether this is a scaled gang of a group that may start with none in the base gang.

        Extra replicas replace those of the base gang, and replicas with claims keep their indices.
        """
        if self.group is None or not self.scaled:
            return False
        resolved = self.resolved
        return resolved.may_surge(self.group) or self.group.name in resolved.groups_with_claims

    @property
    def base_gang_name(self) -> str:
        return self._as_adopted(names.replica(self.resolved.name, self.replica))

    @property
    def gang_name(self) -> str:
        if self.group is None or not self.scaled:
            return self.base_gang_name
        name = names.scaled_gang(self.group_name, self.group_replica, self.first_scaled)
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
    if not (replica and template):
        return None
    return Location(resolved, replica.number, template, index, base_replicas(resolved, group))


def base_replicas(resolved: ResolvedSet, group: PodCliqueScalingGroup) -> int | None:
    """How many indices a group has in the base gang, which is its `minAvailable` at first.

    Gangs are made of running pods, so the group records the number when that minimum changes.
    """
    if recorded := labels.parse_index(group.metadata.annotations.get(labels.BASE_REPLICAS)):
        return recorded
    if resolved.has_other_layouts and (replica := set_replica_of(group)):
        name = replica.template_name(group.metadata.name)
        for revision in resolved.history:
            if revision.layout_hash == recorded_layout(group):
                groups = revision.template.pod_clique_scaling_groups
                return next((own.min_available for own in groups if own.name == name), None)
    return None


def location_of(resolved: ResolvedSet, clique: PodClique) -> Location | None:
    replica, member = set_replica_of(clique), group_replica_of(clique)
    if replica is None or member is None:
        return replica and Location(resolved, replica.number)
    group = resolved.group_named(replica.number, member.parent)
    return Location(resolved, replica.number, group, member.number) if group else None


def component_of(resolved: ResolvedSet, clique: PodClique) -> CliqueTemplate | GroupTemplate | None:
    """A member's group, or a standalone clique's own template."""
    location = location_of(resolved, clique)
    return (location.group or resolved.template_of(clique)) if location else None


def scope_of(resolved: ResolvedSet, clique: PodClique) -> Scope | None:
    location, template = location_of(resolved, clique), resolved.template_of(clique)
    return location.scope(template) if location and template else None


def parents_of(location: Location, template: CliqueTemplate) -> list[str]:
    """The names of the PodCliques to start after, and of components outside the clique's gang."""
    resolved, parents = location.resolved, parent_templates(location.resolved, template)
    own = [name for parent in parents for name in cliques_of(location, parent)]
    outside = outside_parents(location, template)
    return [*own, *(names.child(resolved.name, location.replica, c.name) for c in outside)]


def outside_parents(
    location: Location, template: CliqueTemplate
) -> list[CliqueTemplate | GroupTemplate]:
    """The other components that a member in a scaled gang starts after.

    Usually there are none, since the base gang's instances wait for them. But a group may lack
    those. A component that waits for the group in turn is left out, or neither would start.
    """
    if not (location.group and location.stands_in_for_base):
        return []
    resolved, own = location.resolved, {member.name for member in location.templates}
    parents = (name for name in parent_templates(resolved, template) if name not in own)
    found = {name: _component_with(resolved, name) for name in parents}
    distinct = {Role.of(c): c for c in found.values() if c and c is not location.group}
    return [c for c in distinct.values() if not _starts_after(resolved, c, location.group)]


def _component_with(resolved: ResolvedSet, clique: str) -> CliqueTemplate | GroupTemplate | None:
    return resolved.group_of.get(clique) or resolved.cliques.get(clique)


def _starts_after(
    resolved: ResolvedSet, component: CliqueTemplate | GroupTemplate, group: GroupTemplate
) -> bool:
    pending, seen = [component], {Role.of(component)}
    while pending:
        for clique in resolved.layout.cliques_of(pending.pop()):
            for name in parent_templates(resolved, clique):
                if (parent := _component_with(resolved, name)) and Role.of(parent) not in seen:
                    seen.add(Role.of(parent))
                    pending.append(parent)
    return Role.of(group) in seen


def group_with(location: Location, template: str) -> GroupTemplate | None:
    """The group of a clique template, as seen from a location. Its own members come first."""
    is_own = location.group is not None and any(t.name == template for t in location.templates)
    return location.group if is_own else location.resolved.group_of.get(template)


def cliques_of(location: Location, template: str) -> list[str]:
    """The PodCliques of a template that are in the same gang as `location`."""
    resolved, group = location.resolved, group_with(location, template)
    if location.scaled:
        locations = [location] if group is location.group else []
    elif group is None:
        locations = [Location(resolved, location.replica)] if template in resolved.cliques else []
    else:
        indices = range(location.first_scaled if group is location.group else group.min_available)
        locations = [Location(resolved, location.replica, group, index) for index in indices]
    return [found.clique_name(template) for found in locations]


def parent_templates(resolved: ResolvedSet, template: CliqueTemplate) -> list[str]:
    """A clique that the replica's layout no longer has keeps the order of the last that had it."""
    match resolved.template.clique_startup_type:
        case StartupType.ANY_ORDER:
            return []
        case StartupType.IN_ORDER:
            revisions = resolved.layout.revision, *resolved.earlier
            orders = ([clique.name for clique in r.template.cliques] for r in revisions)
            order = next((names for names in orders if template.name in names), [template.name])
            return order[: order.index(template.name)][-1:]
        case StartupType.EXPLICIT:
            return template.spec.starts_after
