"""Teams that share a quota on the real Kueue."""

from contextlib import asynccontextmanager

import pytest

from grove.api import kinds, kueue
from grove.api.core import Pod
from grove.api.kinds import Kind
from grove.runtime.api import Api
from grove.runtime.informer import Informer
from grove.runtime.manager import Manager
from grove.runtime.objects import Key
from tests.support.datacenter import GPU
from tests.support.maintenance import NO_DIP, role
from tests.support.manifests import HOST, RACK, ZONE, group, on_kueue, pack, pcs
from tests.support.namespace import gated, tags, uids
from tests.support.placing import NODES, domains, lose, vacate
from tests.support.queues import instances, local_queue
from tests.support.waiting import eventually

pytestmark = pytest.mark.schedulers("kueue")

CLUSTER_QUEUE = Kind(kueue.WORKLOAD.api_version, "ClusterQueue", "clusterqueues")
TOPOLOGY = Kind(kueue.WORKLOAD.api_version, "Topology", "topologies")
FIRST, SECOND = ["app-0-g-0-l-0", "app-0-g-0-w-0"], ["app-0-g-1-l-0", "app-0-g-1-w-0"]


@pytest.fixture(scope="module")
def adjust():
    def shorten_the_wait_for_pods(program):
        backoff = {"backoffBaseSeconds": 1}
        program.config["waitForPodsReady"] = {"timeout": "15s", "requeuingStrategy": backoff}

    return shorten_the_wait_for_pods


async def apply(ns, kind, name, **body):
    manifest = {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": name}}
    await ns.api(kind).apply(manifest | body, field_manager="test")


class Quota:
    """A ClusterQueue with one flavor, both named after a namespace."""

    def __init__(self, ns):
        self._ns, self._name = ns, ns.name

    async def create(self, gpus, *teams, queue="shared", **flavor):
        await apply(self._ns, kueue.FLAVOR, self._name, spec=flavor)
        await self.set(gpus)
        for team in (self._ns, *teams):
            await team.apply(local_queue(queue, self._name))
        return self

    async def set(self, gpus, **other_flavors):
        flavors = [
            {"name": name, "resources": [{"name": GPU, "nominalQuota": count}]}
            for name, count in {self._name: gpus, **other_flavors}.items()
        ]
        spec = {
            "namespaceSelector": {},
            "preemption": {"withinClusterQueue": "LowerPriority"},
            "resourceGroups": [{"coveredResources": [GPU], "flavors": flavors}],
        }
        await apply(self._ns, CLUSTER_QUEUE, self._name, spec=spec)

    async def has(self, *, used, pending=0):
        async def check():
            status = (await self._ns.api(CLUSTER_QUEUE).get(Key("", self._name)))["status"]
            ((gpus,),) = (flavor["resources"] for flavor in status["flavorsUsage"])
            assert (gpus["total"], status["pendingWorkloads"]) == (str(used), pending)

        await eventually(check)


@asynccontextmanager
async def watching_gpus(sandbox):
    """Yields a list that gets the GPUs of all ungated pods, terminating too, after every event."""
    manager, pods, counts = Manager(), Informer(Api(sandbox.client, kinds.POD, Pod)), []

    def count(_):
        specs = (pod.spec for pod in pods if not pod.spec.scheduling_gates)
        counts.append(sum(int((s.containers[0].resources.limits or {}).get(GPU, 0)) for s in specs))

    pods.subscribe(count)
    manager.informers.append(pods)
    async with manager.running():
        await eventually(manager.synced.is_set)
        yield counts


@pytest.fixture
async def other(new_namespace, ns):
    team = await new_namespace()
    yield team
    await vacate(team)


def model(size, tag="1", **fields):
    return instances(size, tag, queue="shared", **fields)


async def test_two_teams_share_a_quota_which_a_rollout_with_surge_never_passes(ns, other):
    quota = await Quota(ns).create(56, other)
    async with watching_gpus(ns.sandbox) as gpus:
        await ns.deploy(model(3, pace=NO_DIP))
        await other.apply(model(1))
        await other.progress("app", "WaitingForQuota", f"{GPU} in flavor {ns.name}, 8 more needed")
        await other.explained("app", "WaitingForQuota")
        assert gated(await other.pods()) == FIRST
        await quota.has(used=48, pending=1)

        await ns.kubectl("scale", "pcsg/app-0-g", "--replicas=2")
        await other.ready_pods(FIRST)

        await ns.apply(model(2, "2", pace=NO_DIP))
        await ns.progress("app", "WaitingForQuota", "8 more needed")
        await quota.has(used=48, pending=1)
        await other.kubectl("scale", "pcsg/app-0-g", "--replicas=0")

        async def only_new_pods_are_left():
            assert tags(await ns.pods()) == ["2"] * 4

        await eventually(only_new_pods_are_left)
        await ns.progress("app", "Complete")

    assert max(gpus) == 48
    await quota.has(used=32)


async def test_replacements_and_updates_keep_their_quota_while_another_team_waits(ns, other):
    quota = await Quota(ns).create(40, other)
    await ns.deploy(model(2, others=[role("web")]))
    await other.apply(on_kueue(role("r"), queue="shared"))
    await quota.has(used=40, pending=1)
    pods, workloads = await ns.pods(), uids(await ns.list(kueue.WORKLOAD))

    await lose(ns, FIRST[0], *SECOND, "app-0-web-0")
    await ns.replaced(pods, [FIRST[0], *SECOND, "app-0-web-0"])
    await ns.deploy(model(2, "2", others=[role("web", 1, "2")]))

    assert uids(await ns.list(kueue.WORKLOAD)) == workloads
    assert gated(await other.pods()) == ["app-0-r-0"]


async def test_a_part_of_a_first_placement_gives_its_quota_back(ns):
    quota = await Quota(ns).create(32)
    await ns.deploy(model(1, others=[role("web", 2)]))
    await quota.has(used=32)

    await ns.kubectl("scale", "pcsg/app-0-g", "--replicas=0")
    await quota.has(used=16)

    before = await ns.pods()
    await ns.patch(kueue.WORKLOAD, "app-0", {"spec": {"active": False}})
    await quota.has(used=0)
    await ns.progress("app", "WaitingForQuota", "it is deactivated")
    await ns.patch(kueue.WORKLOAD, "app-0", {"spec": {"active": True}})
    await ns.replaced(before, before)
    await quota.has(used=16)


async def test_a_higher_priority_evicts_one_instance_which_is_queued_again(ns, other):
    quota = await Quota(ns).create(32, other)
    await apply(ns, kueue.PRIORITY_CLASS, "high", value=100)
    await ns.deploy(model(2))
    before = await ns.pods()

    async with watching_gpus(ns.sandbox) as gpus:
        await other.deploy(model(1, labels={kueue.PRIORITY_KEY: "high"}))
        await ns.progress("app", "WaitingForQuota", "insufficient unused quota")
        assert "Preempted" in (await ns.event("EvictedByKueue"))["message"]
        evicted = gated(await ns.pods())
        assert evicted in (FIRST, SECOND)

        await other.kubectl("scale", "pcs/app", "--replicas=0")
        await ns.replaced(before, evicted)

    assert max(gpus) == 32
    await quota.has(used=32)


async def test_an_instance_that_gets_no_nodes_gives_its_quota_back_and_one_that_serves_stays(ns):
    await Quota(ns).create(32)
    await ns.kubectl("cordon", *list(NODES)[2:])
    await ns.apply(model(2))
    await ns.says(kueue.WORKLOAD, "app-0", "PodsReady", "True")
    before = await ns.pods()

    assert "PodsReady timeout" in (await ns.event("EvictedByKueue"))["message"]
    await ns.kubectl("uncordon", *NODES)

    await ns.replaced(before, SECOND)


async def test_an_instance_is_packed_within_the_nodes_of_its_flavor(ns):
    toleration = {"key": "gpu", "operator": "Exists", "effect": "NoSchedule"}
    await Quota(ns).create(32, nodeLabels={ZONE: "zone1"}, tolerations=[toleration])
    await ns.kubectl("cordon", "rack2-node0", "rack2-node1", "rack2-node2")

    own = {"tolerations": [{"key": "pool", "value": "a"}]}
    await ns.deploy(model(2, fields=pack("rack"), spec=own))

    pods = await ns.pods()
    assert domains(pods, RACK) == {"rack3"}
    tolerations = pods[FIRST[0]]["spec"]["tolerations"]
    assert [each.get("tolerationSeconds") for each in tolerations] == [None, 300, 300, None]


async def test_a_default_local_queue_admits_the_gang_of_any_scheduler_whole(ns):
    quota = await Quota(ns).create(8, queue="default")

    async def is_known():
        return "no LocalQueue" not in await ns.submit(
            on_kueue(role("w"), queue=None), "--dry-run=server"
        )

    await eventually(is_known)
    await ns.apply(pcs(role("w", 2)))
    await ns.progress("app", "WaitingForQuota", "in LocalQueue default")
    await quota.has(used=0, pending=1)

    await quota.set(16)
    pods = await ns.ready_pods(["app-0-w-0", "app-0-w-1"])
    assert list(await ns.list(kueue.WORKLOAD)) == ["app-0"]
    assert not any(pod["metadata"].get("finalizers") for pod in pods.values())


async def test_a_rank_that_is_added_waits_for_the_flavor_of_its_peers(ns):
    quota = await Quota(ns).create(16, nodeLabels={ZONE: "zone1"})
    await apply(ns, kueue.FLAVOR, "spare", spec={"nodeLabels": {ZONE: "zone0"}})
    await quota.set(16, spare=8)
    await ns.deploy(on_kueue(role("w", 2), groups=[group("g", "w")], queue="shared"))

    await ns.kubectl("scale", "pclq/app-0-g-0-w", "--replicas=3")
    await ns.progress("app", "WaitingForQuota", "flavor spare doesn't match node affinity")

    await quota.set(24, spare=8)
    pods = await ns.ready_pods([f"app-0-g-0-w-{index}" for index in range(3)])
    assert domains(pods, ZONE) == {"zone1"}


async def test_a_deleted_workload_whose_pods_have_assigned_nodes_is_admitted_again(ns):
    await apply(ns, TOPOLOGY, ns.name, spec={"levels": [{"nodeLabel": k} for k in (RACK, HOST)]})
    await Quota(ns).create(16, nodeLabels={ZONE: "zone1"}, topologyName=ns.name)
    await ns.deploy(model(1))
    before = await ns.pods()

    await ns.kubectl("delete", kueue.WORKLOAD.resource, "app-0")
    await ns.says(kueue.WORKLOAD, "app-0", "Admitted", "True")
    await lose(ns, FIRST[1])

    await ns.replaced(before, FIRST[1:])


async def test_a_flavor_with_a_topology_places_pods_and_replaces_one_on_a_drained_node(ns):
    await apply(ns, TOPOLOGY, ns.name, spec={"levels": [{"nodeLabel": k} for k in (RACK, HOST)]})
    await Quota(ns).create(16, nodeLabels={ZONE: "zone1"}, topologyName=ns.name)
    await ns.deploy(model(1))
    before = await ns.pods()
    assert domains(before, ZONE) == {"zone1"}
    node = before[FIRST[1]]["spec"]["nodeSelector"][HOST]

    await ns.kubectl("drain", node)

    after = await ns.replaced(before, FIRST[1:])
    assert after[FIRST[1]]["spec"]["nodeName"] != node
