"""What is particular to Volcano: queues, priorities, and pods without requests."""

import pytest
import yaml

from grove.api import kinds
from grove.backends.volcano import POD_GROUP, QUEUE, VOLCANOS_QUEUE_KEY
from tests.support.maintenance import role
from tests.support.manifests import clique, gpus, on_volcano, pod_spec
from tests.support.placing import NODES, bound, cluster_wide, found_unschedulable
from tests.support.waiting import eventually

pytestmark = pytest.mark.schedulers("volcano")


@pytest.fixture(scope="module")
def adjust(tmp_path_factory):
    """Queues are hierarchical. As in Volcano's chart, no webhook gives a PodGroup a queue."""
    names = ("priority", "gang", "predicates")
    plugins = [*({"name": name} for name in names), {"name": "capacity", "enableHierarchy": True}]
    file = tmp_path_factory.mktemp("volcano") / "scheduler.yaml"
    file.write_text(
        yaml.safe_dump({"actions": "enqueue, allocate, backfill", "tiers": [{"plugins": plugins}]})
    )

    def apply(volcano):
        volcano.flags["scheduler"].append(f"--scheduler-conf={file}")
        kept = (w for w in volcano.webhooks if "podgroups-mutate" not in w["metadata"]["name"])
        volcano.webhooks = list(kept)

    return apply


async def open_queue(ns, name, **spec):
    async def create():
        manifest = {"apiVersion": QUEUE.api_version, "kind": QUEUE.kind, "metadata": {"name": name}}
        assert "created" in await ns.submit(manifest | {"spec": spec})

    async def is_accepted():
        return "dry run" in await ns.submit(on_volcano(clique("w"), queue=name), "--dry-run=server")

    await eventually(create)  # Volcano's webhook may not know the parent yet.
    await eventually(is_accepted)


async def test_the_pods_queue_limits_them(ns):
    await open_queue(ns, "small", capability={"nvidia.com/gpu": 8})

    await ns.apply(
        on_volcano(role("w", 2, minAvailable=1, annotations={VOLCANOS_QUEUE_KEY: "small"}))
    )

    await ns.says(kinds.SET, "app", "Available", "True")
    await ns.deploy(on_volcano(role("w"), name="later"))
    assert sum("nodeName" in pod["spec"] for pod in (await ns.pods()).values()) == 2


async def test_a_set_runs_in_its_namespaces_queue(ns):
    await ns.kubectl("annotate", f"namespace/{ns.name}", f"{VOLCANOS_QUEUE_KEY}=team")

    async def is_refused():
        printed = await ns.submit(on_volcano(role("w")), "--dry-run=server")
        assert "Volcano has no Queue 'team'" in printed

    await eventually(is_refused)
    await open_queue(ns, "team")
    await ns.deploy(on_volcano(role("w")))

    assert (await ns.get(POD_GROUP, "app-0"))["spec"]["queue"] == "team"


async def test_a_queue_with_child_queues_is_refused_since_it_would_stop_every_gang(ns):
    await open_queue(ns, "department")
    await open_queue(ns, "leaf", parent="department")

    printed = await ns.submit(on_volcano(role("w"), queue="department"))

    assert "is invalid" in printed
    assert "Queue 'department' has child queues" in printed
    await ns.deploy(on_volcano(role("w"), queue="leaf"))


async def test_the_gang_whose_pods_have_the_higher_priority_gets_the_last_node(ns):
    await ns.kubectl("cordon", *NODES)
    high = {"metadata": {"name": "high"}, "value": 1000}
    async with cluster_wide(ns, kinds.PRIORITY_CLASS, high):
        for name, spec in ("early", {}), ("urgent", {"priorityClassName": "high"}):
            await ns.apply(on_volcano(role("w", spec=spec), name=name))
            await ns.progress(name, "Unschedulable")

        await ns.kubectl("uncordon", "rack0-node0")

        await found_unschedulable(ns, "early-0-w-0")


@pytest.mark.parametrize(
    ("spec", "quota"),
    [
        (gpus(8), None),
        (pod_spec(), None),
        (pod_spec(), {"cpu": "0"}),
        (pod_spec(), {"memory": "1Ti"}),
    ],
    ids=["with GPUs", "without requests", "a quota of no CPU", "a quota of memory"],
)
async def test_a_gang_waits_for_its_pods_that_request_nothing(ns, spec, quota):
    if quota:
        await ns.limit(scopes=["NotBestEffort"], **quota)
    await ns.kubectl("cordon", "rack0-node0")
    web = clique("web", podSpec=pod_spec(nodeSelector={"kubernetes.io/hostname": "rack0-node0"}))

    await ns.apply(on_volcano(clique("w", 2, podSpec=spec), web))

    await ns.progress("app", "Unschedulable")
    await ns.deploy(on_volcano(clique("w"), name="later"))
    assert bound(await ns.pods()) == ["later-0-w-0"]
    await ns.kubectl("uncordon", "rack0-node0")
    await ns.progress("app", "Complete")
