"""Field errors, and iterators over the parts of a template with their field paths."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from grove.api.autoscaling import AutoScaling
from grove.api.podclique import RetentionPolicy
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, SetTemplate

TEMPLATE = "spec.template"
CLIQUES = f"{TEMPLATE}.cliques"
GROUPS = f"{TEMPLATE}.podCliqueScalingGroups"

Component = CliqueTemplate | GroupTemplate
TemplateLevel = SetTemplate | GroupTemplate | CliqueTemplate


class FieldError(NamedTuple):
    """Something wrong with a field, and where possible what to do about it."""

    path: str
    message: str
    fatal: bool = True
    """False for a warning."""
    external: bool = False
    """The cause is the state of the cluster, which may change while the set stays the same."""

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


def unchecked(path: str, question: str) -> FieldError:
    """Returns a warning that a rule was skipped, because it needs a cluster."""
    message = f"not checked without a cluster: {question}"
    return FieldError(path, message, fatal=False, external=True)


def unchanged(path: str, old: object, new: object) -> Iterator[FieldError]:
    """Refuses a change to an immutable field."""
    if old != new:
        advice = "restore it, or create a new set"
        yield FieldError(path, f"cannot be changed from {shown(old)} to {shown(new)}; {advice}")


def repeats(entries: Iterable[tuple[str, str]]) -> Iterator[FieldError]:
    """Refuses duplicate values. `entries` are pairs of a path and a value."""
    seen = set()
    for path, value in entries:
        if value in seen:
            yield FieldError(path, f"{value!r} is listed twice; remove one")
        seen.add(value)


def shown(value: object) -> str:
    return f"[{', '.join(value)}]" if isinstance(value, list) else str(value)


def cliques(template: SetTemplate) -> Iterator[tuple[str, CliqueTemplate]]:
    return ((f"{CLIQUES}[{i}]", clique) for i, clique in enumerate(template.cliques))


def groups(template: SetTemplate) -> Iterator[tuple[str, GroupTemplate]]:
    return ((f"{GROUPS}[{i}]", g) for i, g in enumerate(template.pod_clique_scaling_groups))


def components(template: SetTemplate) -> list[tuple[str, CliqueTemplate | GroupTemplate]]:
    return [*cliques(template), *groups(template)]


def top_level(template: SetTemplate) -> list[tuple[str, Component]]:
    """The standalone cliques, then the groups."""
    members = template.groups_by_member()
    standalone = (entry for entry in cliques(template) if entry[1].name not in members)
    return [*standalone, *groups(template)]


def scaling_of(component: Component) -> AutoScaling | None:
    if isinstance(component, GroupTemplate):
        return component.scale_config
    return component.spec.auto_scaling_config


def levels(template: SetTemplate) -> list[tuple[str, TemplateLevel]]:
    """The set's template, then its groups, then its cliques."""
    return [(TEMPLATE, template), *groups(template), *cliques(template)]


def counterparts(
    old: SetTemplate, new: SetTemplate
) -> Iterator[tuple[str, TemplateLevel, TemplateLevel]]:
    """Pairs the levels of two templates by name. The path is the one in `new`."""
    yield TEMPLATE, old, new
    before = {(type(component), component.name): component for _, component in components(old)}
    for path, component in components(new):
        if match := before.get((type(component), component.name)):
            yield path, match, component


def added(old: SetTemplate | None, new: SetTemplate) -> set[str]:
    """The paths of the levels of `new` that have no counterpart in `old`."""
    kept = {path for path, _, _ in counterparts(old, new)} if old else set()
    return {path for path, _ in levels(new)} - kept


class Place(NamedTuple):
    """The names that a clique's PodCliques are named after."""

    group: str | None
    clique: str


def places(template: SetTemplate) -> set[Place]:
    return {place for _, place in cliques_by_place(template)}


def cliques_by_place(template: SetTemplate) -> list[tuple[str, Place]]:
    group_of = {member: group.name for member, group in template.groups_by_member().items()}
    return [(path, Place(group_of.get(c.name), c.name)) for path, c in cliques(template)]


def templates_by_place(template: SetTemplate) -> dict[Place, CliqueTemplate]:
    found = zip(cliques_by_place(template), template.cliques, strict=True)
    return {place: clique for (_, place), clique in found}


def retention_policies(template: SetTemplate) -> dict[Place, RetentionPolicy]:
    return {
        place: clique.spec.persistent_volume_claim_retention_policy or RetentionPolicy()
        for place, clique in templates_by_place(template).items()
    }


def added_or_moved(old: SetTemplate | None, new: SetTemplate) -> set[str]:
    """Like `added`, with the cliques that join or leave a group, and so get new PodCliques."""
    before = places(old) if old else set()
    return added(old, new) | {path for path, place in cliques_by_place(new) if place not in before}
