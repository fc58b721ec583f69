"""A sandbox in which the real KAI places the pods that name `kai-scheduler`."""

import os
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import pytest
import yaml

from grove.backends.kai.objects import POD_GROUP, QUEUE
from grove.runtime.api import Api
from grove.sandbox.cluster import open_sandbox
from tests.support import network_namespace
from tests.support.manifests import KAI

_NO_PORTS = ["--metrics-bind-address=0", "--health-probe-bind-address=0"]
_UNLIMITED = {"quota": -1, "limit": -1, "overQuotaWeight": 1}


@asynccontextmanager
async def open_kai_sandbox(*, evicts_after=None):
    """Skips the test without `KAI_ASSETS`.

    With `evicts_after`, a duration, KAI evicts as it did before v0.17: PodGroups cannot prevent it.
    """
    if "KAI_ASSETS" not in os.environ:
        pytest.skip("KAI_ASSETS does not name a folder with KAI's programs and CRDs")
    if not network_namespace.is_permitted():
        pytest.skip("this user may not create a network namespace")
    folder = Path(os.environ["KAI_ASSETS"]).absolute()
    crds = [yaml.safe_load(file.read_text()) for file in sorted(folder.glob("crds/*.yaml"))]
    flags = {
        "scheduler": ["--listen-address=127.0.0.1:8080", "--schedule-period=300ms"],
        "binder": _NO_PORTS,
        "podgrouper": _NO_PORTS,
    }
    if evicts_after:
        flags["scheduler"].append(f"--default-staleness-grace-period={evicts_after}")
        (crd,) = (each for each in crds if each["metadata"]["name"] == POD_GROUP.resource)
        spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
        spec["properties"].pop("stalenessGracePeriod", None)

    async with open_sandbox(definitions=crds) as sandbox, AsyncExitStack() as programs:
        _take_the_name_from_kube_scheduler(sandbox)
        await _create_queues(sandbox)
        # Nodes offer their GPUs both as a resource and as devices, and KAI would add the two up.
        await sandbox.kubectl("delete", "resourceslices", "--all")
        for name, own in flags.items():
            program = network_namespace.isolated(sandbox, f"kai-{name}", [folder / name, *own])
            sandbox.supervise(await programs.enter_async_context(program))
        yield sandbox


def _take_the_name_from_kube_scheduler(sandbox):
    (process,) = (each for each in sandbox.processes.running if each.name == "kube-scheduler")
    process.kill()
    path = sandbox.folder / "scheduler.yaml"
    config = yaml.safe_load(path.read_text())
    config["profiles"].remove({"schedulerName": KAI})
    path.write_text(yaml.safe_dump(config))
    sandbox.supervise(sandbox.processes.start(process.name, process.popen.args))


async def _create_queues(sandbox):
    resources = dict.fromkeys(("cpu", "memory", "gpu"), _UNLIMITED)
    for name, parent in ("root", {}), ("default-queue", {"parentQueue": "root"}):
        queue = {"apiVersion": QUEUE.api_version, "kind": QUEUE.kind, "metadata": {"name": name}}
        queue["spec"] = {"resources": resources, **parent}
        await Api(sandbox.client, QUEUE, dict).apply(queue, field_manager="test")
