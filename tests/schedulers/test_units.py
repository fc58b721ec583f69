"""On the real KAI and Volcano, a unit that waits for nodes holds up no other unit of its gang."""

from datetime import datetime, timedelta

import pytest

from grove.api import kinds
from tests.support.manifests import KAI, RACK, ZONE, clique, gpus, group, on_kai, pack
from tests.support.namespace import condition, uids
from tests.support.placing import (
    bound,
    cordon,
    domains,
    found_unschedulable,
    in_racks,
    lose,
)
from tests.support.waiting import eventually

pytestmark = pytest.mark.schedulers(KAI, "volcano")
only_kai = pytest.mark.schedulers(KAI)

POD_GROUP_KEYS = "pod-group-name", "scheduling.k8s.io/group-name"
WEB = "app-0-web-0"
WORKERS = ["app-0-w-0", "app-0-w-1"]
PREFILL = ["app-0-prefill-0-pl-0", "app-0-prefill-0-pw-0"]
DECODE = ["app-0-decode-0-dl-0", "app-0-decode-0-dw-0"]


def frontend_and_workers(scheduler):
    return scheduler.on(clique("web"), clique("w", 2, podSpec=in_racks("rack0")))


def disaggregated(scheduler, version="1"):
    prefill = {"podSpec": in_racks("rack0", "rack1"), "labels": {"version": version}}
    packed = pack("rack") if scheduler.packs else {}
    return scheduler.on(
        *(clique(name, **prefill) for name in ("pl", "pw")),
        *(clique(name, podSpec=in_racks("rack2")) for name in ("dl", "dw")),
        groups=[group("prefill", "pl", "pw") | packed, group("decode", "dl", "dw")],
    )


async def specs(ns, scheduler):
    return {name: each["spec"] for name, each in (await ns.list(scheduler.kind)).items()}


async def is_whole_again(ns, scheduler, pods, pod_groups):
    """Waits until all pods are ready, and back in the PodGroups of the first placement."""

    async def check():
        now = await ns.ready_pods(pods)
        assert await specs(ns, scheduler) == pod_groups
        annotations = (pod["metadata"]["annotations"] for pod in now.values())
        assert {own[k] for own in annotations for k in POD_GROUP_KEYS if k in own} == {*pod_groups}
        return now

    return await eventually(check)


async def replaced_while_waiting(ns, hostnames, waiting):
    before = await found_unschedulable(ns, *waiting)
    await lose(ns, *hostnames)

    async def check():
        pods = await found_unschedulable(ns, *waiting)
        assert pods.keys() == before.keys()
        assert sorted(dict(uids(pods).items() - uids(before).items())) == sorted(hostnames)

    await eventually(check)


async def go_to_zero(ns, clique, staying):
    await ns.kubectl("scale", f"pclq/{clique}", "--replicas=0")
    await ns.ready_pods(staying)
    await ns.progress(clique, "Complete", kind=kinds.CLIQUE)


async def test_a_frontend_heals_while_its_workers_return_from_zero_and_wait_for_room(ns, scheduler):
    await ns.deploy(frontend_and_workers(scheduler))
    pods, pod_groups = await ns.pods(), await specs(ns, scheduler)
    await go_to_zero(ns, "app-0-w", [WEB])
    await cordon(ns, "rack0")
    await ns.kubectl("uncordon", "rack0-node0")
    await ns.kubectl("scale", "pclq/app-0-w", "--replicas=2")

    await replaced_while_waiting(ns, [WEB], WORKERS)

    await ns.kubectl("uncordon", "rack0-node1")
    await is_whole_again(ns, scheduler, pods, pod_groups)


async def test_a_frontend_heals_and_grows_while_its_workers_have_lost_their_nodes(ns, scheduler):
    await ns.deploy(frontend_and_workers(scheduler))
    await cordon(ns, "rack0")
    await lose(ns, *WORKERS)

    await replaced_while_waiting(ns, [WEB], WORKERS)
    await ns.kubectl("scale", "pclq/app-0-web", "--replicas=2")
    await ns.progress("app-0-web", "Complete", kind=kinds.CLIQUE)

    await ns.kubectl("uncordon", "rack0-node0")

    async def one_worker_has_the_node():
        return len(bound(await ns.pods())) == 3

    await eventually(one_worker_has_the_node)


async def test_a_scale_out_that_finds_no_room_holds_up_no_other(ns, scheduler):
    """KAI tries one extra pod of a PodGroup in a cycle, and always the same."""
    await ns.deploy(frontend_and_workers(scheduler))
    await cordon(ns, "rack0")
    await ns.kubectl("scale", "pclq/app-0-w", "--replicas=3")
    await found_unschedulable(ns, "app-0-w-2")

    await ns.kubectl("scale", "pclq/app-0-web", "--replicas=3")

    await ns.progress("app-0-web", "Complete", kind=kinds.CLIQUE)
    assert len(await found_unschedulable(ns, "app-0-w-2")) == 6


async def test_an_instance_without_room_waits_whole_in_one_rack_and_holds_up_no_other(
    ns, scheduler
):
    await ns.deploy(disaggregated(scheduler))
    pods, pod_groups = await ns.pods(), await specs(ns, scheduler)
    await cordon(ns, "rack0", "rack1")
    await ns.kubectl("uncordon", "rack1-node0", *(["rack0-node0"] if scheduler.packs else []))
    await lose(ns, *PREFILL)

    await replaced_while_waiting(ns, DECODE, PREFILL)

    await ns.kubectl("uncordon", "rack1-node1")
    assert domains(
        await is_whole_again(ns, scheduler, pods, pod_groups), RACK, "app-0-prefill"
    ) == {"rack1"}


async def test_an_updated_instance_without_room_holds_up_no_other(ns, scheduler):
    await ns.deploy(disaggregated(scheduler))
    await cordon(ns, "rack0", "rack1")
    await ns.apply(disaggregated(scheduler, "2"))

    await replaced_while_waiting(ns, DECODE, PREFILL)


@only_kai
async def test_a_clique_that_waits_apart_stays_in_the_rack_of_its_other_pods(ns, scheduler):
    """It keeps its minimum, so Grove does not move it to another rack."""
    workers = clique("w", 2, minAvailable=1, podSpec=gpus(8)) | pack("rack")
    await ns.deploy(on_kai(clique("web", 3), workers))
    (rack,) = domains(await ns.pods(), RACK, "app-0-w-")
    await cordon(ns, rack)
    await lose(ns, WORKERS[1])
    await found_unschedulable(ns, WORKERS[1])

    await ns.kubectl("scale", "pclq/app-0-web", "--replicas=4")

    await ns.progress("app-0-web", "Complete", kind=kinds.CLIQUE)
    pods = await found_unschedulable(ns, WORKERS[1])
    assert pods[WORKERS[0]]["metadata"]["annotations"]["pod-group-name"].endswith(".w")
    await ns.kubectl("uncordon", f"--selector={RACK}={rack}")
    assert domains(await ns.replaced(pods, []), RACK, "app-0-w-") == {rack}


@only_kai
async def test_workers_that_wait_apart_stay_in_the_zone_that_their_set_requires(ns, scheduler):
    """By itself KAI keeps a pod only in the domain of its own sub-group's pods."""
    await ns.deploy(on_kai(clique("web", 2), clique("w", 2, podSpec=gpus(8)), **pack("zone")))
    pods, pod_groups = await ns.pods(), await specs(ns, scheduler)
    (zone,) = domains(pods, ZONE)
    await go_to_zero(ns, "app-0-w", [WEB, "app-0-web-1"])
    await ns.kubectl("cordon", f"--selector={ZONE}={zone}")
    await ns.kubectl("uncordon", pods[WEB]["spec"]["nodeName"])
    await ns.kubectl("scale", "pclq/app-0-w", "--replicas=2")

    await replaced_while_waiting(ns, [WEB], WORKERS)

    await ns.kubectl("uncordon", f"--selector={ZONE}={zone}")
    assert domains(await is_whole_again(ns, scheduler, pods, pod_groups), ZONE) == {zone}


@only_kai
async def test_a_gang_that_has_lost_its_whole_zone_moves_to_another(ns, scheduler):
    await ns.deploy(on_kai(clique("web"), clique("w", 2, podSpec=gpus(8)), **pack("zone")))
    pods = await ns.pods()
    (zone,) = domains(pods, ZONE)
    for pod in pods.values():  # They stay terminating, as on nodes that no longer answer.
        await ns.patch(kinds.POD, pod["metadata"]["name"], {"metadata": {"finalizers": ["a.b/c"]}})
    await ns.kubectl("cordon", f"--selector={ZONE}={zone}")
    try:
        await lose(ns, *WORKERS)
        await ns.progress("app", "Unschedulable")
        await lose(ns, WEB)

        assert domains(await ns.replaced(pods, pods), ZONE) == {"zone0", "zone1"} - {zone}
    finally:
        for pod in pods.values():
            await ns.patch(kinds.POD, pod["metadata"]["name"], {"metadata": {"finalizers": None}})


async def test_an_added_instance_is_released_at_once_while_a_clique_fits_only_in_part(
    ns, scheduler
):
    workers = clique("w", 2, podSpec=in_racks("rack0"))
    await ns.deploy(scheduler.on(workers, clique("x"), groups=[group("g", "x")]))
    await go_to_zero(ns, "app-0-w", ["app-0-g-0-x-0"])
    await cordon(ns, "rack0")
    await ns.kubectl("uncordon", "rack0-node0")
    await ns.kubectl("scale", "pclq/app-0-w", "--replicas=2")
    await found_unschedulable(ns, *WORKERS)

    await ns.kubectl("scale", "pcsg/app-0-g", "--replicas=2")

    async def ready_after():
        pods = await ns.pods()
        assert "app-0-g-1-x-0" in pods
        ready = condition(pods["app-0-g-1-x-0"], "Ready")["lastTransitionTime"]
        waiting = pods[WORKERS[0]]["metadata"]["creationTimestamp"]
        return datetime.fromisoformat(ready) - datetime.fromisoformat(waiting)

    # Pods that the scheduler has not tried would keep it gated for 30 s.
    assert await eventually(ready_after) < timedelta(seconds=29)
