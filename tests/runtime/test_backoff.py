"""Keys that are refused for one cause share their retries."""

import asyncio
import itertools
import random

from grove.runtime.controller import Controller, Refused
from tests.support.virtual_time import clock, virtual_time
from tests.support.waiting import running


async def passes_of(keys, refusal, seconds):
    """The time and key of each. `refusal` gives a key's exception, or None if it gets through."""
    passes = []

    async def reconcile(key):
        passes.append((clock(), key))
        if refused := refusal(key):
            raise refused

    controller = Controller("refused", reconcile)
    for key in keys:
        controller.queue.add(key)
    async with running(controller.run()):
        await asyncio.sleep(seconds)
    return passes


@virtual_time
async def test_a_thousand_refused_keys_cost_a_few_passes_in_each_period():
    passes = await passes_of(range(1000), lambda _: Refused("quota"), 660)

    assert len([time for time, _ in passes if time > 60]) == 2 * 600 / 15


@virtual_time
async def test_all_get_through_within_30_seconds_once_the_refusal_is_lifted():
    passes = await passes_of(range(1000), lambda _: clock() < 3600 and Refused("freeze"), 3630)

    assert sorted(key for time, key in passes if time >= 3600) == list(range(1000))


@virtual_time
async def test_a_lasting_cause_does_not_delay_the_retries_of_another():
    passes = await passes_of(range(1000), lambda key: Refused(key == 999), 600)

    times = [time for time, key in passes if key == 999]
    assert max(later - earlier for earlier, later in itertools.pairwise([*times, 600])) <= 15


@virtual_time
async def test_a_cause_that_differs_each_time_backs_off_too():
    passes = await passes_of(["key"], lambda _: Refused(clock()), 660)

    assert len([time for time, _ in passes if time > 60]) == 600 / 15


@virtual_time
async def test_a_refused_pass_keeps_its_timer():
    passes = await passes_of(range(100), lambda key: Refused("quota", 7 if key == 99 else None), 8)

    assert [time for time, key in passes if key == 99] == [0, 7]


@virtual_time
async def test_keys_whose_causes_alternate_do_not_wake_each_other():
    chance = random.Random(1)

    passes = await passes_of(range(32), lambda _: Refused(chance.randrange(3)), 660)

    assert len([time for time, _ in passes if time > 60]) <= 3 * 2 * (600 / 15 + 1)
