"""Field errors, and the paths of the fields of a template."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, SetTemplate

TEMPLATE = "spec.template"
CLIQUES = f"{TEMPLATE}.cliques"
GROUPS = f"{TEMPLATE}.podCliqueScalingGroups"

Level = SetTemplate | GroupTemplate | CliqueTemplate


class FieldError(NamedTuple):
    """Something wrong with a field, and where possible what to do about it."""

    path: str
    message: str
    fatal: bool = True
    """If not, it is only a warning."""
    external: bool = False
    """It lies in the state of the cluster, which may change while the set stays the same."""

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


def unchecked(path: str, question: str) -> FieldError:
    """For a rule that needs a cluster, where there is none."""
    return FieldError(
        path, f"not checked without a cluster: {question}", fatal=False, external=True
    )


def unchanged(path: str, old: object, new: object) -> Iterator[FieldError]:
    """For a field on which running gangs are built."""
    if old != new:
        advice = "restore it, or create a new set"
        yield FieldError(path, f"cannot be changed from {shown(old)} to {shown(new)}; {advice}")


def repeats(entries: Iterable[tuple[str, str]]) -> Iterator[FieldError]:
    """`entries` are paths, each with a value that must be unique."""
    seen = set()
    for path, value in entries:
        if value in seen:
            yield FieldError(path, f"{value!r} is listed twice; remove one")
        seen.add(value)


def shown(value: object) -> str:
    return f"[{', '.join(value)}]" if isinstance(value, list) else str(value)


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
