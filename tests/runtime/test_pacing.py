import asyncio

from prometheus_client import REGISTRY

from grove.runtime.pacing import Pacer
from grove.runtime.workqueue import WorkQueue
from tests.support.virtual_time import clock, virtual_time


def paced(backlog=0):
    """A pacer, the queue of the new work, and the queue of what follows from that work."""
    pacer, new, following = Pacer(), WorkQueue(), WorkQueue()
    pacer.queues += new, following
    for key in range(backlog):
        following.add(key)
    return pacer, new, following


async def finish(queue, count):
    """The next keys, each with the time at which a worker got it."""
    served = {}
    for _ in range(count):
        key, _ = await queue.get()
        queue.done(key)
        served[key] = clock()
    return served


@virtual_time
async def test_a_few_keys_are_queued_at_once_when_nothing_is_behind():
    pacer, new, _ = paced()

    pacer.add("a", new, range(1000))

    assert len(new) == 4
    served = await finish(new, 1000)
    assert list(served) == list(range(1000))
    assert served[999] < 5


@virtual_time
async def test_keys_that_are_still_running_count():
    pacer, new, _ = paced()
    pacer.add("a", new, range(10))
    for _ in range(4):
        await new.get()

    await asyncio.sleep(0.5)

    assert len(new) == 0


@virtual_time
async def test_new_work_waits_for_other_queues_and_goes_on_when_they_have_caught_up():
    pacer, new, following = paced(backlog=100)
    pacer.add("a", new, range(4))
    assert await finish(new, 1) == {0: 0}

    await asyncio.sleep(0.5)
    assert len(new) == 0
    await finish(following, 100)

    assert max((await finish(new, 3)).values()) < 0.6


@virtual_time
async def test_a_backlog_that_never_ends_lets_one_key_through_each_second():
    pacer, new, _ = paced(backlog=100)

    pacer.add("a", new, range(5))

    assert [round(time) for time in (await finish(new, 5)).values()] == [0, 1, 2, 3, 4]


@virtual_time
async def test_tenants_take_turns_and_each_set_makes_a_start():
    pacer, new, _ = paced(backlog=100)

    pacer.add("a", new, ["large-0", "large-1", "large-2", "large-3"])
    pacer.add("a", new, ["small-0", "small-1"])
    pacer.add("b", new, ["other-0", "other-1"])

    assert list(await finish(new, 8)) == [
        *("large-0", "small-0", "other-0", "large-1", "other-1"),
        *("large-2", "large-3", "small-1"),
    ]


@virtual_time
async def test_a_key_that_is_added_again_waits_only_once():
    pacer, new, _ = paced(backlog=100)
    pacer.add("a", new, range(3))

    pacer.add("a", new, [1, 2])

    await finish(new, 3)
    await asyncio.sleep(10)
    assert len(new) == 0


@virtual_time
async def test_keys_that_wait_are_a_backlog_until_the_last_is_queued():
    pacer, new, _ = paced(backlog=100)
    await asyncio.sleep(100)
    pacer.add("a", new, range(3))
    await asyncio.sleep(0.5)
    pacer.add("a", new, [3])

    assert round(pacer.backlog_age, 6) == 0.5
    await finish(new, 4)
    assert pacer.backlog_age == 0


@virtual_time
async def test_keys_that_wait_count_in_the_depth_of_their_queue():
    def depth():
        labels = {"name": "paced", "controller": "paced", "priority": "-100"}
        return REGISTRY.get_sample_value("workqueue_depth", labels)

    queue = WorkQueue("paced")

    Pacer().add("a", queue, range(1000))

    assert (len(queue), depth()) == (4, 1000)
    await finish(queue, 1000)
    assert depth() == 0
