"""One run of each contender: up to all pods Ready, and down to none."""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from grove.api import kinds, labels
from grove.runtime.api import Selector
from grove.runtime.objects import Key
from grove.sandbox.control_plane import OPERATOR
from hack.bench.scale import floor
from hack.bench.scale.probes import Probed, open_probes
from hack.bench.scale.recording import record, replay
from hack.bench.scale.waits import Wait
from hack.bench.stage import CONTENDER, NAMESPACE, Lap, Stage, open_stage
from tests.support.manifests import ROOT
from tests.support.waiting import eventually

_DEPLOYMENT = kinds.Kind("apps/v1", "Deployment", "deployments")
_CHURN_ROUNDS, _CHURNED_SHARE = 10, 20
_REST_SECONDS = 30


@dataclass
class Endurance:
    """What is asked of Grove alone, at the larger size."""

    probed: Probed
    waits: dict[str, list[Wait]]
    """By the kind of probe."""
    core_at_rest: float = 0
    writes_at_rest: int = 0
    memory: list[float] = field(default_factory=list)
    """MiB once all is ready, and after each round of churn."""
    peak_memory: float = 0
    """Of the first process or the second."""
    writes_after_restart: int = 0
    restart_seconds: float = 0


@dataclass
class Run:
    up: Lap
    down: Lap
    endurance: Endurance | None = None


async def run_grove(sets: list[dict], pods: int, recording: Path, *, endure: bool) -> Run:
    async with open_stage() as stage:
        await stage.start_operator()
        api, endurance = stage.api(kinds.SET), None
        applying = _all(api.create(_in_namespace(each)) for each in sets)
        if endure:
            async with open_probes(stage.sandbox) as probes:
                probing = probes.run(lambda: stage.is_complete(pods))
                up, probed = await asyncio.gather(stage.lap(applying, pods), probing)
            endurance = Endurance(probed, probes.profile(probed))
        else:
            up = await stage.lap(applying, pods)
        await _check_statuses(stage)
        await record(stage.sandbox.client, recording)
        if endurance:
            await _endure(stage, sets, pods, endurance)
        down = await stage.lap(_all(_scale(stage, each, 0) for each in sets), 0)
        await _check_nothing_is_left(stage)
        return Run(up, down, endurance)


async def run_floor(pods: int, recording: Path) -> Run:
    async with open_stage() as stage:
        kubeconfig = stage.sandbox.control_plane.kubeconfig(OPERATOR)
        command = [sys.executable, "-m", floor.__name__, kubeconfig, recording]
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        stage.contender = process = stage.sandbox.processes.start("floor", command, environment)
        await stage.says(floor.READY)

        async def next_step() -> None:
            process.popen.send_signal(signal.SIGUSR1)

        up = await stage.lap(next_step(), pods)
        await _check_statuses(stage)
        down = await stage.lap(next_step(), 0)
        await _check_nothing_is_left(stage)
        return Run(up, down)


async def run_deployments(pods: int, recording: Path) -> Run:
    """One Deployment for each clique, with that clique's pods."""
    manifests = {}
    for pod in (o for objects in replay(recording) for o in objects if o["kind"] == kinds.POD.kind):
        name = pod["metadata"]["labels"][labels.CLIQUE]
        manifests.setdefault(name, _deployment(name, pod))["spec"]["replicas"] += 1
    async with open_stage() as stage:
        api, zero = stage.api(_DEPLOYMENT), {"spec": {"replicas": 0}}
        up = await stage.lap(_all(map(api.create, manifests.values())), pods)
        down = await stage.lap(_all(api.patch(Key(NAMESPACE, n), zero) for n in manifests), 0)
        return Run(up, down)


async def _endure(stage: Stage, sets: list[dict], pods: int, figures: Endurance) -> None:
    before, started = stage.cpu()[CONTENDER], time.monotonic()
    writes, _ = await stage.come_to_rest(_REST_SECONDS)
    figures.core_at_rest = (stage.cpu()[CONTENDER] - before) / (time.monotonic() - started)
    figures.writes_at_rest = writes.total()

    figures.memory.append(stage.memory())
    for _ in range(_CHURN_ROUNDS):
        await _churn(stage, sets, pods)
        figures.memory.append(stage.memory())
    figures.peak_memory = stage.memory("VmHWM")

    stage.contender.popen.terminate()
    await eventually(lambda: stage.contender.popen.poll() is not None)
    figures.restart_seconds = await stage.start_operator()
    figures.writes_after_restart = (await stage.come_to_rest(_REST_SECONDS))[0].total()
    figures.peak_memory = max(figures.peak_memory, stage.memory("VmHWM"))


async def _churn(stage: Stage, sets: list[dict], pods: int) -> None:
    """A twentieth of all replicas goes, with every object in them, and comes back."""
    replicas = sum(each["spec"]["replicas"] for each in sets)
    cut, kept = replicas // _CHURNED_SHARE, {}
    for each in sets:
        kept[each["metadata"]["name"]] = max(0, each["spec"]["replicas"] - cut)
        cut -= each["spec"]["replicas"] - kept[each["metadata"]["name"]]
    await _all(_scale(stage, each, kept[each["metadata"]["name"]]) for each in sets)
    await eventually(lambda: stage.is_complete(pods - pods // _CHURNED_SHARE), timeout=600)
    await stage.lap(_all(_scale(stage, each, each["spec"]["replicas"]) for each in sets), pods)


async def _check_statuses(stage: Stage) -> None:
    """A contender that left work undone has not earned its time."""
    for kind in (kinds.SET, kinds.GROUP, kinds.CLIQUE, kinds.GANG):
        for obj in (await stage.api(kind).list(NAMESPACE)).items:
            reasons = {each["reason"] for each in obj.get("status", {}).get("conditions", ())}
            if not reasons & {"Complete", "PodGangReady"}:
                sys.exit(f"{kind.kind} {obj['metadata']['name']} is not complete: {reasons}")


async def _check_nothing_is_left(stage: Stage) -> None:
    for kind in (kinds.SERVICE, kinds.GROUP, kinds.CLIQUE, kinds.GANG):
        if left := (await stage.api(kind).list(NAMESPACE, labels=Selector(labels.MANAGED))).items:
            sys.exit(f"{len(left)} {kind.plural} are left at zero")


def _deployment(name: str, pod: dict) -> dict:
    metadata = {part: pod["metadata"][part] for part in ("labels", "annotations")}
    spec = {
        "replicas": 0,
        "selector": {"matchLabels": {labels.CLIQUE: name}},
        "template": {"metadata": metadata, "spec": pod["spec"]},
    }
    return {"metadata": {"name": name, "namespace": NAMESPACE}, "spec": spec}


def _in_namespace(manifest: dict) -> dict:
    return manifest | {"metadata": manifest["metadata"] | {"namespace": NAMESPACE}}


async def _scale(stage: Stage, manifest: dict, replicas: int) -> None:
    key, patch = Key(NAMESPACE, manifest["metadata"]["name"]), {"spec": {"replicas": replicas}}
    await stage.api(kinds.SET).patch(key, patch, subresource="scale")


async def _all(requests: Iterable[Awaitable[object]]) -> None:
    """Eight at a time, or the kubelet's writes would queue behind all of them."""
    pending = iter(requests)

    async def work() -> None:
        for request in pending:
            await request

    await asyncio.gather(*(work() for _ in range(8)))
