"""What NVIDIA Dynamo, KAI's pod grouper, llm-d, Modelplane and Karta rely on."""

import json
import re

import pytest

from grove import __version__
from grove.api import kinds
from grove.runtime.api import Selector
from grove.runtime.objects import Key
from grove.sandbox.kubelet import HOLD
from tests.support.manifests import (
    EVERY_SCHEDULER,
    EXPLICIT,
    KAI,
    binding,
    clique,
    gpus,
    group,
    pcs,
    pod_spec,
)
from tests.support.namespace import condition, uids
from tests.support.placing import TOPOLOGY, cluster_wide
from tests.support.waiting import eventually

CONFIG = {"scheduler": EVERY_SCHEDULER, "topologyAwareScheduling": TOPOLOGY}
pytestmark = [
    pytest.mark.usefixtures("operator"),
    pytest.mark.operator(config=CONFIG, webhooks=True),
]

COMPONENTS = {"app-0-fe": kinds.CLIQUE, "app-0-d": kinds.GROUP}
PEERS = "$(GROVE_PCSG_NAME)-$(GROVE_PCSG_INDEX)-d-{}.$(GROVE_HEADLESS_SERVICE)"
VARIABLES = {
    "LEADER": PEERS.format("ldr-0"),
    "WORKERS": f"{PEERS.format('wkr-0')},{PEERS.format('wkr-1')}",
    "RANK": "$(GROVE_PCSG_POD_INDEX)",
    "FIRST": "$(GROVE_PCLQ_NAME)-0.$(GROVE_HEADLESS_SERVICE)",
}


def graph(*, frontends=1, instances=1, annotations=None, **fields):
    """In Dynamo's shape: a single-node component, and one of three nodes."""
    env = [{"name": name, "value": value} for name, value in VARIABLES.items()]
    spec = pod_spec(
        container={"env": env},
        restartPolicy="Never",
        schedulerName=KAI,
        serviceAccountName="default",
    )

    def role(name, replicas, minimum, **options):
        own = {"nvidia.com/selector": name, "kai.scheduler/queue": "default-queue"}
        return clique(name, replicas, minAvailable=minimum, labels=own, podSpec=spec, **options)

    return pcs(
        role("fe", frontends, 1, annotations=annotations),
        role("d-ldr", 1, 1),
        role("d-wkr", 2, 2),
        groups=[group("d", "d-ldr", "d-wkr", replicas=instances)],
        terminationDelay="15m",
        headlessServiceConfig={"publishNotReadyAddresses": True},
        **fields,
    )


def is_ready(component):
    wanted, status = component["spec"]["replicas"], component.get("status", {})
    ready = "readyReplicas" if component["kind"] == "PodClique" else "availableReplicas"
    counts = {status.get(field) for field in ("replicas", "updatedReplicas", ready)}
    observed = status.get("observedGeneration", 0) >= component["metadata"]["generation"]
    return observed and (wanted == 0 or counts == {wanted})


async def is_rolled_out(ns):
    whole = await ns.get(kinds.SET, "app")
    components = [await ns.get(kind, name) for name, kind in COMPONENTS.items()]
    return whole.get("status", {}).get("observedGeneration") == whole["metadata"][
        "generation"
    ] and all(
        is_ready(each)
        and each["status"].get("currentPodCliqueSetGenerationHash")
        == whole["status"]["currentGenerationHash"]
        and "updateEndedAt" in each["status"].get("updateProgress", {"updateEndedAt": ""})
        for each in components
    )


async def rewrite(ns, manifest):
    """A whole-spec update, without the defaulted fields."""
    patch = json.dumps([{"op": "replace", "path": "/spec", "value": manifest["spec"]}])
    return json.loads(await ns.kubectl("patch", "pcs/app", "--type=json", "-p", patch, "-o=json"))


def environment_of(pod):
    """As the kubelet expands it."""
    values = {}
    for variable in pod["spec"]["containers"][0]["env"]:
        if source := variable.get("valueFrom"):
            value = pod["metadata"]["labels"][source["fieldRef"]["fieldPath"].split("'")[1]]
        else:
            value = re.sub(r"\$\((\w+)\)", lambda m: values.get(m[1], m[0]), variable["value"])
        values[variable["name"]] = value
    return values


def dns_name(pod):
    spec = pod["spec"]
    return (
        f"{spec['hostname']}.{spec['subdomain']}.{pod['metadata']['namespace']}.svc.cluster.local"
    )


async def test_discovery_lists_the_group_and_the_crd_shows_rolling_update_and_coherent(ns):
    crd = await ns.api(kinds.CRD).get(Key("", "podcliquesets.grove.io"))

    assert "grove.io/v1alpha1" in (await ns.kubectl("api-versions")).split()
    (version,) = (each for each in crd["spec"]["versions"] if each["name"] == "v1alpha1")
    spec = version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    assert "rollingUpdate" in spec["template"]["properties"]["cliques"]["items"]["properties"]
    assert "Coherent" in spec["updateStrategy"]["properties"]["type"]["enum"]


def test_our_version_as_an_image_tag_is_not_taken_for_an_early_go_grove():
    assert not re.match(r"0\.1\.0-alpha\.", __version__)


@pytest.mark.parametrize("strategy", [None, "RollingRecreate", "Coherent", "OnDelete"])
async def test_a_foreign_owned_set_with_long_names_and_every_field_is_accepted(ns, strategy):
    owner = {
        "apiVersion": "nvidia.com/v1",
        "kind": "Graph",
        "name": "g",
        "uid": "1",
        "controller": True,
    }
    claim = {
        "spec": {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}}
    }
    manifest = graph(
        name="n" * (45 - len("d" + "d-wkr")),
        metadata={"ownerReferences": [owner]},
        strategy=strategy,
        cliqueStartupType=EXPLICIT,
        priorityClassName="high",
        topologyConstraint={"topologyName": "grove-topology", "pack": {"required": "rack"}},
        resourceClaimTemplates=[{"name": "gpus", "templateSpec": claim}],
        resourceSharing=[{"name": "gpus", "scope": "PerReplica"}],
    )

    assert (await ns.submit(manifest, "--dry-run=server")).endswith("created (server dry run)\n")


async def test_every_generated_name_fits_when_the_sets_name_is_as_long_as_allowed(ns):
    await ns.deploy(graph(name="n" * (45 - len("d" + "d-wkr")), instances=2))

    assert len(await ns.pods()) == 7


async def test_pods_keep_their_labels_and_fields_and_find_their_peers_and_ranks(ns):
    await ns.deploy(graph(instances=2))
    pods = await ns.pods()

    ranks = [pods[f"app-0-d-1-d-{name}"] for name in ("ldr-0", "wkr-0", "wkr-1")]
    for rank, pod in enumerate(ranks):
        seen, spec = environment_of(pod), pod["spec"]
        assert [seen["LEADER"], *seen["WORKERS"].split(",")] == list(map(dns_name, ranks))
        assert (seen["RANK"], seen["GROVE_PCSG_TEMPLATE_NUM_PODS"]) == (str(rank), "3")
        assert seen["FIRST"] == dns_name(ranks[min(rank, 1)])
        assert pod["metadata"]["labels"]["nvidia.com/selector"] == ("d-wkr" if rank else "d-ldr")
        assert (spec["restartPolicy"], spec["schedulerName"], spec["serviceAccountName"]) == (
            "Never",
            KAI,
            "default",
        )
    selector = (await ns.get(kinds.SERVICE, "app-0"))["spec"]["selector"]
    assert len(await ns.list(kinds.POD, labels=Selector(selector))) == len(pods)


async def test_owner_references_lead_from_a_member_to_the_set(ns):
    await ns.deploy(graph())
    obj = await ns.get(kinds.CLIQUE, "app-0-d-0-d-wkr")

    for kind in kinds.GROUP, kinds.SET:
        (owner,) = obj["metadata"]["ownerReferences"]
        obj = await ns.get(kind, owner["name"])
        assert (owner["apiVersion"], owner["kind"]) == ("grove.io/v1alpha1", kind.kind)
        assert (owner["uid"], owner["controller"]) == (obj["metadata"]["uid"], True)


@pytest.mark.parametrize("strategy", [None, "Coherent"])
async def test_a_restart_annotation_rolls_one_clique_and_the_status_tells_when(ns, strategy):
    await ns.deploy(graph(frontends=2, strategy=strategy))
    before = await ns.pods()

    first = {"nvidia.com/restartAt": "1", HOLD: ""}
    await rewrite(ns, graph(frontends=2, strategy=strategy, annotations=first))

    waiting = await ns.progress("app", "PodsNotReady")  # Observed, with no pod ready yet.
    assert waiting["status"]["observedGeneration"] == waiting["metadata"]["generation"]
    assert "updateEndedAt" not in waiting["status"]["updateProgress"]
    assert condition(waiting, "UpdateInProgress")["status"] == "True"
    assert not await is_rolled_out(ns)

    await rewrite(
        ns, graph(frontends=2, strategy=strategy, annotations={"nvidia.com/restartAt": "2"})
    )
    await eventually(lambda: is_rolled_out(ns))

    pods = await ns.pods()
    assert dict(uids(pods).items() - uids(before).items()).keys() == {"app-0-fe-0", "app-0-fe-1"}
    for name in "app-0-fe-0", "app-0-fe-1":
        assert pods[name]["metadata"]["annotations"]["nvidia.com/restartAt"] == "2"
    done = await ns.says(kinds.SET, "app", "UpdateInProgress", "False", "NoActiveUpdate")
    assert done["status"]["updateProgress"]["updateEndedAt"]
    assert done["status"]["availableReplicas"] == done["spec"]["replicas"]


async def test_components_scale_to_zero_and_back_and_no_rewrite_of_the_set_undoes_it(ns):
    async def scale(name, replicas):
        path = (
            f"/apis/grove.io/v1alpha1/namespaces/{ns.name}/{COMPONENTS[name].plural}/{name}/scale"
        )
        body = json.loads(await ns.kubectl("get", "--raw", path)) | {"spec": {"replicas": replicas}}
        del body["metadata"]["resourceVersion"]  # A client would retry on a conflict.
        await ns.kubectl("replace", "--raw", path, "-f", "-", stdin=json.dumps(body).encode())
        await eventually(lambda: is_rolled_out(ns))

    created = await ns.deploy(graph())
    frontend = uids(await ns.pods())["app-0-fe-0"]

    await scale("app-0-d", 0)
    await scale("app-0-fe", 3)
    await ns.ready_pods([f"app-0-fe-{index}" for index in range(3)])
    rewritten = await rewrite(ns, graph())
    await scale("app-0-d", 2)

    assert (rewritten["spec"], rewritten["metadata"]["generation"]) == (created["spec"], 1)
    assert not [write for write in ns.operator_writes() if write[1] == "podcliquesets"][1:]
    pods = await ns.pods()
    assert (len(pods), uids(pods)["app-0-fe-0"]) == (3 + 6, frontend)


async def test_zero_in_a_template_creates_no_pod_and_no_empty_podgroup_and_an_edit_scales(ns):
    await ns.deploy(graph(frontends=0, instances=0))
    assert await is_rolled_out(ns)
    assert await ns.pods() == {}

    await ns.deploy(graph(frontends=0, instances=2))

    assert (await ns.get(kinds.GROUP, "app-0-d"))["status"]["availableReplicas"] == 2
    for pod in (await ns.pods()).values():
        gang = await ns.get(kinds.GANG, pod["metadata"]["labels"]["grove.io/podgang"])
        podgroups = {each["name"]: each for each in gang["spec"]["podgroups"]}
        own = podgroups[pod["metadata"]["labels"]["grove.io/podclique"]]
        assert {"namespace": ns.name, "name": pod["metadata"]["name"]} in own["podReferences"]
        assert [each["minReplicas"] for each in podgroups.values()] == [1, 2]


async def test_pack_domain_can_be_migrated_in_two_updates_that_restart_nothing(ns):
    await ns.deploy(graph(topologyConstraint={"packDomain": "rack"}))

    async with cluster_wide(ns, kinds.BINDING, binding(ns.name)):
        for constraint in {"packDomain": "rack"}, {"pack": {"required": "rack"}}:
            await rewrite(ns, graph(topologyConstraint=constraint | {"topologyName": ns.name}))
            await ns.progress("app", "Complete")

    assert ns.pod_writes("delete") == []


async def test_pods_that_are_force_deleted_by_their_labels_are_recreated(ns):
    await ns.deploy(graph(instances=2))
    before = await ns.pods()
    selector = (
        "grove.io/podcliquescalinggroup=app-0-d,"
        "grove.io/podcliquescalinggroup-replica-index=1,grove.io/podclique-pod-index=0"
    )

    await ns.kubectl("delete", "pods", "-l", selector, "--force", "--grace-period=0")

    await ns.replaced(before, ["app-0-d-1-d-ldr-0", "app-0-d-1-d-wkr-0"])


async def test_lack_of_capacity_shows_in_the_counts_and_conditions(ns):
    await ns.apply(pcs(clique("w", podSpec=gpus(9)), groups=[group("g", "w", replicas=2)]))

    await ns.progress("app-0-g-1-w", "WaitingForGang", "is gated", kind=kinds.CLIQUE)
    await ns.progress("app", "Unschedulable")

    reason = "InsufficientScheduledPods"
    for name, gated in ("app-0-g-0-w", 0), ("app-0-g-1-w", 1):
        status = (await ns.says(kinds.CLIQUE, name, "PodCliqueScheduled", "False", reason))[
            "status"
        ]
        assert (status["scheduledReplicas"], status["scheduleGatedReplicas"]) == (0, gated)
    assert (await ns.get(kinds.GROUP, "app-0-g"))["status"]["scheduledReplicas"] == 0
    assert (await ns.get(kinds.SET, "app"))["status"]["availableReplicas"] == 0


async def test_a_binding_has_levels_and_an_unconstrained_set_lacks_none_of_them(ns):
    manifest = binding(ns.name)

    stored = await ns.api(kinds.BINDING).create(manifest, dry_run=True)

    assert stored["spec"]["levels"] == manifest["spec"]["levels"]
    assert condition(await ns.deploy(graph()), "TopologyLevelsUnavailable")["status"] == "False"
