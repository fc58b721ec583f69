"""A set's topology constraints: their binding, their node labels, and how they nest in a gang."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from grove.api.base import Manifest
from grove.api.podcliqueset import SetTemplate
from grove.api.topology import DEFAULT_BINDING, BindingSpec, TopologyConstraint
from grove.plan.core import fields
from grove.plan.model.gang import GangMember
from grove.plan.model.location import Location


def constraints_of(template: SetTemplate) -> Iterator[tuple[str, TopologyConstraint]]:
    """With their paths: the set's, its groups', then its cliques'."""
    for path, part in fields.levels(template):
        if part.topology_constraint is not None:
            yield f"{path}.topologyConstraint", part.topology_constraint


def named_binding(template: SetTemplate) -> str | None:
    return next(filter(None, (each.topology_name for _, each in constraints_of(template))), None)


def binding_of(template: SetTemplate) -> str | None:
    """None if it has no constraints."""
    constrained = next(constraints_of(template), None)
    return (named_binding(template) or DEFAULT_BINDING) if constrained else None


def domains_of(template: SetTemplate) -> list[str]:
    packs = (each.domains for _, each in constraints_of(template))
    return sorted({name for pack in packs for name in (pack.required, pack.preferred) if name})


def lost_domains(template: SetTemplate, binding: BindingSpec) -> list[str]:
    return [domain for domain in domains_of(template) if binding.key_of(domain) is None]


class Keys(NamedTuple):
    """The node labels on which pods must, and should, agree."""

    required: str | None = None
    preferred: str | None = None

    def fields(self) -> Manifest:
        """As a part of a PodGang has them."""
        pack = {name: key for name, key in self._asdict().items() if key}
        return {"topologyConstraint": {"packConstraint": pack}} if pack else {}


@dataclass(frozen=True)
class Packing:
    """A domain that the binding lacks is left out. Without a binding, all of it is empty."""

    binding: str = ""
    domains: Mapping[str, str] = field(default_factory=dict)
    """The name of each level by its node label, broadest first."""
    of_set: Keys = field(default_factory=Keys)
    of_groups: Mapping[str, Keys] = field(default_factory=dict)
    """By template, for those that have a constraint."""
    of_cliques: Mapping[str, Keys] = field(default_factory=dict)

    def of_group(self, location: Location) -> Keys:
        return self.of_groups.get(location.group.name, Keys()) if location.group else Keys()

    def of_clique(self, member: GangMember) -> Keys:
        return self.of_cliques.get(member.template.name, Keys())

    def of_gang(self, location: Location) -> Keys:
        """A scaled gang is one group replica, and takes from its set what the group leaves out."""
        own = self.of_group(location) if location.scaled else Keys()
        keys = Keys(own.required or self.of_set.required, own.preferred or self.of_set.preferred)
        return _without_broad_preference(keys, list(self.domains))

    def group_replicas(self, members: Iterable[GangMember]) -> dict[str, list[GangMember]]:
        """By name, those within a base gang whose group has a constraint."""
        replicas: dict[str, list[GangMember]] = {}
        for member in members:
            location = member.location
            if location.group and not location.scaled and location.group.name in self.of_groups:
                replicas.setdefault(f"{location.group_name}-{location.group_replica}", []).append(
                    member
                )
        return replicas


def packing_of(template: SetTemplate, bindings: Mapping[str, BindingSpec]) -> Packing:
    name = binding_of(template) if bindings else None
    if name is None or (binding := bindings.get(name)) is None:
        return Packing()
    domains = {level.key: level.domain for level in binding.levels}

    def keys(constraint: TopologyConstraint | None) -> Keys:
        if constraint is None:
            return Keys()
        pack = constraint.domains
        found = Keys(binding.key_of(pack.required), binding.key_of(pack.preferred))
        return _without_broad_preference(found, list(domains))

    groups, cliques = (
        {each.name: keys(each.topology_constraint) for each in parts if each.topology_constraint}
        for parts in (template.pod_clique_scaling_groups, template.cliques)
    )
    return Packing(name, domains, keys(template.topology_constraint), groups, cliques)


def _without_broad_preference(keys: Keys, levels: Sequence[str]) -> Keys:
    """It adds nothing, and KAI would never place the gang."""
    required, preferred = keys
    broader = required and preferred and levels.index(preferred) < levels.index(required)
    return Keys(required) if broader else keys
