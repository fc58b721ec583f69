"""Simulated GPU nodes, in racks of four and zones of two racks, and their kubelet.

No container runs but Grove's own init container. A pod turns Running and Ready once it is bound and
that has exited, and is removed once deleted. A running pod's status is never touched again, so
whoever wants a pod to fail can patch it.
"""

import asyncio
import itertools
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from subprocess import DEVNULL

from grove.api import kinds, labels
from grove.api.base import Manifest, View
from grove.api.core import HOSTNAME_LABEL, Stateful
from grove.api.meta import ObjectMeta
from grove.plan.workload.startup import COMMAND, FILE
from grove.runtime import errors
from grove.runtime.api import Api, PatchType, Selector
from grove.runtime.client import Client
from grove.runtime.controller import Controller
from grove.runtime.informer import Informer
from grove.runtime.objects import Key, key_of

ZONE_LABEL = "topology.kubernetes.io/zone"
RACK_LABEL = "sandbox.grove.io/rack"
LEVELS = {"zone": ZONE_LABEL, "rack": RACK_LABEL, "host": HOSTNAME_LABEL}
DEFAULT_COUNT, GPUS = 16, 8
SELECTOR = Selector().exists(RACK_LABEL)
_SIMULATED = "Simulated"

_NODES_PER_RACK, _RACKS_PER_ZONE = 4, 2
_RESOURCES = {
    "cpu": "128",
    "memory": "2Ti",
    "ephemeral-storage": "10Ti",
    "pods": "110",
    "nvidia.com/gpu": str(GPUS),
    "nvidia.com/lpu": "64",
}

BROKEN_TAG = ":broken"
"""An image with this tag cannot be pulled."""
HOLD = "sandbox.grove.io/hold"
"""A pod with this annotation does not get ready until it is removed, as if it loaded a model."""
_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready")


def node(number: int) -> Manifest:
    rack, slot = divmod(number, _NODES_PER_RACK)
    name = f"rack{rack}-node{slot}"
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {
                HOSTNAME_LABEL: name,
                "kubernetes.io/os": "linux",
                "kubernetes.io/arch": "amd64",
                ZONE_LABEL: f"zone{rack // _RACKS_PER_ZONE}",
                RACK_LABEL: f"rack{rack}",
                "nvidia.com/gpu.present": "true",
                "nvidia.com/gpu.clique": f"nvlink{rack}",
            },
        },
        "status": {
            "capacity": _RESOURCES,
            "allocatable": _RESOURCES,
            "addresses": [{"type": "InternalIP", "address": loopback_address(1, number)}],
            "conditions": [{"type": "Ready", "status": "True", "reason": _SIMULATED}],
        },
    }


def is_simulated(found: Stateful) -> bool:
    """The labels alone do not tell, since real nodes may be given them to run the examples."""
    return any(each.get("reason") == _SIMULATED for each in found.status.get("conditions", ()))


def loopback_address(network: int, number: int) -> str:
    """Return a simulated node's or pod's address, on loopback so that no traffic leaves."""
    high, low = divmod(number % (256 * 254), 254)
    return f"127.{network}.{high}.{low + 1}"


def _is_grove_init(command: Sequence[str]) -> bool:
    """Recognise Grove's init container, the only command of a manifest that is ever run."""
    return tuple(command[:-2]) == COMMAND


class InitContainer:
    """Runs Grove's init script on `folder`, its downward-API volume. It ends if that goes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._task: asyncio.Task[int] | None = None
        folder.mkdir(parents=True, exist_ok=True)

    def project(self, annotation: str) -> None:
        (self._folder / FILE).write_text(annotation)

    def run(self, command: Sequence[str], on_exit: Callable[[], None]) -> int | None:
        """Start the script on the first call, and return its exit code once it has one."""
        if self._task is None:
            self._task = asyncio.create_task(self._run(command))
            self._task.add_done_callback(lambda _: on_exit())
        return self._task.result() if self._task.done() else None

    async def remove(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])
        shutil.rmtree(self._folder, ignore_errors=True)

    async def _run(self, command: Sequence[str]) -> int:
        process = await asyncio.create_subprocess_exec(
            *command[:-1], self._folder, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL
        )
        try:
            return await process.wait()
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
            await process.wait()


@dataclass(frozen=True, slots=True)
class _Container(View):
    name: str
    image: str = ""
    restart_policy: str = ""
    command: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class _Spec(View):
    node_name: str = ""
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()


@dataclass(frozen=True, slots=True)
class _Status(View):
    phase: str = ""
    message: str = ""


@dataclass(frozen=True, slots=True)
class _Pod(View):
    metadata: ObjectMeta
    spec: _Spec
    status: _Status = field(default_factory=_Status)


class Kubelet:
    def __init__(self, client: Client, folder: Path) -> None:
        self.pods = Informer(Api(client, kinds.POD, _Pod))
        self.nodes = Informer(Api(client, kinds.NODE, Stateful))
        self.controller = Controller("kubelet", self._reconcile, workers=8, max_backoff=5)
        self.controller.watch(self.pods, key_of)
        self._pods_on = self.pods.index(lambda pod: pod.spec.node_name)
        self.nodes.subscribe(lambda change: self._wake(change.objects[0].metadata.name))
        self._folder = folder
        self._init_containers: dict[Key, tuple[str, InitContainer]] = {}
        self._pod_numbers = itertools.count()

    async def close(self) -> None:
        for _, container in self._init_containers.values():
            await container.remove()

    def _wake(self, node: str) -> None:
        for pod in self._pods_on[node]:
            self.controller.queue.add(key_of(pod))

    async def _reconcile(self, key: Key) -> None:
        pod = self.pods.get(key)
        starting = pod and pod.status.phase == "Pending" and not pod.metadata.terminating
        uid, container = self._init_containers.get(key, (None, None))
        if container and not (pod and starting and pod.metadata.uid == uid):
            del self._init_containers[key]
            await container.remove()
        if pod is None or not pod.spec.node_name or self.is_dead(pod.spec.node_name):
            return
        # Either means that the pod has changed, which brings another reconcile.
        with suppress(errors.Conflict, errors.NotFound):
            if pod.metadata.terminating:
                await self.pods.delete(pod.metadata, grace_seconds=0)
            elif starting and (status := self._next_status(pod)):
                patch, type_ = {"status": status}, PatchType.STRATEGIC
                await self.pods.patch(pod.metadata, patch, type_=type_, subresource="status")

    def is_dead(self, name: str) -> bool:
        node = self.nodes.get(Key("", name))
        conditions = node.status.get("conditions", ()) if node else ()
        return any(c["type"] == "Ready" and c["status"] != "True" for c in conditions)

    def _next_status(self, pod: _Pod) -> Manifest | None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        waiting = self._waiting_reason(pod)
        if waiting is None:
            return self._running(pod, now)
        if waiting == pod.status.message:
            return None
        state = {"ready": False, "started": False, "state": {"waiting": {"reason": waiting}}}
        return {
            "message": waiting,
            "containerStatuses": [
                _container_status(container, now, running=False) | state
                for container in pod.spec.containers
            ],
        }

    def _waiting_reason(self, pod: _Pod) -> str | None:
        command = next(
            (c.command for c in pod.spec.init_containers if _is_grove_init(c.command)), None
        )
        if command is not None:
            key, uid = key_of(pod), pod.metadata.uid
            if key not in self._init_containers:
                self._init_containers[key] = uid, InitContainer(self._folder / uid)
            _, container = self._init_containers[key]
            container.project(pod.metadata.annotations.get(labels.STARTUP, ""))
            if container.run(command, partial(self.controller.queue.add, key)) != 0:
                return "PodInitializing"
        if any(spec.image.endswith(BROKEN_TAG) for spec in pod.spec.containers):
            return "ImagePullBackOff"
        return "ContainerCreating" if HOLD in pod.metadata.annotations else None

    def _running(self, pod: _Pod, now: str) -> Manifest:
        return {
            "phase": "Running",
            "message": None,
            "startTime": now,
            "podIP": loopback_address(2, next(self._pod_numbers)),
            "conditions": [
                {"type": type_, "status": "True", "lastTransitionTime": now}
                for type_ in _CONDITIONS
            ],
            "initContainerStatuses": [
                _container_status(container, now, running=container.restart_policy == "Always")
                for container in pod.spec.init_containers
            ],
            "containerStatuses": [
                _container_status(container, now, running=True) for container in pod.spec.containers
            ],
        }


def _container_status(container: _Container, now: str, *, running: bool) -> Manifest:
    finished = {"exitCode": 0, "reason": "Completed", "startedAt": now, "finishedAt": now}
    return {
        "name": container.name,
        "image": container.image,
        "imageID": "",
        "ready": True,
        "started": running,
        "restartCount": 0,
        "state": {"running": {"startedAt": now}} if running else {"terminated": finished},
    }
