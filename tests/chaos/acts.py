"""What the users of stories do, and the parts of a cluster that the sandbox lacks."""

import asyncio
import math
from contextlib import suppress

from grove.api import kinds, kueue, labels
from grove.features.mnnvl import COMPUTE_DOMAIN
from grove.plan.core.writes import annotating
from grove.runtime.errors import ClientError, NotFound
from tests.chaos import nodes
from tests.chaos.nodes import patch_drained_node, pods_on_drained_node
from tests.chaos.user import RETRY_SECONDS
from tests.support.drains import evict
from tests.support.maintenance import DRIVER_UPGRADE
from tests.support.namespace import condition, gated, tags
from tests.support.queues import local_queue
from tests.support.waiting import eventually


def in_turn(*steps):
    async def act(ns):
        for step in steps:
            await step(ns)

    return act


async def _until(check):
    """How long a fault may take is for the trial to say."""
    return await eventually(check, timeout=math.inf)


def applying(manifest):
    return lambda ns: ns.apply(manifest)


def scaling(*steps):
    async def act(ns):
        for kind, name, replicas in steps:
            await ns.patch(kind, name, {"spec": {"replicas": replicas}}, subresource="scale")

    return act


def losing(hostname):
    async def act(ns):
        await ns.delete(kinds.POD, (await ns.pods())[hostname]["metadata"]["name"])

    return act


async def cordon(ns):
    await patch_drained_node(ns, {"spec": {"unschedulable": True}})


async def announce_a_driver_upgrade(ns):
    """The label stops no scheduler, so only Grove keeps substitutes off the node."""
    signal = {DRIVER_UPGRADE: "upgrade-required"}
    await patch_drained_node(ns, {"metadata": {"labels": signal}})


async def crash_a_web_pod(ns):
    await ns.crash((await ns.pods())["app-0-web-0"])


async def lose_a_rank(ns):
    async def watched():
        leader = await ns.get(kinds.CLIQUE, "app-0-g-1-leader")
        worker = (await ns.pods())["app-0-g-1-worker-0"]["metadata"]["name"]
        return worker in leader["metadata"]["annotations"].get(labels.ROSTER, "")

    await _until(watched)
    await losing("app-0-g-1-worker-0")(ns)


async def delete(ns):
    await ns.delete(kinds.SET, "app")


async def delete_the_domains(ns):
    for name in await ns.list(COMPUTE_DOMAIN):
        await ns.delete(COMPUTE_DOMAIN, name)


async def evict_all(ns):
    """From the drained node, as `kubectl drain` does, but sooner again, and after any error."""

    async def insist(name):
        while True:
            with suppress(ClientError):
                if isinstance(await evict(ns, name), NotFound | None):
                    return
            await asyncio.sleep(RETRY_SECONDS)

    await asyncio.gather(*map(insist, await pods_on_drained_node(ns)))


def adding(*added):
    return lambda ns: nodes.add(ns, *added)


def adding_when_asked(*added, for_pods):
    """A node autoscaler, which sees only unschedulable pods. Until it acts they must stay gated."""

    async def act(ns):
        async def ask():
            pods = await ns.pods()
            assert pods.keys() >= set(for_pods)
            verdicts = {condition(pods[name], "PodScheduled").get("reason") for name in for_pods}
            assert verdicts == {"Unschedulable"}
            return pods

        assert set(gated(await _until(ask))) >= set(for_pods), "a pod was released without room"
        await nodes.add(ns, *added)

    return act


async def open_the_queue(ns):
    """The sandbox's stand-in for Kueue then admits the Workloads."""
    await ns.apply(local_queue("team"))


async def admit_when_asked(ns):
    await _until(lambda: ns.get(kueue.WORKLOAD, "app-0"))
    pods = await ns.list(kinds.POD)
    assert gated(pods) == sorted(pods), "a pod was released without quota"
    await open_the_queue(ns)


def evicting_workload(name):
    async def act(ns):
        conditions = (await ns.get(kueue.WORKLOAD, name))["status"]["conditions"]
        evicted = conditions[0] | {"type": "Evicted", "reason": "Preempted", "message": "for room"}
        status = {"conditions": [*conditions, evicted]}
        await ns.patch(kueue.WORKLOAD, name, {"status": status}, subresource="status")

    return act


def undoing_at(*wanted):
    """Runs `grove rollout undo` once the pods are ready with these tags, until it takes effect."""

    async def act(ns):
        async def serve():
            pods = await ns.pods()
            assert tags(pods) == list(wanted)
            assert all(condition(pod, "Ready")["status"] == "True" for pod in pods.values())

        async def is_undone():
            await ns.grove("rollout", "undo", "app", "--to-revision=1")
            return "model:2" not in str((await ns.get(kinds.SET, "app"))["spec"])

        await _until(serve)
        await _until(is_undone)

    return act


def asking_to_move(hostname):
    """As `grove rollout restart` does. The request is taken back once the pod has gone."""

    async def act(ns):
        name = (await ns.pods())[hostname]["metadata"]["name"]

        async def has_gone():
            return name not in await ns.list(kinds.POD)

        await ns.patch(kinds.SET, "app", annotating({labels.MOVE: name}))
        await _until(has_gone)
        await ns.patch(kinds.SET, "app", annotating({labels.MOVE: None}))

    return act
