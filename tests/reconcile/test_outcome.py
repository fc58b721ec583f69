"""How the writes of a reconcile decide when the next one comes."""

import pytest

from grove.plan.core.conditions import Failure
from grove.plan.reconcile.effects import Outcome
from grove.reconcilers.shared.driver import conclude
from grove.runtime.controller import Outdated, Refused, Requeue, Retry

REFUSED = [Failure("ERR_CREATE_POD", "no")]


@pytest.mark.parametrize(
    ("outcome", "requeue_at", "result"),
    [
        (Outcome(), None, None),
        (Outcome(), 8, Requeue(8)),
        (Outcome(unfinished=True), 8, Requeue(0)),
    ],
    ids=["done", "timer", "more to write"],
)
def test_no_timer_is_lost(outcome, requeue_at, result):
    assert conclude(outcome, requeue_at) == result


def test_a_refusal_joins_the_backoff_of_its_cause_and_keeps_its_timer():
    with pytest.raises(Refused) as raised:
        conclude(Outcome(failures=REFUSED, refusals={"quota"}, unfinished=True), 8)

    assert (raised.value.cause, raised.value.after) == ({"quota"}, 8)


@pytest.mark.parametrize(
    "outcome", [Outcome(stale=True), Outcome(failures=REFUSED, retriable=True)]
)
def test_other_failures_back_off(outcome):
    with pytest.raises(Retry) as raised:
        conclude(outcome)

    assert isinstance(raised.value, Outdated) == (not outcome.failures)
