"""The order in which cliques start."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from grove.api.podcliqueset import SetTemplate, StartupType
from grove.plan import paths
from grove.plan.problems import Problem


def check(template: SetTemplate) -> Iterator[Problem]:
    if template.clique_startup_type is StartupType.EXPLICIT:
        yield from _graph(template)
        return
    for path, clique in paths.cliques(template):
        if clique.spec.starts_after:
            message = f"has no effect unless cliqueStartupType is {StartupType.EXPLICIT}"
            yield Problem(f"{path}.spec.startsAfter", message, fatal=False)


def _graph(template: SetTemplate) -> Iterator[Problem]:
    parents: dict[str, list[str]] = {clique.name: [] for clique in template.cliques}
    for path, clique in paths.cliques(template):
        for position, parent in enumerate(clique.spec.starts_after):
            entry = f"{path}.spec.startsAfter[{position}]"
            if parent == clique.name:
                yield Problem(entry, "a clique cannot start after itself")
            elif parent not in parents:
                yield Problem(
                    entry, f"there is no clique {parent!r}; there are: {', '.join(parents)}"
                )
            elif parent in parents[clique.name]:
                yield Problem(entry, f"{parent!r} is listed twice; remove one")
            else:
                parents[clique.name].append(parent)
    try:
        TopologicalSorter(parents).prepare()
    except CycleError as error:
        cycle = " starts after ".join(reversed(error.args[1]))
        yield Problem(paths.CLIQUES, f"none of these could ever start: {cycle}")
