"""Topology and gangs with the real kube-scheduler, and bindings with KAI's Topology."""

from urllib.parse import unquote

import pytest
import yaml

from grove.api import kinds, labels
from grove.backends.kai import objects as kai
from grove.runtime import errors
from grove.runtime.objects import Key
from tests.support.manifests import (
    HOST,
    LEVELS,
    RACK,
    ROOT,
    ZONE,
    binding,
    clique,
    gpus,
    group,
    on_kai,
    pack,
    pcs,
)
from tests.support.namespace import condition, uids
from tests.support.placing import (
    CONFIG,
    NODES,
    TOPOLOGY,
    bound,
    cluster_wide,
    domains,
    occupy,
    vacate,
)
from tests.support.proxy import Fault
from tests.support.waiting import eventually
from tests.support.workload_api import is_native

pytestmark = [
    pytest.mark.usefixtures("operator", "_free_nodes"),
    pytest.mark.operator(config=CONFIG, webhooks=True),
]

LEVELS_UNAVAILABLE, DRIFT = "TopologyLevelsUnavailable", "SchedulerTopologyDrift"


@pytest.fixture
def _no_workload_api(sandbox):
    if is_native(sandbox):
        pytest.skip("Grove holds gangs itself only where there is no Workload API")


def four_nodes(name, **fields):
    return pcs(clique("w", 4, podSpec=gpus(8)), name=name, **fields)


async def test_nested_constraints_hold_among_foreign_pods_and_what_cannot_fit_is_explained(ns):
    manifest = pcs(
        clique("front", 2, podSpec=gpus(2)) | pack("host"),
        clique("leader", podSpec=gpus(8)),
        clique("worker", podSpec=gpus(8)),
        groups=[group("g", "leader", "worker", replicas=2) | pack("rack")],
        **pack("zone"),
    )
    # Every rack has one empty node, and some GPUs on each of the others.
    await occupy(ns, {name: 5 for name in NODES if not name.endswith("node3")})

    await ns.apply(manifest)
    await ns.progress(
        "app", "WaitingForRoom", "group g needs 16 nvidia.com/gpu for 2 pods in one rack"
    )
    assert bound(await ns.pods()) == []

    # The first zone now has room for one instance, and the second for three.
    for name in (
        "rack2-node0",
        "rack2-node1",
        "rack2-node2",
        "rack3-node0",
        "rack3-node1",
        "rack0-node0",
    ):
        await ns.delete(kinds.POD, name)

    async def assert_packed(instances):
        await ns.progress("app", "Complete")
        pods = await ns.pods()
        assert (len(pods), domains(pods, ZONE)) == (2 + 2 * instances, {"zone1"})
        assert len(domains(pods, HOST, "app-0-front")) == 1
        assert [len(domains(pods, RACK, f"app-0-g-{k}")) for k in range(instances)] == [
            1
        ] * instances
        return pods

    pods = await assert_packed(2)
    lost = ["app-0-front-0", "app-0-g-1-worker-0"]
    for hostname in lost:
        await ns.delete(kinds.POD, pods[hostname]["metadata"]["name"])
    await ns.replaced(pods, lost)
    await assert_packed(2)

    await ns.kubectl("scale", "pcsg/app-0-g", "--replicas=3")
    await ns.ready_pods([*pods, "app-0-g-2-leader-0", "app-0-g-2-worker-0"])
    await assert_packed(3)


@pytest.mark.usefixtures("_no_workload_api")
async def test_a_half_placed_gang_gives_its_nodes_back_and_a_serving_one_does_not(ns):
    await ns.deploy(four_nodes("serving", **pack("rack")))
    before = await ns.pods()
    lost = before.pop("serving-0-w-0")
    # With the same node taken in every rack, it has nowhere to move to.
    slot = lost["spec"]["nodeName"].partition("-")[2]
    await occupy(ns, {name: 8 for name in NODES if name.endswith(slot)})
    await ns.delete(kinds.POD, lost["metadata"]["name"])
    await ns.progress("serving", "Unschedulable")

    # Grove cannot know that the volume is missing.
    volumes = [{"name": "weights", "persistentVolumeClaim": {"claimName": "absent"}}]
    half = clique("a", podSpec=gpus(8)), clique("b", podSpec=gpus(8) | {"volumes": volumes})
    await ns.apply(pcs(*half, name="half"))
    await ns.says(kinds.CLIQUE, "half-0-a", "PodCliqueScheduled", "True")
    holder = (await ns.pods())["half-0-a-0"]["metadata"]["name"]

    event = await ns.event("PlacementTimedOut")
    assert event["message"].startswith("gang half-0 gives its nodes back: PodClique half-0-b has 0")
    assert ("delete", "pods", holder, 200) in ns.operator_writes()
    assert uids(before).items() <= uids(await ns.pods()).items()


async def test_after_a_drain_a_clique_and_an_instance_move_once_another_rack_is_free(ns):
    ranks, members = clique("w", 4, podSpec=gpus(8)), clique("m", 4, podSpec=gpus(8))
    groups = [group("g", "m") | pack("rack")]
    await ns.deploy(pcs(clique("front"), ranks | pack("rack"), members, groups=groups))
    pods = await ns.pods()
    spare = sorted(
        {node[RACK] for node in NODES.values()}
        - domains(pods, RACK, "app-0-w")
        - domains(pods, RACK, "app-0-g")
    )
    await occupy(ns, {f"{rack}-node0": 8 for rack in spare})
    drained = []

    try:
        for part, rack in zip(("app-0-w", "app-0-g"), spare, strict=True):
            hostnames = [name for name in pods if name.startswith(part)]
            used = {pods[name]["spec"]["nodeName"] for name in hostnames}
            drained.append(min(used - {pods["app-0-front-0"]["spec"]["nodeName"]}))
            await ns.kubectl("drain", drained[-1], f"--pod-selector={labels.PART_OF}=app")
            await ns.progress("app", "Unschedulable")
            assert "as soon as all of it fits into another rack" in str(
                await ns.ask("explain", "app")
            )

            await ns.delete(kinds.POD, f"{rack}-node0")
            pods = await ns.replaced(pods, hostnames)
            assert domains(pods, RACK, part) == {rack}
    finally:
        for node in drained:
            await ns.kubectl("uncordon", node)
    assert "where its other pods are" in (await ns.event("MoveSuccessful"))["message"]


async def test_a_binding_keeps_kais_topology_and_the_levels_that_its_sets_require(ns):
    name, topologies = ns.name, ns.api(kai.TOPOLOGY)

    async def has(*keys):
        levels = (await topologies.get(Key("", name)))["spec"]["levels"]
        return [each["nodeLabel"] for each in levels] == list(keys)

    async with cluster_wide(ns, kinds.BINDING, binding(name)) as created:
        instances = group("g", "b", "c", replicas=2) | pack("rack", "host")
        cliques = clique("a") | pack("host"), clique("b"), clique("c")
        await ns.deploy(on_kai(*cliques, groups=[instances], **pack("zone", name=name)))
        await eventually(lambda: has(ZONE, RACK, HOST))
        spec = (await ns.get(kai.POD_GROUP, ns.pod_group_name(kai.POD_GROUP, "app-0")))["spec"]
        assert spec["topologyConstraint"] == {"topology": name, "requiredTopologyLevel": ZONE}
        assert spec["subGroups"][0]["topologyConstraint"]["preferredTopologyLevel"] == HOST

        without_racks = binding(name, {"zone": ZONE, "host": HOST})
        assert f"rack is required by PodCliqueSet {name}/app" in await ns.submit(without_racks)
        with pytest.raises(errors.ApiError, match="level host, rack, zone is required by"):
            await ns.api(kinds.BINDING).delete(Key("", name), uid=created["metadata"]["uid"])
        await ns.kubectl("annotate", "ct", name, f"{labels.ALLOW_LEVEL_REMOVAL}=true")
        printed = await ns.submit(without_racks)
        assert f"require rack will stay gated, for PodCliqueSet {name}/app" in printed
        await eventually(lambda: has(ZONE, HOST))
        await ns.says(kinds.SET, "app", LEVELS_UNAVAILABLE, "True")
        assert "no level rack" in (await ns.event("ClusterTopologyLevelsUnavailable"))["message"]

        await topologies.delete(
            Key("", name), uid=(await topologies.get(Key("", name)))["metadata"]["uid"]
        )
        await eventually(lambda: has(ZONE, HOST))
        printed = await ns.kubectl("delete", "ct", name, with_warnings=True)
        assert "require zone, host will stay gated" in printed

    await ns.says(kinds.SET, "app", LEVELS_UNAVAILABLE, "Unknown", "ClusterTopologyNotFound")
    await ns.kubectl("scale", "pclq/app-0-a", "--replicas=2")
    await ns.progress("app", "TopologyLevelMissing", "change or remove the constraints")
    unconstrained = clique("a"), clique("b"), clique("c")
    await ns.deploy(on_kai(*unconstrained, groups=[group("g", "b", "c", replicas=2)]))
    assert ns.pod_writes("delete") == []


async def test_a_bad_binding_is_refused_or_reported_and_stops_nothing_else(ns):
    twice = binding(ns.name, [("rack", RACK), ("rack", HOST)])
    assert "spec.levels[1].domain: 'rack' is listed twice" in await ns.submit(twice)

    async def drift(name):
        stored = await ns.api(kinds.BINDING).get(Key("", name))
        return condition(stored, DRIFT)

    async def reported(reason):
        events = await ns.sandbox.kubectl(
            "get", "events", f"--field-selector=involvedObject.name={ns.name}"
        )
        return reason in events

    async with cluster_wide(ns, kinds.BINDING, binding(ns.name, LEVELS | {"numa": "numa"})):
        await eventually(lambda: reported("TopologyDriftDetected"))
        assert "only as the last level" in (await drift(ns.name))["message"]
        await ns.deploy(pcs(clique("w", 2), **pack("rack", name=ns.name)))
        assert (await eventually(lambda: drift("grove-topology")))["reason"] == "InSync"
        await ns.submit(binding(ns.name))
        await eventually(lambda: reported("TopologyInSync"))


async def test_the_example_comes_up(ns):
    await ns.kubectl("apply", "-f", ROOT / "examples/topology/set.yaml")

    await ns.progress("packed", "Complete")
    assert len(domains(await ns.pods(), ZONE)) == 1


async def test_the_old_spelling_is_rewritten_however_often_it_is_applied(ns):
    manifest = pcs(clique("w"), topologyConstraint={"packDomain": "rack"})

    for _ in range(2):
        printed = await ns.submit(manifest)
        stored = await ns.get(kinds.SET, "app")
        assert "packDomain: is deprecated; write pack: {required: rack}" in printed
        assert stored["spec"]["template"]["topologyConstraint"] == {"pack": {"required": "rack"}}

    manifest["spec"]["template"]["topologyConstraint"]["pack"] = {"required": "rack"}
    assert "remove packDomain" in await ns.submit(manifest | {"metadata": {"name": "both"}})


async def test_the_llm_d_manifest_is_admitted(ns, test_data):
    manifest = yaml.safe_load((test_data / "manifests/llm-d-wide-ep.yaml").read_text())

    assert (await ns.submit(manifest)).endswith("llm-d-wide-ep created\n")

    pod_group = await eventually(
        lambda: ns.get(kai.POD_GROUP, ns.pod_group_name(kai.POD_GROUP, "llm-d-wide-ep-0"))
    )
    expected = {"topology": "grove-topology", "requiredTopologyLevel": RACK}
    assert pod_group["spec"]["topologyConstraint"] == expected
    await ns.says(kinds.SET, "llm-d-wide-ep", LEVELS_UNAVAILABLE, "False")


@pytest.mark.operator(config={"scheduler": CONFIG["scheduler"]}, webhooks=True)
async def test_bindings_are_checked_and_kept_while_topology_is_switched_off(ns):
    assert "is listed twice" in await ns.submit(binding(ns.name, [("rack", RACK), ("rack", HOST)]))

    async def levels():
        return (await ns.api(kai.TOPOLOGY).get(Key("", ns.name)))["spec"]["levels"]

    async with cluster_wide(ns, kinds.BINDING, binding(ns.name, {"rack": RACK})):
        assert await eventually(levels) == [{"nodeLabel": RACK}]


async def test_nodes_are_watched_only_once_a_set_needs_them_and_a_refusal_is_reported(
    operator, ns, proxy
):
    config = {"topologyAwareScheduling": TOPOLOGY}
    await operator.start(config=config, kubeconfig=proxy.kubeconfig)

    def surveys():
        urls = [unquote(url) for _, url in proxy.requests]
        return [url for url in urls if "/nodes" in url or f"={labels.MANAGED_BY}!=" in url]

    await ns.deploy(pcs(clique("w"), name="plain"))
    assert surveys() == []

    proxy.faults.append(denial := Fault("GET", "/nodes", 403, times=1000))
    await ns.apply(pcs(clique("w", 2), **pack("host")))
    await ns.progress("app", "WaitingForRoom", "the operator may not list nodes")
    denial.times = 0
    await ns.progress("app", "Complete")
    assert len(domains(await ns.pods(), HOST, "app")) == 1
    assert surveys() != []
    await vacate(ns)
    operator.kill()
