"""Checks an edit against the template before it: what is immutable, and what is ignored.

Topology and the features check the rest of their own fields."""

from collections.abc import Iterator

from grove.api.podcliqueset import CliqueTemplate, SetTemplate
from grove.plan.core import fields
from grove.plan.core.fields import FieldError, shown, unchanged
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.environment import Environment
from grove.plan.model.lost_levels import lost_levels, required_anywhere
from grove.plan.validation import topology
from grove.plan.validation.naming import clashes_with_removed


def check_changes(previous: AcceptedTemplate, accepted: AcceptedTemplate) -> Iterator[FieldError]:
    """Reports differences that no series of edits could make.

    A component's own fields are not among them, since it can be removed and added again.
    """
    old, new = previous.template, accepted.template
    yield from _startup_type(old, new)
    yield from _schedulers(previous, accepted)
    required = required_anywhere(old)  # Any of these may have been lost in between.
    yield from topology.constraint_change(fields.TEMPLATE, old, new, required)
    yield from () if required else topology.binding_change(old, new)


def check_edit(
    previous: AcceptedTemplate, accepted: AcceptedTemplate, environment: Environment
) -> Iterator[FieldError]:
    """Reports differences that one edit cannot make, each at the narrowest field.

    A set that requires a lost level may change those constraints, and its binding.
    """
    old, new = previous.template, accepted.template
    yield from _startup_type(old, new)
    yield from list(_clique_schedulers(previous, accepted)) or _schedulers(previous, accepted)
    pairs, lost = fields.counterparts(old, new), lost_levels(old, environment)
    constraints = [p for pair in pairs for p in topology.constraint_change(*pair, lost)]
    yield from constraints if constraints or lost else topology.binding_change(old, new)
    yield from clashes_with_removed(old, new)


def _startup_type(old: SetTemplate, new: SetTemplate) -> Iterator[FieldError]:
    path = f"{fields.TEMPLATE}.cliqueStartupType"
    return unchanged(path, old.clique_startup_type, new.clique_startup_type)


def _clique_schedulers(
    previous: AcceptedTemplate, accepted: AcceptedTemplate
) -> Iterator[FieldError]:
    for path, before, after in fields.counterparts(previous.template, accepted.template):
        if isinstance(before, CliqueTemplate) and isinstance(after, CliqueTemplate):
            schedulers = previous.scheduler_of(before), accepted.scheduler_of(after)
            yield from unchanged(f"{path}.spec.podSpec.schedulerName", *schedulers)


def _schedulers(previous: AcceptedTemplate, accepted: AcceptedTemplate) -> Iterator[FieldError]:
    """The names of gangs depend on which schedulers a set uses."""
    old, new = list(previous.by_scheduler), list(accepted.by_scheduler)
    if new and old != new:
        message = f"their schedulers cannot be changed from {shown(old)} to {shown(new)}"
        advice = "keep a clique on each and use no other, or create a new set"
        yield FieldError(fields.CLIQUES, f"{message}; {advice}")


def ignored_changes(written: SetTemplate, effective: SetTemplate) -> Iterator[FieldError]:
    groups = zip(fields.groups(written), effective.pod_clique_scaling_groups, strict=True)
    for (path, group), kept in groups:
        if group.clique_names != kept.clique_names:
            message = f"ranks keep the order {shown(kept.clique_names)} until the members change"
            yield FieldError(f"{path}.cliqueNames", message, fatal=False)
