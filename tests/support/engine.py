"""Sets that run `engine_program` on the node of `make test-node`, and requests to their pods."""

import json
from typing import NamedTuple

import aiohttp
import pytest

from grove.api import kinds
from tests.support import attached, engine_program
from tests.support.manifests import clique, group, pcs, pod_spec
from tests.support.namespace import condition
from tests.support.waiting import eventually

PROGRAM, PORT = engine_program.__file__, engine_program.HTTP_PORT
IMAGES = "engine:1", "engine:2"
MARKS = [
    pytest.mark.real_nodes,
    pytest.mark.skipif(
        not attached.ON_THE_NODE, reason="needs the engine's image and network: `make test-node`"
    ),
]


def service(selector):
    spec = {"selector": selector, "ports": [{"port": PORT}]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "model"}, "spec": spec}


def role(name, replicas=1, *, image=IMAGES[0], drain_seconds=0):
    """A clique whose pods go on for `drain_seconds` after SIGTERM."""
    container = {
        "env": [
            {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            {"name": "LEADER_CLIQUE", "value": "leader"},
            {"name": "DRAIN_SECONDS", "value": str(drain_seconds)},
        ],
        "readinessProbe": {
            "httpGet": {"path": "/ready", "port": PORT},
            "periodSeconds": 2,
            "timeoutSeconds": 10,
        },
    }
    spec = pod_spec(image, container, terminationGracePeriodSeconds=drain_seconds + 5)
    return clique(name, replicas, podSpec=spec)


def instances(name="app", *, workers=2, image=IMAGES[0], drain_seconds=0, **fields):
    """A set with the group `g` of a `leader`, which drains, and `worker`s. `fields` are `g`'s."""
    return pcs(
        role("leader", image=image, drain_seconds=drain_seconds),
        role("worker", workers, image=image),
        name=name,
        groups=[group("g", "leader", "worker", **fields)],
    )


class Answer(NamedTuple):
    ok: bool
    pod: str | None = None
    """The name of the pod that answered, if one did."""
    joined: str | None = None
    """The name of the leader's pod that this worker has joined."""
    draining: bool = False


async def request(address, path="/"):
    """On a new connection, so that a Service chooses a pod each time."""
    url, timeout = f"http://{address}:{PORT}{path}", aiohttp.ClientTimeout(10)
    try:
        async with aiohttp.request("GET", url, timeout=timeout) as response:
            return Answer(response.ok, **json.loads(await response.read()))
    except (aiohttp.ClientError, TimeoutError):
        return Answer(ok=False)


def address_of(pod):
    assert "podIP" in pod["status"], f"{pod['metadata']['name']} has no address"
    return pod["status"]["podIP"]


async def status(pod):
    return await request(address_of(pod), "/status")


async def crash(pod):
    assert (await request(address_of(pod), "/crash")).ok


async def deploy(ns, *sets):
    """Start these sets side by side, and return the namespace's pods once all are ready."""
    for manifest in sets:
        await ns.apply(manifest)

    async def all_are_complete():
        for each in (await ns.list(kinds.SET)).values():
            progress = condition(each, "Progressing")
            assert progress["observedGeneration"] == each["metadata"]["generation"]
            assert progress["reason"] == "Complete", progress["message"]

    await eventually(all_are_complete)
    return await ns.pods()
