"""`gangScheduling: true`. A control plane with no Workload API gets each release's from a proxy."""

import re
from typing import NamedTuple

import pytest

from grove.api import kinds
from grove.api.core import GROUP_FIELDS
from tests.support import stories
from tests.support.manifests import GANG_SCHEDULING, clique, gpus, instances, pcs
from tests.support.namespace import condition, gated, uids
from tests.support.placing import bound, lose
from tests.support.waiting import eventually
from tests.support.workload_api import (
    V135,
    V136,
    V137_COMPOSITE,
    Emulation,
    Release,
    carried,
    is_native,
)

CONFIG = {"scheduler": GANG_SCHEDULING}
RELEASES = [V135, V136, V137_COMPOSITE]
TWENTY = pcs(*(clique(f"c{n}") for n in range(19)), clique("spare", 2, minAvailable=1))


class Cluster(NamedTuple):
    release: Release
    emulation: Emulation | None

    @property
    def kinds(self):
        """As the test can reach them."""
        return [self.emulation.stored_as(k) if self.emulation else k for k in self.release.kinds]

    def group_of(self, pod):
        spec = pod["spec"] | carried(pod)
        (reference,) = (spec[field] for field in GROUP_FIELDS if field in spec)
        return reference.get("name") or reference["podGroupName"]


@pytest.fixture(params=RELEASES, ids=str)
async def cluster(request, sandbox, _operator, proxy, optional_test_data):
    release, minor = request.param, sandbox.control_plane.minor_version
    if is_native(sandbox):
        if minor != release.minor:
            pytest.skip(f"the control plane has the Workload API of 1.{minor}")
        await _operator.start(config=CONFIG, webhooks=True)
        yield Cluster(release, None)
    else:
        proxy.translator = emulation = Emulation(release)
        await sandbox.install(emulation.definitions(optional_test_data))
        await _operator.start(config=CONFIG, kubeconfig=proxy.kubeconfig, webhooks=True)
        yield Cluster(release, emulation)
    assert [entry for entry in _operator.log() if entry["level"] == "error"] == []
    _operator.kill()


@pytest.fixture
def _gang_plugin(sandbox):
    if not is_native(sandbox):
        pytest.skip("this kube-scheduler has no gang plugin")


def with_the_gang_plugin(test):
    """For tests of what kube-scheduler does with a Workload, which the proxy cannot emulate."""
    test = pytest.mark.operator(config=CONFIG, webhooks=True)(test)
    return pytest.mark.usefixtures("_gang_plugin", "operator")(test)


async def test_twenty_cliques_form_one_gang_that_is_repaired_and_then_at_rest(
    cluster, ns, new_namespace
):
    assert await ns.submit(TWENTY) == "podcliqueset.grove.io/app created\n"

    await ns.progress("app", "Complete")
    pods = await ns.pods()
    minimums = [pod for name, pod in pods.items() if name != "app-0-spare-1"]
    assert [cluster.group_of(pod) for pod in minimums] == ["app-0"] * 20
    workloads = cluster.kinds[0]
    spec = (await ns.get(workloads, "app-0"))["spec"]
    assert "{'minCount': 20}" in str(spec)

    await ns.delete(workloads, "app-0")
    assert (await eventually(lambda: ns.get(workloads, "app-0")))["spec"] == spec
    await ns.delete(kinds.POD, pods["app-0-c0-0"]["metadata"]["name"])
    replaced = await ns.ready_pods(pods)
    assert len(uids(replaced).items() - uids(pods).items()) == 1
    await (await new_namespace()).run_a_canary(pcs(clique("w")))
    settled = ns.operator_writes()
    await (await new_namespace()).run_a_canary(pcs(clique("w")))
    assert ns.operator_writes() == settled


async def test_an_extra_instance_gets_a_workload_of_its_own(cluster, ns):
    surge = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    await ns.deploy(instances(1, group_fields=surge))

    await ns.deploy(instances(1, tag="2", group_fields=surge))

    pods = await ns.ready_pods(["app-0-g-1-l-0", "app-0-g-1-w-0", "app-0-g-1-w-1"])
    # With CompositePodGroups, each clique has a PodGroup below that of the gang.
    is_composite = cluster.release == V137_COMPOSITE
    groups = {"app-0-g-1-l", "app-0-g-1-w"} if is_composite else {"app-0-g-0"}
    assert set(map(cluster.group_of, pods.values())) == groups
    workloads = await ns.has_exactly(cluster.kinds[0], ["app-0-g-0"])
    minimums = re.findall(r"'minCount': (\d+)", str(workloads["app-0-g-0"]["spec"]))
    assert sum(map(int, minimums)) == 3

    async def the_old_groups_are_gone():
        names = {name for kind in cluster.kinds for name in await ns.list(kind)}
        assert names == {"app-0-g-0", *groups}

    await eventually(the_old_groups_are_gone)


@with_the_gang_plugin
async def test_a_clique_that_cannot_fit_holds_back_the_others(ns):
    await ns.apply(pcs(clique("prefill", 3, minAvailable=1), clique("decode", podSpec=gpus(9))))

    await ns.progress("app", "Unschedulable")

    assert gated(await ns.pods()) == ["app-0-prefill-1", "app-0-prefill-2"]
    await ns.deploy(pcs(clique("w"), name="later"))
    assert bound(await ns.pods()) == ["later-0-w-0"]

    await ns.kubectl("scale", "pclq/app-0-decode", "--replicas=0")
    await ns.progress("app", "Complete")
    assert gated(await ns.pods()) == []


@with_the_gang_plugin
async def test_a_surplus_takes_no_room_from_another_cliques_minimum(ns):
    nodes = {"key": "kubernetes.io/hostname", "operator": "In"}
    nodes["values"] = ["rack3-node2", "rack3-node3"]
    terms = {"nodeSelectorTerms": [{"matchExpressions": [nodes]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    spec = gpus(8) | {"affinity": affinity}

    await ns.apply(pcs(*(clique(name, 2, minAvailable=1, podSpec=spec) for name in "ab")))

    await ns.kubectl("wait", "--for=condition=Available", "--timeout=60s", "pcs/app")
    assert bound(await ns.pods()) == ["app-0-a-0", "app-0-b-0"]
    await ns.delete(kinds.SET, "app")
    await ns.has_exactly(kinds.POD, [])


@with_the_gang_plugin
async def test_a_frontend_heals_while_its_workers_return_from_zero_and_wait_for_room(ns):
    workers = ["app-0-w-0", "app-0-w-1"]
    spec = gpus(8) | {"nodeSelector": {"kubernetes.io/hostname": "rack3-node3"}}
    await ns.deploy(pcs(clique("web"), clique("w", 0, minAvailable=2, podSpec=spec)))
    await ns.kubectl("scale", "pclq/app-0-w", "--replicas=2")
    await ns.progress("app-0-w", "Unschedulable", kind=kinds.CLIQUE)
    before = uids(await ns.pods())

    await lose(ns, "app-0-web-0")

    async def healed():
        pods = await ns.pods()
        assert bound(pods) == ["app-0-web-0"]
        assert sorted(dict(uids(pods).items() & before.items())) == workers

    await eventually(healed)


async def test_where_the_server_drops_the_reference_the_set_says_so_and_nothing_loops(
    sandbox, operator, proxy, ns, new_namespace
):
    if is_native(sandbox):
        pytest.skip("this API server keeps the reference")
    proxy.translator = emulation = Emulation(V135)
    emulation.keeps_references = False
    await sandbox.install(emulation.definitions(None))
    await operator.start(config=CONFIG, kubeconfig=proxy.kubeconfig)

    await ns.deploy(pcs(clique("a", 2), clique("b", 2, minAvailable=1)))

    await ns.event("PodReferenceDropped")
    degraded = condition(await ns.get(kinds.SET, "app"), "GangSchedulingDegraded")
    assert "turn on the feature gate GenericWorkload" in degraded["message"]
    await (await new_namespace()).run_a_canary()
    settled = ns.operator_writes()
    await (await new_namespace()).run_a_canary()
    assert ns.operator_writes() == settled
    pod_writes = [(verb, code) for verb, resource, _, code in settled if resource == "pods"]
    assert pod_writes.count(("create", 201)) == 4
    assert all(verb != "delete" for verb, _ in pod_writes)
    operator.kill()


async def test_workers_return_from_zero_and_a_dead_node_blocks_nothing(cluster, ns, new_namespace):
    await stories.workers_go_to_zero_and_return(ns, pcs)
    await stories.a_dead_node_blocks_nothing(await new_namespace(), pcs)
