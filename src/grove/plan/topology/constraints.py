"""A template's topology constraints, and the binding that they refer to."""

from collections.abc import Iterator

from grove.api.podcliqueset import SetTemplate
from grove.api.topology import DEFAULT_BINDING, BindingSpec, TopologyConstraint
from grove.plan import paths


def constraints_of(template: SetTemplate) -> Iterator[tuple[str, TopologyConstraint]]:
    """With their paths: the set's, its groups', then its cliques'."""
    for path, part in paths.levels(template):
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
