"""Faults of the control plane itself. They strike many trials at once, each at its own write."""

import asyncio
import signal
from contextlib import suppress

from grove.runtime.client import Request
from grove.runtime.errors import ClientError
from tests.chaos.wire import is_write
from tests.support.waiting import eventually


def process_named(sandbox, name):
    (process,) = (started for started in sandbox.processes.running if started.name == name)
    return process


class Restart:
    """`kill -9` of the API server or of etcd, while each trial has a write under way."""

    def __init__(self, sandbox, program):
        self._sandbox, self._program = sandbox, program
        self._waiting = set()
        self._begun, self._over = asyncio.Event(), asyncio.Event()

    async def strike(self, trial, request):
        trial.patience += 150  # For the other trials, and the controller manager's backoff.
        self._waiting.add(trial)
        await self._begun.wait()
        trial.aftermath(self._recover(trial))
        return await trial.wire.relay(request)

    async def run(self, trials):
        await eventually(lambda: all(t in self._waiting or t.is_over for t in trials), timeout=200)
        self._begun.set()
        await asyncio.sleep(0.01)  # Some of the writes land first, and some do not.
        process_named(self._sandbox, self._program).kill()
        plane = self._sandbox.control_plane
        start = plane.start_etcd if self._program == "etcd" else plane.start_api_server
        self._sandbox.supervise(start())

        async def is_ready():
            with suppress(ClientError):
                return await self._sandbox.client.call(Request("GET", "/readyz"))
            return False

        await eventually(is_ready, timeout=120)
        self._over.set()

    async def _recover(self, trial):
        """The watchman's own watch broke too. Until it is back, nothing may go by unseen."""

        async def refuse_writes(request):
            return trial.wire.drop(request) if is_write(request) else None

        trial.wire.hazard = refuse_writes
        trial.wire.doubtful_creations += 1
        await self._over.wait()
        await trial.watch_pods()
        trial.wire.hazard = None


class StalledCollector:
    """The garbage collector stands still until the operator has done all that it can."""

    def __init__(self, sandbox):
        self._process = process_named(sandbox, "kube-controller-manager")
        self._waiting = set()
        self._begun, self._over = asyncio.Event(), asyncio.Event()

    async def strike(self, trial, request):
        trial.patience += 60  # For the other trials.
        self._waiting.add(trial)
        await self._begun.wait()
        trial.aftermath(self._over.wait())
        return await trial.wire.relay(request)

    async def run(self, trials):
        await eventually(lambda: all(t in self._waiting or t.is_over for t in trials), timeout=200)
        self._process.popen.send_signal(signal.SIGSTOP)
        try:
            self._begun.set()
            await asyncio.gather(*(trial.has_written(100, quiet=3) for trial in self._waiting))
        finally:
            self._process.popen.send_signal(signal.SIGCONT)
            self._over.set()


OUTAGES = {
    "api-server-restart": lambda sandbox: Restart(sandbox, "kube-apiserver"),
    "etcd-restart": lambda sandbox: Restart(sandbox, "etcd"),
    "stalled-collector": StalledCollector,
}
