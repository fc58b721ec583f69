"""The parts of a template, each with its field path."""

from collections.abc import Iterator

from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, SetTemplate

TEMPLATE = "spec.template"
CLIQUES = f"{TEMPLATE}.cliques"
GROUPS = f"{TEMPLATE}.podCliqueScalingGroups"


def cliques(template: SetTemplate) -> Iterator[tuple[str, CliqueTemplate]]:
    return ((f"{CLIQUES}[{i}]", each) for i, each in enumerate(template.cliques))


def groups(template: SetTemplate) -> Iterator[tuple[str, GroupTemplate]]:
    return ((f"{GROUPS}[{i}]", each) for i, each in enumerate(template.pod_clique_scaling_groups))


def components(template: SetTemplate) -> list[tuple[str, CliqueTemplate | GroupTemplate]]:
    return [*cliques(template), *groups(template)]
