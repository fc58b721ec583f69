"""From the real Go Grove to Grove, and back."""

import json

import pytest
import yaml

from grove.api import kinds
from grove.sandbox.cluster import open_sandbox
from grove.sandbox.nodes import HOLD
from tests.support import real_go_grove
from tests.support.installation import open_installation
from tests.support.manifests import KAI, binding
from tests.support.namespace import Namespace, condition, uids
from tests.support.real_schedulers import open_real_sandbox
from tests.support.takeover import PATIENCE, Cluster, instance, new, replica
from tests.support.waiting import eventually

pytestmark = [
    pytest.mark.control_plane,
    pytest.mark.timeout(900),
    pytest.mark.skipif(
        real_go_grove.assets() is None,
        reason=f"{real_go_grove.VARIABLE} does not name a folder with Go Grove",
    ),
]

COST = "controller.kubernetes.io/pod-deletion-cost"


def of(name, pods):
    return sorted(hostname for hostname in pods if hostname.startswith(f"{name}-"))


@pytest.fixture(params=["default-scheduler", KAI])
async def cluster(request):
    scheduler = request.param
    opened = open_real_sandbox(KAI) if scheduler == KAI else open_sandbox()
    async with opened as sandbox, open_installation(sandbox) as installation:
        cluster = Cluster(Namespace(sandbox, "default"), installation, scheduler)
        await cluster.start_go_grove()
        if cluster.on_kai:
            await cluster.apply(binding("racks"))
        yield cluster


async def test_a_takeover_restarts_no_pod_and_then_grove_repairs_scales_and_updates(
    cluster, optional_test_data
):
    ns, app = cluster.ns, cluster.app
    samples = optional_test_data.glob("go-grove/samples/*") if optional_test_data else ()
    await cluster.apply(*(yaml.safe_load(f.read_text()) for f in samples if not cluster.on_kai))
    await cluster.apply(app("fresh", replicas=2), app("updated"))
    await cluster.at_rest()
    await cluster.apply(app("updated", "2"))
    await ns.kubectl("scale", "pcsg/fresh-1-g", "pclq/fresh-1-web", "--replicas=2")
    before = await cluster.at_rest()
    kept = [uids(await ns.list(kind)) for kind in (kinds.CLIQUE, kinds.GANG, kinds.HPA)]

    await cluster.take_over()

    assert uids(await ns.pods()) == uids(before)
    assert [uids(await ns.list(kind)) for kind in (kinds.CLIQUE, kinds.GANG, kinds.HPA)] == kept
    before = await cluster.repairs_and_scales("fresh", "updated")
    manifest = app("updated", "2", replicas=2)
    manifest["spec"]["template"]["cliques"][0]["spec"]["podSpec"]["containers"][0]["image"] = "m:3"
    await cluster.apply(manifest)
    await cluster.complete()
    await ns.replaced(before, [name for name in of("updated", before) if "-web-" in name])


async def test_an_update_of_go_groves_is_paused_and_then_finished_without_repeating_it(cluster):
    ns = cluster.ns
    await cluster.apply(cluster.app("app", replicas=2))
    old = await cluster.at_rest()
    await cluster.apply(cluster.app("app", "2", replicas=2, held=True))

    async def has_replaced_a_pod_and_an_instance():
        pods = await ns.pods()
        assert (len(pods), len(new(old, pods))) == (len(old), 4)
        assert all("nodeName" in pod["spec"] for pod in pods.values())
        return pods

    async def reaches(reason):
        for pod in (await ns.pods()).values():
            if HOLD in pod["metadata"].get("annotations", {}):
                await ns.let_start(pod)
        assert condition(await ns.get(kinds.SET, "app"), "Progressing")["reason"] == reason

    before = await eventually(has_replaced_a_pod_and_an_instance)

    await cluster.take_over("app")

    await eventually(lambda: reaches("UpdatePaused"))
    assert uids(await ns.ready_pods(before)) == uids(before)
    assert (await ns.grove("rollout", "resume", "app")).code == 0
    await eventually(lambda: reaches("Complete"), PATIENCE)
    await ns.replaced(before, before.keys() - new(old, before))


async def test_the_way_back_and_a_second_takeover_restart_no_pod(cluster):
    ns, app = cluster.ns, cluster.app
    await cluster.apply(app("same"), app("scaled"), app("edited"), app("gaps", replicas=2))
    await cluster.at_rest()
    await cluster.take_over()
    pods = await cluster.repairs_and_scales("scaled")
    created = app("created", role_names=False) | {"apiVersion": "grove.io/v1beta1"}
    await ns.apply(created)
    for minimum in 2, 1:
        edited = app("edited", "2")
        (group,) = edited["spec"]["template"]["podCliqueScalingGroups"]
        group |= {"minAvailable": minimum, "scaleConfig": {"minReplicas": 2, "maxReplicas": 5}}
        await cluster.apply(edited)
        await cluster.complete()

    async def has_only(hostnames):
        assert of("gaps", await ns.pods()) == sorted(hostnames)

    await ns.crash(pods["gaps-0-web-0"])
    for hostname in "gaps-1-web-0", "gaps-1-g-0-leader-0":
        await ns.kubectl("annotate", "pod", pods[hostname]["metadata"]["name"], f"{COST}=-1")
    await ns.progress("gaps", "PodsFailing")
    await ns.kubectl("scale", "pcs/gaps", "--replicas=1")
    await eventually(lambda: has_only(replica("gaps-1")))
    await ns.kubectl("scale", "pcsg/gaps-1-g", "pclq/gaps-1-web", "--replicas=2")
    left = set(replica("gaps-1")) - {"gaps-1-web-0", *instance("gaps-1-g-0")}
    await eventually(lambda: has_only(left))
    await cluster.complete()
    serving = await ns.pods()
    filling = await cluster.follow("group_by")
    assert [line.split()[-2:] for line in filling.splitlines()] == [
        ["pcs/gaps", "--replicas=2"],
        ["pcsg/gaps-1-g", "--replicas=3"],
    ]
    await cluster.sh(filling)
    before = await ns.ready_pods([*serving, *replica("gaps-0"), *instance("gaps-1-g-0")])
    assert uids(serving).items() <= uids(before).items()

    await cluster.go_back()

    assert uids(await ns.pods()) == uids(before)
    assert "Progressing" not in str(await ns.list(kinds.SET))
    before = await cluster.repairs_and_scales("same", "scaled", "edited", "gaps", "created")
    await cluster.apply(app("edited", "3", replicas=2))
    await ns.kubectl(
        "apply",
        "--server-side",
        "--force-conflicts",
        "--filename=-",
        stdin=json.dumps(app("created", "3", replicas=2)).encode(),
    )
    after = await cluster.at_rest()
    assert new(before, after) == [*of("created", before), *of("edited", before)]

    await cluster.take_over()

    assert uids(await ns.pods()) == uids(after)
    await cluster.repairs_and_scales("created")
