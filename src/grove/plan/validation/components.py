"""Validates sizes, autoscaling bounds, durations and group membership."""

from collections.abc import Iterator
from datetime import timedelta

from grove.api.autoscaling import AutoScaling, ScalingBehavior
from grove.api.podcliqueset import SetTemplate
from grove.api.scalars import parse_duration, parse_quantity
from grove.plan.core import fields
from grove.plan.core.fields import FieldError


def check_components(
    template: SetTemplate, previous: SetTemplate | None, *, is_new: bool
) -> Iterator[FieldError]:
    if not template.cliques:
        yield FieldError(fields.CLIQUES, "add at least one clique")
    yield from duration(f"{fields.TEMPLATE}.terminationDelay", template.termination_delay)
    raised = _raised_minimums(previous, template) if previous else set()
    for path, clique in fields.cliques(template):
        spec, strict = clique.spec, is_new or path in raised
        min_available = 1 if spec.min_available is None else spec.min_available
        yield from _minimum(f"{path}.spec", spec.replicas, min_available, is_new=strict)
        field = f"{path}.spec.autoScalingConfig"
        yield from _scaling(field, spec.auto_scaling_config, spec.replicas, min_available)
    for path, group in fields.groups(template):
        strict = is_new or path in raised
        yield from _minimum(path, group.replicas, group.min_available, is_new=strict)
        field = f"{path}.scaleConfig"
        yield from _scaling(field, group.scale_config, group.replicas, group.min_available)
    yield from _membership(template)


def _raised_minimums(old: SetTemplate, new: SetTemplate) -> set[str]:
    """The paths of the cliques and groups whose `minAvailable` an edit sets first, or raises."""
    paths = fields.added_or_moved(old, new)
    for path, before, after in fields.counterparts(old, new):
        if not (isinstance(before, SetTemplate) or isinstance(after, SetTemplate)):
            was = before.sizes.min_available or before.sizes.replicas
            paths |= {path} if (after.sizes.min_available or 0) > was else set()
    return paths


def duration(path: str, text: str | None) -> Iterator[FieldError]:
    try:
        if text is not None and parse_duration(text) <= timedelta(0):
            yield FieldError(path, "must be longer than zero, such as 15m")
    except ValueError as error:
        yield FieldError(path, str(error))


def _minimum(path: str, replicas: int, min_available: int, *, is_new: bool) -> Iterator[FieldError]:
    if min_available < 1:
        message = "must be at least 1; to run nothing, set replicas: 0"
        yield FieldError(f"{path}.minAvailable", message)
    elif 0 < replicas < min_available:
        # With a minimum that the set had already this is a scale-in, as /scale would allow.
        advice = "lower it, or raise replicas" if is_new else f"{replicas} will count as enough"
        message = f"{min_available} is more than replicas ({replicas}); {advice}"
        yield FieldError(f"{path}.minAvailable", message, fatal=is_new)


def _scaling(
    path: str, scaling: AutoScaling | None, replicas: int, min_available: int
) -> Iterator[FieldError]:
    if scaling is None:
        return
    fewest = scaling.min_replicas or 0
    if fewest < min_available:
        yield FieldError(f"{path}.minReplicas", f"must be at least minAvailable ({min_available})")
    if scaling.max_replicas < fewest == min_available:
        message = f"must be at least minAvailable ({fewest}); raise it, or lower minAvailable"
        yield FieldError(f"{path}.maxReplicas", message)
    elif scaling.max_replicas < fewest:
        yield FieldError(f"{path}.maxReplicas", f"must be at least minReplicas ({fewest})")
    elif scaling.max_replicas < replicas:
        # Go Grove refuses this for a clique only, and the autoscaler just scales in.
        message = f"must be at least replicas ({replicas})"
        yield FieldError(f"{path}.maxReplicas", message, fatal=path.startswith(fields.CLIQUES))
    if scaling.behavior:
        yield from _tolerances(f"{path}.behavior", scaling.behavior)


def _tolerances(path: str, behavior: ScalingBehavior) -> Iterator[FieldError]:
    """The CRD's schema checks the rest of a behavior."""
    for way, rules in behavior.manifest().items():
        try:
            if parse_quantity(rules.get("tolerance", 0)) < 0:
                yield FieldError(f"{path}.{way}.tolerance", "must be at least 0")
        except ValueError as error:
            yield FieldError(f"{path}.{way}.tolerance", str(error))


def _membership(template: SetTemplate) -> Iterator[FieldError]:
    cliques = {clique.name: (path, clique) for path, clique in fields.cliques(template)}
    group_of: dict[str, str] = {}
    for path, group in fields.groups(template):
        if not group.clique_names:
            yield FieldError(f"{path}.cliqueNames", "name at least one clique")
        for position, name in enumerate(group.clique_names):
            entry = f"{path}.cliqueNames[{position}]"
            if name not in cliques:
                message = f"there is no clique {name!r}; there are: {', '.join(cliques)}"
                yield FieldError(entry, message)
            elif name in group_of:
                yield FieldError(entry, f"clique {name!r} is already in group {group_of[name]!r}")
            elif cliques[name][1].spec.auto_scaling_config is not None:
                field = f"{cliques[name][0]}.spec.autoScalingConfig"
                message = f"a member of group {group.name!r} scales with it"
                yield FieldError(field, f"{message}; use the group's scaleConfig")
            group_of.setdefault(name, group.name)
