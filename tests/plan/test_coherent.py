"""Coherent updates."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grove.api import kinds
from grove.plan.core.writes import Ungate
from grove.plan.rollout.coherent import ComponentSize, coherent_steps
from tests.support.manifests import clique, group, pcs
from tests.support.simulation import Simulation


def serving(a="1", b="1", pace=None):
    return pcs(
        clique("a", 7, minAvailable=2, image=f"m:{a}", pace=pace),
        clique("b", image=f"m:{b}"),
        clique("other"),
        groups=[group("g", "b", replicas=9, minAvailable=4)],
        strategy="Coherent",
    )


def roomy(tag, size):
    only = clique("a", size, minAvailable=1, image=f"m:{tag}", pace={"maxUnavailable": 3})
    return pcs(only, strategy="Coherent")


def updated(sim):
    return sim.tags("app-0-a").count("2"), sim.tags("app-0-g").count("2")


@pytest.fixture
def sim():
    sim = Simulation(serving()).settle()
    sim.starts = lambda pod: False
    return sim


def start_all(sim):
    for hostname, pod in sim.pods().items():
        if not pod.ready:
            sim.heal(hostname)
    return sim.settle()


def test_steps_keep_the_proportions():
    plan = coherent_steps([ComponentSize(7, 2, 2), ComponentSize(9, 4, 4)], has_group=True)

    assert list(plan) == [((2, 4), True), ((1, 0), False)] * 2 + [((1, 1), False)]


def test_with_no_group_there_is_one_round():
    plan = coherent_steps([ComponentSize(7, 2, 2), ComponentSize(4, 1, 1)], has_group=False)

    assert [step.counts for step in plan] == [(2, 1), (2, 1), (2, 1), (1, 1)]


@given(
    st.lists(st.tuples(st.integers(1, 5), st.integers(0, 20), st.integers(0, 3)), min_size=1),
    st.booleans(),
)
def test_any_plan_replaces_everything_once_and_within_the_budgets(shapes, has_group):
    sizes = [
        ComponentSize(quorum + surplus, quorum, quorum + slack) for quorum, surplus, slack in shapes
    ]

    columns = zip(
        *(step.counts for step in coherent_steps(sizes, has_group=has_group)), strict=True
    )

    for size, counts in zip(sizes, columns, strict=True):
        assert sum(counts) == size.replicas
        assert 0 <= min(counts) <= max(counts) <= size.pace


def test_changed_components_move_together_and_stay_in_their_gangs(sim):
    gangs, other = {g.metadata.uid for g in sim.all(kinds.GANG)}, sim.uids("app-0-other")

    seen = [updated(sim.apply(serving("2", "2")).settle())]
    progress = sim.pcs.status.update_progress
    seen += [updated(start_all(sim)) for _ in range(3)]

    assert seen == [(2, 4), (3, 4), (5, 8), (7, 9)]  # The last two steps fit in one budget.
    assert progress.in_scope_standalone_pod_cliques == ["a"]
    assert progress.in_scope_pod_clique_scaling_groups == ["g"]
    assert start_all(sim).says("Progressing") == ("True", "Complete")
    assert sim.pcs.status.update_progress.in_scope_standalone_pod_cliques == []
    assert {g.metadata.uid for g in sim.all(kinds.GANG)} == gangs
    assert sim.uids("app-0-other") == other


def test_a_steps_pods_are_released_only_once_all_of_them_exist(sim):
    start_all(sim.apply(serving("2", "2")).settle())
    for hostname in sim.pods("app-0-a"):
        sim.heal(hostname)

    sim.settle(without="clique app-0-g-7-b")  # The step spans five gangs, and one lags.

    assert sum(pod.gated for pod in sim.pods().values()) == 5
    assert not any(pod.gated for pod in sim.settle().pods().values())


def test_a_step_that_cannot_get_its_pods_does_not_keep_the_others_gated_for_good(sim):
    sim.apply(serving("2", "2"))
    while not sim.notices():
        sim.round()
    lagging = "clique app-0-g-3-b"

    assert sum(pod.gated for pod in sim.settle(without=lagging).pods("app-0-a").values()) == 2
    assert not any(p.gated for p in sim.wait(120).settle(without=lagging).pods("app-0-a").values())


def test_a_step_that_a_crash_cut_short_is_completed_before_anything_is_released(sim):
    sim.apply(serving("2", "2")).settle(without="rollout")
    start = len(sim.writes)

    sim.run("rollout", 0, limit=3)
    sim.settle(without="rollout")

    assert updated(sim) == (2, 1)
    assert not [write for write in sim.writes[start:] if isinstance(write, Ungate)]
    assert updated(sim.settle()) == (2, 4)


def test_a_broken_component_stops_the_others_after_the_first_step():
    sim = Simulation(serving(pace={"maxUnavailable": 5})).settle()

    sim.apply(serving("2", "broken", pace={"maxUnavailable": 5})).settle()

    assert (sim.tags().count("2"), sim.tags().count("broken")) == (2, 4)


def test_after_the_first_step_the_next_waits_only_for_nodes():
    sim = Simulation(roomy("1", 6)).settle()
    sim.starts = lambda pod: False
    assert sim.apply(roomy("2", 6)).settle().tags().count("2") == 1

    sim.fits = lambda pod: pod.index != 3
    assert start_all(sim).tags().count("2") == 4
    assert sim.heal("app-0-a-1").settle().tags().count("2") == 4
    sim.fits = lambda pod: True
    assert sim.settle().tags().count("2") == 5


def test_a_later_step_shrinks_to_what_the_budget_leaves():
    sim = Simulation(roomy("1", 9)).settle()
    sim.starts = lambda pod: False
    start_all(sim.apply(roomy("2", 9)).settle())

    assert sim.heal("app-0-a-1").heal("app-0-a-2").settle().tags().count("2") == 6


def test_units_that_were_down_already_do_not_stall_it(sim):
    for index in 2, 4, 6:
        sim.crash(f"app-0-a-{index}")
    sim.starts = lambda pod: True

    assert updated(sim.apply(serving("2", "2")).settle()) == (7, 9)


def test_a_component_at_zero_is_out_of_scope_and_one_below_its_minimum_goes_whole(sim):
    sim.scale(kinds.CLIQUE, "app-0-a", 0).scale(kinds.GROUP, "app-0-g", 3).settle()

    assert updated(sim.apply(serving("2", "2")).settle()) == (0, 3)
    assert start_all(sim).says("UpdateInProgress") == ("False", "NoActiveUpdate")


def test_a_replica_that_has_never_fitted_is_in_no_step():
    def crowded(tag):
        instances = group("g", "b", replicas=4, rollingUpdate={"maxUnavailable": 2})
        return pcs(clique("b", image=f"m:{tag}"), groups=[instances], strategy="Coherent")

    sim = Simulation(crowded("1"))
    sim.fits = lambda pod: pod.spec.hostname != "app-0-g-3-b-0"

    assert sim.settle().apply(crowded("2")).settle().tags() == ["2"] * 4
    assert sim.says("UpdateInProgress") == ("False", "NoActiveUpdate")


def test_a_component_that_waits_for_its_next_round_misses_no_deadline():
    def uneven(tag):
        pace = {"progressDeadline": "10m"}
        cliques = (
            clique("a", 2, minAvailable=1, image=f"m:{tag}", pace=pace),
            clique("b", image=f"m:{tag}"),
        )
        return pcs(
            *cliques, groups=[group("g", "b", replicas=8, rollingUpdate=pace)], strategy="Coherent"
        )

    sim = Simulation(uneven("1")).settle()
    sim.starts = lambda pod: False
    sim.apply(uneven("2")).settle()

    for _ in range(8):
        assert sim.wait(240).settle().says("UpdateInProgress") == ("True", "Progressing")
        start_all(sim)
    assert sim.says("Progressing") == ("True", "Complete")
