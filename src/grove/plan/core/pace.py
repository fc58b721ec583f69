"""A component's `rollingUpdate` and `disruptionBudget` as numbers, at one size."""

import math
from datetime import datetime, timedelta
from typing import NamedTuple

from grove.api.disruption import DisruptionBudget
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, RollingUpdate, UpdateType
from grove.api.scalars import EPOCH, parse_duration, share_of
from grove.plan.core.limits import MAX_SUBSTITUTES, MAX_SURGE


class RollingUpdateParams(NamedTuple):
    max_unavailable: int
    max_surge: int
    partition: int
    min_ready: timedelta
    deadline: timedelta | None

    def available_at(self, ready_since: datetime) -> datetime:
        """When a ready pod is available. With no wait, a node's fast clock must not delay it."""
        return ready_since + self.min_ready if self.min_ready else EPOCH


def least_step(component: CliqueTemplate | GroupTemplate, strategy: UpdateType) -> int:
    """How many units an update must be able to replace at once."""
    return (strategy is UpdateType.COHERENT and component.sizes.min_available) or 1


def rolling_update_params(
    component: CliqueTemplate | GroupTemplate, strategy: UpdateType, size: int
) -> RollingUpdateParams:
    """As on a Deployment, one unit may be unavailable if both budgets round to 0."""
    given = component.rolling_update or RollingUpdate()
    unavailable = given.max_unavailable
    if unavailable is None:
        unavailable = least_step(component, strategy)
    surge = min(math.ceil(share_of(given.max_surge or 0, size)), size, MAX_SURGE)
    return RollingUpdateParams(
        max(math.floor(share_of(unavailable, size)), 0 if surge else 1),
        surge,
        min(given.partition or 0, size),
        timedelta(seconds=given.min_ready_seconds or 0),
        parse_duration(given.progress_deadline) if given.progress_deadline else None,
    )


def fewest_serving(budget: DisruptionBudget, size: int) -> int:
    """How many of `size` units evictions must leave in service."""
    last = 0 if budget.max_unavailable == "100%" else min(1, size)
    return max(last, size - math.floor(share_of(budget.max_unavailable, size)))


def most_substitutes(budget: DisruptionBudget | None, size: int) -> int:
    """How many units may move at once."""
    spare = size - fewest_serving(budget, size) if budget else 0
    return min(max(1, spare), MAX_SUBSTITUTES)
