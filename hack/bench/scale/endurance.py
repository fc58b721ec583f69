"""What is asked of Grove alone once its pods are up: rest, churn, and changes of leader."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

import aiohttp

from grove.api import kinds, labels
from grove.api.config import Servers
from grove.api.core import Pod
from grove.runtime.api import Api, Selector
from grove.runtime.informer import Informer
from grove.runtime.objects import Key, key_of
from hack.bench.scale.probes import Probed, replace_pod
from hack.bench.scale.waits import Wait
from hack.bench.stage import CONTENDER, NAMESPACE, Stage, says, send_all
from tests.support.waiting import eventually, running

_CHURN_ROUNDS, _CHURNED_SHARE = 5, 20
_FAILOVERS = 3
_REST_SECONDS = 20
_PROBES_PORT = Servers().health_probes.port


@dataclass
class Endurance:
    probed: Probed
    waits: dict[str, list[Wait]]
    """By the kind of probe."""
    core_at_rest: float
    writes_at_rest: int
    churned_memory: list[float]
    """MiB after each round of churn."""
    peak_memory: float
    """Of any replica."""
    start_seconds: list[float]
    """From a replica's start until it is ready."""
    failover_seconds: list[float]
    writes_of_new_leader: int


async def endure(
    stage: Stage, pods: int, probed: Probed, waits: dict[str, list[Wait]]
) -> Endurance:
    before, started = stage.cpu()[CONTENDER], time.monotonic()
    writes_at_rest = (await stage.come_to_rest(_REST_SECONDS)).total()
    core = (stage.cpu()[CONTENDER] - before) / (time.monotonic() - started)

    memory = []
    for _ in range(_CHURN_ROUNDS):
        await _churn(stage, pods)
        memory.append(stage.memory())

    peaks = [stage.memory("VmHWM")]
    start, _ = await _fail_over(stage, lose_a_pod=False)
    writes = (await stage.come_to_rest(_REST_SECONDS)).total()
    starts, failovers = [start], []
    for _ in range(_FAILOVERS):
        peaks.append(stage.memory("VmHWM"))
        start, failover = await _fail_over(stage, lose_a_pod=True)
        starts.append(start)
        failovers.append(failover)
        await stage.come_to_rest()
    peak = max(*peaks, stage.memory("VmHWM"))
    return Endurance(probed, waits, core, writes_at_rest, memory, peak, starts, failovers, writes)


async def _churn(stage: Stage, pods: int) -> None:
    """A twentieth of all replicas goes, with every object in them, and comes back."""
    sizes = {key_of(each): each.spec.replicas for each in stage.sets}
    cut, kept = sum(sizes.values()) // _CHURNED_SHARE, {}
    for key, size in sizes.items():
        kept[key] = max(0, size - cut)
        cut -= size - kept[key]
    await _scale(stage, kept)
    await eventually(lambda: stage.is_complete(pods - pods // _CHURNED_SHARE), timeout=600)
    await stage.lap(_scale(stage, sizes), pods)


async def _scale(stage: Stage, sizes: dict[Key, int]) -> None:
    api = stage.api(kinds.SET)
    patches = ((key, {"spec": {"replicas": size}}) for key, size in sizes.items())
    await send_all(api.patch(key, patch, subresource="scale") for key, patch in patches)


async def _until_ready(address: str) -> None:
    async with aiohttp.ClientSession() as session:

        async def is_ready() -> bool:
            with suppress(aiohttp.ClientConnectionError):
                async with session.get(f"http://{address}:{_PROBES_PORT}/readyz") as response:
                    return response.ok
            return False

        await eventually(is_ready, timeout=300)


async def _fail_over(stage: Stage, *, lose_a_pod: bool) -> tuple[float, float]:
    """The seconds until a new replica is ready, and from SIGTERM until it has repaired or started.

    The pod is lost once the leader has stopped working. It is of the clique that is listed last.
    """
    leader, launched = stage.contender, time.monotonic()
    standby = stage.launch_standby()
    await _until_ready(stage.sandbox.operator_address)
    start = time.monotonic() - launched
    await stage.come_to_idle(standby)

    own = (pod.metadata for pod in stage.sandbox.kubelet.pods)
    last = max(each.labels[labels.CLIQUE] for each in own if each.namespace == NAMESPACE)
    api = Api(stage.sandbox.client, kinds.POD, Pod)
    pods = Informer(api, Selector({labels.CLIQUE: last}), namespace=NAMESPACE)
    async with running(pods.run()):
        await pods.synced.wait()
        signalled = time.monotonic()
        leader.popen.terminate()
        await says(leader, '"Stopping"')
        await (replace_pod(pods) if lose_a_pod else says(standby, '"Started"'))
        failover = time.monotonic() - signalled
    stage.contender = standby
    await asyncio.to_thread(leader.popen.wait)
    await stage.come_to_idle(standby)
    return start, failover
