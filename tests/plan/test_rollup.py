"""From cliques to groups to the set."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grove.plan.core.conditions import Blocker, Failure, Reason
from grove.plan.core.indices import Indices
from grove.plan.model.location import location_in
from grove.plan.status.aggregate import (
    ReplicaFlag,
    ReplicaSummary,
    StatusAggregator,
    Units,
)
from grove.plan.status.clique import clique_status
from grove.plan.status.group import group_status
from grove.plan.status.set import set_status
from grove.plan.status.summaries import summarise_group_replica, summarise_set_replica
from tests.support.manifests import chat, clique, pcs
from tests.support.views import ENVIRONMENT, NOW, Built, changed, resolved_set_of, view

BUILT = Built(chat())


def roll_up(**states):
    """The statuses of the group and the set. A clique is ready unless `states` says otherwise."""
    resolved, cliques = BUILT.resolved, []
    for name, each in BUILT.cliques.items():
        state = states.get(name.removeprefix("chat-0-").replace("-", "_"), "ready")
        if state == "unreported":
            cliques.append(each)
        elif state != "missing":
            status = clique_status(resolved, each, BUILT.pods(name, state), [], NOW)
            cliques.append(changed(each, status=status))

    group = BUILT.groups["chat-0-prefill"]
    total = StatusAggregator(range(3)).total(
        Indices.below(3),
        lambda j: summarise_group_replica(location_in(resolved, group, j), group, cliques),
    )
    group = changed(group, status=group_status(resolved, group, total, [], [], NOW)[0])
    total = StatusAggregator([0]).total(
        Indices.below(1), lambda r: summarise_set_replica(resolved, r, cliques, [group])
    )
    return group.status, set_status(
        view(chat()), (resolved, total), [], [], [], [], ENVIRONMENT, NOW
    )


@pytest.mark.parametrize(
    ("states", "scheduled", "available", "breached", "serving", "reason"),
    [
        ({}, 3, 3, False, True, "Complete"),
        ({"prefill_0_worker": "scheduled"}, 3, 2, False, True, "PodsNotReady"),
        ({"prefill_2_leader": "missing"}, 2, 2, False, True, "Reconciling"),
        (
            {"prefill_0_worker": "gated", "prefill_1_leader": "failed"},
            1,
            1,
            True,
            False,
            "PodsFailing",
        ),
        (
            {"prefill_0_worker": "unreported", "prefill_1_worker": "unreported"},
            1,
            1,
            True,
            False,
            "Reconciling",
        ),
        ({"frontend": "scheduled"}, 3, 3, False, False, "PodsNotReady"),
    ],
)
def test_the_set_serves_with_its_frontend_and_any_two_instances(
    states, scheduled, available, breached, serving, reason
):
    group, whole = roll_up(**states)

    assert (group.scheduled_replicas, group.available_replicas) == (scheduled, available)
    assert group.says("MinAvailableBreached") == breached
    assert (whole.says("Available"), whole.available_replicas) == (serving, int(serving))
    assert whole.condition("Progressing").reason == reason


def test_the_set_is_not_complete_before_an_edit_has_reached_its_children():
    built = Built(pcs(clique("w")))
    live = built.cliques["app-0-w"]
    live = changed(live, status=clique_status(built.resolved, live, built.pods("app-0-w"), [], NOW))

    assert summarise_set_replica(built.resolved, 0, [live], []).blocker is None
    resized = resolved_set_of(pcs(clique("w", 2, minAvailable=1)))
    assert summarise_set_replica(resized, 0, [live], []).blocker.reason == Reason.RECONCILING


def test_a_set_without_an_accepted_template_is_not_available_even_at_zero():
    empty = view(chat(replicas=0))
    nothing = StatusAggregator([]).total(Indices.below(0), lambda _: ReplicaSummary())

    assert not set_status(empty, None, [], [], [], [], ENVIRONMENT, NOW).says("Available")
    built = resolved_set_of(chat(replicas=0)), nothing
    assert set_status(empty, built, [], [], [], [], ENVIRONMENT, NOW).says("Available")


def test_one_changed_replica_costs_one_summary():
    aggregator, asked = StatusAggregator(range(5000)), []

    def summarise(index):
        asked.append(index)
        return ReplicaSummary(frozenset(ReplicaFlag))

    aggregator.total(Indices.below(5000), summarise)
    asked.clear()
    aggregator.invalidate(17)

    assert aggregator.total(Indices.below(5001), summarise).counts[ReplicaFlag.AVAILABLE] == 5001
    assert sorted(asked) == [17, 5000]


def test_replicas_that_do_not_exist_cost_one_summary_together():
    asked = []

    def summarise(index):
        asked.append(index)
        return ReplicaSummary(
            frozenset({ReplicaFlag.AVAILABLE} if index in (0, 7) else {ReplicaFlag.CURRENT})
        )

    counts = StatusAggregator([0, 7]).total(Indices.below(150_000), summarise).counts

    assert (counts[ReplicaFlag.AVAILABLE], counts[ReplicaFlag.CURRENT]) == (2, 149_998)
    assert sorted(asked) == [0, 1, 7]


SUMMARIES = st.builds(
    ReplicaSummary,
    st.frozensets(st.sampled_from(ReplicaFlag)),
    st.none() | st.builds(Blocker, st.sampled_from(Reason), st.sampled_from("ab")),
    st.sampled_from([(), (Failure("E", "a"),), (Failure("E", "b"),)]),
    units=st.builds(Units, st.integers(0, 3), st.integers(0, 3)),
)


@given(st.lists(st.tuples(st.integers(0, 5), SUMMARIES, st.integers(0, 6))))
def test_a_running_tally_equals_a_fresh_one(steps):
    summaries, aggregator = [ReplicaSummary()] * 6, StatusAggregator(range(6))
    for index, summary, size in steps:
        summaries[index] = summary
        aggregator.invalidate(index)

        assert aggregator.total(Indices.below(size), summaries.__getitem__) == StatusAggregator(
            range(6)
        ).total(Indices.below(size), summaries.__getitem__)
