"""What an edit may not change, because running gangs are built on it."""

from collections.abc import Iterator, Sequence

from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, SetTemplate, StartupType
from grove.plan import paths
from grove.plan.intent import Intent
from grove.plan.problems import Problem

_ADVICE = "restore it, or create a new set"


def check(previous: Intent, intent: Intent) -> Iterator[Problem]:
    old, new = previous.template, intent.template
    yield from _fixed(
        f"{paths.TEMPLATE}.cliqueStartupType", old.clique_startup_type, new.clique_startup_type
    )
    ordered = new.clique_startup_type is StartupType.IN_ORDER
    yield from _same_names(paths.CLIQUES, old.cliques, new.cliques, ordered=ordered)
    yield from _same_names(
        paths.GROUPS, old.pod_clique_scaling_groups, new.pod_clique_scaling_groups
    )

    old_cliques = {clique.name: clique for clique in old.cliques}
    for path, clique in paths.cliques(new):
        if old_clique := old_cliques.get(clique.name):
            was, spec = old_clique.spec, clique.spec
            yield from _fixed(f"{path}.spec.minAvailable", was.min_available, spec.min_available)
            yield from _fixed(
                f"{path}.spec.startsAfter", sorted(was.starts_after), sorted(spec.starts_after)
            )
            yield from _fixed(
                f"{path}.spec.podSpec.schedulerName",
                previous.scheduler_of(old_clique),
                intent.scheduler_of(clique),
            )

    old_groups = {group.name: group for group in old.pod_clique_scaling_groups}
    for path, group in paths.groups(new):
        if before := old_groups.get(group.name):
            yield from _fixed(f"{path}.minAvailable", before.min_available, group.min_available)
            yield from _fixed(
                f"{path}.cliqueNames", sorted(before.clique_names), sorted(group.clique_names)
            )


def ignored(written: SetTemplate, effective: SetTemplate) -> Iterator[Problem]:
    groups = zip(paths.groups(written), effective.pod_clique_scaling_groups, strict=True)
    for (path, group), kept in groups:
        if group.clique_names != kept.clique_names:
            message = f"ranks keep the order {_show(kept.clique_names)} until the set is recreated"
            yield Problem(f"{path}.cliqueNames", message, fatal=False)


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
