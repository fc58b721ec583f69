"""What an edit may not change, because running gangs are built on it."""

from collections.abc import Iterator, Sequence

from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, SetTemplate, StartupType
from grove.plan.environment import Problem, Schedulers
from grove.plan.validation import paths

_ADVICE = "restore it, or create a new set"


def check(old: SetTemplate, new: SetTemplate, schedulers: Schedulers) -> Iterator[Problem]:
    yield from _fixed(
        f"{paths.TEMPLATE}.cliqueStartupType", old.clique_startup_type, new.clique_startup_type
    )
    ordered = new.clique_startup_type is StartupType.IN_ORDER
    yield from _same_names(paths.CLIQUES, old.cliques, new.cliques, ordered=ordered)
    yield from _same_names(
        paths.GROUPS, old.pod_clique_scaling_groups, new.pod_clique_scaling_groups
    )

    old_specs = {clique.name: clique.spec for clique in old.cliques}
    for path, clique in paths.cliques(new):
        if was := old_specs.get(clique.name):
            spec = clique.spec
            yield from _fixed(f"{path}.spec.minAvailable", was.min_available, spec.min_available)
            yield from _fixed(
                f"{path}.spec.startsAfter", sorted(was.starts_after), sorted(spec.starts_after)
            )
            yield from _fixed(
                f"{path}.spec.podSpec.schedulerName",
                schedulers.name_for(was.pod_spec),
                schedulers.name_for(spec.pod_spec),
            )

    old_groups = {group.name: group for group in old.pod_clique_scaling_groups}
    for path, group in paths.groups(new):
        if before := old_groups.get(group.name):
            yield from _fixed(f"{path}.minAvailable", before.min_available, group.min_available)
            yield from _fixed(
                f"{path}.cliqueNames", sorted(before.clique_names), sorted(group.clique_names)
            )


def _same_names(
    path: str,
    old: Sequence[CliqueTemplate | GroupTemplate],
    new: Sequence[CliqueTemplate | GroupTemplate],
    *,
    ordered: bool = False,
) -> Iterator[Problem]:
    before, after = [each.name for each in old], [each.name for each in new]
    yield from (
        _fixed(path, before, after) if ordered else _fixed(path, sorted(before), sorted(after))
    )


def _fixed(path: str, old: object, new: object) -> Iterator[Problem]:
    if old != new:
        yield Problem(path, f"cannot be changed from {_show(old)} to {_show(new)}; {_ADVICE}")


def _show(value: object) -> str:
    return f"[{', '.join(value)}]" if isinstance(value, list) else str(value)
