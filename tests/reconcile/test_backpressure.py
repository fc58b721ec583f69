from datetime import UTC, datetime, timedelta

import pytest

from grove.api import kinds
from grove.api.meta import Condition, ObjectMeta, Status
from grove.plan.reconcile.context import Backpressure
from tests.support.manifests import clique, group, pcs
from tests.support.simulation import Simulation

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


@pytest.fixture
def backlog(monkeypatch):
    monkeypatch.setattr(Backpressure, "is_busy", True)


def released_but_not_bound(manifest):
    """A simulation whose scheduler has not got to any pod yet, and a function that binds some."""
    sim = Simulation(manifest)
    bound, node_step = [], sim.node_step
    sim.node_step = lambda pod: pod.spec.hostname.startswith(tuple(bound)) and node_step(pod)

    def bind(*prefixes):
        bound.extend(prefixes)
        return sim.settle()

    return sim.settle(), bind


def test_in_a_backlog_a_set_reports_its_progress_only_every_few_seconds(backlog):
    sim, bind = released_but_not_bound(pcs(clique("web"), replicas=4))

    assert bind("app-0-").pcs.status.available_replicas == 0
    assert bind("app-1-").pcs.status.available_replicas == 0
    assert sim.wait(5).settle().pcs.status.available_replicas == 2


def test_without_a_backlog_a_set_reports_each_replica_at_once():
    _, bind = released_but_not_bound(pcs(clique("web"), replicas=4))

    assert bind("app-0-").pcs.status.available_replicas == 1


def test_a_backlog_delays_neither_the_last_replica_nor_a_loss(backlog):
    sim, bind = released_but_not_bound(pcs(clique("web"), replicas=3))
    bind("app-0-", "app-1-").wait(5).settle()

    assert sim.unready("app-0-web-0").settle().pcs.status.available_replicas == 1
    sim.heal("app-0-web-0")
    assert bind("app-2-").says("Available") == ("True", "AllReplicasAvailable")


def test_in_a_backlog_a_new_group_reports_once_all_its_replicas_have_nodes_or_after_a_while(
    backlog,
):
    groups = [group("quick", "a", replicas=2), group("slow", "b", replicas=2)]
    sim, bind = released_but_not_bound(pcs(clique("a"), clique("b"), groups=groups))

    def available():
        statuses = (sim.get(kinds.GROUP, f"app-0-{name}").status for name in ("quick", "slow"))
        return [status.available_replicas if status.conditions else None for status in statuses]

    bind("app-0-quick-0-", "app-0-slow-0-")
    assert available() == [None, None]
    bind("app-0-quick-1-")
    assert available() == [2, None]
    sim.wait(12).settle()
    assert available() == [2, 1]
