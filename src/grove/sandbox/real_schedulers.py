"""The real KAI, Volcano and Kueue, each from a folder that the user names in a variable."""

import base64
import os
import socket
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import ClassVar

import yaml

from grove.api import kueue
from grove.api.kinds import Kind
from grove.backends import volcano
from grove.backends.kai import objects as kai
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.objects import Json, Key
from grove.sandbox import SandboxError, network_namespace, volumes
from grove.sandbox.control_plane import ADDRESS, ControlPlane
from grove.sandbox.processes import Process, ProcessGroup
from grove.webhooks.configurations import MUTATING, VALIDATING

MANAGER = "grove-sandbox"
"""The field manager of what the sandbox applies."""
_WEBHOOK_KINDS = {kind.kind: kind for kind in (MUTATING, VALIDATING)}
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class RealScheduler:
    """A folder with a scheduler's programs, its `crds/` and, if it has any, its `webhooks/`."""

    name: ClassVar[str]
    """The name of its profile in the operator's configuration."""
    title: ClassVar[str]
    variable: ClassVar[str]
    programs: ClassVar[Mapping[str, tuple[str, ...]]]
    """The flags of each program."""
    webhook_program: ClassVar[str | None] = None
    adds_up_gpus: ClassVar[bool] = False
    """Whether it takes a node's GPU devices for further GPUs, beside its `nvidia.com/gpu`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        for program in self.programs:
            path = self.folder / program
            if not (path.is_file() and os.access(path, os.X_OK)):
                raise self._lacks(f"program {program}")
        self.flags = {program: list(flags) for program, flags in self.programs.items()}
        self.crds = [
            _stored_version_only(c) for c in self._read("crds", "CustomResourceDefinition")
        ]
        self.webhooks = self._read("webhooks", *_WEBHOOK_KINDS) if self.webhook_program else []

    def configure(self, etc: Path, port: int) -> list[str]:
        """Write files that the programs see in /etc. Return flags for the program of the webhooks.

        The certificate and its key are there already, as tls.crt and tls.key.
        """
        return []

    async def has_default_queue(self, client: Client) -> bool:
        """Create the queue if the scheduler does not, and say whether it can be used."""
        raise NotImplementedError

    @asynccontextmanager
    async def running(
        self, processes: ProcessGroup, plane: ControlPlane, client: Client
    ) -> AsyncIterator[list[Process]]:
        etc = processes.folder / f"{self.name}-etc"
        etc.mkdir()
        (etc / "tls.crt").symlink_to(plane.certificate)
        (etc / "tls.key").symlink_to(plane.key)
        (etc / "kubeconfig").symlink_to(plane.kubeconfig())
        # Without DEBUG_SOCKET_DIR, Volcano's scheduler would put a socket into /tmp.
        environment = os.environ | {"KUBECONFIG": "/etc/kubeconfig", "DEBUG_SOCKET_DIR": "/etc"}
        async with AsyncExitStack() as stack:
            listener = stack.enter_context(socket.create_server((ADDRESS, 0)))
            port = listener.getsockname()[1]
            webhook_flags = self.configure(etc, port)
            for manifest in self.webhooks:
                served = _served_at(manifest, port, plane.certificate.read_bytes())
                await _apply(client, _WEBHOOK_KINDS[manifest["kind"]], served)
            started = []
            for program, flags in self.flags.items():
                serves = program == self.webhook_program
                name = self.title.lower() + (f"-{program}" if len(self.flags) > 1 else "")
                isolated = network_namespace.isolated(
                    partial(processes.start, name, env=environment),
                    [self.folder / program, *flags, *(webhook_flags if serves else ())],
                    api_server=plane.address,
                    etc=etc,
                    webhooks=listener if serves else None,
                )
                started.append(await stack.enter_async_context(isolated))
                stack.callback(started[-1].kill)
            yield started

    def _read(self, subfolder: str, *kinds: str) -> list[Json]:
        found = []
        for file in sorted(self.folder.glob(f"{subfolder}/*.yaml")):
            try:
                documents = list(yaml.load_all(file.read_bytes(), _LOADER))
            except (OSError, yaml.YAMLError) as error:
                raise SandboxError(f"cannot read {file}: {' '.join(str(error).split())}") from error
            found += [d for d in documents if isinstance(d, dict) and d.get("kind") in kinds]
        if not found:
            raise self._lacks(f"{' or '.join(kinds)} in {subfolder}/*.yaml")
        return found

    def _lacks(self, what: str) -> SandboxError:
        return SandboxError(
            f"{self.variable} names {self.folder}, which has no {what}; "
            f"add {self.title}'s, or unset the variable"
        )


class Kai(RealScheduler):
    name, title, variable = "kai-scheduler", "KAI", "KAI_ASSETS"
    _NO_PORTS = ("--metrics-bind-address=0", "--health-probe-bind-address=0")
    programs: ClassVar = {
        "scheduler": ("--schedule-period=300ms",),
        "binder": _NO_PORTS,
        "podgrouper": _NO_PORTS,
    }
    adds_up_gpus = True

    async def has_default_queue(self, client: Client) -> bool:
        unlimited = {"quota": -1, "limit": -1, "overQuotaWeight": 1}
        resources = dict.fromkeys(("cpu", "memory", "gpu"), unlimited)
        for name, parent in ("root", {}), ("default-queue", {"parentQueue": "root"}):
            spec = {"resources": resources, **parent}
            await _apply(client, kai.QUEUE, {"metadata": {"name": name}, "spec": spec})
        return True


class Volcano(RealScheduler):
    name, title, variable = "volcano", "Volcano", "VOLCANO_ASSETS"
    _KUBECONFIG = "--kubeconfig=/etc/kubeconfig"
    programs: ClassVar = {
        "webhook-manager": (
            _KUBECONFIG,
            "--tls-cert-file=/etc/tls.crt",
            "--tls-private-key-file=/etc/tls.key",
            "--ca-cert-file=/etc/tls.crt",
        ),
        "scheduler": (
            _KUBECONFIG,
            "--leader-elect=false",
            "--schedule-period=300ms",
            "--cache-dumper=false",
            # Volcano would count the driver's volumes against a CSINode, which no node has.
            f"--ignored-provisioners={volumes.DRIVER}",
        ),
        "controller-manager": (
            _KUBECONFIG,
            "--leader-elect=false",
            "--controllers=pg-controller,queue-controller",
        ),
    }
    webhook_program = "webhook-manager"

    def configure(self, etc: Path, port: int) -> list[str]:
        paths = (_path(hook) for manifest in self.webhooks for hook in manifest["webhooks"])
        return [
            f"--port={port}",
            f"--webhook-url=https://{ADDRESS}:{port}",
            f"--enabled-admission={','.join(paths)}",
        ]

    async def has_default_queue(self, client: Client) -> bool:
        queue: Json = await Api(client, volcano.QUEUE, dict).get(Key("", "default"))
        return bool(queue.get("status", {}).get("state") == "Open")


class Kueue(RealScheduler):
    name, title, variable = "kueue", "Kueue", "KUEUE_ASSETS"
    programs: ClassVar = {"kueue": ("--config=/etc/kueue/config.yaml",)}
    webhook_program = "kueue"
    _QUEUE = Kind("kueue.x-k8s.io/v1beta2", "ClusterQueue", "clusterqueues")

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.config: Json = {
            "apiVersion": "config.kueue.x-k8s.io/v1beta2",
            "kind": "Configuration",
            "leaderElection": {"leaderElect": False},
            "internalCertManagement": {"enable": False},
            "metrics": {"bindAddress": "0"},
            # Those of Kueue's released configuration that Kubernetes has the kinds for.
            "integrations": {"frameworks": ["batch/job", "pod", "deployment", "statefulset"]},
            "featureGates": {"VisibilityOnDemand": False},
        }

    def configure(self, etc: Path, port: int) -> list[str]:
        (etc / "kueue" / "metrics").mkdir(parents=True)
        (etc / "kueue" / "metrics" / "certs").symlink_to(etc)  # Kueue has this path built in.
        config = self.config | {"webhook": {"port": port, "certDir": str(etc)}}
        (etc / "kueue" / "config.yaml").write_text(yaml.safe_dump(config))
        return []

    async def has_default_queue(self, client: Client) -> bool:
        named = {"metadata": {"name": "default"}}
        quotas = {"cpu": "1M", "memory": "1Ei", "ephemeral-storage": "1Ei", "nvidia.com/gpu": "1M"}
        resources = [{"name": name, "nominalQuota": quota} for name, quota in quotas.items()]
        flavors = [{"name": "default", "resources": resources}]
        groups = [{"coveredResources": list(quotas), "flavors": flavors}]
        await _apply(client, kueue.FLAVOR, named)
        spec = {"namespaceSelector": {}, "resourceGroups": groups}
        queue = await _apply(client, self._QUEUE, named | {"spec": spec})
        conditions = queue.get("status", {}).get("conditions", ())
        return any(c["type"] == "Active" and c["status"] == "True" for c in conditions)


SCHEDULERS = {scheduler.name: scheduler for scheduler in (Kai, Volcano, Kueue)}


def from_environment() -> Iterator[RealScheduler]:
    """Yield the schedulers whose variable is set."""
    for scheduler in SCHEDULERS.values():
        if folder := os.environ.get(scheduler.variable):
            found = scheduler(Path(folder))
            if why := network_namespace.why_not_permitted():
                raise SandboxError(
                    f"{scheduler.title} needs a network namespace, but {why}; "
                    f"unset {scheduler.variable} to do without it"
                )
            yield found


async def _apply(client: Client, kind: Kind, body: Json) -> Json:
    manifest = {"apiVersion": kind.api_version, "kind": kind.kind, **body}
    return await Api[Json](client, kind, dict).apply(manifest, field_manager=MANAGER)


def _stored_version_only(crd: Json) -> Json:
    """Drop the other versions, which would need a conversion webhook."""
    spec = {key: value for key, value in crd["spec"].items() if key != "conversion"}
    return crd | {"spec": spec | {"versions": [v for v in spec["versions"] if v["storage"]]}}


def _path(webhook: Json) -> str:
    return str(webhook["clientConfig"]["service"]["path"])


def _served_at(configuration: Json, port: int, certificate: bytes) -> Json:
    bundle = base64.b64encode(certificate).decode()
    webhooks = [
        hook
        | {"clientConfig": {"url": f"https://{ADDRESS}:{port}{_path(hook)}", "caBundle": bundle}}
        for hook in configuration["webhooks"]
    ]
    return configuration | {"webhooks": webhooks}
