"""What an edit may not change, because running gangs are built on it."""

from collections.abc import Iterator, Sequence

from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, SetTemplate, StartupType
from grove.plan.core import fields
from grove.plan.core.fields import Problem, shown, unchanged
from grove.plan.model.accepted import Intent


def check_changes(previous: Intent, intent: Intent) -> Iterator[Problem]:
    old, new = previous.template, intent.template
    yield from unchanged(
        f"{fields.TEMPLATE}.cliqueStartupType", old.clique_startup_type, new.clique_startup_type
    )
    ordered = new.clique_startup_type is StartupType.IN_ORDER
    yield from _same_names(fields.CLIQUES, old.cliques, new.cliques, ordered=ordered)
    yield from _same_names(
        fields.GROUPS, old.pod_clique_scaling_groups, new.pod_clique_scaling_groups
    )

    for path, before, after in fields.counterparts(old, new):
        if isinstance(before, CliqueTemplate) and isinstance(after, CliqueTemplate):
            was, spec = before.spec, after.spec
            yield from unchanged(f"{path}.spec.minAvailable", was.min_available, spec.min_available)
            yield from unchanged(
                f"{path}.spec.startsAfter", sorted(was.starts_after), sorted(spec.starts_after)
            )
            yield from unchanged(
                f"{path}.spec.podSpec.schedulerName",
                previous.scheduler_of(before),
                intent.scheduler_of(after),
            )
        elif isinstance(before, GroupTemplate) and isinstance(after, GroupTemplate):
            yield from unchanged(f"{path}.minAvailable", before.min_available, after.min_available)
            yield from unchanged(
                f"{path}.cliqueNames", sorted(before.clique_names), sorted(after.clique_names)
            )


def ignored(written: SetTemplate, effective: SetTemplate) -> Iterator[Problem]:
    groups = zip(fields.groups(written), effective.pod_clique_scaling_groups, strict=True)
    for (path, group), kept in groups:
        if group.clique_names != kept.clique_names:
            message = f"ranks keep the order {shown(kept.clique_names)} until the set is recreated"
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
        unchanged(path, before, after)
        if ordered
        else unchanged(path, sorted(before), sorted(after))
    )
