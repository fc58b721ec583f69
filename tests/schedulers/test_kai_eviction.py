"""A KAI that evicts every PodGroup that stays below a minimum evicts no serving pod."""

import pytest

from grove.api import kinds
from grove.backends.kai.objects import POD_GROUP, POD_GROUP_KEY, SKIP_GROUPER
from tests.support.manifests import KAI, clique, group, on_kai, pod_spec
from tests.support.namespace import uids
from tests.support.placing import cordon, found_unschedulable, in_racks, lose
from tests.support.waiting import eventually

pytestmark = pytest.mark.schedulers(KAI)


@pytest.fixture(scope="module")
def adjust():
    def evict_as_before_v17(kai):
        kai.flags["scheduler"].append("--default-staleness-grace-period=8s")
        (crd,) = (each for each in kai.crds if each["metadata"]["name"] == POD_GROUP.resource)
        spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
        spec["properties"].pop("stalenessGracePeriod", None)

    return evict_as_before_v17


async def a_short_pod_group_is_evicted(ns):
    """Afterwards KAI has also evicted whatever was short before."""
    head = {"apiVersion": POD_GROUP.api_version, "kind": POD_GROUP.kind}
    spec = {"minMember": 2, "queue": "default-queue"}
    await ns.apply(head | {"metadata": {"name": ns.name}, "spec": spec})
    metadata = {"name": "short", "annotations": {POD_GROUP_KEY: ns.name, **SKIP_GROUPER}}
    spec = pod_spec(schedulerName=KAI, nodeName="rack3-node0")
    await ns.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

    async def is_gone():
        return "short" not in await ns.list(kinds.POD)

    await eventually(is_gone)


@pytest.mark.parametrize(
    "lost",
    [
        ["app-0-solo-1"],
        ["app-0-g-0-worker-0"],
        ["app-0-g-1-worker-0"],
        ["app-0-g-0-leader-0", "app-0-g-0-worker-0"],
    ],
    ids=["of a clique", "of an instance", "of a scaled gang", "an instance"],
)
async def test_pods_that_find_no_node_cost_no_other_pod_its_own(ns, lost):
    gpu = {"podSpec": in_racks("rack0", "rack1")}
    cliques = clique("solo", 2, **gpu), clique("leader", **gpu), clique("worker", **gpu)
    groups = [group("g", "leader", "worker", replicas=2)]
    await ns.deploy(on_kai(clique("web"), *cliques, groups=groups))
    before = await ns.pods()
    await cordon(ns, "rack0", "rack1")

    await lose(ns, *lost)
    await found_unschedulable(ns, *lost)
    await a_short_pod_group_is_evicted(ns)

    assert sorted(dict(uids(before).items() - uids(await ns.pods()).items())) == lost
    await ns.kubectl("uncordon", "--selector=kubernetes.io/os")
    await ns.replaced(before, lost)
