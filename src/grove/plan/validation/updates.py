"""Validates `updateStrategy` and each component's `rollingUpdate` and `disruptionBudget`."""

from collections.abc import Iterator

from grove.api.podcliqueset import (
    CliqueTemplate,
    RollingUpdate,
    SetTemplate,
    UpdateScope,
    UpdateStrategy,
    UpdateType,
)
from grove.api.scalars import parse_duration, share_of, why_no_share
from grove.plan.core import fields
from grove.plan.core.fields import Component, FieldError
from grove.plan.core.pace import least_step, rolling_update_params
from grove.plan.validation.components import duration


def check_updates(template: SetTemplate, strategy: UpdateStrategy) -> Iterator[FieldError]:
    group_of = template.groups_by_member()
    for path, component in fields.components(template):
        params, field = component.rolling_update, f"{path}.rollingUpdate"
        if params is None:
            continue
        if isinstance(component, CliqueTemplate) and component.name in group_of:
            advice = f"move it to group {group_of[component.name].name!r}"
            yield FieldError(field, f"a member is updated with its group; {advice}")
        elif strategy.type is UpdateType.ON_DELETE:
            yield FieldError(field, "has no meaning under the strategy OnDelete; remove it")
        else:
            problems = [*_values(field, params), *_deadline(f"{field}.progressDeadline", params)]
            yield from problems or _budgets(field, component, params, strategy.type)
    if strategy.update_scope is not UpdateScope.ALL_COMPONENTS:
        return
    if strategy.type is UpdateType.COHERENT:
        yield from _partitions(template)
    else:
        message = f"AllComponents needs the strategy Coherent, not {strategy.type}"
        advice = "set type: Coherent, or remove it"
        yield FieldError("spec.updateStrategy.updateScope", f"{message}; {advice}")


def check_disruption_budgets(template: SetTemplate) -> Iterator[FieldError]:
    group_of = template.groups_by_member()
    for path, component in fields.components(template):
        budget, field = component.disruption_budget, f"{path}.disruptionBudget"
        if budget and isinstance(component, CliqueTemplate) and component.name in group_of:
            advice = f"move it to group {group_of[component.name].name!r}"
            yield FieldError(field, f"a member is evicted with its whole instance; {advice}")
        elif budget and (flaw := why_no_share(budget.max_unavailable)):
            yield FieldError(f"{field}.maxUnavailable", flaw)


def _values(path: str, params: RollingUpdate) -> Iterator[FieldError]:
    given = {
        "maxUnavailable": params.max_unavailable,
        "maxSurge": params.max_surge,
        "partition": params.partition,
    }
    for name, amount in given.items():
        if amount is not None and (flaw := why_no_share(amount)):
            yield FieldError(f"{path}.{name}", flaw)


def _budgets(
    path: str, component: Component, params: RollingUpdate, strategy: UpdateType
) -> Iterator[FieldError]:
    unavailable, surge = params.max_unavailable, params.max_surge or 0
    if unavailable is None:  # The default is enough for every strategy.
        return
    field = f"{path}.maxUnavailable"
    minimum = least_step(component, strategy)
    at_once = f"minAvailable ({minimum}), which Coherent replaces at once"
    if not (share_of(unavailable, 1) or share_of(surge, 1)):
        message = "cannot be 0 while maxSurge is 0, since nothing could be replaced"
        yield FieldError(field, f"{message}; set either to at least {minimum}")
    elif isinstance(unavailable, int) and isinstance(surge, int):
        if unavailable + surge < minimum:
            message = f"must be at least {at_once}, together with maxSurge ({surge})"
            yield FieldError(field, f"{message}; raise either by {minimum - unavailable - surge}")
    else:
        size = component.sizes.replicas
        rounded = rolling_update_params(component, strategy, size)
        if (total := rounded.max_unavailable + rounded.max_surge) < min(minimum, size):
            message = f"with maxSurge it comes to {total} of {size} replicas, less than {at_once}"
            yield FieldError(field, f"{message}; its steps will be smaller", fatal=False)


def _deadline(path: str, params: RollingUpdate) -> Iterator[FieldError]:
    deadline, seconds = params.progress_deadline, params.min_ready_seconds
    if problems := list(duration(path, deadline)):
        yield from problems
    elif deadline and seconds and parse_duration(deadline).total_seconds() <= seconds:
        yield FieldError(path, f"must be longer than minReadySeconds ({seconds})")


def _partitions(template: SetTemplate) -> Iterator[FieldError]:
    """Under AllComponents, the old and the new revision must each have every role."""
    kept = [
        (path, component, (component.rolling_update or RollingUpdate()).partition or 0)
        for path, component in fields.top_level(template)
    ]
    first = next((component.name for _, component, count in kept if count > 0), None)
    for path, component, count in kept if first is not None else ():
        field, replicas = f"{path}.rollingUpdate.partition", component.sizes.replicas
        if count == 0:
            message = f"{first!r} has a partition, so under AllComponents the old revision"
            advice = "set a partition on every component, or on none"
            yield FieldError(field, f"{message} would lack {component.name!r}; {advice}")
        elif count >= replicas > 0:
            message = f"keeps all replicas ({replicas}) on the old template, so the new revision"
            advice = "lower it, or raise replicas"
            yield FieldError(field, f"{message} will lack {component.name!r}; {advice}", False)
