"""What an edit may not change, because running gangs are built on it."""

from collections.abc import Iterator, Sequence

from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, SetTemplate, StartupType
from grove.plan.core import fields
from grove.plan.core.fields import FieldError, shown, unchanged
from grove.plan.model.accepted import AcceptedTemplate


def check_changes(previous: AcceptedTemplate, accepted: AcceptedTemplate) -> Iterator[FieldError]:
    old, new = previous.template, accepted.template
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
                accepted.scheduler_of(after),
            )
        elif isinstance(before, GroupTemplate) and isinstance(after, GroupTemplate):
            yield from unchanged(f"{path}.minAvailable", before.min_available, after.min_available)
            yield from unchanged(
                f"{path}.cliqueNames", sorted(before.clique_names), sorted(after.clique_names)
            )


def ignored(written: SetTemplate, effective: SetTemplate) -> Iterator[FieldError]:
    groups = zip(fields.groups(written), effective.pod_clique_scaling_groups, strict=True)
    for (path, group), kept in groups:
        if group.clique_names != kept.clique_names:
            message = f"ranks keep the order {shown(kept.clique_names)} until the set is recreated"
            yield FieldError(f"{path}.cliqueNames", message, fatal=False)


def _same_names(
    path: str,
    old: Sequence[CliqueTemplate | GroupTemplate],
    new: Sequence[CliqueTemplate | GroupTemplate],
    *,
    ordered: bool = False,
) -> Iterator[FieldError]:
    before, after = [each.name for each in old], [each.name for each in new]
    yield from (
        unchanged(path, before, after)
        if ordered
        else unchanged(path, sorted(before), sorted(after))
    )
