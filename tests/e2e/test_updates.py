"""Edits of a running set's template, and the updates that they start."""

import pytest

from grove.api import kinds
from grove.sandbox.nodes import HOLD
from tests.support.manifests import clique, group, pcs, pod_spec
from tests.support.namespace import tags, uids
from tests.support.proxy import Fault
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("operator")

WEB = [f"app-0-web-{index}" for index in range(3)]
INSTANCES = [{f"app-0-g-{j}-leader-0", f"app-0-g-{j}-worker-0"} for j in range(3)]


def serving(web="1", worker="1", *, hold=False):
    held = {HOLD if hold else "note": ""}
    return pcs(
        clique("web", 3, minAvailable=1, image=f"m:{web}", annotations=held),
        clique("leader"),
        clique("worker", image=f"m:{worker}"),
        groups=[group("g", "leader", "worker", replicas=3, minAvailable=1)],
    )


def units_down(ready):
    """In the component that has more of them."""
    return max(len(set(WEB) - ready), sum(not instance <= ready for instance in INSTANCES))


async def has_tags(ns, *expected):
    async def check():
        pods = await ns.pods()
        assert sorted(tag for tag in tags(pods) if tag != "1") == sorted(expected)
        return pods

    return await eventually(check)


async def test_a_second_edit_and_a_crash_mid_rollout_converge(ns, operator):
    await ns.deploy(serving())

    async with ns.watching(units_down) as down:
        await ns.apply(serving("2", "broken", hold=True))
        await has_tags(ns, "2", "broken")
        deletions = len(ns.pod_writes("delete"))
        await ns.apply(serving("3", "3"))
        await eventually(lambda: len(ns.pod_writes("delete")) > deletions + 3)
        await operator.start()
        await ns.progress("app", "Complete")

    assert max(down) == 1
    assert tags(await ns.pods()) == ["1", "3"] * 3 + ["3"] * 3


async def test_a_deletion_whose_answer_is_lost_costs_no_second_pod(ns, operator, proxy):
    await ns.deploy(serving())
    proxy.faults += [Fault("DELETE", f"{ns.name}/pods", commit=True, times=3)]
    await operator.start(kubeconfig=proxy.kubeconfig)

    async with ns.watching(units_down) as down:
        await ns.deploy(serving("2"))

    assert (max(down), proxy.faults[0].times) == (1, 0)
    operator.kill()


def with_worker(spec):
    return pcs(
        clique("web"), clique("w", podSpec=spec), groups=[group("g", "w")], strategy="OnDelete"
    )


@pytest.mark.real_nodes
async def test_under_on_delete_a_new_image_reaches_only_replacements(ns):
    old = await ns.deploy(with_worker(pod_spec("model:1")))
    before = await ns.pods()

    await ns.apply(with_worker(pod_spec("model:2")))

    edited = await ns.progress("app", "OutdatedPods", "app-0-g-0-w has 1 pod from an earlier")
    assert edited["status"]["currentGenerationHash"] != old["status"]["currentGenerationHash"]
    assert (edited["status"]["availableReplicas"], edited["status"]["updatedReplicas"]) == (1, 0)
    assert uids(await ns.pods()) == uids(before)

    await ns.delete(kinds.POD, before["app-0-g-0-w-0"]["metadata"]["name"])
    assert (await ns.progress("app", "Complete"))["status"]["updatedReplicas"] == 1
    assert (await ns.pods())["app-0-g-0-w-0"]["spec"]["containers"][0]["image"] == "model:2"
    await ns.has_exactly(kinds.REVISION, ["app-rev-1", "app-rev-2"])


@pytest.mark.real_nodes
async def test_respelling_a_template_outdates_nothing(ns):
    terse = {"resources": {"requests": {"cpu": 0.5}}, "ports": [{"containerPort": 80}]}
    wordy = {
        "resources": {"requests": {"cpu": "500m"}, "limits": {}},
        "ports": [{"containerPort": 80, "protocol": "TCP"}],
    }
    old = await ns.deploy(with_worker(pod_spec(container=terse)))

    new = await ns.deploy(with_worker(pod_spec(container=wordy, restartPolicy="Always")))

    assert new["status"]["currentGenerationHash"] == old["status"]["currentGenerationHash"]
    await ns.has_exactly(kinds.REVISION, ["app-rev-2"])
