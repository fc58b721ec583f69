"""A held gang starts on a pool that had no node, beside kube-scheduler and a node autoscaler.

The real autoscalers run with their providers for simulated nodes, if their variables are set.
"""

import asyncio
import os
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import pytest
import yaml

from grove.api import kinds
from grove.api.core import Pod
from grove.runtime.api import Api
from grove.runtime.objects import Key
from grove.sandbox import network_namespace, nodes
from grove.sandbox.cluster import open_sandbox
from tests.support import node_pool
from tests.support.manifests import ZONE, clique, pack, pcs, pod_spec
from tests.support.namespace import Namespace, condition
from tests.support.operator import Operator
from tests.support.placing import TOPOLOGY
from tests.support.waiting import eventually

pytestmark = pytest.mark.control_plane

POOL = [0, 1, 2, 3]
ALL_GPUS = {"resources": {"limits": {node_pool.GPU: 8}}}
MOST_CPUS = {"resources": {"requests": {"cpu": 100}}}
"""Karpenter's simulated instance types have no GPUs."""


def folder_of(variable):
    return Path(os.environ[variable])


def given(variable):
    return pytest.mark.skipif(not os.environ.get(variable), reason=f"{variable} is not set")


@asynccontextmanager
async def program(sandbox, command, **variables):
    etc = sandbox.folder / "autoscaler-etc"
    etc.mkdir()
    (etc / "kubeconfig").symlink_to(sandbox.kubeconfig)
    environment = os.environ | {"KUBECONFIG": "/etc/kubeconfig"} | variables
    start = partial(sandbox.processes.start, "autoscaler", env=environment)
    address = sandbox.control_plane.address
    async with network_namespace.isolated(start, command, api_server=address, etc=etc) as process:
        try:
            yield process.check_running
        finally:
            process.kill()


@asynccontextmanager
async def stand_in(sandbox, ns):
    async def scale_up():
        pods = (await Api(sandbox.client, kinds.POD, Pod).list()).items
        present = (await ns.api(kinds.NODE).list()).items
        spare = [nodes.node(number) for number in POOL[len(present) :]]
        needed = node_pool.plan(pods, present, spare)
        for node in (each for each in spare if each["metadata"]["name"] in needed):
            await ns.api(kinds.NODE).create(node)

    yield scale_up


@asynccontextmanager
async def cluster_autoscaler(sandbox, ns):
    """It balances a node group in each zone. Its provider needs templates with annotations."""
    folder = folder_of("CLUSTER_AUTOSCALER_ASSETS")
    templates = [
        nodes.node(0)
        | {"metadata": {"name": zone, "labels": {ZONE: zone}, "annotations": {"a": "b"}}}
        for zone in ("zone0", "zone1")
    ]
    config = {
        "apiVersion": "v1alpha1",
        "readNodesFrom": "configmap",
        "nodegroups": {"fromNodeLabelKey": ZONE},
        "nodes": {"skipTaint": True},
        "configmap": {"name": "kwok-provider-templates"},
    }
    listing = {"apiVersion": "v1", "kind": "List", "items": templates}
    for key, content in {"config": config, "templates": listing}.items():
        head = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": f"kwok-provider-{key}"},
        }
        await ns.apply(head | {"data": {key: yaml.safe_dump(content)}})
    flags = ["--cloud-provider=kwok", "--kubeconfig=/etc/kubeconfig", f"--namespace={ns.name}"]
    flags += ["--leader-elect=false", "--scan-interval=1s", "--balance-similar-node-groups"]
    variables = {"KWOK_PROVIDER_MODE": "local", "POD_NAMESPACE": ns.name}
    async with program(sandbox, [folder / "cluster-autoscaler", *flags], **variables) as check:
        yield partial(asyncio.to_thread, check)


@asynccontextmanager
async def karpenter(sandbox, ns):
    folder = folder_of("KARPENTER_ASSETS")
    await sandbox.install(yaml.safe_load(f.read_bytes()) for f in folder.glob("crds/*.yaml"))
    node_class = {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"}
    size = {"key": "karpenter.kwok.sh/instance-cpu", "operator": "In", "values": ["128"]}
    spec = {"template": {"spec": {"nodeClassRef": node_class, "requirements": [size]}}}
    named = {"metadata": {"name": "default"}}
    await ns.submit({"apiVersion": "karpenter.kwok.sh/v1alpha1", "kind": "KWOKNodeClass"} | named)
    await ns.submit({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "spec": spec} | named)

    async def make_nodes_ready():
        check()
        for node in (await ns.api(kinds.NODE).list()).items:
            if not node["status"].get("conditions"):
                status = {"conditions": nodes.node(0)["status"]["conditions"]}
                key = Key("", node["metadata"]["name"])
                await ns.api(kinds.NODE).patch(key, {"status": status}, subresource="status")

    async with program(sandbox, [folder / "karpenter", "--disable-leader-election"]) as check:
        yield make_nodes_ready


@pytest.mark.parametrize(
    ("autoscaler", "container"),
    [
        (stand_in, ALL_GPUS),
        pytest.param(cluster_autoscaler, ALL_GPUS, marks=given("CLUSTER_AUTOSCALER_ASSETS")),
        pytest.param(karpenter, MOST_CPUS, marks=given("KARPENTER_ASSETS")),
    ],
    ids=["stand-in", "Cluster Autoscaler", "Karpenter"],
)
async def test_a_gang_starts_in_one_zone_of_a_pool_that_had_no_node(autoscaler, container):
    workers = clique("w", 4, podSpec=pod_spec(container=container))
    async with open_sandbox(0) as sandbox:
        ns, operator = await Namespace.create(sandbox, "team"), Operator(sandbox)
        async with autoscaler(sandbox, ns) as step:
            await operator.start(config={"topologyAwareScheduling": TOPOLOGY})
            await ns.apply(pcs(workers, **pack("zone")))

            async def is_available():
                await step()
                assert condition(await ns.get(kinds.SET, "app"), "Available")["status"] == "True"

            await eventually(is_available, timeout=300)
        operator.kill()

        added = [node["metadata"] for node in (await ns.api(kinds.NODE).list()).items]
        zones = {node["name"]: node["labels"][ZONE] for node in added}
        assert len({zones[pod["spec"]["nodeName"]] for pod in (await ns.pods()).values()}) == 1
        assert len(added) < 8, "it has bought the gang twice"
