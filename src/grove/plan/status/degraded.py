"""The condition Degraded: units of a set have served, and are down for no good reason."""

from datetime import datetime, timedelta
from functools import partial

from grove.api.meta import is_open
from grove.api.podcliqueset import PodCliqueSetStatus
from grove.plan.core.conditions import (
    DEGRADED,
    PROGRESSING,
    UPDATING,
    ConditionUpdate,
    Reason,
    count,
)
from grove.plan.model.health import LONGEST_LOAD
from grove.plan.status.aggregate import Units

NOT_SERVING, _DOWN, _EVICTED = "NotServing", "UnitsDown", "Evicted"

UNTIL_COMPONENTS_REPORT = timedelta(seconds=30)
# Updates and drains go on as soon as pods are ready, so statuses may show two steps at once.
DEGRADES_AFTER = {
    NOT_SERVING: UNTIL_COMPONENTS_REPORT,
    _DOWN: UNTIL_COMPONENTS_REPORT,
    _EVICTED: LONGEST_LOAD,
}


def degradation(
    old: PodCliqueSetStatus, new: PodCliqueSetStatus, units: Units, now: datetime
) -> tuple[ConditionUpdate | None, bool]:
    """Returns the condition, and whether the time for which it has been Unknown starts afresh.

    It is Unknown while a loss during an update or a drain has yet to last.
    """
    if (loss := _loss(old, new, units)) is None:
        return None, False
    before = old.condition(DEGRADED)
    if before is None:
        is_planned = loss.reason == _EVICTED or is_open(new.update_progress)
        return loss._replace(holds=None if is_planned else True), False
    if before.status == "True":
        return loss, False
    if before.reason != loss.reason or new.serving_units > old.serving_units:
        return loss._replace(holds=None), True
    has_lasted = before.last_transition_time + DEGRADES_AFTER[loss.reason] <= now
    return loss._replace(holds=has_lasted or None), False


def is_paused(status: PodCliqueSetStatus) -> bool:
    update = status.condition(UPDATING)
    return update is not None and update.reason == "Paused"


def _loss(old: PodCliqueSetStatus, new: PodCliqueSetStatus, units: Units) -> ConditionUpdate | None:
    condition = partial(ConditionUpdate, DEGRADED, True)
    if units.stopped_components and not new.available_replicas:
        return condition(NOT_SERVING, "the set has served, and now none of its replicas does")
    if units.down and not _lacks_only_its_canary(old, new):
        return condition(_DOWN, f"{count(units.down, 'unit')} stopped serving")
    if units.evicted:
        return condition(_EVICTED, f"{count(units.evicted, 'unit')} evicted, and not yet replaced")
    return None


def _lacks_only_its_canary(old: PodCliqueSetStatus, new: PodCliqueSetStatus) -> bool:
    """Whether an update was paused as it went well, and no unit has stopped serving since."""
    progress = new.condition(PROGRESSING)
    is_failing = progress is not None and progress.reason == Reason.PODS_FAILING
    has_kept_all = 0 < old.serving_units <= new.serving_units
    return is_paused(new) and has_kept_all and not (is_failing or old.condition(DEGRADED))
