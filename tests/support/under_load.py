"""A client of a Service notices nothing while the only unit behind it is updated with surge.

The pod that takes requests goes on for a few seconds after SIGTERM, as any pod behind a Service
must, since kube-proxy learns of its deletion no sooner than the kubelet. Workers exit at once.
The tests that use these stories are in several files, since files run side by side.
"""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

from grove.api import kinds, labels
from tests.support import engine
from tests.support.manifests import pcs
from tests.support.namespace import uids
from tests.support.waiting import eventually

NO_DIP = {"maxSurge": 1, "maxUnavailable": 0}
OLD, NEW = engine.IMAGES
DRAIN_SECONDS = 5
CONNECTIONS = 8


def instance(image, pace):
    return engine.instances(image=image, drain_seconds=DRAIN_SECONDS, rollingUpdate=pace)


def lone_pod(image, pace):
    role = engine.role("leader", image=image, drain_seconds=DRAIN_SECONDS)
    return pcs(role | {"rollingUpdate": pace})


class Workload(NamedTuple):
    build: Callable
    selector: dict


INSTANCE = Workload(instance, {labels.SERVING: "true"})
LONE_POD = Workload(lone_pod, {labels.PART_OF: "app"})


async def deploy(ns, workload, pace):
    """Returns the Service's address once that leads to the set."""
    address = (await ns.apply(engine.service(workload.selector)))["spec"]["clusterIP"]
    await engine.deploy(ns, workload.build(OLD, pace))

    async def answers():
        return (await engine.request(address)).ok

    await eventually(answers)
    return address


@asynccontextmanager
async def under_load(address):
    """Yields the answers. Several requests are in flight at all times, and none is retried."""
    answers, is_over = [], asyncio.Event()

    async def send():
        while not is_over.is_set():
            answers.append(await engine.request(address, "/generate"))
            await asyncio.sleep(0.01)  # Or refused connections would keep a core busy.

    senders = [asyncio.create_task(send()) for _ in range(CONNECTIONS)]
    try:
        await eventually(lambda: len(answers) >= CONNECTIONS)
        yield answers
    finally:
        is_over.set()
        await asyncio.gather(*senders)
        print(f"{len(answers)} requests, of which {failures(answers).total()} failed")


def failures(answers):
    return Counter(answer for answer in answers if not answer.ok)


async def leader(ns):
    (pod,) = (pod for hostname, pod in (await ns.pods()).items() if "-leader-" in hostname)
    return pod["metadata"]["name"]


async def update(ns, manifest, answers):
    """Returns the new leader's name, once it answers and the old pods are gone."""
    image = manifest["spec"]["template"]["cliques"][0]["spec"]["podSpec"]["containers"][0]["image"]

    async def has_only_that_image():
        pods = (await ns.list(kinds.POD)).values()
        return {pod["spec"]["containers"][0]["image"] for pod in pods} == {image}

    await engine.deploy(ns, manifest)
    await eventually(has_only_that_image)
    name = await leader(ns)
    await eventually(lambda: answers[-1] == engine.Answer(ok=True, pod=name))
    return name


async def no_request_fails_in_an_update_or_in_the_next(ns, workload):
    address = await deploy(ns, workload, NO_DIP)
    leaders = [await leader(ns)]

    async with under_load(address) as answers:
        for image in NEW, OLD:
            leaders += [await update(ns, workload.build(image, NO_DIP), answers)]

    assert failures(answers) == {}
    assert list(dict.fromkeys(answer.pod for answer in answers)) == leaders


async def no_request_fails_with_a_broken_image_and_its_revert_restarts_nothing(ns, workload):
    address = await deploy(ns, workload, NO_DIP)
    before, serving = await ns.pods(), await leader(ns)

    async with under_load(address) as answers:
        await ns.apply(workload.build("engine:missing", NO_DIP))
        await ns.progress("app", "PodsFailing", "is extra for the update")
        await update(ns, workload.build(OLD, NO_DIP), answers)

    after = await ns.pods()
    assert set(answers) == {engine.Answer(ok=True, pod=serving)}
    assert uids(after) == uids(before)
    assert {pod["status"]["containerStatuses"][0]["restartCount"] for pod in after.values()} == {0}
