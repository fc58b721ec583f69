"""Brings the sandbox up, in order, and takes it down."""

import asyncio
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from grove import __version__
from grove.api import kinds, kueue
from grove.api.crds import DEFINITIONS
from grove.api.kinds import Kind
from grove.runtime import errors
from grove.runtime.api import Api
from grove.runtime.client import Client, Request
from grove.runtime.credentials import Credentials
from grove.runtime.manager import Manager
from grove.runtime.objects import Json, Key
from grove.sandbox import SandboxError, binaries, nodes, stand_ins
from grove.sandbox.control_plane import OPERATOR, ControlPlane, private_address
from grove.sandbox.kueue import Admitter
from grove.sandbox.nodes import Kubelet
from grove.sandbox.processes import Process, ProcessGroup
from grove.sandbox.real_schedulers import MANAGER, RealScheduler
from grove.sandbox.volumes import Provisioner
from grove.webhooks.registration import is_in_effect

GROVE = (sys.executable, "-m", "grove")
LASTING_LEASE = {"leaseDuration": "8760h", "renewDeadline": "8000h"}
"""Settings of `leaderElection` with which an operator never loses its Lease."""
_START_TIMEOUT = 120
_POLL_SECONDS = 0.1
_WEBHOOK_PORT = 2750


class Sandbox:
    """A running cluster, as `open_sandbox` yields it."""

    def __init__(
        self,
        processes: ProcessGroup,
        control_plane: ControlPlane,
        client: Client,
        real_schedulers: Sequence[RealScheduler] = (),
    ) -> None:
        self.real_schedulers = real_schedulers
        self.control_plane = control_plane
        self.client = client
        self.folder = processes.folder
        self.kubeconfig = control_plane.kubeconfig()
        self.kubectl_path = control_plane.programs["kubectl"]
        self.kubelet = Kubelet(client, self.folder / "pods")
        self.operator_address = private_address()
        self.processes = processes
        self._checks: dict[str, Callable[[], None]] = {}

    def start_operator(self, config: Path | None, program: Sequence[str | Path] = GROVE) -> Process:
        arguments = self.operator_arguments(config, self.control_plane.kubeconfig(OPERATOR))
        return self.processes.start("operator", [*program, *arguments])

    def operator_arguments(
        self, config: Path | None, kubeconfig: Path, *, webhooks: bool = True
    ) -> list[str]:
        flags = [f"--kubeconfig={kubeconfig}", f"--bind-address={self.operator_address}"]
        if config is not None:
            flags.append(f"--config={config.absolute()}")
        if webhooks:
            flags.append(f"--webhook-url=https://{self.operator_address}:{_WEBHOOK_PORT}")
        return ["operator", *flags]

    async def wait_for_admission(self, operator: Process) -> None:
        async def in_effect() -> bool:
            operator.check_running()
            return await is_in_effect(self.client)

        await self.wait_for("the admission webhooks", in_effect)

    async def ensure_namespace(self, name: str) -> None:
        with suppress(errors.AlreadyExists):
            await Api[Json](self.client, kinds.NAMESPACE, dict).create({"metadata": {"name": name}})

    async def install(self, definitions: Iterable[Json]) -> None:
        """Apply CRDs and wait until they are served. A queue CRD also gets its default queue."""
        for kind, queue in stand_ins.default_queues(await self._define(definitions)):
            queues: Api[Json] = Api(self.client, kind, dict)
            await queues.apply(queue, field_manager=MANAGER)
            await queues.patch(Key("", queue["metadata"]["name"]), queue, subresource="status")

    async def _define(self, definitions: Iterable[Json]) -> list[Kind]:
        crds: Api[Json] = Api(self.client, kinds.CRD, dict)
        installed = [_kind(await crds.apply(d, field_manager=MANAGER)) for d in definitions]
        for kind in installed:
            await self.wait_for(kind.plural, Api(self.client, kind, dict).list)
        return installed

    async def kubectl(
        self, *arguments: str | Path, stdin: bytes = b"", with_warnings: bool = False
    ) -> str:
        """Run kubectl and return its output, or raise `SandboxError`."""
        process = await asyncio.create_subprocess_exec(
            self.kubectl_path,
            f"--kubeconfig={self.kubeconfig}",
            f"--cache-dir={self.folder / 'kubectl-cache'}",
            *arguments,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        try:
            output, stderr = await process.communicate(stdin)
        finally:
            if process.returncode is None:
                process.kill()
        if process.returncode != 0:
            raise SandboxError(f"kubectl: {stderr.decode(errors='replace').strip()}")
        return (stderr + output if with_warnings else output).decode()

    def check_running(self) -> None:
        """Raise if any part of the control plane has ended."""
        for check in self._checks.values():
            check()

    def supervise(self, *processes: Process) -> None:
        self._checks |= {process.name: process.check_running for process in processes}

    @asynccontextmanager
    async def running(self, node_count: int, definitions: Iterable[Json]) -> AsyncIterator[None]:
        await self.start_control_plane(definitions)
        api: Api[Json] = Api(self.client, kinds.NODE, dict)
        created = await asyncio.gather(*(api.create(nodes.node(n)) for n in range(node_count)))
        kubelet, driver, manager = self.kubelet, stand_ins.DraDriver(self.client), Manager()
        gpus = not any(scheduler.adds_up_gpus for scheduler in self.real_schedulers)
        await driver.publish((node["metadata"]["name"] for node in created), gpus=gpus)
        manager.informers += kubelet.pods, kubelet.nodes, driver.domains
        storage = Provisioner(self.client, kubelet)
        await storage.publish()
        manager.informers += storage.informers
        manager.controllers.append(storage.controller)
        metrics = stand_ins.MetricsApi(self.client, kubelet)
        manager.controllers += kubelet.controller, driver.controller, metrics.controller
        if all(scheduler.name != kueue.PROFILE for scheduler in self.real_schedulers):
            admitter = Admitter(self.client)
            manager.informers += admitter.informers
            manager.controllers.append(admitter.controller)
        try:
            async with manager.running() as check_kubelet, AsyncExitStack() as programs:
                self._checks["kubelet"] = check_kubelet
                default_account = self._get("/api/v1/namespaces/default/serviceaccounts/default")
                await self.wait_for("the controller manager", default_account)
                for scheduler in self.real_schedulers:
                    running = scheduler.running(self.processes, self.control_plane, self.client)
                    self.supervise(*await programs.enter_async_context(running))
                    has_queue = partial(scheduler.has_default_queue, self.client)
                    await self.wait_for(scheduler.title, has_queue)
                yield
        finally:
            await kubelet.close()

    async def start_control_plane(self, definitions: Iterable[Json]) -> None:
        plane = self.control_plane
        self.supervise(plane.start_etcd(), plane.start_api_server())
        await self.wait_for("the API server", self._get("/readyz"))

        # The garbage collector looks for new kinds only every 30 s, so they must come first.
        own = (definition.manifest() for definition in DEFINITIONS)
        real = await self._define(crd for each in self.real_schedulers for crd in each.crds)
        replaced = {kind.resource for kind in real}
        others = (d for d in definitions if d["metadata"]["name"] not in replaced)
        await self.install([*own, stand_ins.metrics_definition(), *others])
        taken = [scheduler.name for scheduler in self.real_schedulers]
        self.supervise(plane.start_controller_manager(), plane.start_scheduler(but=taken))

    def _get(self, path: str) -> Callable[[], Awaitable[bytes]]:
        return lambda: self.client.call(Request("GET", path))

    async def wait_for(self, what: str, probe: Callable[[], Awaitable[object]]) -> None:
        try:
            async with asyncio.timeout(_START_TIMEOUT):
                while True:
                    self.check_running()
                    with suppress(errors.ClientError):
                        if await probe() is not False:
                            return
                    await asyncio.sleep(_POLL_SECONDS)
        except TimeoutError:
            raise SandboxError(f"{what} did not come up within {_START_TIMEOUT} s") from None


def _kind(definition: Json) -> Kind:
    spec = definition["spec"]
    version = spec["versions"][0]["name"]
    return Kind(f"{spec['group']}/{version}", spec["names"]["kind"], spec["names"]["plural"])


@asynccontextmanager
async def open_sandbox(
    node_count: int = nodes.DEFAULT_COUNT,
    definitions: Iterable[Json] = (),
    real_schedulers: Sequence[RealScheduler] = (),
) -> AsyncIterator[Sandbox]:
    """Run a cluster with Grove's CRDs and these, and no operator. Remove it all afterwards.

    The CRDs of a real scheduler replace the `definitions` of the same names.
    """
    programs = await binaries.locate()
    with ProcessGroup() as processes:
        plane = ControlPlane(processes, programs)
        credentials = Credentials(plane.kubeconfig())
        async with Client(credentials, f"grove-sandbox/{__version__}") as client:
            sandbox = Sandbox(processes, plane, client, real_schedulers)
            async with sandbox.running(node_count, definitions):
                yield sandbox
