"""Removing Grove, each time from a new sandbox, whose garbage collector knows its kinds."""

import pytest

from grove.api import kinds
from grove.sandbox.cluster import open_sandbox
from tests.support import chart
from tests.support.installation import open_installation
from tests.support.manifests import ROOT, clique, group, pcs
from tests.support.namespace import Namespace, uids
from tests.support.waiting import eventually

pytestmark = pytest.mark.control_plane

CRDS, PLAIN = (ROOT / "manifests" / name for name in ("crds.yaml", "install.yaml"))
LARGE = pcs(clique("web"), clique("w"), replicas=2, groups=[group("g", "w", replicas=99)])
PATIENTLY = "--timeout=2m"


async def sets(installation):
    await installation.sandbox.kubectl("delete", "pcs", "--all", "--all-namespaces", PATIENTLY)


async def operator(installation):
    await installation.helm("uninstall", "grove")
    await installation.sandbox.kubectl("delete", "namespace", chart.HOME, PATIENTLY)


async def crds(installation):
    await installation.sandbox.kubectl("delete", "--filename", CRDS, PATIENTLY)


@pytest.mark.parametrize(
    "steps",
    [(operator, crds), (crds, operator), (sets, operator, crds)],
    ids=lambda steps: ", ".join(step.__name__ for step in steps),
)
async def test_with_200_cliques_the_documented_uninstall_leaves_nothing(steps):
    async with open_sandbox(node_count=4) as sandbox, open_installation(sandbox) as installation:
        ns = await Namespace.create(sandbox, "large")
        await installation.deploy("install", {"replicaCount": 1})
        await ns.deploy(LARGE)
        assert len(await ns.list(kinds.CLIQUE)) == len(await ns.pods()) == 200
        made = "pods,services,controllerrevisions,horizontalpodautoscalers"
        of_the_chart = ",".join({kind for kind, _ in await chart.render()})

        for step in steps:
            await step(installation)

        async def is_empty():
            return await ns.kubectl("get", made, "--output=name") == ""

        await eventually(is_empty)
        left = await sandbox.kubectl("get", f"crds,leases,secrets,{of_the_chart}", "-A", "-oname")
        assert [name for name in left.split() if "grove" in name and "sandbox" not in name] == []


async def test_deleting_the_plain_manifest_leaves_every_pod_running():
    async with open_sandbox(node_count=2) as sandbox, open_installation(sandbox) as installation:
        ns = await Namespace.create(sandbox, "serving")
        flags = "--server-side", "--force-conflicts", "-f", CRDS, "-f", PLAIN
        assert "Warning" not in await sandbox.kubectl("apply", *flags, with_warnings=True)
        await installation.settled()
        await ns.deploy(pcs(clique("w", 3)))
        before = await ns.pods()

        await sandbox.kubectl("delete", "--filename", PLAIN, PATIENTLY)

        assert installation.pods == []
        assert uids(await ns.ready_pods(before)) == uids(before)
        assert "deletionTimestamp" not in (await ns.get(kinds.SET, "app"))["metadata"]
