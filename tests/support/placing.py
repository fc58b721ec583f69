"""Helpers for tests that depend on which nodes are free."""

from contextlib import asynccontextmanager, suppress

from grove.api import kinds, labels
from grove.plan.core.pod_specs import REQUIRED
from grove.plan.core.writes import annotating
from grove.runtime import errors
from grove.runtime.objects import Key
from grove.sandbox.nodes import node
from tests.support.manifests import EVERY_SCHEDULER, RACK, binding, gpus
from tests.support.namespace import condition
from tests.support.waiting import eventually

TOPOLOGY = {"enabled": True, "levels": binding()["spec"]["levels"]}
_GANGS = {"gangScheduling": True, "placementTimeout": "10s"}
CONFIG = {
    "scheduler": {
        "profiles": [*EVERY_SCHEDULER["profiles"], {"name": "default-scheduler", "config": _GANGS}]
    },
    "topologyAwareScheduling": TOPOLOGY,
    "network": {"autoMNNVLEnabled": True},
}
NODES = {each["metadata"]["name"]: each["metadata"]["labels"] for each in map(node, range(16))}


def domains(pods, key, prefix=""):
    return {
        NODES[p["spec"]["nodeName"]][key] for name, p in pods.items() if name.startswith(prefix)
    }


def bound(pods):
    return sorted(name for name, pod in pods.items() if pod["spec"].get("nodeName"))


async def occupy(ns, taken):
    """Foreign pods, named after their nodes."""
    for name, count in taken.items():
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}
        await ns.apply(pod | {"spec": gpus(count) | {"nodeName": name}})


async def vacate(ns):
    """Leaves no pod of the namespace on any node."""

    async def empty():
        pods = await ns.list(kinds.POD)
        for name, pod in pods.items():
            await ns.api(kinds.POD).delete(
                Key(ns.name, name), uid=pod["metadata"]["uid"], grace_seconds=0
            )
        return not pods and not await ns.list(kinds.CLIQUE)

    await ns.clear()
    await eventually(empty)


@asynccontextmanager
async def cluster_wide(ns, kind, manifest):
    api = ns.api(kind)
    created = await api.create(manifest)
    try:
        yield created
    finally:
        key = Key("", created["metadata"]["name"])
        if kind == kinds.BINDING:  # The test's sets may still require its levels.
            with suppress(errors.NotFound):
                await api.patch(key, annotating({labels.ALLOW_LEVEL_REMOVAL: "true"}))
        await api.delete(key, uid=created["metadata"]["uid"])


def in_racks(*racks):
    """The spec of a pod that needs a whole node of these racks."""
    terms = [{"matchExpressions": [{"key": RACK, "operator": "In", "values": list(racks)}]}]
    return gpus(8) | {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}


async def cordon(ns, *racks):
    await ns.kubectl("cordon", f"--selector={RACK} in ({','.join(racks)})")


async def lose(ns, *hostnames):
    pods = await ns.pods()
    for hostname in hostnames:
        await ns.delete(kinds.POD, pods[hostname]["metadata"]["name"])


async def found_unschedulable(ns, *hostnames):
    """Waits until the scheduler has tried these pods, and all others are ready."""

    async def check():
        pods = await ns.pods()
        assert sorted(pods.keys() - bound(pods)) == sorted(hostnames)
        for name, pod in pods.items():
            if name in hostnames:
                # Volcano calls a pod Schedulable that would fit if the rest of its gang did.
                reason = condition(pod, "PodScheduled").get("reason")
                assert reason in ("Unschedulable", "Schedulable")
            else:
                assert condition(pod, "Ready")["status"] == "True"
        return pods

    return await eventually(check)
