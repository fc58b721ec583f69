"""Each index of a clique has exactly one pod."""

import itertools
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grove.api import labels
from grove.plan.core.limits import MAX_CLIQUE_PODS
from grove.plan.core.writes import Create, Delete, Update, merged
from grove.plan.model.backend import PodMutation
from grove.plan.workload.pods import plan_pods
from tests.support.manifests import clique, group, pcs, pod_spec
from tests.support.views import ENVIRONMENT, NOW, Built, changed, seconds, view

W = "app-0-w"
BUILT = Built(pcs(clique("w", 3)))
ON_DELETE = Built(pcs(clique("w", 3), strategy="OnDelete"))


def pod(index, state="ready", **options):
    return BUILT.pod(W, index, state, **options)


def outdated(index):
    return pod(index, labels=pod(index).metadata.labels | {labels.TEMPLATE_HASH: "old"})


def after(pods, writes):
    by_uid = {each.metadata.uid: each for each in pods}
    for write in writes:
        if isinstance(write, Delete):
            del by_uid[write.target.uid]
        elif isinstance(write, Update):
            parts = write.patch["metadata"].items()
            patched = {name: merged(getattr(write.target, name), part) for name, part in parts}
            metadata = replace(write.target, **patched)
            by_uid[metadata.uid] = replace(by_uid[metadata.uid], metadata=metadata)
    return [*by_uid.values(), *(view(w.manifest) for w in writes if isinstance(w, Create))]


class Step:
    def __init__(self, pods, replicas=3, *, built=BUILT, now=NOW, name=W, mutation=PodMutation):
        live = changed(built.cliques[name], spec={"replicas": replicas})
        plan = plan_pods(built.resolved, live, pods, mutation, ENVIRONMENT, now)
        self.writes, self.requeue_at = list(plan.writes), plan.requeue_at
        by_uid = {each.metadata.uid: each for each in pods}
        self.deleted = [by_uid[w.target.uid] for w in self.writes if isinstance(w, Delete)]
        self.created = [view(w.manifest) for w in self.writes if isinstance(w, Create)]
        self.indices = [p.index for p in self.deleted], [p.index for p in self.created]
        self.after = after(pods, self.writes)


def test_new_pods_take_the_lowest_free_indices():
    assert Step([pod(1)]).indices == ([], [0, 2])


def test_a_full_clique_needs_no_write():
    assert Step(BUILT.pods(W)).writes == []


def test_a_terminating_pod_is_replaced_at_once_at_its_index():
    assert Step([pod(0), pod(1, "terminating"), pod(2)]).indices == ([], [1])


def test_a_finished_pod_is_deleted_before_its_replacement_is_created():
    step = Step([pod(0), pod(1, "failed", age=-5), pod(2)])

    assert [type(write) for write in step.writes] == [Delete, Create]
    assert step.indices == ([1], [1])


@pytest.mark.parametrize(("streak", "delay"), [(1, 2), (2, 4), (8, 256), (9, 300), (10**9, 300)])
def test_pods_that_keep_ending_are_replaced_ever_more_slowly(streak, delay):
    failed = pod(0, "failed", streak=streak)

    waiting = Step([failed], 1)
    assert (waiting.writes, waiting.requeue_at) == ([], NOW + seconds(delay))

    (successor,) = Step([failed], 1, now=waiting.requeue_at).created
    assert successor.metadata.annotations == {
        labels.FAILURE_STREAK: str(streak + 1),
        labels.INCARNATION: "0",
    }


def test_a_long_life_ends_the_streak():
    (successor,) = Step([pod(0, "failed", streak=7, age=3600)], 1).created

    assert successor.metadata.annotations == {labels.INCARNATION: "0"}


def test_scale_in_takes_what_does_not_serve_and_then_the_highest_indices():
    pods = [pod(0, "gated"), pod(1, "scheduled"), pod(2, "failed"), pod(3), pod(4)]

    assert Step(pods, 1).indices == ([2, 0, 1, 4], [])


def test_among_equals_scale_in_takes_the_lower_deletion_cost():
    costs = enumerate(["-5", "junk", "+7"])
    pods = [pod(index, annotations={labels.DELETION_COST: cost}) for index, cost in costs]

    assert Step(pods, 1).indices == ([0, 1], [])


def test_earlier_victims_that_still_terminate_cost_no_further_pod():
    assert Step([pod(0), pod(1), pod(2, "terminating")], 2).writes == []


@pytest.mark.parametrize("built", [BUILT, ON_DELETE], ids=["rolling", "on delete"])
def test_among_serving_pods_scale_in_takes_the_outdated(built):
    assert Step([outdated(0), outdated(1), pod(2), pod(3)], 2, built=built).indices == ([1, 0], [])


@pytest.mark.parametrize("built", [BUILT, ON_DELETE], ids=["rolling", "on delete"])
def test_no_pod_is_restarted_to_close_a_hole(built):
    pods = [pod(2), pod(3)]

    (relabelling,) = Step(pods, 2, built=built).writes

    assert relabelling.target == pods[0].metadata
    assert relabelling.patch == {"metadata": {"labels": {labels.REPRESENTS_SET_REPLICA: "true"}}}
    assert Step(pods, 1, built=built).indices == ([3], [])
    assert Step(pods, 3, built=built).indices == ([], [0])


def test_members_of_a_group_never_leave_a_hole():
    name = "app-0-g-0-w"
    old = Built(pcs(clique("w", podSpec=pod_spec("model:0")), groups=[group("g", "w")]))
    new = Built(pcs(clique("w"), groups=[group("g", "w")], strategy="OnDelete"))

    assert Step([old.pod(name, 0), new.pod(name, 1)], 1, built=new, name=name).indices == ([1], [])


def test_a_clique_that_may_not_create_still_deletes():
    assert Step([pod(0, "failed")], mutation=lambda: None).indices == ([0], [])


def test_an_edited_gang_label_is_restored():
    (write,) = Step([pod(0, labels=pod(0).metadata.labels | {labels.GANG: "x"})], 1).writes

    assert write.patch == {"metadata": {"labels": {labels.GANG: "app-0"}}}


def test_of_two_pods_with_one_index_the_gated_one_goes_even_if_it_is_older():
    twin = pod(0, "gated", age=60)

    step = Step([twin, pod(0, "released")], 1)

    assert step.deleted == [twin]
    assert step.writes[0].if_unchanged


def test_of_two_equal_pods_the_younger_goes():
    younger = pod(0, "gated")

    assert Step([younger, pod(0, "gated", age=60)], 1).deleted == [younger]


def test_a_huge_clique_is_planned_only_as_far_as_it_is_written():
    huge = changed(BUILT.cliques[W], spec={"replicas": MAX_CLIQUE_PODS})

    writes = plan_pods(BUILT.resolved, huge, [], PodMutation, ENVIRONMENT, NOW).writes

    assert [view(w.manifest).index for w in itertools.islice(writes, 2)] == [0, 1]


STATES = st.sampled_from(["gated", "released", "ready", "failed", "terminating"])


@given(st.lists(st.tuples(st.integers(0, 5), STATES), max_size=8), st.integers(0, 6))
def test_one_step_reaches_the_size_and_keeps_what_serves(start, size):
    pods = [pod(index, state) for index, state in start]

    result = Step(pods, size).after

    live = [each.index for each in result if each.live]
    assert len(live) == len(set(live)) == size
    assert Step(result, size).writes == []
    serving = {each.index for each in pods if each.live and each.ready}
    assert sum(each.live and each.ready for each in result) == min(size, len(serving))


@given(st.lists(st.booleans(), max_size=7), st.integers(0, 7), st.sampled_from([BUILT, ON_DELETE]))
def test_a_crash_after_each_write_of_a_scale_in_costs_no_further_pod(is_outdated, size, built):
    pods = [outdated(index) if old else pod(index) for index, old in enumerate(is_outdated)]

    def survivors(writes_per_pass):
        current = pods
        while writes := Step(current, size, built=built).writes[:writes_per_pass]:
            current = after(current, writes)
        return {each.metadata.uid for each in current if each.ready}

    assert survivors(1) == survivors(None)
    assert len(survivors(1)) == min(size, len(pods))
