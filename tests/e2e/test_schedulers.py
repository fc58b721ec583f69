"""KAI, Volcano and lpx. With GROVE_TEST_DATA, the PodGroups meet their real CRDs."""

import itertools
import json
from dataclasses import replace

import pytest

from grove.api import kinds, labels
from grove.backends import volcano
from grove.backends.kai import objects as kai
from grove.runtime.errors import Invalid
from grove.sandbox.cluster import open_sandbox
from tests.support import stories
from tests.support.commands import grove
from tests.support.manifests import (
    DISJOINT,
    KAI,
    LPX,
    clique,
    disjoint,
    dump,
    gpus,
    group,
    nvlink,
    on,
    on_kai,
    on_volcano,
    pcs,
)
from tests.support.namespace import GENERATED, QUOTA, Namespace, condition, gated, uids
from tests.support.operator import Operator
from tests.support.proxy import Fault
from tests.support.waiting import eventually

CONFIG = {"scheduler": DISJOINT}
pytestmark = pytest.mark.operator(config=CONFIG, webhooks=True)

EITHER = pytest.mark.parametrize(
    ("build", "kind"),
    [(on_kai, kai.POD_GROUP), (on_volcano, volcano.POD_GROUP)],
    ids=["kai", "volcano"],
)


def serving(build, **fields):
    groups = [group("g", "w", replicas=2)]
    return build(clique("a", 2, minAvailable=1), clique("w", 2), groups=groups, **fields)


async def test_with_the_setting_a_mixed_set_has_one_gang_for_each_scheduler(operator, ns):
    printed = await ns.submit(disjoint())

    await ns.progress("app", "Complete")
    assert "so one scheduler may place its part of a gang while another cannot" in printed
    gangs = await ns.list(kinds.GANG)
    assert gangs.keys() == {f"{w}-{s}" for w in ("app-0", "app-0-g-0") for s in (KAI, LPX)}
    listed = {
        reference["name"]: name
        for name, gang in gangs.items()
        for podgroup in gang["spec"]["podgroups"]
        for reference in podgroup["podReferences"]
    }
    pods = await ns.list(kinds.POD)
    assert len(pods) == 6
    for name, pod in pods.items():
        scheduler, gang = pod["spec"]["schedulerName"], pod["metadata"]["labels"][labels.GANG]
        assert scheduler == (KAI if "-gpu-" in name else LPX)
        assert gang == listed[name]
        assert gangs[gang]["metadata"]["labels"][labels.SCHEDULER] == scheduler
    assert (await ns.list(kai.POD_GROUP)).keys() == {
        ns.pod_group_name(kai.POD_GROUP, f"{gang}-{KAI}") for gang in ("app-0", "app-0-g-0")
    }


async def test_a_gang_that_only_one_scheduler_has_placed_is_reported(operator, ns):
    await ns.apply(disjoint(second=clique("lpu", podSpec=gpus(9))))

    event = await ns.event("PartlyPlaced")

    degraded = condition(await ns.get(kinds.SET, "app"), "GangSchedulingDegraded")
    assert f"{LPX} has not placed gang app-0-{LPX}" in degraded["message"] == event["message"]
    for scaled in "app-0-g-1-gpu", "app-0-g-1-lpu":
        await ns.progress(scaled, "WaitingForGang", "is gated until", kind=kinds.CLIQUE)
    assert gated(await ns.pods()) == ["app-0-g-1-gpu-0", "app-0-g-1-gpu-1", "app-0-g-1-lpu-0"]


@EITHER
async def test_pod_groups_pass_strict_validation_by_the_real_crd(
    operator, ns, test_data, build, kind
):
    annotations = {"kai.scheduler/preemption-delay": "5m"}
    asked = {"labels": {"kai.scheduler/preemptibility": "preemptible"}, "annotations": annotations}
    manifest = serving(build, priorityClassName="x", **(asked if build is on_kai else {}))
    manifest["metadata"]["namespace"] = ns.name
    config = operator.config_file
    rendered = await grove("render", "-", "-ojson", "--config", config, stdin=dump(manifest))
    sent = [m for m in json.loads(rendered.stdout)["items"] if m["apiVersion"] == kind.api_version]

    await ns.deploy(manifest)

    stored = await ns.list(kind)
    names = {ns.pod_group_name(kind, gang) for gang in ("app-0", "app-0-g-0")}
    assert stored.keys() == {each["metadata"]["name"] for each in sent} == names
    for each in sent:
        assert stored[each["metadata"]["name"]]["spec"].items() >= each["spec"].items()
        copy = each | {"metadata": {"namespace": ns.name, "name": "copy"}}
        await ns.api(kind).create(copy, dry_run=True, strict=True)
    with pytest.raises(Invalid, match="unknown field"):
        await ns.api(kind).create(copy | {"spec": {"minMembers": 1}}, dry_run=True, strict=True)


@EITHER
async def test_a_pod_group_is_repaired_comes_back_and_goes_with_its_gang(operator, ns, build, kind):
    await ns.deploy(serving(build))
    name = ns.pod_group_name(kind, "app-0")
    pods, spec = uids(await ns.pods()), (await ns.get(kind, name))["spec"]

    async def restored():
        pod_group = await ns.get(kind, name)
        assert pod_group["spec"] == spec
        return pod_group["metadata"]

    await ns.patch(kind, name, {"metadata": {"labels": {"x": "y"}}, "spec": {"minMember": 9}})
    assert (await eventually(restored))["labels"]["x"] == "y"
    await ns.patch(kind, name, {"metadata": {"labels": None}, "spec": {"minMember": 9}})
    await eventually(restored)
    await ns.delete(kind, name)
    await eventually(restored)
    assert uids(await ns.pods()) == pods

    await ns.kubectl("scale", "pcsg/app-0-g", "--replicas=1")
    await ns.has_exactly(kind, [name])
    await ns.delete(kinds.SET, "app")
    await ns.has_exactly(kind, [])


async def test_a_change_of_only_the_sets_metadata_reaches_the_pod_group(operator, ns):
    await ns.deploy(on_kai(clique("w")))

    await ns.kubectl("annotate", "pcs/app", "kai.scheduler/staleness-grace-period=10m")

    name = ns.pod_group_name(kai.POD_GROUP, "app-0")

    async def arrived():
        return (await ns.get(kai.POD_GROUP, name))["spec"]["stalenessGracePeriod"] == "10m"

    await eventually(arrived)


async def test_no_pod_is_released_while_its_pod_group_is_refused(operator, ns):
    counted = f"count/{kai.POD_GROUP.resource}"
    await ns.limit(**{counted: "0"})

    await ns.apply(on_kai(clique("w", 2)))

    await ns.progress("app", "WriteFailed", "exceeded quota")
    assert "PodGroup app-0" in (await ns.event("PodGangSyncFailed"))["message"]
    await ns.progress("app-0-w", "WaitingForGang", kind=kinds.CLIQUE)
    assert gated(await ns.pods()) == ["app-0-w-0", "app-0-w-1"]
    await ns.delete(QUOTA, "cap")
    await ns.progress("app", "Complete")


async def test_a_restart_writes_nothing(operator, ns, new_namespace):
    await ns.deploy(serving(on_kai, name="k"))
    await ns.deploy(serving(on_volcano, name="v"))
    await ns.deploy(disjoint())
    await (await new_namespace()).run_a_canary()
    settled = ns.operator_writes()

    await operator.start(**operator.options)
    await (await new_namespace()).run_a_canary()

    assert ns.operator_writes() == settled


async def test_admission_knows_the_clusters_queues(operator, ns):
    missing = await ns.submit(on_kai(clique("w"), queue="nobodys", name="lost"))
    refused = await ns.submit(on_volcano(clique("w"), queue="nobodys"))

    assert "Warning: metadata.labels[kai.scheduler/queue]: KAI has no Queue 'nobodys'" in missing
    assert "Volcano has no Queue 'nobodys'; create it" in refused
    assert list(await ns.list(kinds.SET)) == ["lost"]


@pytest.mark.parametrize("manifest", [disjoint(), serving(on_volcano)], ids=["disjoint", "volcano"])
async def test_render_prints_what_the_operator_creates(operator, ns, manifest):
    manifest = manifest | {"metadata": manifest["metadata"] | {"namespace": ns.name}}
    config = operator.config_file
    result = await grove("render", "-", "-ojson", "--config", config, stdin=dump(manifest))

    await ns.deploy(manifest)

    stored = {}
    for kind in (*GENERATED, kai.POD_GROUP, volcano.POD_GROUP):
        objects = await (ns.pods() if kind == kinds.POD else ns.list(kind))
        stored |= {(kind.api_version, kind.kind, name): each for name, each in objects.items()}
    for each in json.loads(result.stdout)["items"]:
        name = each["metadata"].get("name") or each["spec"]["hostname"]
        assert_contains(stored.pop((each.pop("apiVersion"), each.pop("kind"), name)), each)
    assert stored == {}


def assert_contains(stored, rendered):
    """The server adds defaults, and the operator goes on to list and release the pods."""
    if isinstance(rendered, dict):
        for key in rendered.keys() - {"podReferences", "schedulingGates"}:
            assert_contains(stored.get(key, {}), rendered[key])
    elif isinstance(rendered, list):
        for pair in zip(stored, rendered, strict=True):
            assert_contains(*pair)
    else:
        assert stored == rendered


async def test_a_missing_crd_stops_only_its_own_sets_until_it_is_installed(scheduler_crds):
    async with open_sandbox(node_count=1) as bare:
        operator, ns = Operator(bare), await Namespace.create(bare, "late")
        await operator.start(config=CONFIG | {"network": {"autoMNNVLEnabled": True}}, webhooks=True)

        printed = await ns.submit(on_kai(clique("w")))
        linked = {"annotations": nvlink("x")}
        await ns.apply(pcs(clique("w", podSpec=gpus(1)), name="linked", metadata=linked))
        await ns.says(
            kinds.SET, "linked", "ComputeDomainsUnavailable", "True", "ComputeDomainsNotServed"
        )
        await ns.deploy(pcs(clique("w"), name="plain"))

        assert (
            "pods will stay gated: the cluster does not serve podgroups.scheduling.run" in printed
        )
        await ns.progress("app", "SchedulerUnavailable", "install it")
        assert gated(await ns.pods()) == ["app-0-w-0"]
        root, _ = await ns.explained("app", "SchedulerUnavailable", "WaitingForGang")
        assert "does not serve podgroups.scheduling.run.ai v2alpha2; install it" in root

        await bare.install(scheduler_crds)
        await ns.progress("app", "Complete")
        await ns.progress("linked", "Complete")
        pods = uids(await ns.pods())

        await bare.kubectl("delete", "crd", kai.POD_GROUP.resource)
        await ns.progress("app", "SchedulerUnavailable")
        await bare.install(scheduler_crds)
        await ns.progress("app", "Complete")
        await eventually(lambda: ns.get(kai.POD_GROUP, ns.pod_group_name(kai.POD_GROUP, "app-0")))
        assert uids(await ns.pods()) == pods
        assert [entry for entry in operator.log() if entry["level"] == "error"] == []


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (Fault("GET", "scheduling.run.ai/", status=500), "the API server fails to list"),
        (Fault("GET", "customresourcedefinitions?", status=403), "may not list podgroups"),
    ],
    ids=["failing", "forbidden"],
)
async def test_a_kind_that_cannot_be_listed_stops_only_its_own_sets(
    operator, ns, proxy, fault, cause
):
    proxy.faults = [fault := replace(fault, times=1000)]
    await operator.start(config=CONFIG, kubeconfig=proxy.kubeconfig)

    await ns.apply(on_kai(clique("w")))

    await ns.deploy(pcs(clique("w"), name="plain"))
    await ns.progress("app", "SchedulerUnavailable", cause)
    fault.times = 0
    await ns.progress("app", "Complete")


@EITHER
async def test_a_set_heals_scales_and_rolls_after_its_scheduler_has_left_the_profiles(
    operator, ns, build, kind
):
    await ns.deploy(build(clique("w", 2)))
    before = await ns.pods()
    await operator.start(webhooks=True)

    await ns.delete(kinds.POD, before["app-0-w-0"]["metadata"]["name"])
    healed = await ns.replaced(before, ["app-0-w-0"])
    await ns.deploy(build(clique("w", 2, image="model:2"), replicas=2))

    assert (
        healed["app-0-w-0"]["spec"]["schedulerName"] == before["app-0-w-0"]["spec"]["schedulerName"]
    )
    await ns.has_exactly(kind, [ns.pod_group_name(kind, f"app-{n}") for n in range(2)])
    assert "is not enabled" in await ns.submit(build(clique("w"), name="new"))


def on_lpx(*cliques, **fields):
    return pcs(*(on(LPX, each) for each in cliques), **fields)


def on_several(*cliques, **fields):
    """Even the members of a group differ."""
    schedulers = itertools.cycle(["default-scheduler", KAI, "volcano", LPX])
    queue = {"labels": {"kai.scheduler/queue": "default-queue"}}
    return pcs(*map(on, schedulers, cliques), metadata=queue, **fields)


EVERY = pytest.mark.parametrize("build", [pcs, on_kai, on_volcano, on_lpx, on_several])


@EVERY
async def test_workers_go_to_zero_and_return(operator, ns, build):
    await stories.workers_go_to_zero_and_return(ns, build)


@EVERY
async def test_a_pod_stuck_on_a_dead_node_blocks_nothing(operator, ns, build):
    await stories.a_dead_node_blocks_nothing(ns, build)


async def test_a_half_placed_gang_gives_up_its_nodes_and_the_other_part_goes_first(operator, ns):
    await ns.apply(disjoint(second=clique("lpu", podSpec=gpus(9)), terminationDelay="3s"))

    event = await ns.event("PodCliqueSetReplicaDeleteSuccessful")

    assert f"{LPX} has not placed app-0-{LPX}" in event["message"]
    assert f"{KAI} is held back" in (await ns.event("PartHeldBack"))["message"]
    await ns.deploy(disjoint(terminationDelay="3s"))
