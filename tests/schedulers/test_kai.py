"""What is particular to KAI: a set's required domain, shared claims, and preemptibility."""

import json

import pytest

from grove.api import kinds
from grove.api.labels import MANAGED
from grove.backends.kai.objects import POD_GROUP, QUEUE, QUEUE_KEY
from grove.plan.core.pod_specs import REQUIRED
from grove.sandbox import stand_ins
from tests.support.maintenance import role
from tests.support.manifests import (
    EACH,
    KAI,
    ZONE,
    claim_template,
    clique,
    dump,
    gpus,
    group,
    on_kai,
    pack,
    sharing,
)
from tests.support.namespace import uids
from tests.support.placing import (
    NODES,
    cluster_wide,
    domains,
    found_unschedulable,
    lose,
    occupy,
)
from tests.support.waiting import eventually

pytestmark = pytest.mark.schedulers(KAI)


def instance(index):
    return [f"app-0-g-{index}-w-0", f"app-0-g-{index}-w-1"]


def instances(count, fields=None, spec=None, **template):
    groups = [group("g", "w", replicas=count) | (fields or {})]
    return on_kai(role("w", 2, spec=spec), groups=groups, **template)


ANYWHERE = {"labelSelector": {"matchLabels": MANAGED}, "topologyKey": "kubernetes.io/os"}
EITHER_AFFINITY = pytest.mark.parametrize(
    "spec", [{}, {"affinity": {"podAffinity": {REQUIRED: [ANYWHERE]}}}], ids=["plain", "affinity"]
)


@EITHER_AFFINITY
@pytest.mark.parametrize("of_group", [{}, pack("rack")], ids=["alone", "with a rack for each"])
async def test_scaled_gangs_stay_in_the_zone_that_their_set_requires(ns, of_group, spec):
    await ns.deploy(instances(3, of_group, spec, **pack("zone")))
    (zone,) = domains(await ns.pods(), ZONE)

    await ns.kubectl("scale", "pcsg/app-0-g", "--replicas=5")

    async def the_zone_is_full():
        pods = await ns.pods()
        waiting = [name for name, pod in pods.items() if "nodeName" not in pod["spec"]]
        assert sorted(waiting) in (instance(3), instance(4))
        return waiting

    waiting = await eventually(the_zone_is_full)
    pods = await found_unschedulable(ns, *waiting)
    assert domains({k: v for k, v in pods.items() if k not in waiting}, ZONE) == {zone}


@EITHER_AFFINITY
async def test_a_base_gang_that_has_lost_its_nodes_returns_to_the_zone_of_its_scaled_gang(ns, spec):
    await ns.deploy(instances(2, spec=spec, **pack("zone")))
    before = await ns.pods()
    (zone,) = domains(before, ZONE)
    await ns.kubectl("cordon", f"--selector={ZONE}={zone}")

    await lose(ns, *instance(0))

    await found_unschedulable(ns, *instance(0))
    await ns.kubectl("uncordon", f"--selector={ZONE}={zone}")
    assert domains(await ns.replaced(before, instance(0)), ZONE) == {zone}


@EITHER_AFFINITY
async def test_all_gangs_leave_a_zone_whose_pods_cannot_terminate(ns, spec):
    await ns.deploy(instances(2, spec=spec, **pack("zone")))
    pods = await ns.pods()
    (zone,) = domains(pods, ZONE)
    for pod in pods.values():
        await ns.patch(kinds.POD, pod["metadata"]["name"], {"metadata": {"finalizers": ["a.b/c"]}})
    await ns.kubectl("cordon", f"--selector={ZONE}={zone}")
    try:
        await lose(ns, *pods)

        assert domains(await ns.replaced(pods, pods), ZONE) == {"zone0", "zone1"} - {zone}
    finally:
        for pod in pods.values():
            await ns.patch(kinds.POD, pod["metadata"]["name"], {"metadata": {"finalizers": None}})


def queue(ns, name, quota=-1):
    """Only GPUs are limited. Beyond its quota, the queue may use what others leave free."""
    unlimited = {"quota": -1, "limit": -1, "overQuotaWeight": 1}
    resources = {"cpu": unlimited, "memory": unlimited, "gpu": unlimited | {"quota": quota}}
    spec = {"parentQueue": "root", "resources": resources}
    head = {"apiVersion": QUEUE.api_version, "kind": QUEUE.kind}
    return cluster_wide(ns, QUEUE, head | {"metadata": {"name": name}, "spec": spec})


@pytest.fixture
async def _gpus_as_devices(ns):
    devices = dump(stand_ins.resource_slice("rack3-node3", stand_ins.GPU_CLASS))
    await ns.kubectl("create", "--filename=-", stdin=devices)
    yield
    await ns.kubectl("delete", "--filename=-", stdin=devices)


@pytest.mark.usefixtures("_gpus_as_devices")
async def test_pods_that_share_gpus_are_placed_also_after_a_move_to_another_queue(ns):
    pair = group("g", "w", replicas=2) | sharing(("gpus", EACH))
    templates = [claim_template("gpus")]
    await ns.deploy(on_kai(clique("w", 2), groups=[pair], resourceClaimTemplates=templates))
    before = await ns.pods()
    assert {pod["spec"]["nodeName"] for pod in before.values()} == {"rack3-node3"}

    async with queue(ns, "other"):
        moved = {"spec": {"queue": "other"}}
        await ns.patch(POD_GROUP, ns.pod_group_name(POD_GROUP, "app-0"), moved)
        await ns.kubectl("label", "resourceclaim/app-0-g-1-gpus", f"{QUEUE_KEY}-")
        await lose(ns, instance(0)[0], instance(1)[0])

        await ns.replaced(before, [instance(0)[0], instance(1)[0]])


async def half_a_node_on_each_of_two(ns, **metadata):
    """A pod that needs a whole node would fit if one of these moved."""
    await ns.kubectl("cordon", *list(NODES)[2:])
    await occupy(ns, {"rack0-node0": 4, "rack0-node1": 4})
    await ns.deploy(on_kai(clique("w", podSpec=gpus(4)), replicas=2, **metadata))
    for name in ("rack0-node0", "rack0-node1"):
        await ns.delete(kinds.POD, name)
    return await ns.pods()


def training(name="training", count=8):
    labels = {"kai.scheduler/preemptibility": "preemptible"}
    return on_kai(clique("w", podSpec=gpus(count)), name=name, labels=labels)


async def test_kai_evicts_a_preemptible_gang_only_to_pack_it_more_tightly(ns):
    labels = {"kai.scheduler/preemptibility": "preemptible"}
    before = await half_a_node_on_each_of_two(ns, labels=labels)

    await ns.deploy(training())

    assert len(uids(before).items() - uids(await ns.pods()).items()) >= 1


@pytest.fixture(params=[-1, 0], ids=["unlimited", "no quota, as in KAI's chart"])
async def _default_quota(ns, request):
    async def set_quota(quota):
        resources = {name: {"quota": quota} for name in ("gpu", "cpu", "memory")}
        patch = json.dumps({"spec": {"resources": resources}})
        await ns.kubectl(
            "patch", QUEUE.resource, "root", "default-queue", "--type=merge", "-p", patch
        )

    await set_quota(request.param)
    yield
    await set_quota(-1)


@pytest.mark.usefixtures("_default_quota")
async def test_by_default_it_does_not(ns):
    async def is_protected():
        specs = [each["spec"] for each in (await ns.list(POD_GROUP)).values()]
        return {spec.get("preemptibility") for spec in specs} == {"non-preemptible"}

    before = await half_a_node_on_each_of_two(ns)
    await eventually(is_protected)

    await ns.apply(training())

    await ns.progress("training", "Unschedulable")
    await ns.deploy(training("later", 0))
    pods = await found_unschedulable(ns, "training-0-w-0")
    assert uids(before).items() <= uids(pods).items()
    await ns.kubectl("delete", "pcs", "training", "later", "--cascade=foreground")
    await lose(ns, "app-0-w-0")
    await ns.replaced(before, ["app-0-w-0"])
    await eventually(is_protected)


@pytest.mark.parametrize(("quota", "protected"), [(32, 2), (16, 1), (0, 0)])
async def test_gangs_beyond_the_quota_run_too_and_only_they_are_preemptible(ns, quota, protected):
    async def count_protected():
        specs = [each["spec"] for each in (await ns.list(POD_GROUP)).values()]
        return sum(spec.get("preemptibility") == "non-preemptible" for spec in specs)

    async with queue(ns, f"team-{quota}", quota):
        await ns.deploy(instances(2, queue=f"team-{quota}"))
        before = await ns.pods()
        assert await count_protected() == protected

        await lose(ns, instance(0)[0], instance(1)[0])

        await ns.replaced(before, [instance(0)[0], instance(1)[0]])
        assert await count_protected() == protected
