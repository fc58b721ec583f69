import asyncio

from grove.runtime.controller import Controller
from grove.runtime.objects import Priority
from grove.runtime.workqueue import Serialiser
from tests.support.virtual_time import clock, virtual_time
from tests.support.waiting import running


@virtual_time
async def test_keys_of_one_group_run_in_turn_by_priority_and_keep_no_other_key_waiting():
    started, large, serialiser = {}, {"a", "b", "c", "urgent", "shrinking"}, Serialiser()

    async def reconcile(key):
        started[key] = clock()
        await asyncio.sleep(1)

    first, second = (Controller(name, reconcile, workers=2) for name in ("first", "second"))
    for controller in first, second:
        controller.serialise(serialiser, lambda key: "tenant" if key in large else None)
    for key in "a", "shrinking", "b", "small":
        first.queue.add(key)
    async with running(first.run()), running(second.run()):
        second.queue.add("c", delay=0.1)
        second.queue.add("urgent", Priority.HIGH, delay=0.2)
        asyncio.get_running_loop().call_later(0.3, large.remove, "shrinking")
        await asyncio.sleep(10)

    assert started == {"a": 0, "small": 0, "urgent": 1, "shrinking": 2, "b": 3, "c": 4}
