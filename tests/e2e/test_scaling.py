import pytest

from grove.api import kinds, labels
from tests.support.manifests import clique, group, pcs
from tests.support.namespace import condition, uids
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("operator")


def instances(replicas=1, **fields):
    return pcs(
        clique("leader"),
        clique("worker", 2),
        groups=[group("g", "leader", "worker", replicas=replicas, **fields)],
    )


def hostnames(*group_replicas):
    pods = ("leader-0", "worker-0", "worker-1")
    return [f"app-0-g-{j}-{pod}" for j in group_replicas for pod in pods]


@pytest.mark.real_nodes
async def test_kubectl_scales_a_set_out_and_in_to_zero(ns):
    autoscaled = clique("web", autoScalingConfig={"maxReplicas": 3})
    await ns.deploy(pcs(autoscaled, clique("w"), groups=[group("g", "w", replicas=2)]))
    first = uids(await ns.pods())

    await ns.kubectl("scale", "pcs/app", "--replicas=3")
    assert (await ns.progress("app", "Complete"))["status"]["availableReplicas"] == 3
    assert len(await ns.pods()) == 9

    await ns.kubectl("scale", "pcs/app", "--replicas=1")
    assert uids(await ns.ready_pods(first)) == first
    await ns.has_exactly(kinds.SERVICE, ["app-0"])
    await ns.has_exactly(kinds.HPA, ["app-0-web"])
    await ns.has_exactly(kinds.GANG, ["app-0", "app-0-g-0"])

    await ns.kubectl("scale", "pcs/app", "--replicas=0")
    for kind in (kinds.POD, kinds.CLIQUE, kinds.GROUP, kinds.GANG, kinds.SERVICE, kinds.HPA):
        await ns.has_exactly(kind, [])


@pytest.mark.real_nodes
async def test_kubectl_scales_a_group_and_its_gangs_follow(ns):
    await ns.deploy(instances())
    first = uids(await ns.pods())

    await ns.kubectl("scale", "pcsg/app-0-g", "--replicas=3")
    await ns.ready_pods(hostnames(0, 1, 2))
    await ns.has_exactly(kinds.GANG, ["app-0", "app-0-g-0", "app-0-g-1"])

    await ns.kubectl("scale", "pcsg/app-0-g", "--replicas=1")
    assert uids(await ns.ready_pods(hostnames(0))) == first
    await ns.has_exactly(kinds.GANG, ["app-0"])


@pytest.mark.real_nodes
async def test_kubectl_scales_a_clique_and_the_highest_indices_go(ns):
    await ns.deploy(pcs(clique("web", 2, minAvailable=1)))

    await ns.kubectl("scale", "pclq/app-0-web", "--replicas=5")
    five = uids(await ns.ready_pods([f"app-0-web-{i}" for i in range(5)]))
    await ns.kubectl("scale", "pclq/app-0-web", "--replicas=3")
    three = uids(await ns.ready_pods([f"app-0-web-{i}" for i in range(3)]))

    assert three.items() <= five.items()
    await ns.has_exactly(kinds.GANG, ["app-0"])


async def test_scale_selectors_select_one_pod_for_each_replica(ns):
    await ns.deploy(pcs(clique("web"), clique("w", 2), groups=[group("g", "w")]))

    for kind, name, pods in (
        (kinds.SET, "app", 1),
        (kinds.GROUP, "app-0-g", 1),
        (kinds.CLIQUE, "app-0-web", 1),
    ):
        selector = (await ns.get(kind, f"{name}/scale"))["status"]["selector"]
        assert len((await ns.kubectl("get", "pods", "-l", selector, "-o", "name")).split()) == pods


@pytest.mark.real_nodes
async def test_a_component_at_zero_leaves_its_gang_and_returns(ns):
    await ns.deploy(pcs(clique("web"), clique("w", 2), groups=[group("g", "w", replicas=2)]))
    before = uids(await ns.pods())

    await ns.kubectl("scale", "pcsg/app-0-g", "--replicas=0")
    await ns.ready_pods(["app-0-web-0"])

    async def only_web_is_left():
        gangs = await ns.list(kinds.GANG)
        assert list(gangs) == ["app-0"]
        assert [each["name"] for each in gangs["app-0"]["spec"]["podgroups"]] == ["app-0-web"]

    await eventually(only_web_is_left)
    await ns.progress("app-0-g", "Complete", kind=kinds.GROUP)
    assert condition(await ns.progress("app", "Complete"), "Available")["status"] == "True"

    await ns.kubectl("scale", "pcsg/app-0-g", "--replicas=2")
    assert uids(await ns.ready_pods(before))["app-0-web-0"] == before["app-0-web-0"]


@pytest.mark.real_nodes
async def test_template_replicas_apply_once_and_are_never_reimposed(ns):
    await ns.deploy(instances(1))
    await ns.deploy(instances(2))
    assert sorted(await ns.pods()) == hostnames(0, 1)

    await ns.kubectl("scale", "pcsg/app-0-g", "--replicas=3")
    await ns.deploy(instances(2, annotations={"touched": "yes"}))

    async def edit_arrived():
        live = await ns.get(kinds.GROUP, "app-0-g")
        assert live["metadata"]["annotations"].get("touched") == "yes"
        return live

    assert (await eventually(edit_arrived))["spec"]["replicas"] == 3


@pytest.mark.real_nodes
async def test_scaling_a_member_replaces_the_pods_whose_ranks_move(ns):
    await ns.deploy(instances())
    before = uids(await ns.pods())

    await ns.kubectl("scale", "pclq/app-0-g-0-leader", "--replicas=2")

    async def ranks_are_contiguous():
        pods = await ns.pods()
        ranks = [pods[name]["metadata"]["labels"][labels.GROUP_POD_INDEX] for name in sorted(pods)]
        assert ranks == ["0", "1", "2", "3"]
        return pods

    kept = before.items() & uids(await eventually(ranks_are_contiguous)).items()
    assert list(dict(kept)) == ["app-0-g-0-leader-0"]


async def test_the_real_autoscaler_can_scale_a_group(ns):
    await ns.apply(instances(1, scaleConfig={"minReplicas": 2, "maxReplicas": 4}))

    await ns.ready_pods(hostnames(0, 1))
    assert (await ns.get(kinds.GROUP, "app-0-g"))["spec"]["replicas"] == 2
