"""What a set does on every real scheduler: it starts, scales, recovers, updates and is drained."""

import pytest

from grove.api import kinds
from tests.support.drains import drain, fails_closed_for, lowest, under_maintenance, watching_units
from tests.support.maintenance import NO_DIP, role
from tests.support.manifests import RACK, budget, clique, group, pack
from tests.support.namespace import tags, uids
from tests.support.placing import NODES, bound, domains, lose
from tests.support.waiting import eventually

WEB = ["app-0-web-0", "app-0-web-1"]
PODS_OF_A_UNIT = {"app-0-web": 1, "app-0-g": 2}


def instance(index):
    return [f"app-0-g-{index}-l-0", f"app-0-g-{index}-w-0"]


def model(scheduler, instances=2, tag="1", *, each=None, **template):
    """Two frontends, and instances of two whole nodes. `each` is merged into both components."""
    web = clique("web", 2, minAvailable=1, image=f"m:{tag}") | (each or {})
    own = group("g", "l", "w", replicas=instances) | (each or {})
    own |= pack("rack") if scheduler.packs else {}
    return scheduler.on(web, role("l", 1, tag), role("w", 1, tag), groups=[own], **template)


async def leave_open(ns, count):
    await ns.kubectl("cordon", *list(NODES)[count:])


async def open_all(ns):
    await ns.kubectl("uncordon", *NODES)


async def place_another_set(ns, scheduler):
    """Afterwards the scheduler has had its chance to place the pods that were waiting."""
    await ns.deploy(scheduler.on(clique("c"), name="other"))
    await ns.delete(kinds.SET, "other")

    async def is_gone():
        return "other-0-c-0" not in await ns.pods()

    await eventually(is_gone)


async def bound_while_short_of_nodes(ns, scheduler):
    await ns.progress("app", scheduler.short_of_nodes)
    await place_another_set(ns, scheduler)
    return bound(await ns.pods())


async def scale(ns, target, replicas):
    await ns.kubectl("scale", target, f"--replicas={replicas}")


async def test_a_set_starts_with_its_scaled_gangs_and_leaves_nothing_behind(ns, scheduler):
    await ns.deploy(model(scheduler, 3))

    pods = await ns.ready_pods([*WEB, *instance(0), *instance(1), *instance(2)])
    for index in range(3 if scheduler.packs else 0):
        assert len(domains(pods, RACK, f"app-0-g-{index}-")) == 1
    await ns.delete(kinds.SET, "app")
    await ns.has_exactly(kinds.POD, [])
    await ns.has_exactly(scheduler.kind, [])


async def test_a_first_placement_is_all_or_nothing(ns, scheduler):
    await leave_open(ns, 1)

    await ns.apply(model(scheduler, 1))

    assert await bound_while_short_of_nodes(ns, scheduler) == []
    await open_all(ns)
    await ns.ready_pods([*WEB, *instance(0)])


async def test_a_scaled_gang_waits_whole_and_takes_no_node_from_the_base_gang(ns, scheduler):
    await leave_open(ns, 3)

    await ns.apply(model(scheduler, 2))

    await ns.says(kinds.SET, "app", "Available", "True")
    await ns.progress("app-0-web", "Complete", kind=kinds.CLIQUE)
    assert await bound_while_short_of_nodes(ns, scheduler) == [*instance(0), *WEB]
    await open_all(ns)
    await ns.ready_pods([*WEB, *instance(0), *instance(1)])


@pytest.mark.parametrize(
    ("target", "size", "staying"),
    [
        ("pclq/app-0-web", 2, [*instance(0), *instance(1)]),
        ("pcsg/app-0-g", 2, WEB),
        ("pcs/app", 1, []),
    ],
    ids=["a clique", "a group", "the set"],
)
async def test_scaling_to_zero_and_back_disturbs_no_other_pod(ns, scheduler, target, size, staying):
    await ns.deploy(model(scheduler))
    before = await ns.pods()

    await scale(ns, target, 0)
    await ns.has_exactly(kinds.POD, [before[name]["metadata"]["name"] for name in staying])
    await scale(ns, target, size)

    await ns.replaced(before, before.keys() - set(staying))


async def test_a_gang_whose_parts_were_all_at_zero_returns_whole(ns, scheduler):
    await ns.deploy(model(scheduler, 1))
    await scale(ns, "pclq/app-0-web", 0)
    await scale(ns, "pcsg/app-0-g", 0)
    await ns.has_exactly(kinds.POD, [])
    await leave_open(ns, 1)

    await scale(ns, "pcsg/app-0-g", 1)

    assert await bound_while_short_of_nodes(ns, scheduler) == []
    await open_all(ns)
    await ns.ready_pods(instance(0))


@pytest.mark.parametrize(
    "lost",
    [WEB[:1], instance(0)[1:], instance(1)[:1], instance(0)],
    ids=["of a clique", "of an instance", "of a scaled gang", "an instance"],
)
async def test_lost_pods_are_replaced_and_no_other(ns, scheduler, lost):
    await ns.deploy(model(scheduler))
    before = await ns.pods()

    await lose(ns, *lost)

    await ns.replaced(before, lost)


@pytest.mark.parametrize("index", [0, 1], ids=["of the base gang", "of a scaled gang"])
async def test_an_instance_that_stays_broken_is_recreated_on_the_nodes_it_had(ns, scheduler, index):
    await leave_open(ns, 4)
    await ns.deploy(model(scheduler, terminationDelay="2s"))
    before = await ns.pods()

    await ns.crash(before[instance(index)[1]])

    await ns.replaced(before, instance(index))


async def test_a_set_replica_that_stays_broken_is_recreated_whole(ns, scheduler):
    await ns.deploy(model(scheduler, terminationDelay="2s"))
    before = await ns.pods()

    for name in WEB:
        await ns.crash(before[name])

    await ns.replaced(before, before)


async def test_an_update_with_surge_waits_for_room_and_never_dips(ns, scheduler):
    await leave_open(ns, 5)
    await ns.deploy(model(scheduler, each={"rollingUpdate": NO_DIP}))

    async with watching_units(ns, PODS_OF_A_UNIT) as counts:
        await ns.apply(model(scheduler, tag="2", each={"rollingUpdate": NO_DIP}))

        async def the_extra_instance_waits_whole():
            pods = await ns.pods()
            assert sorted(pods.keys() - bound(pods)) == instance(2)
            assert tags({name: pods[name] for name in pods if "web" in name}) == ["2", "2"]

        await eventually(the_extra_instance_waits_whole)
        await place_another_set(ns, scheduler)
        await the_extra_instance_waits_whole()
        await open_all(ns)

        async def only_new_pods_are_left():
            assert tags(await ns.pods()) == ["2"] * 6

        await eventually(only_new_pods_are_left)
        await ns.progress("app", "Complete")

    assert lowest(counts) == {"app-0-web": 2, "app-0-g": 2}
    assert max(count["app-0-g"] for count in counts) == 3


@pytest.mark.parametrize(
    ("instances", "most"), [(3, 1), (1, 0)], ids=["one of three", "none of one"]
)
async def test_all_nodes_are_drained_within_the_budget(ns, scheduler, instances, most):
    await ns.deploy(model(scheduler, instances, each=budget(most)))
    await fails_closed_for(ns, "app")
    before, printed = await ns.pods(), ""
    # Each batch has half of two racks, so that it also hits instances in part.
    names = [*list(NODES)[2:], *list(NODES)[:2]]

    async with watching_units(ns, PODS_OF_A_UNIT) as counts:
        for batch in (names[start : start + 4] for start in range(0, len(names), 4)):
            async with under_maintenance(ns.sandbox, *batch):
                printed += await drain(ns.sandbox, *batch)
                left = {pod["spec"].get("nodeName") for pod in (await ns.pods()).values()}
                assert left.isdisjoint(batch)
        await eventually(lambda: counts[-1] == {"app-0-web": 2, "app-0-g": instances})

    assert lowest(counts)["app-0-web"] >= 2 - most
    assert lowest(counts)["app-0-g"] >= instances - most
    assert most or "will retry after 5s" in printed
    assert set(uids(await ns.pods()).values()).isdisjoint(uids(before).values())
