import asyncio

import pytest

from grove.runtime.flowcontrol import Slots
from grove.runtime.objects import Priority, current_priority
from tests.support.virtual_time import clock, virtual_time


def writing(slots, served, name, urgency=Priority.NORMAL, seconds=1):
    async def write():
        current_priority.set(urgency)
        async with slots:
            served.append((name, clock()))
            await asyncio.sleep(seconds)

    return asyncio.create_task(write())


@virtual_time
async def test_an_urgent_write_takes_the_next_slot_and_equals_keep_their_order():
    slots, served = Slots(2), []
    urgencies = {"a": Priority.BULK, "b": Priority.BULK, "c": Priority.BULK}
    urgencies |= {"d": Priority.NORMAL, "e": Priority.NORMAL, "f": Priority.HIGH}

    await asyncio.gather(*(writing(slots, served, *each) for each in urgencies.items()))

    assert served == [("a", 0), ("b", 0), ("f", 1), ("d", 1), ("e", 2), ("c", 2)]


@pytest.mark.parametrize(("urgency", "waits"), [(Priority.LOW, 0.25), (Priority.BULK, 1)])
@virtual_time
async def test_no_write_starves(urgency, waits):
    slots, served = Slots(1), []

    async def keep_busy():
        for _ in range(100):
            await writing(slots, served, "other", seconds=1 / 16)

    busy = asyncio.gather(keep_busy(), keep_busy(), keep_busy())
    await asyncio.sleep(1)
    await asyncio.gather(writing(slots, served, "patient", urgency), busy)

    assert 1 + waits <= dict(served)["patient"] <= 1 + waits + 3 / 16


@virtual_time
async def test_a_write_that_is_cancelled_in_the_line_or_at_its_turn_loses_no_slot():
    slots, served = Slots(1), []
    async with slots:
        in_line, at_its_turn, last = (writing(slots, served, name) for name in "abc")
        await asyncio.sleep(1)
        in_line.cancel()
    at_its_turn.cancel()

    await asyncio.gather(last, writing(slots, served, "d"))

    assert served == [("c", 1), ("d", 2)]


@virtual_time
async def test_a_backlog_ages_through_short_lulls_and_ends_with_a_long_one():
    slots = Slots(1)

    async def two_writes():
        await asyncio.gather(*(writing(slots, [], name, seconds=0.25) for name in "ab"))
        return slots.backlog_age

    await writing(slots, [], "alone")
    assert slots.backlog_age == 0
    assert [await two_writes(), await two_writes()] == [0.5, 1]
    await asyncio.sleep(1)
    assert slots.backlog_age == 0
    assert await two_writes() == 0.5
