"""The floor: a bare client that makes Grove's objects with the fewest writes, and decides nothing.

It creates each object once, ungates each pod once, and writes each status once, when the pods are
ready. It watches only pods. SIGUSR1 makes it build the recording.
"""

import asyncio
import gc
import signal
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import uvloop

from grove.api import kinds, labels
from grove.api.base import View
from grove.runtime.api import Api, PatchType, Selector
from grove.runtime.client import Client
from grove.runtime.codec import Bookmark
from grove.runtime.credentials import Credentials
from grove.runtime.objects import Key
from hack.bench.scale.recording import KINDS, replay
from hack.bench.stage import NAMESPACE

READY = "The floor is ready"
_REPLICAS_AT_ONCE = 16
_GATES = [{"name": labels.GATE}]
_UNGATE = {"spec": {"schedulingGates": [{"name": labels.GATE, "$patch": "delete"}]}}


@dataclass(frozen=True, slots=True)
class _Metadata(View):
    name: str
    uid: str
    resource_version: str


@dataclass(frozen=True, slots=True)
class _Status(View):
    phase: str = ""


@dataclass(frozen=True, slots=True)
class _Seen(View):
    metadata: _Metadata
    status: _Status = _Status()


class Floor:
    def __init__(self, client: Client, recording: Path) -> None:
        self._apis = {name: Api(client, kind, _Seen) for name, kind in KINDS.items()}
        self._pods = self._apis[kinds.POD.kind]
        self._recording = recording
        self._new_uids: dict[str, str] = {}
        self._running: dict[str, asyncio.Event] = defaultdict(asyncio.Event)

    async def watch_pods(self) -> None:
        version = await self._pods.latest_version()
        print(READY, flush=True)
        while True:  # The server ends a watch after some minutes.
            async for event in self._pods.watch(version, labels=Selector(labels.MANAGED)):
                if isinstance(event, Bookmark):
                    version = event.resource_version
                    continue
                version = event.object.metadata.resource_version
                if event.object.status.phase == "Running":
                    self._running[event.object.metadata.name].set()

    async def build(self) -> None:
        replicas = replay(self._recording)
        sets = next(replicas)
        await self._create(sets)
        async with asyncio.TaskGroup() as reports:

            async def work() -> None:
                for objects in replicas:
                    await self._create(objects)
                    pods = [_key(each) for each in objects if each["kind"] == kinds.POD.kind]
                    for pod in pods:
                        await self._pods.patch(pod, _UNGATE, type_=PatchType.STRATEGIC)
                    reports.create_task(self._report(objects, pods))

            await asyncio.gather(*(work() for _ in range(_REPLICAS_AT_ONCE)))
        await self._report(sets, [])

    async def _create(self, objects: list[dict]) -> None:
        for each in objects:
            manifest = {name: part for name, part in each.items() if name != "status"}
            old_uid = manifest["metadata"].pop("uid")
            for owner in manifest["metadata"].get("ownerReferences", ()):
                owner["uid"] = self._new_uids[owner["uid"]]
            if each["kind"] == kinds.POD.kind:
                manifest["spec"]["schedulingGates"] = _GATES
            self._new_uids[old_uid] = (await self._apis[each["kind"]].create(manifest)).metadata.uid

    async def _report(self, objects: list[dict], pods: list[Key]) -> None:
        for pod in pods:
            await self._running[pod.name].wait()
        for each in (each for each in objects if "status" in each):
            patch = {"status": each["status"]}
            await self._apis[each["kind"]].patch(_key(each), patch, subresource="status")


def _key(obj: dict) -> Key:
    return Key(NAMESPACE, obj["metadata"]["name"])


async def main(kubeconfig: str, recording: str) -> None:
    start = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, start.set)
    async with (
        Client(Credentials(Path(kubeconfig)), "floor") as client,
        asyncio.TaskGroup() as tasks,
    ):
        floor = Floor(client, Path(recording))
        tasks.create_task(floor.watch_pods())
        await start.wait()
        await floor.build()


if __name__ == "__main__":
    gc.freeze()
    uvloop.run(main(*sys.argv[1:]))
