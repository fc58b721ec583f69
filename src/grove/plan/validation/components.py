"""Validates sizes, autoscaling bounds, durations, group membership and update parameters."""

from collections.abc import Iterator
from datetime import timedelta

from grove.api.podclique import AutoScaling
from grove.api.podcliqueset import (
    CliqueTemplate,
    RollingUpdate,
    SetTemplate,
    UpdateStrategy,
    UpdateType,
)
from grove.api.scalars import parse_duration
from grove.plan.core import fields
from grove.plan.core.fields import FieldError


def check_components(template: SetTemplate, *, is_new: bool) -> Iterator[FieldError]:
    if not template.cliques:
        yield FieldError(fields.CLIQUES, "add at least one clique")
    yield from duration(f"{fields.TEMPLATE}.terminationDelay", template.termination_delay)
    for path, clique in fields.cliques(template):
        spec = clique.spec
        min_available = 1 if spec.min_available is None else spec.min_available
        yield from _minimum(f"{path}.spec", spec.replicas, min_available, is_new=is_new)
        field = f"{path}.spec.autoScalingConfig"
        yield from _scaling(field, spec.auto_scaling_config, spec.replicas, min_available)
    for path, group in fields.groups(template):
        yield from _minimum(path, group.replicas, group.min_available, is_new=is_new)
        field = f"{path}.scaleConfig"
        yield from _scaling(field, group.scale_config, group.replicas, group.min_available)
    yield from _membership(template)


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
        # On an existing set this is a scale-in, as /scale would allow.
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
        message = f"must be at least minAvailable ({fewest}), which stays as the set was created"
        yield FieldError(f"{path}.maxReplicas", message)
    elif scaling.max_replicas < fewest:
        yield FieldError(f"{path}.maxReplicas", f"must be at least minReplicas ({fewest})")
    elif scaling.max_replicas < replicas:
        # Go Grove refuses this for a clique only, and the autoscaler just scales in.
        message = f"must be at least replicas ({replicas})"
        yield FieldError(f"{path}.maxReplicas", message, fatal=path.startswith(fields.CLIQUES))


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


def check_updates(template: SetTemplate, strategy: UpdateStrategy | None) -> Iterator[FieldError]:
    type_ = (strategy or UpdateStrategy()).type
    group_of = template.groups_by_member()
    for path, component in fields.components(template):
        params, field = component.rolling_update, f"{path}.rollingUpdate"
        if params is None:
            continue
        if isinstance(component, CliqueTemplate) and component.name in group_of:
            advice = f"move it to group {group_of[component.name].name!r}"
            yield FieldError(field, f"a member is updated with its group; {advice}")
        elif type_ is UpdateType.ON_DELETE:
            yield FieldError(field, "has no meaning under the strategy OnDelete; remove it")
        else:
            minimum = component.sizes.min_available if type_ is UpdateType.COHERENT else None
            yield from _budget(f"{field}.maxUnavailable", params.max_unavailable, minimum)
            yield from _deadline(f"{field}.progressDeadline", params)


def _budget(path: str, given: int | None, coherent_minimum: int | None) -> Iterator[FieldError]:
    if given is not None and given < 1:
        yield FieldError(path, "must be at least 1, since an update adds no spare pods")
    elif given is not None and coherent_minimum and given < coherent_minimum:
        message = f"must be at least minAvailable ({coherent_minimum})"
        yield FieldError(path, f"{message}, which Coherent replaces at once")


def _deadline(path: str, params: RollingUpdate) -> Iterator[FieldError]:
    deadline, seconds = params.progress_deadline, params.min_ready_seconds
    if problems := list(duration(path, deadline)):
        yield from problems
    elif deadline and seconds and parse_duration(deadline).total_seconds() <= seconds:
        yield FieldError(path, f"must be longer than minReadySeconds ({seconds})")
