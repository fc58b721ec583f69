"""One run of a contender, on a fresh sandbox: a creation, or a rollout."""

import asyncio
import os
import signal
import sys
from pathlib import Path

from grove.api import kinds
from grove.sandbox.control_plane import OPERATOR
from hack.bench.scale import floor
from hack.bench.scale.endurance import Endurance, endure
from hack.bench.scale.probes import open_probes
from hack.bench.scale.recording import record
from hack.bench.scale.shapes import disaggregated
from hack.bench.stage import NAMESPACE, Lap, Stage, open_stage, says, send_all
from tests.support import real_go_grove
from tests.support.manifests import ROOT

GROVE, FLOOR, SURGE = "Grove", "Floor", "Grove with surge"
SHIPPED, UNTHROTTLED = "Go Grove as shipped", "Go Grove unthrottled"
_NEW_IMAGE = "model:2"


async def create_with_grove(
    sets: list[dict], pods: int, recording: Path, *, with_endurance: bool
) -> tuple[Lap, Endurance | None]:
    async with open_stage() as stage:
        await stage.start_operator()
        if with_endurance:
            async with open_probes(stage.sandbox) as probes:
                probing = probes.run(lambda: stage.is_complete(pods))
                lap, probed = await asyncio.gather(stage.lap(_apply(stage, sets), pods), probing)
            waits = probes.profile(probed)
        else:
            lap = await stage.lap(_apply(stage, sets), pods)
        await _check_statuses(stage)
        await record(stage.sandbox.client, recording)
        return lap, await endure(stage, pods, probed, waits) if with_endurance else None


async def create_with_floor(pods: int, recording: Path) -> Lap:
    async with open_stage() as stage:
        kubeconfig = stage.sandbox.control_plane.kubeconfig(OPERATOR)
        command = [sys.executable, "-m", floor.__name__, kubeconfig, recording]
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        stage.contender = process = stage.sandbox.processes.start("floor", command, environment)
        await says(process, floor.READY)

        async def build() -> None:
            process.popen.send_signal(signal.SIGUSR1)

        lap = await stage.lap(build(), pods)
        await _check_statuses(stage)
        return lap


async def create_with_go_grove(contender: str, sets: list[dict], pods: int) -> Lap:
    async with open_stage() as stage:
        await _start(stage, contender)
        return await stage.lap(_apply(stage, sets), pods)


async def roll_out(contender: str, pods: int) -> Lap:
    """Changes the image of every pod of the disaggregated sets."""
    surge = contender == SURGE
    async with open_stage() as stage:
        await _start(stage, contender)
        await stage.lap(_apply(stage, disaggregated(pods, surge=surge)), pods)
        edited = disaggregated(pods, _NEW_IMAGE, surge=surge)
        return await stage.lap(_apply(stage, edited), pods, _NEW_IMAGE)


async def _start(stage: Stage, contender: str) -> None:
    if contender in (SHIPPED, UNTHROTTLED):
        unthrottled = contender == UNTHROTTLED
        stage.contender = await real_go_grove.start(stage.sandbox, unthrottled=unthrottled)
    else:
        await stage.start_operator()


async def _apply(stage: Stage, sets: list[dict]) -> None:
    api = stage.api(kinds.SET)
    await send_all(api.apply(_in_namespace(each), field_manager="bench") for each in sets)


async def _check_statuses(stage: Stage) -> None:
    """A contender that left work undone has not earned its time."""
    for kind in (kinds.SET, kinds.GROUP, kinds.CLIQUE, kinds.GANG):
        for obj in (await stage.api(kind).list(NAMESPACE)).items:
            reasons = {each["reason"] for each in obj.get("status", {}).get("conditions", ())}
            if not reasons & {"Complete", "PodGangReady"}:
                sys.exit(f"{kind.kind} {obj['metadata']['name']} is not complete: {reasons}")


def _in_namespace(manifest: dict) -> dict:
    return manifest | {"metadata": manifest["metadata"] | {"namespace": NAMESPACE}}
