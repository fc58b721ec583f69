"""Kueue's own schemas and the API server accept Grove's writes, and the chart's rights suffice."""

import pytest
import yaml

from grove.api import kinds, kueue
from grove.sandbox import stand_ins
from grove.sandbox.cluster import open_sandbox
from tests.support.manifests import ZONE, clique, group, on_kueue
from tests.support.namespace import gated
from tests.support.operator import Operator
from tests.support.queues import CONFIG, local_queue
from tests.support.waiting import eventually

PODS = ["app-0-g-0-w-0", "app-0-g-0-w-1", "app-0-web-0"]


@pytest.fixture(scope="module")
async def sandbox(optional_test_data):
    crds = {crd["metadata"]["name"]: crd for crd in stand_ins.definitions([kueue.PROFILE])}
    for file in optional_test_data.glob("kueue/*.yaml") if optional_test_data else ():
        crd = yaml.load(file.read_bytes(), yaml.CSafeLoader)
        crd["spec"]["versions"] = [each for each in crd["spec"]["versions"] if each["storage"]]
        crds[crd["metadata"]["name"]] = crd
    async with open_sandbox(2, crds.values()) as sandbox:
        operator = Operator(sandbox)
        await operator.start(config={"scheduler": CONFIG}, webhooks=True)
        yield sandbox
        operator.kill()


async def test_a_set_waits_for_its_queue_gives_quota_back_and_is_queued_again(ns):
    pod_spec = clique("w")["spec"]["podSpec"] | {"nodeSelector": {ZONE: "zone0"}}
    manifest = on_kueue(clique("web"), clique("w", 2, podSpec=pod_spec), groups=[group("g", "w")])
    assert "the namespace has no LocalQueue 'team'" in await ns.submit(manifest)
    await ns.progress("app", "WaitingForQuota")
    assert gated(await ns.pods()) == PODS

    await ns.apply(local_queue("team"))
    before = await ns.ready_pods(PODS)
    workload = await ns.says(kueue.WORKLOAD, "app-0", "PodsReady", "True")

    conditions = workload["status"]["conditions"]
    evicted = conditions[0] | {"type": "Evicted", "reason": "Preempted"}
    status = {"status": {"conditions": [*conditions, evicted]}}
    await ns.patch(kueue.WORKLOAD, "app-0", status, subresource="status")
    await ns.replaced(before, PODS)

    await ns.patch(kinds.GROUP, "app-0-g", {"spec": {"replicas": 0}})

    async def has_given_the_instance_back():
        status = (await ns.get(kueue.WORKLOAD, "app-0"))["status"]
        assert [each["count"] for each in status.get("reclaimablePods", ())] == [2]

    await eventually(has_given_the_instance_back)
