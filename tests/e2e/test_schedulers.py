"""KAI, Volcano and lpx. With GROVE_TEST_DATA, the PodGroups meet their real CRDs."""

import json
from dataclasses import replace

import pytest

from grove.api import kinds
from grove.backends import volcano
from grove.backends.kai import objects as kai
from grove.runtime.errors import Invalid
from grove.sandbox.cluster import open_sandbox
from tests.support import stories
from tests.support.commands import grove
from tests.support.manifests import (
    DISJOINT,
    clique,
    disjoint,
    dump,
    gpus,
    group,
    nvlink,
    on_kai,
    on_several,
    on_volcano,
    pcs,
)
from tests.support.namespace import GENERATED, Namespace, gated, uids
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
async def test_a_pod_group_is_watched_without_its_labels_and_collected_with_its_gang(
    operator, ns, build, kind
):
    await ns.deploy(serving(build))
    name = ns.pod_group_name(kind, "app-0")
    pods, spec = uids(await ns.pods()), (await ns.get(kind, name))["spec"]

    async def restored():
        assert (await ns.get(kind, name))["spec"] == spec
        return True

    await ns.patch(kind, name, {"metadata": {"labels": None}, "spec": {"minMember": 9}})
    await eventually(restored)
    await ns.delete(kind, name)
    # Whether running pods are within KAI's quota is unknown once their PodGroup is gone.
    spec.pop("preemptibility", None)
    await eventually(restored)
    assert uids(await ns.pods()) == pods

    await ns.kubectl("scale", "pcsg/app-0-g", "--replicas=1")
    await ns.has_exactly(kind, [name])
    await ns.delete(kinds.SET, "app")
    await ns.has_exactly(kind, [])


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


async def test_pod_groups_are_still_watched_after_their_scheduler_has_left_the_profiles(
    operator, ns
):
    await ns.deploy(on_kai(clique("w")))
    name = ns.pod_group_name(kai.POD_GROUP, "app-0")
    await operator.start(webhooks=True)
    await ns.deploy(on_kai(clique("w", 2)))

    await ns.delete(kai.POD_GROUP, name)

    await ns.has_exactly(kai.POD_GROUP, [name])
    assert "is not enabled" in await ns.submit(on_kai(clique("w"), name="new"))


async def test_a_pod_stuck_on_a_dead_node_blocks_no_scheduler(operator, ns):
    await stories.a_dead_node_blocks_nothing(ns, on_several)


async def test_workers_of_several_schedulers_go_to_zero_and_return(operator, ns):
    await stories.workers_go_to_zero_and_return(ns, on_several)
