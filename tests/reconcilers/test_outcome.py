"""How the writes of a pass decide when the next one comes."""

import pytest

from grove.plan.status.conditions import Failure
from grove.reconcilers.writer import Outcome
from grove.runtime.controller import Outdated, Requeue, Retry

REFUSED = [Failure("ERR_CREATE_POD", "no")]


@pytest.mark.parametrize(
    ("outcome", "look_again", "result"),
    [
        (Outcome(), None, None),
        (Outcome(), 8, Requeue(8)),
        (Outcome(unfinished=True), 8, Requeue(0)),
        (Outcome(failures=REFUSED, unfinished=True), None, Requeue(300)),
        (Outcome(failures=REFUSED), 8, Requeue(8)),
    ],
    ids=["done", "timer", "more to write", "invalid object", "invalid object and timer"],
)
def test_an_invalid_object_is_retried_rarely_and_no_timer_is_lost(outcome, look_again, result):
    assert outcome.conclude(look_again) == result


@pytest.mark.parametrize(
    "outcome", [Outcome(stale=True), Outcome(failures=REFUSED, retriable=True)]
)
def test_other_failures_back_off(outcome):
    with pytest.raises(Retry) as raised:
        outcome.conclude()

    assert isinstance(raised.value, Outdated) == (not outcome.failures)
