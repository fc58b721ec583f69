"""Where a clique lives in its set, and the names and startup order that follow from that."""

from dataclasses import dataclass, replace

from grove.api import labels, names
from grove.api.podclique import PodClique
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, StartupType
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core.keys import group_replica_of, set_replica_of
from grove.plan.model.accepted import Share
from grove.plan.model.resolved import Blueprint
from grove.plan.model.scope import Site


@dataclass(frozen=True)
class Place:
    """Where cliques live: directly in a set replica, or in one replica of a group there."""

    blueprint: Blueprint
    replica: int
    group: GroupTemplate | None = None
    group_replica: int = 0

    @property
    def group_name(self) -> str:
        """The PodCliqueScalingGroup, or empty."""
        return names.child(self.blueprint.name, self.replica, self.group.name) if self.group else ""

    @property
    def templates(self) -> list[CliqueTemplate]:
        if self.group is None:
            return self.blueprint.standalone
        return [self.blueprint.cliques[name] for name in self.group.clique_names]

    @property
    def scaled(self) -> bool:
        """Whether the cliques here form a gang of their own."""
        return self.group is not None and self.group_replica >= self.group.min_available

    @property
    def base_gang(self) -> str:
        return self._as_adopted(names.replica(self.blueprint.name, self.replica))

    @property
    def gang(self) -> str:
        if self.group is None or not self.scaled:
            return self.base_gang
        name = names.scaled_gang(self.group_name, self.group_replica, self.group.min_available)
        return self._as_adopted(name)

    def _as_adopted(self, gang: str) -> str:
        return self.blueprint.revision.gang_names.get(gang, gang)

    def gang_of(self, template: CliqueTemplate) -> str:
        """The PodGang: the part of `gang` that the clique's scheduler has."""
        return self._share(template).gang_name(self.gang)

    def base_gang_of(self, template: CliqueTemplate) -> str:
        return self._share(template).gang_name(self.base_gang)

    def _share(self, template: CliqueTemplate) -> Share:
        intent = self.blueprint.intent
        return intent.shares[intent.scheduler_of(template)]

    @property
    def group_labels(self) -> dict[str, str]:
        return {labels.GROUP: self.group_name, labels.GROUP_REPLICA: str(self.group_replica)}

    def site(self, clique: CliqueTemplate | None = None) -> Site:
        group_replica = self.group_replica if self.group else None
        whole = self.blueprint.site
        return replace(
            whole,
            replica=self.replica,
            group=self.group,
            group_replica=group_replica,
            clique=clique,
        )

    def clique_name(self, template_name: str) -> str:
        if self.group is None:
            return names.child(self.blueprint.name, self.replica, template_name)
        return names.child(self.group_name, self.group_replica, template_name)


def place_in(blueprint: Blueprint, group: PodCliqueScalingGroup, index: int) -> Place | None:
    """One replica of a live group, or None if the set has no such group."""
    replica = set_replica_of(group)
    template = replica and blueprint.group_named(replica.number, group.metadata.name)
    return Place(blueprint, replica.number, template, index) if replica and template else None


def place_of(blueprint: Blueprint, clique: PodClique) -> Place | None:
    home, member = set_replica_of(clique), group_replica_of(clique)
    if home is None or member is None:
        return home and Place(blueprint, home.number)
    group = blueprint.group_named(home.number, member.parent)
    return Place(blueprint, home.number, group, member.number) if group else None


def site_of(blueprint: Blueprint, clique: PodClique) -> Site | None:
    place, template = place_of(blueprint, clique), blueprint.template_of(clique)
    return place.site(template) if place and template else None


def parents_of(place: Place, template: CliqueTemplate) -> list[str]:
    """The PodCliques to start after. They are always in the clique's own gang."""
    return [
        name
        for each in parent_templates(place.blueprint, template)
        for name in cliques_of(place, each)
    ]


def cliques_of(place: Place, template: str) -> list[str]:
    """The PodCliques of a template that are in the same gang as `place`."""
    blueprint, group = place.blueprint, place.blueprint.group_of.get(template)
    if place.scaled:
        places = [place] if group is place.group else []
    elif group is None:
        places = [Place(blueprint, place.replica)]
    else:
        places = [Place(blueprint, place.replica, group, j) for j in range(group.min_available)]
    return [each.clique_name(template) for each in places]


def parent_templates(blueprint: Blueprint, template: CliqueTemplate) -> list[str]:
    match blueprint.template.clique_startup_type:
        case StartupType.ANY_ORDER:
            return []
        case StartupType.IN_ORDER:
            order = list(blueprint.cliques)
            return order[: order.index(template.name)][-1:]
        case StartupType.EXPLICIT:
            return template.spec.starts_after
