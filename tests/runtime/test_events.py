from grove.api.meta import ObjectMeta
from grove.runtime.events import Correlator, Event, EventRecorder
from grove.runtime.objects import Key
from tests.support.namespace import CONFIG_MAP, EVENT
from tests.support.waiting import eventually, running


def event(message, type_="Warning", uid="uid"):
    return Event(CONFIG_MAP, Key("ns", "a"), uid, "test", type_, "Failed", message)


def test_from_the_tenth_different_message_they_are_combined_for_ten_minutes():
    correlator = Correlator()

    results = [correlator.correlate(event(f"m{i}"), now=i) for i in range(11)]

    assert [series.count for _, series in results] == [1] * 9 + [2, 2]
    assert results[-1][0].message == "(combined from similar events): m10"
    assert correlator.correlate(event("later"), now=700)[0].message == "later"


def test_each_object_and_type_gets_a_burst_and_then_a_trickle_that_counts_the_rest():
    correlator = Correlator()

    written = [correlator.correlate(event("same"), now=0) is not None for _ in range(30)]

    assert written == [True] * 25 + [False] * 5
    assert correlator.correlate(event("same", "Normal"), now=0)
    assert correlator.correlate(event("same", uid="other"), now=0)
    assert correlator.correlate(event("same"), now=301)[1].count == 31


async def test_a_repeat_counts_on_the_same_event_even_after_that_expired(sandbox, ns):
    recorder = EventRecorder(sandbox.client)

    async def record_and_see(count):
        recorder.record(CONFIG_MAP, ObjectMeta("a", ns.name, "uid"), "Warning", "Odd", "again")

        async def counted():
            events = await ns.list(EVENT)
            assert [each["count"] for each in events.values()] == [count]
            return next(iter(events))

        return await eventually(counted)

    async with running(recorder.run()):
        await record_and_see(1)
        await ns.delete(EVENT, await record_and_see(2))
        await record_and_see(3)


async def test_a_flood_of_routine_events_neither_delays_nor_displaces_a_warning(sandbox, ns):
    recorder = EventRecorder(sandbox.client)
    for number in range(2000):
        about = ObjectMeta(f"made-{number}", ns.name, str(number))
        recorder.record(CONFIG_MAP, about, "Normal", "Made", "done", routine=True)
    recorder.record(CONFIG_MAP, ObjectMeta("a", ns.name, "uid"), "Warning", "Odd", "look")
    recorder.record(CONFIG_MAP, ObjectMeta("b", ns.name, "uid"), "Normal", "Rare", "note")

    async def all_written():
        events = (await ns.list(EVENT)).values()
        assert len(events) == 66
        return sorted(events, key=lambda each: int(each["metadata"]["resourceVersion"]))

    async with running(recorder.run()):
        written = await eventually(all_written)

    assert [each["reason"] for each in written] == ["Odd", "Rare"] + ["Made"] * 64


async def test_only_routine_events_are_dropped_while_the_operator_is_busy(sandbox, ns):
    busy = [True]
    recorder = EventRecorder(sandbox.client, lambda: busy[0])
    about = ObjectMeta("a", ns.name, "uid")
    recorder.record(CONFIG_MAP, about, "Normal", "Dropped", "done", routine=True)
    recorder.record(CONFIG_MAP, about, "Normal", "Rare", "note")
    busy[0] = False
    recorder.record(CONFIG_MAP, about, "Normal", "Made", "done", routine=True)

    async def reasons():
        found = {each["reason"] for each in (await ns.list(EVENT)).values()}
        return "Made" in found and found

    async with running(recorder.run()):
        assert await eventually(reasons) == {"Rare", "Made"}
