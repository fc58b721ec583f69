"""The order in which cliques start."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from grove.api.podcliqueset import SetTemplate, StartupType
from grove.plan import init_container, paths
from grove.plan.problems import Problem

_RESERVED = {
    "containers": init_container.NAME,
    "initContainers": init_container.NAME,
    "volumes": init_container.VOLUME,
}


def check(template: SetTemplate) -> Iterator[Problem]:
    yield from _reserved_names(template)
    if template.clique_startup_type is StartupType.EXPLICIT:
        yield from _graph(template)
        return
    for path, clique in paths.cliques(template):
        if clique.spec.starts_after:
            message = f"has no effect unless cliqueStartupType is {StartupType.EXPLICIT}"
            yield Problem(f"{path}.spec.startsAfter", message, fatal=False)


def _reserved_names(template: SetTemplate) -> Iterator[Problem]:
    for position, (path, clique) in enumerate(paths.cliques(template)):
        waits = {StartupType.IN_ORDER: position, StartupType.EXPLICIT: clique.spec.starts_after}
        for key, name in _RESERVED.items() if waits.get(template.clique_startup_type) else ():
            entries, field = clique.spec.pod_spec.get(key, []), f"{path}.spec.podSpec.{key}"
            if not isinstance(entries, list):
                yield from [Problem(field, "must be a list of objects")] if key == "volumes" else ()
            elif any(isinstance(each, dict) and each.get("name") == name for each in entries):
                yield Problem(
                    field, f"Grove needs the name {name!r} for startup order; use another"
                )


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
