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
    """Yields each constraint with its path: the set's, the groups', then the cliques'."""
    for path, part in fields.levels(template):
        if part.topology_constraint is not None:
            yield f"{path}.topologyConstraint", part.topology_constraint


def named_binding(template: SetTemplate) -> str | None:
    return next(filter(None, (c.topology_name for _, c in constraints_of(template))), None)


def binding_of(template: SetTemplate) -> str | None:
    """The name of the set's ClusterTopologyBinding, or None if the set has no constraints."""
    constrained = next(constraints_of(template), None)
    return (named_binding(template) or DEFAULT_BINDING) if constrained else None


def domains_of(template: SetTemplate) -> list[str]:
    packs = (constraint.domains for _, constraint in constraints_of(template))
    return sorted({name for pack in packs for name in (pack.required, pack.preferred) if name})


def lost_domains(template: SetTemplate, binding: BindingSpec) -> list[str]:
    return [domain for domain in domains_of(template) if binding.key_of(domain) is None]


class PackKeys(NamedTuple):
    """The node labels on which pods must, and should, agree."""

    required: str | None = None
    preferred: str | None = None

    def fields(self) -> Manifest:
        """The constraint in the form that a PodGang has."""
        pack = {name: key for name, key in self._asdict().items() if key}
        return {"topologyConstraint": {"packConstraint": pack}} if pack else {}


@dataclass(frozen=True)
class Packing:
    """A set's constraints as node labels. A domain that the binding lacks is left out."""

    binding: str = ""
    """The binding's name. Without a binding, every field is empty."""
    domains: Mapping[str, str] = field(default_factory=dict)
    """The name of each level by its node label, broadest first."""
    of_set: PackKeys = field(default_factory=PackKeys)
    of_groups: Mapping[str, PackKeys] = field(default_factory=dict)
    """The keys of each group that has a constraint, by template name."""
    spec: BindingSpec | None = None

    def of_group(self, location: Location) -> PackKeys:
        return self.of_groups.get(location.group.name, PackKeys()) if location.group else PackKeys()

    def of_clique(self, member: GangMember) -> PackKeys:
        return _keys(self.spec, member.template.topology_constraint) if self.spec else PackKeys()

    def of_gang(self, location: Location) -> PackKeys:
        """A gang's keys. A scaled gang has its group's, and its set's where the group has none."""
        own = self.of_group(location) if location.scaled else PackKeys()
        required = own.required or self.of_set.required
        keys = PackKeys(required, own.preferred or self.of_set.preferred)
        return _without_broad_preference(keys, list(self.domains))

    def group_replicas(self, members: Iterable[GangMember]) -> dict[str, list[GangMember]]:
        """The members of each group replica that is in a base gang and has a constraint."""
        replicas: dict[str, list[GangMember]] = {}
        for member in members:
            location = member.location
            if location.group and not location.scaled and location.group.name in self.of_groups:
                name = f"{location.group_name}-{location.group_replica}"
                replicas.setdefault(name, []).append(member)
        return replicas


def packing_of(template: SetTemplate, bindings: Mapping[str, BindingSpec]) -> Packing:
    name = binding_of(template) if bindings else None
    if name is None or (binding := bindings.get(name)) is None:
        return Packing()
    domains = {level.key: level.domain for level in binding.levels}
    constrained = (g for g in template.pod_clique_scaling_groups if g.topology_constraint)
    groups = {group.name: _keys(binding, group.topology_constraint) for group in constrained}
    return Packing(name, domains, _keys(binding, template.topology_constraint), groups, binding)


def _keys(binding: BindingSpec, constraint: TopologyConstraint | None) -> PackKeys:
    if constraint is None:
        return PackKeys()
    pack = constraint.domains
    found = PackKeys(binding.key_of(pack.required), binding.key_of(pack.preferred))
    return _without_broad_preference(found, [level.key for level in binding.levels])


def _without_broad_preference(keys: PackKeys, levels: Sequence[str]) -> PackKeys:
    """A preference broader than the requirement adds nothing, and KAI would never place it."""
    required, preferred = keys
    broader = required and preferred and levels.index(preferred) < levels.index(required)
    return PackKeys(required) if broader else keys
