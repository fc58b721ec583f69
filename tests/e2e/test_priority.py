"""Held gangs that preempt, with the real kube-scheduler."""

import pytest

from grove.api import kinds
from tests.support.manifests import RACK, clique, gpus, group, pack, pcs
from tests.support.namespace import uids
from tests.support.placing import CONFIG, NODES, cluster_wide, domains
from tests.support.waiting import eventually
from tests.support.workload_api import is_native

pytestmark = [
    pytest.mark.usefixtures("operator", "_free_nodes"),
    pytest.mark.operator(config=CONFIG, webhooks=True),
]


@pytest.fixture
async def urgent(ns, sandbox):
    """The name of a PriorityClass."""
    if is_native(sandbox):
        pytest.skip("these tests count the evictions of a scheduler without the Workload API")
    head = {"apiVersion": kinds.PRIORITY_CLASS.api_version, "kind": "PriorityClass"}
    manifest = head | {"metadata": {"name": ns.name}, "value": 1000}
    async with cluster_wide(ns, kinds.PRIORITY_CLASS, manifest):
        yield ns.name


def on_nodes(name, *nodes, size=8):
    """One instance, with a member for each node."""
    members = [
        clique(f"m{n}", podSpec=gpus(size) | {"nodeSelector": {"kubernetes.io/hostname": node}})
        for n, node in enumerate(nodes)
    ]
    return pcs(*members, name=name, groups=[group("g", *(m["name"] for m in members))])


def preemptor(priority_class, size, racks):
    terms = [{"matchExpressions": [{"key": RACK, "operator": "In", "values": racks}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    spec = gpus(size) | {"affinity": {"nodeAffinity": required}}
    roles, groups = (clique(n, podSpec=spec) for n in "lw"), [group("g", "l", "w") | pack("rack")]
    return pcs(*roles, name="high", groups=groups, priorityClassName=priority_class)


async def displaced_by(ns, manifest):
    """The sets that have lost a pod once the new set runs."""
    before = uids(await ns.pods())
    await ns.deploy(manifest)
    pods = await ns.pods()
    assert len(domains(pods, RACK, "high")) == 1
    return sorted({name.partition("-")[0] for name, _ in before.items() - uids(pods).items()})


async def test_a_gang_displaces_exactly_one_instance_where_any_other_choice_breaks_two(ns, urgent):
    # Only `whole` has two nodes of one rack. It is the oldest, which the scheduler would spare.
    await ns.deploy(on_nodes("whole", "rack1-node1", "rack1-node3"))
    rest = [n for n in NODES if n < "rack2" and n not in ("rack1-node1", "rack1-node3")]
    layout = {"a": rest[0:5:4], "b": rest[1:6:4], "c": rest[2:3], "d": rest[3:4]}
    for name, nodes in layout.items():
        await ns.deploy(on_nodes(name, *nodes))

    assert await displaced_by(ns, preemptor(urgent, 8, ["rack0", "rack1"])) == ["whole"]

    assert ns.pod_writes("delete") == []  # The scheduler did the evicting.
    assert (await ns.event("Preempting"))["message"] == "gang high-0 preempts instance whole-0-g-0"
    await ns.progress("whole", "WaitingForRoom")


async def test_on_shared_nodes_it_displaces_one_where_the_scheduler_would_break_two(ns, urgent):
    selector = f"--selector={RACK}=rack0,kubernetes.io/hostname notin (rack0-node0,rack0-node1)"
    await ns.kubectl("cordon", selector)
    try:
        await ns.deploy(on_nodes("wide", "rack0-node0", "rack0-node1", size=4))
        await ns.deploy(on_nodes("a", "rack0-node0", size=4))
        await ns.deploy(on_nodes("b", "rack0-node1", size=4))

        assert await displaced_by(ns, preemptor(urgent, 4, ["rack0"])) == ["wide"]
    finally:
        await ns.kubectl("uncordon", selector)

    async def told():
        events = await ns.kubectl("get", "events", "--field-selector=involvedObject.name=wide")
        assert "gang high-0 of priority 1000 preempts instance wide-0-g-0" in events

    await eventually(told)
    assert len(ns.pod_writes("delete")) == 2
