from hypothesis import given
from hypothesis import strategies as st

from grove.plan.core.indices import Indices
from grove.plan.core.keys import Replica
from grove.plan.model.slow_start import SlowStarts
from grove.runtime.objects import Key

APP = Key("demo", "app")


def slow_start(has_pods, cliques_per_replica=1):
    starts = SlowStarts(lambda replica: has_pods(replica.number))
    starts.restart(APP, Indices.below(0), cliques_per_replica)
    return starts


def test_replicas_without_pods_hold_up_the_rest_and_each_that_gets_them_brings_two():
    with_pods = set()
    start = slow_start(with_pods.__contains__)

    assert start.resize(APP, Indices.below(150_000)) == list(range(32))
    assert start.recheck(Replica(*APP, 3)) == []
    with_pods.add(3)
    assert start.recheck(Replica(*APP, 3)) == [32, 33]


def test_large_replicas_are_begun_a_few_at_a_time():
    assert slow_start(lambda _: False, 1000).resize(APP, Indices.below(150)) == [0, 1, 2, 3]


def test_after_a_restart_it_passes_the_replicas_that_have_their_pods():
    assert slow_start(lambda index: index < 5000).resize(APP, Indices.below(150_000)) == list(
        range(5256)
    )


def test_a_scale_in_names_the_replicas_that_were_begun_in_vain():
    start = slow_start(lambda _: False)
    start.resize(APP, Indices.below(150_000))

    assert sorted(start.resize(APP, Indices.below(30))) == [30, 31]
    assert start.resize(APP, Indices.below(31)) == [30]


@given(st.lists(st.integers(0, 300), min_size=1, max_size=4), st.randoms(use_true_random=False))
def test_every_replica_is_begun_if_those_before_it_get_their_pods(sizes, chance):
    with_pods, waiting = set(), set()
    start = slow_start(with_pods.__contains__)
    for size in sizes:
        waiting = {
            index for index in (*waiting, *start.resize(APP, Indices.below(size))) if index < size
        }
        with_pods.intersection_update(range(size))

    while waiting:
        index = chance.choice(sorted(waiting))
        waiting.remove(index)
        with_pods.add(index)
        waiting.update(start.recheck(Replica(*APP, index)))

    assert with_pods == set(range(sizes[-1]))
