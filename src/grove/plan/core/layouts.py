"""A template's layout: its components, their members and minimums, and the startup order.

A set replica has one layout at a time, whichever templates its pods are from."""

from typing import NamedTuple

from grove.api.podcliqueset import (
    CliqueTemplate,
    GroupTemplate,
    RevisionData,
    SetTemplate,
    StartupType,
)
from grove.plan.core import fields


class Role(NamedTuple):
    """Names a component. A group and a standalone clique may have the same name."""

    is_group: bool
    name: str

    @classmethod
    def of(cls, component: CliqueTemplate | GroupTemplate) -> "Role":
        return cls(isinstance(component, GroupTemplate), component.name)

    def __str__(self) -> str:
        return f"{'group' if self.is_group else 'clique'}/{self.name}"


def components_of(template: SetTemplate) -> dict[Role, CliqueTemplate | GroupTemplate]:
    """The standalone cliques, and then the groups."""
    return {Role.of(component): component for _, component in fields.top_level(template)}


def layout_of(template: SetTemplate) -> list[object]:
    """The layout in a form that can be compared and serialised."""
    components = sorted(
        [*role, component.sizes.min_available, clique_names_of(component)]
        for role, component in components_of(template).items()
    )
    order: list[object] = []
    if template.clique_startup_type is StartupType.IN_ORDER:
        order += (clique.name for clique in template.cliques)
    elif template.clique_startup_type is StartupType.EXPLICIT:
        order += sorted([c.name, *sorted(c.spec.starts_after)] for c in template.cliques)
    return [components, order]


def clique_names_of(component: CliqueTemplate | GroupTemplate) -> list[str]:
    return component.clique_names if isinstance(component, GroupTemplate) else [component.name]


def unit_version(
    revision: RevisionData, component: CliqueTemplate | GroupTemplate
) -> tuple[str, ...] | None:
    """The pod template hashes of a component's units. None if the revision lacks the component."""
    own = components_of(revision.template).get(Role.of(component))
    return tuple(revision.pod_template_hashes[c] for c in clique_names_of(own)) if own else None
