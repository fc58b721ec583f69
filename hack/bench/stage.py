"""A fresh sandbox, and the one stopwatch by which every contender is timed."""

import asyncio
import json
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from grove.api import kinds
from grove.api.base import View
from grove.api.kinds import Kind
from grove.api.meta import ObjectMeta
from grove.runtime.api import Api
from grove.runtime.informer import Informer
from grove.runtime.store import Change
from grove.sandbox.cluster import GROVE, Sandbox, open_sandbox
from grove.sandbox.control_plane import OPERATOR, private_address
from grove.sandbox.processes import Process
from tests.support.audit import Audit, times_of
from tests.support.waiting import eventually, running

NAMESPACE, NODES = "default", 100
CONTENDER = "client"
_CONFIG = {"leaderElection": {"enabled": True, "resourceNamespace": "kube-system"}}
_QUIET_SECONDS, _IDLE_PERCENT = 5, 5
_PATIENCE = 3600


@dataclass
class Lap:
    seconds: float
    """Until every pod is ready, and every set says that all its replicas are available."""
    cpu: dict[str, float]
    """Seconds until the writes have ended, by program."""
    writes: Counter[str]
    peak_memory: float
    """MiB, of the contender since its start."""

    def cpu_per_pod(self, pods: int, program: str) -> float:
        """Milliseconds."""
        return self.cpu.get(program, 0) / pods * 1000


@dataclass(frozen=True, slots=True)
class _Counts(View):
    replicas: int = 0
    available_replicas: int = 0


@dataclass(frozen=True, slots=True)
class _Set(View):
    metadata: ObjectMeta
    spec: _Counts
    status: _Counts = _Counts()


class Stage:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.contender: Process | None = None
        self._audit = Audit(sandbox)
        self.sets = Informer(Api(sandbox.client, kinds.SET, _Set), namespace=NAMESPACE)
        self._pods, self._ready = 0, Counter[str]()  # The ready ones are counted by image.
        sandbox.kubelet.pods.subscribe(self._on_pod)

    def api(self, kind: Kind) -> Api[dict]:
        return Api(self.sandbox.client, kind, dict)

    def is_complete(self, pods: int, image: str | None = None) -> bool:
        """Whether exactly this many pods exist, all ready, and every set is available."""
        ready = self._ready[image] if image else self._ready.total()
        available = (each.status.available_replicas == each.spec.replicas for each in self.sets)
        return self._pods == ready == pods and all(available)

    async def start_operator(self, program: Sequence[str | Path] = GROVE) -> float:
        """With webhooks and election. Returns the seconds until its controllers run."""
        started = time.monotonic()
        self.contender = self._launch(program, webhooks=True)
        await says(self.contender, '"Started"')
        seconds = time.monotonic() - started
        await self.sandbox.wait_for_admission(self.contender)
        return seconds

    def launch_standby(self) -> Process:
        """It has no webhooks, since one that registers its own is not ready until it leads."""
        return self._launch(GROVE, webhooks=False)

    def _launch(self, program: Sequence[str | Path], *, webhooks: bool) -> Process:
        """Each has an address and a log of its own, so it can stand by beside another."""
        sandbox, config = self.sandbox, self.sandbox.folder / "config.json"
        config.write_text(json.dumps(_CONFIG))
        sandbox.operator_address = private_address()
        kubeconfig = sandbox.control_plane.kubeconfig(OPERATOR)
        arguments = sandbox.operator_arguments(config, kubeconfig, webhooks=webhooks)
        name = f"operator-{sandbox.operator_address}"
        return sandbox.processes.start(name, [*program, *arguments])

    async def lap(self, action: Awaitable[object], pods: int, image: str | None = None) -> Lap:
        """Do `action`, and wait until `is_complete` holds and the writes have ended."""
        self._audit.news()
        before, started = self.cpu(), time.monotonic()
        await action
        async with asyncio.timeout(_PATIENCE):
            while not self.is_complete(pods, image):
                await self._pause(0.05)
            seconds = time.monotonic() - started
            writes = await self.come_to_rest()
        cpu = {name: used - before.get(name, 0) for name, used in self.cpu().items()}
        return Lap(seconds, cpu, writes, self.memory("VmHWM"))

    async def come_to_rest(self, quiet: float = _QUIET_SECONDS) -> Counter[str]:
        """The writes up to a quiet spell, refused ones included."""
        writes, last = Counter(), time.time()
        while time.time() < last + quiet:
            await self._pause(1)
            for entry in self._audit.new_writes_in(NAMESPACE):
                target = entry["objectRef"]
                if "dryRun" not in entry["requestURI"]:
                    resource = "/".join(filter(None, map(target.get, ("resource", "subresource"))))
                    writes[f"{entry['verb']} {resource}"] += 1
                    last = max(last, times_of(entry)[1])
        return writes

    async def come_to_idle(self, process: Process) -> None:
        """Waits until a process has used next to no CPU for a second."""
        usage = psutil.Process(process.popen.pid)
        while await asyncio.to_thread(usage.cpu_percent, 1) > _IDLE_PERCENT:
            process.check_running()

    def cpu(self) -> dict[str, float]:
        seconds = {"simulated kubelet": time.process_time()}
        for process in self.sandbox.processes.running:
            name = CONTENDER if process is self.contender else process.name
            seconds[name] = sum(psutil.Process(process.popen.pid).cpu_times()[:2])
        return seconds

    def memory(self, figure: str = "VmRSS") -> float:
        """The contender's resident MiB, or with VmHWM the most that it has had."""
        status = Path(f"/proc/{self.contender.popen.pid}/status").read_text()
        return int(re.search(rf"{figure}:\s*(\d+) kB", status)[1]) / 1024

    async def _pause(self, seconds: float) -> None:
        self.sandbox.check_running()
        if self.contender:
            self.contender.check_running()
        await asyncio.sleep(seconds)

    def _on_pod(self, change: Change) -> None:
        for pod, step in ((change.old, -1), (change.new, 1)):
            if pod is not None and pod.metadata.namespace == NAMESPACE:
                self._pods += step
                is_ready = pod.status.phase == "Running" and not pod.metadata.terminating
                self._ready[pod.spec.containers[0].image] += step * is_ready


async def says(process: Process, words: str) -> None:
    """Waits for words in a log. They may be the last that the process writes before it ends."""

    def check() -> bool:
        has_ended = process.popen.poll() is not None
        is_said = words in process.log.read_text()
        if has_ended and not is_said:
            process.check_running()
        return is_said

    await eventually(check, timeout=300)


async def send_all(requests: Iterable[Awaitable[object]]) -> None:
    """Eight at a time, or the kubelet's writes would queue behind all of them."""
    pending = iter(requests)

    async def work() -> None:
        for request in pending:
            await request

    await asyncio.gather(*(work() for _ in range(8)))


@asynccontextmanager
async def open_stage() -> AsyncIterator[Stage]:
    async with open_sandbox(NODES) as sandbox:
        stage = Stage(sandbox)
        async with running(stage.sets.run()):
            yield stage
