"""A component's `rollingUpdate` as numbers, for one size of the component."""

import math
from datetime import datetime, timedelta
from typing import NamedTuple

from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, RollingUpdate, UpdateType
from grove.api.scalars import EPOCH, parse_duration, share_of
from grove.plan.core.limits import MAX_SURGE


class RollingUpdateParams(NamedTuple):
    max_unavailable: int
    max_surge: int
    partition: int
    min_ready: timedelta
    deadline: timedelta | None

    def available_at(self, ready_since: datetime) -> datetime:
        """When a ready pod is available. With no wait, a node's fast clock must not delay it."""
        return ready_since + self.min_ready if self.min_ready else EPOCH


def rolling_update_params(
    component: CliqueTemplate | GroupTemplate, strategy: UpdateType, size: int
) -> RollingUpdateParams:
    """As on a Deployment, one unit may be unavailable if both budgets round to 0."""
    given = component.rolling_update or RollingUpdate()
    unavailable = given.max_unavailable
    if unavailable is None:
        unavailable = (strategy is UpdateType.COHERENT and component.sizes.min_available) or 1
    surge = min(math.ceil(share_of(given.max_surge or 0, size)), size, MAX_SURGE)
    return RollingUpdateParams(
        max(math.floor(share_of(unavailable, size)), 0 if surge else 1),
        surge,
        min(given.partition or 0, size),
        timedelta(seconds=given.min_ready_seconds or 0),
        parse_duration(given.progress_deadline) if given.progress_deadline else None,
    )
