"""A fresh sandbox, and the one stopwatch by which every contender is timed."""

import asyncio
import json
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from grove.api.kinds import Kind
from grove.runtime.api import Api
from grove.runtime.store import Change
from grove.sandbox.cluster import GROVE, Sandbox, open_sandbox
from grove.sandbox.processes import Process
from tests.support.audit import Audit, times_of
from tests.support.waiting import eventually

NAMESPACE, NODES = "default", 100
CONTENDER = "client"
_CONFIG = {"leaderElection": {"enabled": True, "resourceNamespace": "kube-system"}}
_QUIET_SECONDS = 5
_PATIENCE = 1800


@dataclass
class Lap:
    seconds: float
    """Until the last pod is ready or gone, or the last write is done, whichever is later."""
    cpu: dict[str, float]
    """Seconds, by program."""
    writes: Counter[str] = field(default_factory=Counter)

    def cpu_per_pod(self, pods: int, program: str) -> float:
        """Milliseconds."""
        return self.cpu.get(program, 0) / pods * 1000


class Stage:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.contender: Process | None = None
        self._audit = Audit(sandbox)
        self._pods = self._ready = 0
        self._changed_at = 0.0
        sandbox.kubelet.pods.subscribe(self._on_pod)

    def api(self, kind: Kind) -> Api[dict]:
        return Api(self.sandbox.client, kind, dict)

    def is_complete(self, pods: int) -> bool:
        return self._pods == self._ready == pods

    async def start_operator(self, program: Sequence[str | Path] = GROVE) -> float:
        """With webhooks and election. Returns the seconds until its controllers run."""
        config, started = self.sandbox.folder / "config.json", time.monotonic()
        config.write_text(json.dumps(_CONFIG))
        (self.sandbox.folder / "operator.log").unlink(missing_ok=True)
        self.contender = self.sandbox.start_operator(config, program)
        await self.says('"Started"')
        seconds = time.monotonic() - started
        await self.sandbox.wait_for_admission(self.contender)
        return seconds

    async def says(self, words: str) -> None:
        def check() -> bool:
            self.contender.check_running()
            return words in self.contender.log.read_text()

        await eventually(check, timeout=300)

    async def lap(self, action: Awaitable[object], pods: int) -> Lap:
        """Do `action`, and wait until exactly this many pods exist, all ready, and writes end."""
        self._audit.news()
        before, started = self.cpu(), time.time()
        await action
        async with asyncio.timeout(_PATIENCE):
            while not self.is_complete(pods):
                await self._pause(0.1)
            writes, last_write = await self.come_to_rest()
        cpu = {name: seconds - before.get(name, 0) for name, seconds in self.cpu().items()}
        return Lap(max(self._changed_at, last_write) - started, cpu, writes)

    async def come_to_rest(self, quiet: float = _QUIET_SECONDS) -> tuple[Counter[str], float]:
        """The writes up to a quiet spell, refused ones included, and the time of the last."""
        writes, last, since = Counter(), 0.0, time.time()
        while time.time() < max(since, last) + quiet:
            await self._pause(1)
            for entry in self._audit.new_writes_in(NAMESPACE):
                target = entry["objectRef"]
                if "dryRun" not in entry["requestURI"]:
                    resource = "/".join(filter(None, map(target.get, ("resource", "subresource"))))
                    writes[f"{entry['verb']} {resource}"] += 1
                    _, last = times_of(entry)
        return writes, last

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
                self._ready += step * (
                    pod.status.phase == "Running" and not pod.metadata.terminating
                )
                self._changed_at = time.time()


@asynccontextmanager
async def open_stage() -> AsyncIterator[Stage]:
    async with open_sandbox(NODES) as sandbox:
        yield Stage(sandbox)
