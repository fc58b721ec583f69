"""The pace of updates, and whether it suits the strategy."""

from collections.abc import Iterator
from datetime import timedelta

from grove.api.podcliqueset import (
    CliqueTemplate,
    RollingUpdate,
    SetTemplate,
    UpdateStrategy,
    UpdateType,
)
from grove.api.scalars import parse_duration
from grove.plan import paths
from grove.plan.problems import Problem
from grove.plan.validation.components import duration


def check(template: SetTemplate, strategy: UpdateStrategy | None) -> Iterator[Problem]:
    type_ = (strategy or UpdateStrategy()).type
    group_of = template.groups_by_member()
    for path, component in paths.components(template):
        pace, field = component.rolling_update, f"{path}.rollingUpdate"
        if pace is None:
            continue
        if isinstance(component, CliqueTemplate) and component.name in group_of:
            group = group_of[component.name].name
            yield Problem(field, f"a member is updated with its group; move it to group {group!r}")
        elif type_ is UpdateType.ON_DELETE:
            yield Problem(field, "has no meaning under the strategy OnDelete; remove it")
        else:
            minimum = component.sizes.min_available if type_ is UpdateType.COHERENT else None
            yield from _budget(f"{field}.maxUnavailable", pace.max_unavailable, minimum)
            yield from _deadline(f"{field}.progressDeadline", pace)


def _budget(path: str, given: int | None, coherent_minimum: int | None) -> Iterator[Problem]:
    if given is not None and given < 1:
        yield Problem(path, "must be at least 1, since an update adds no spare pods")
    elif given is not None and coherent_minimum and given < coherent_minimum:
        message = (
            f"must be at least minAvailable ({coherent_minimum}), which Coherent replaces at once"
        )
        yield Problem(path, message)


def _deadline(path: str, pace: RollingUpdate) -> Iterator[Problem]:
    problems = list(duration(path, pace.progress_deadline))
    yield from problems
    if pace.progress_deadline and pace.min_ready_seconds and not problems:
        too_short = parse_duration(pace.progress_deadline) <= timedelta(
            seconds=pace.min_ready_seconds
        )
        if too_short:
            yield Problem(path, f"must be longer than minReadySeconds ({pace.min_ready_seconds})")
