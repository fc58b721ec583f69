"""What NVIDIA Dynamo, KAI's pod grouper, llm-d, Modelplane and Karta need of the API."""

import json

import pytest

from grove.api import kinds
from grove.runtime.objects import Key
from tests.support import dynamo
from tests.support.dynamo import COMPONENTS, graph
from tests.support.manifests import (
    EVERY_SCHEDULER,
    EXPLICIT,
    binding,
)
from tests.support.namespace import uids
from tests.support.placing import TOPOLOGY, cluster_wide
from tests.support.waiting import eventually

CONFIG = {"scheduler": EVERY_SCHEDULER, "topologyAwareScheduling": TOPOLOGY}
pytestmark = [
    pytest.mark.usefixtures("operator"),
    pytest.mark.operator(config=CONFIG, webhooks=True),
]


async def is_rolled_out(ns):
    whole = await ns.get(kinds.SET, "app")
    components = [await ns.get(kind, name) for name, kind in COMPONENTS.items()]
    return dynamo.is_rolled_out(whole, components)


async def rewrite(ns, manifest):
    """A whole-spec update, without the defaulted fields."""
    patch = json.dumps([{"op": "replace", "path": "/spec", "value": manifest["spec"]}])
    return json.loads(await ns.kubectl("patch", "pcs/app", "--type=json", "-p", patch, "-o=json"))


async def test_discovery_lists_the_group_and_the_crd_shows_rolling_update_and_coherent(ns):
    crd = await ns.api(kinds.CRD).get(Key("", "podcliquesets.grove.io"))

    assert "grove.io/v1alpha1" in (await ns.kubectl("api-versions")).split()
    (version,) = (each for each in crd["spec"]["versions"] if each["name"] == "v1alpha1")
    spec = version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    assert "rollingUpdate" in spec["template"]["properties"]["cliques"]["items"]["properties"]
    assert "Coherent" in spec["updateStrategy"]["properties"]["type"]["enum"]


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


async def test_pack_domain_can_be_migrated_in_two_updates_that_restart_nothing(ns):
    await ns.deploy(graph(topologyConstraint={"packDomain": "rack"}))

    async with cluster_wide(ns, kinds.BINDING, binding(ns.name)):
        for constraint in {"packDomain": "rack"}, {"pack": {"required": "rack"}}:
            await rewrite(ns, graph(topologyConstraint=constraint | {"topologyName": ns.name}))
            await ns.progress("app", "Complete")

    assert ns.pod_writes("delete") == []


async def test_the_schema_keeps_the_levels_of_a_binding(ns):
    manifest = binding(ns.name)

    stored = await ns.api(kinds.BINDING).create(manifest, dry_run=True)

    assert stored["spec"]["levels"] == manifest["spec"]["levels"]
