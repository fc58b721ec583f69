"""The parts of a template, each with its field path."""

from collections.abc import Iterator

from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, SetTemplate

TEMPLATE = "spec.template"
CLIQUES = f"{TEMPLATE}.cliques"
GROUPS = f"{TEMPLATE}.podCliqueScalingGroups"

Level = SetTemplate | GroupTemplate | CliqueTemplate


def cliques(template: SetTemplate) -> Iterator[tuple[str, CliqueTemplate]]:
    return ((f"{CLIQUES}[{i}]", each) for i, each in enumerate(template.cliques))


def groups(template: SetTemplate) -> Iterator[tuple[str, GroupTemplate]]:
    return ((f"{GROUPS}[{i}]", each) for i, each in enumerate(template.pod_clique_scaling_groups))


def components(template: SetTemplate) -> list[tuple[str, CliqueTemplate | GroupTemplate]]:
    return [*cliques(template), *groups(template)]


def levels(template: SetTemplate) -> list[tuple[str, Level]]:
    """From the outside in."""
    return [(TEMPLATE, template), *groups(template), *cliques(template)]


def counterparts(old: SetTemplate, new: SetTemplate) -> Iterator[tuple[str, Level, Level]]:
    """Each level that both have, with its path in `new`. Components are matched by name."""
    yield TEMPLATE, old, new
    before = {(type(each), each.name): each for _, each in components(old)}
    for path, each in components(new):
        if match := before.get((type(each), each.name)):
            yield path, match, each
