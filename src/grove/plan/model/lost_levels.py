"""The levels that a set requires, and that its binding has lost.

No scheduler can keep such a constraint, so the new pods that it covers stay gated. For the same
reason, nothing deletes their predecessors."""

from collections.abc import Collection, Iterable

from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, SetTemplate
from grove.plan.core import fields
from grove.plan.core.fields import TemplateLevel
from grove.plan.model.environment import Environment
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.topology import binding_of


def required_levels(parts: Iterable[TemplateLevel | None]) -> set[str]:
    constraints = filter(None, (part.topology_constraint for part in parts if part))
    return set(filter(None, (constraint.domains.required for constraint in constraints)))


def required_anywhere(template: SetTemplate) -> set[str]:
    return required_levels(part for _, part in fields.levels(template))


def lost_levels(template: SetTemplate, environment: Environment) -> frozenset[str]:
    """While topology is turned off, no constraint is in effect, and so none is lost."""
    if not environment.topology.enabled or (name := binding_of(template)) is None:
        return frozenset()
    binding, cluster_info = environment.bindings.get(name), environment.cluster_info
    if binding is None and cluster_info.offline and not cluster_info.has_every_binding:
        return frozenset()  # It may only be unknown.
    required = required_anywhere(template)
    return frozenset(level for level in required if not (binding and binding.key_of(level)))


def lacks_level(resolved: ResolvedSet, component: CliqueTemplate | GroupTemplate) -> bool:
    """Whether a new unit of a component would stay gated."""
    if not resolved.lost_levels:
        return False
    parts = resolved.template, component, *resolved.layout.cliques_of(component)
    return not resolved.lost_levels.isdisjoint(required_levels(parts))


def describe_levels(template: SetTemplate, levels: Collection[str]) -> str:
    return f"level {', '.join(sorted(levels))} of ClusterTopologyBinding {binding_of(template)}"
