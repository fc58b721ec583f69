"""Whole instances keep serving through routine work, with the real admission, quota and scheduler.

These tests use only what users see.
"""

import json

import pytest

from grove.api import kinds
from tests.support.manifests import RACK, clique, group, instances, pcs, pod_spec, without_replicas
from tests.support.namespace import condition, tags, uids
from tests.support.waiting import eventually

pytestmark = [pytest.mark.usefixtures("operator"), pytest.mark.operator(webhooks=True)]

NOWHERE = pod_spec(nodeSelector={RACK: "none"})


def ranks(count, workers):
    members = ["l-0", *(f"w-{index}" for index in range(workers))]
    return [f"app-0-g-{instance}-{member}" for instance in range(count) for member in members]


def told_sizes(pods):
    variables = (v for pod in pods.values() for v in pod["spec"]["containers"][0]["env"])
    return {v["value"] for v in variables if v["name"] == "GROVE_PCSG_TEMPLATE_NUM_PODS"}


async def runs(ns, expected):
    async def check():
        assert tags(await ns.pods()) == expected

    await eventually(check)


@pytest.mark.parametrize(("before", "after"), [(3, 1), (1, 3)])
async def test_a_pause_diff_and_undo_agree_on_resizing_instances(ns, before, after):
    await ns.deploy(instances(2, before))
    old, resized = await ns.pods(), instances(2, after)
    forecast = await ns.grove("diff", "-", stdin=json.dumps(resized).encode())

    await ns.apply(instances(2, after, strategy={"paused": True}))
    await ns.progress("app", "UpdatePaused")
    assert uids(await ns.pods()) == uids(old)

    async with ns.watching(lambda ready: sum("-l-" in name for name in ready)) as leaders:
        await ns.deploy(resized)
    assert min(leaders) == 1
    assert "1 of 2 replicas" in forecast.stdout
    assert told_sizes(await ns.ready_pods(ranks(2, after))) == {str(1 + after)}

    assert (await ns.grove("rollout", "undo", "app")).code == 0
    await ns.progress("app", "Complete")
    assert told_sizes(await ns.ready_pods(ranks(2, before))) == {str(1 + before)}


async def test_in_v1beta1_too_an_instance_needs_all_its_ranks(ns):
    await ns.deploy(instances(1, 3) | {"apiVersion": "grove.io/v1beta1"})

    await ns.crash((await ns.pods())["app-0-g-0-w-2"])

    await ns.says(kinds.SET, "app", "Available", "False")


@pytest.mark.parametrize("flags", [(), ("--server-side",)], ids=["client-side", "server-side"])
async def test_removing_replicas_keeps_every_size(ns, flags):
    manifest = instances(2, 2, others=[clique("web", 2)], replicas=2)
    await ns.submit(manifest, *flags)
    await ns.progress("app", "Complete")
    before = uids(await ns.pods())

    assert "podcliqueset.grove.io/app" in await ns.submit(without_replicas(manifest), *flags)

    assert (await ns.progress("app", "Complete"))["spec"]["replicas"] == 2
    assert uids(await ns.pods()) == before


def one_pod_units(kind, tag="1", size=3, **more):
    if kind == "pcsg/app-0-g":
        return pcs(clique("w", image=f"m:{tag}", **more), groups=[group("g", "w", replicas=size)])
    return pcs(clique("w", size, minAvailable=1, image=f"m:{tag}", **more))


COMPONENTS = pytest.mark.parametrize("component", ["pcsg/app-0-g", "pclq/app-0-w"])


@COMPONENTS
async def test_a_bad_image_does_not_spread_and_scale_in_keeps_what_serves(ns, component):
    await ns.deploy(one_pod_units(component))
    await ns.apply(one_pod_units(component, "broken"))
    await ns.progress("app", "PodsFailing")
    serving = uids(await ns.pods())

    await ns.kubectl("scale", component, "--replicas=4")
    await runs(ns, ["broken", "1", "1", "1"])

    await ns.kubectl("scale", component, "--replicas=1")
    await ns.progress("app", "TrialFailed")
    await runs(ns, ["1"])
    assert uids(await ns.pods()).items() <= serving.items()


async def test_pods_that_are_briefly_unready_are_spared(ns):
    await ns.deploy(one_pod_units("pclq/app-0-w", size=4))
    for hostname in ("app-0-w-0", "app-0-w-1", "app-0-w-2"):
        unready = [{"type": "Ready", "status": "False"}]
        await ns.set_pod_status((await ns.pods())[hostname], conditions=unready)

    await ns.apply(one_pod_units("pclq/app-0-w", "broken", 4))

    await ns.progress("app", "PodsFailing")
    assert sorted(tags(await ns.pods())) == ["1", "1", "1", "broken"]


async def test_a_pod_that_never_had_a_node_does_not_stall_an_update(ns):
    def five_in_a_rack_of_four(tag):
        spec = pod_spec(f"m:{tag}", {"ports": [{"containerPort": 1, "hostPort": 4021}]})
        return pcs(clique("w", 5, minAvailable=1, podSpec=spec | {"nodeSelector": {RACK: "rack0"}}))

    await ns.apply(five_in_a_rack_of_four("1"))
    await ns.progress("app", "Unschedulable")

    await ns.apply(five_in_a_rack_of_four("2"))

    await runs(ns, ["2"] * 5)


async def test_a_quota_for_one_set_replica_runs_one(ns):
    await ns.limit(pods="4")

    await ns.apply(pcs(clique("l"), clique("w", 3), replicas=4))

    async def one_serves():
        assert (await ns.get(kinds.SET, "app")).get("status", {}).get("availableReplicas") == 1

    await eventually(one_serves)


async def test_decode_heals_and_scales_while_prefill_has_no_node(ns):
    def disaggregated(prefill):
        groups = [group("p", "pw", replicas=2), group("d", "dw", replicas=2)]
        return pcs(clique("pw", podSpec=prefill), clique("dw"), groups=groups)

    await ns.deploy(disaggregated(pod_spec()))
    await ns.apply(disaggregated(NOWHERE))
    await ns.progress("app", "Unschedulable")

    await ns.delete(kinds.POD, (await ns.pods())["app-0-d-1-dw-0"]["metadata"]["name"])
    await ns.kubectl("scale", "pcsg/app-0-d", "--replicas=3")

    async def decode_serves():
        decode = [pod for name, pod in (await ns.pods()).items() if "-dw-" in name]
        assert [condition(pod, "Ready")["status"] for pod in decode] == ["True"] * 3

    await eventually(decode_serves)


async def test_a_pod_that_has_never_been_ready_is_loading_and_not_failing(ns):
    await ns.deploy(pcs(clique("w")))
    (pod,) = (await ns.pods()).values()
    (main,) = pod["status"]["containerStatuses"]

    async def unready_since(time):
        conditions = [{"type": "Ready", "status": "False", "lastTransitionTime": time}]
        await ns.set_pod_status(
            pod, conditions=conditions, containerStatuses=[main | {"ready": False}]
        )

    await unready_since("2999-01-01T00:00:00Z")
    await ns.says(kinds.CLIQUE, "app-0-w", "MinAvailableBreached", "True")
    await unready_since(main["state"]["running"]["startedAt"])
    await ns.says(kinds.CLIQUE, "app-0-w", "MinAvailableBreached", "False")


async def test_the_restart_of_an_injected_proxy_recreates_no_instance(ns):
    await ns.deploy(instances(2, 1, group_fields={"recoveryPolicy": "RecreateOnPodFailure"}))
    before = await ns.pods()
    (main,) = before["app-0-g-0-w-0"]["status"]["containerStatuses"]
    proxy = main | {"name": "proxy", "restartCount": 1}

    await ns.set_pod_status(before["app-0-g-0-w-0"], containerStatuses=[main, proxy])
    await ns.crash(before["app-0-g-1-w-0"], recovers=True)

    await ns.replaced(before, ["app-0-g-1-l-0", "app-0-g-1-w-0"])
