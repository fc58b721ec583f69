import asyncio

from grove.runtime.objects import Priority
from grove.runtime.workqueue import WorkQueue
from tests.support.virtual_time import clock, virtual_time


async def drain(queue):
    """Each key that comes within an hour, with the time at which it does."""
    served = []
    while True:
        try:
            key, _ = await asyncio.wait_for(queue.get(), 3600)
        except TimeoutError:
            return served
        served.append((key, clock()))
        queue.done(key)


@virtual_time
async def test_keys_come_once_by_priority_and_then_in_order():
    queue = WorkQueue()
    for key in ("low", "raised"):
        queue.add(key, Priority.LOW)
    for key in ("first", "second", "first"):
        queue.add(key)
    queue.add("raised", Priority.HIGH)
    queue.add("first", Priority.LOW)

    assert [key for key, _ in await drain(queue)] == ["raised", "first", "second", "low"]


@virtual_time
async def test_a_key_added_while_it_runs_waits_for_that_pass_and_runs_once_more():
    queue = WorkQueue()
    queue.add("a")
    await queue.get()

    queue.add("a")
    queue.add("a", Priority.HIGH)
    assert await drain(queue) == []

    queue.done("a")
    assert [key for key, _ in await drain(queue)] == ["a"]


@virtual_time
async def test_the_earliest_time_wins_and_supersedes_the_others():
    queue = WorkQueue()
    for delay in (30, 10, 20):
        queue.add("later", delay=delay)
    queue.add("now", delay=5)
    queue.add("now")
    queue.add("now", delay=7)

    assert await drain(queue) == [("now", 0), ("later", 10)]


@virtual_time
async def test_a_delayed_key_keeps_the_highest_priority_asked_for():
    queue = WorkQueue()
    queue.add("a", Priority.LOW, delay=1)
    queue.add("a", Priority.HIGH, delay=2)

    assert await queue.get() == ("a", Priority.HIGH)
    assert clock() == 1


@virtual_time
async def test_of_many_keys_with_one_cause_only_the_first_few_go_before_later_ones():
    queue = WorkQueue()
    queue.add_many(range(100), first_few=Priority.NORMAL, rest=Priority.LOW)
    queue.add("another cause")

    assert [key for key, _ in await drain(queue)] == [*range(32), "another cause", *range(32, 100)]


@virtual_time
async def test_many_causes_share_the_first_few_places_and_each_gets_at_least_one():
    queue = WorkQueue()
    for first in range(0, 60, 10):
        queue.add_many(range(first, first + 10), first_few=Priority.LOW, rest=Priority.BULK)

    later = [*range(32, 40), *range(41, 50), *range(51, 60)]
    assert [key for key, _ in await drain(queue)] == [*range(32), 40, 50, *later]


@virtual_time
async def test_a_key_that_was_served_or_raised_frees_its_place_among_the_first_few():
    queue = WorkQueue()
    queue.add_many(range(100), first_few=Priority.LOW, rest=Priority.BULK)
    queue.add(31, Priority.HIGH)
    assert [(await queue.get())[0] for _ in range(3)] == [31, 0, 1]

    queue.add_many(range(100, 110), first_few=Priority.LOW, rest=Priority.BULK)

    later = [*range(32, 100), *range(103, 110)]
    assert [key for key, _ in await drain(queue)] == [*range(2, 31), 100, 101, 102, *later]
