from datetime import UTC, datetime, timedelta

import pytest

from grove.api.meta import Condition, ObjectMeta, Status
from grove.plan.reconcile.context import Backpressure

REPORTED = Status(
    conditions=[
        Condition(
            type="Progressing",
            status="True",
            reason="Scheduling",
            message="",
            last_transition_time=datetime.now(UTC),
        )
    ]
)


def with_backlog(seconds):
    return Backpressure(lambda: seconds, lambda: datetime.now(UTC))


@pytest.mark.parametrize(("backlog", "gather"), [(0, 0.1), (2, 0.5), (600, 1)])
def test_changes_gather_for_longer_as_a_backlog_lasts_but_never_for_long(backlog, gather):
    assert with_backlog(backlog).debounce() == gather


@pytest.mark.parametrize(
    ("backlog", "age", "status", "silent"),
    [
        (5, 0, Status(), True),
        (0.5, 0, Status(), False),
        (5, 60, Status(), False),
        (5, -3600, Status(), False),  # The server's clock is ahead of ours.
        (5, 0, REPORTED, False),
    ],
)
def test_only_the_first_status_of_a_new_object_waits_and_only_in_a_rush(
    backlog, age, status, silent
):
    metadata = ObjectMeta("a", creation_timestamp=datetime.now(UTC) - timedelta(seconds=age))

    assert with_backlog(backlog).may_delay_status(metadata, status) is silent
