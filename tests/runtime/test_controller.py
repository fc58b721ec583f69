import asyncio

import pytest
from prometheus_client import REGISTRY

from grove.api.core import Builtin
from grove.api.meta import ObjectMeta, OwnerReference
from grove.runtime.controller import Controller, Outdated, Requeue, Retry
from grove.runtime.manager import Manager, ManagerError, unless_stopped
from grove.runtime.objects import Key, Priority
from grove.runtime.store import Store
from tests.support.virtual_time import clock, virtual_time
from tests.support.waiting import running


async def times_of_passes(*outcomes, event_at=None, name="test", **options):
    """Each pass returns or raises the next outcome."""
    script, times = list(outcomes), []

    async def reconcile(_):
        times.append(clock())
        outcome = script.pop(0) if script else None
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    controller = Controller(name, reconcile, **options)
    controller.queue.add("key")
    if event_at:
        asyncio.get_running_loop().call_later(event_at, controller.queue.add, "key")
    async with running(controller.run()):
        await asyncio.sleep(10_000)
    return times


@virtual_time
async def test_failures_back_off_doubling_up_to_a_limit_and_a_crash_is_a_failure():
    times = await times_of_passes(
        Retry(), KeyError("bug"), asyncio.CancelledError(), Retry(), max_backoff=0.02
    )

    assert times == [0, 0.005, 0.015, 0.035, 0.055]


@virtual_time
async def test_a_good_pass_resets_the_backoff():
    assert await times_of_passes(Retry(), Retry(), Requeue(1), Retry()) == [
        0,
        0.005,
        0.015,
        1.015,
        1.02,
    ]


@virtual_time
async def test_passes_are_counted_by_how_they_ended():
    def value(metric, **labels):
        return REGISTRY.get_sample_value(metric, {"controller": "counted", **labels})

    outcomes = Retry(), Outdated(), KeyError("bug"), Requeue(), Requeue(1)
    await times_of_passes(*outcomes, name="counted", event_at=100, workers=3)

    passes = "controller_runtime_reconcile"
    results = "success", "error", "requeue", "requeue_after"
    assert [value(f"{passes}_total", result=result) for result in results] == [2, 2, 2, 1]
    assert (value(f"{passes}_errors_total"), value(f"{passes}_panics_total")) == (2, 1)
    assert value("controller_runtime_terminal_reconcile_errors_total") == 0
    assert value(f"{passes}_time_seconds_count") == 7
    assert value("controller_runtime_max_concurrent_reconciles") == 3
    assert value("controller_runtime_active_workers") == 0
    assert value("workqueue_adds_total", name="counted") == 7
    assert value("workqueue_retries_total", name="counted") == 3


@virtual_time
async def test_a_queue_reports_its_depth_by_priority_and_its_oldest_pass():
    def value(metric, **labels):
        return REGISTRY.get_sample_value(metric, {"name": "q", "controller": "q", **labels})

    queue = Controller("q", None).queue
    for key, priority in (("a", -100), ("b", -100), ("c", -100), ("a", 100), ("d", 100)):
        queue.add(key, Priority(priority))
    key, _ = await queue.get()

    assert [value("workqueue_depth", priority=each) for each in ("-100", "0", "100")] == [2, 0, 1]
    assert value("workqueue_longest_running_processor_seconds") > 0
    queue.done(key)
    assert value("workqueue_unfinished_work_seconds") == 0


@virtual_time
async def test_an_event_does_not_wait_out_the_backoff():
    assert await times_of_passes(Retry(), event_at=0.001) == [0, 0.001]


def child(version, owner):
    owners = (
        OwnerReference("v1", "Other", "x", "x"),
        OwnerReference("v1", "Parent", owner, owner, True),
    )
    return Builtin(ObjectMeta("c", "ns", "c", str(version), owner_references=owners), {})


@virtual_time
async def test_an_object_of_the_first_list_has_a_low_priority():
    store, controller = Store(), Controller("test", None)
    controller.watch(store, lambda obj: obj.metadata.controller.name)

    store.finish_list([child(1, "parent")], "1")

    assert await controller.queue.get() == ("parent", Priority.LOW)


@virtual_time
async def test_a_child_wakes_its_old_and_its_new_owner():
    store, controller = Store(), Controller("test", None)
    store.finish_list([child(1, "old")], "1")
    controller.watch(store, lambda obj: Key("ns", obj.metadata.controller.name))

    store.watched(child(2, "new"))

    assert {(await controller.queue.get())[0] for _ in "12"} == {Key("ns", "old"), Key("ns", "new")}


@pytest.mark.parametrize(("seconds", "finished", "stopped_at"), [(5, ["a", "b"], 5), (99, [], 31)])
@virtual_time
async def test_shutdown_finishes_passes_under_way_within_the_grace_period(
    seconds, finished, stopped_at
):
    done, stop, manager = [], asyncio.Event(), Manager()

    async def reconcile(key):
        await asyncio.sleep(seconds)
        done.append(key)

    manager.controllers += Controller("busy", reconcile, workers=2), Controller("idle", reconcile)
    for key in "abc":
        manager.controllers[0].queue.add(key)
    asyncio.get_running_loop().call_later(1, stop.set)

    await manager.run(stop)

    assert (sorted(done), clock()) == (finished, stopped_at)
    assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.mark.parametrize(
    ("error", "reason"), [(OSError("disk full"), "disk full"), (None, "it ended")]
)
@virtual_time
async def test_a_dead_background_task_ends_the_manager(error, reason):
    async def mortal():
        await asyncio.sleep(60)
        if error:
            raise error

    manager = Manager()
    manager.runnables["the janitor"] = mortal
    manager.controllers.append(Controller("idle", None))

    with pytest.raises(ManagerError, match=f"the janitor failed: {reason}"):
        await manager.run(asyncio.Event())
    assert asyncio.all_tasks() == {asyncio.current_task()}


@virtual_time
async def test_a_stop_interrupts_a_wait():
    stop = asyncio.Event()
    asyncio.get_running_loop().call_later(5, stop.set)

    assert await unless_stopped(stop, asyncio.sleep(1))
    assert not await unless_stopped(stop, asyncio.sleep(100))
    assert clock() == 5


@virtual_time
async def test_an_urgent_key_waits_for_no_busy_worker_and_runs_once():
    started = []

    async def reconcile(key):
        started.append((key, clock()))
        await asyncio.sleep(10)

    controller = Controller("urgent", reconcile)
    controller.queue.add("first")
    controller.queue.add("second")
    async with running(controller.run()):
        await asyncio.sleep(1)
        controller.queue.add("repair", Priority.HIGH)
        await asyncio.sleep(100)

    assert started == [("first", 0), ("repair", 1), ("second", 10)]
