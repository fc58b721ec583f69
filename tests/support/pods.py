"""Runs a pod of the operator as a kubelet would, with a process in place of each container.

A folder stands for its file system, and a loopback address of its own for its network.
"""

import asyncio
import base64
import json
import os
import re
import signal
import ssl
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp

from grove.api import kinds
from grove.plan.core.writes import annotating
from grove.runtime.api import Api
from grove.runtime.objects import Key, key_of
from grove.sandbox.control_plane import private_address
from grove.sandbox.nodes import BROKEN_TAG, HOLD
from tests.support import entrypoint, release
from tests.support.manifests import ROOT
from tests.support.namespace import CONFIG_MAP
from tests.support.operator import new_token
from tests.support.waiting import eventually

ENTRYPOINT = json.loads(re.search(r"^ENTRYPOINT (.*)", (ROOT / "Dockerfile").read_text(), re.M)[1])
_FINALIZER = "test.grove.io/running"
_TICK = 0.05


class OperatorPod:
    def __init__(self, sandbox, pod):
        self.name, self.labels = pod.metadata.name, pod.metadata.labels
        self.address = private_address()
        self.root = sandbox.folder / self.name
        self.process = None
        self.ready = False
        self.restarts = 0
        self.may_restart = asyncio.Event()
        """A container that has ended stays down until this is set."""
        self.deleted = asyncio.Event()
        self._sandbox, self._pod = sandbox, pod
        (self._container,) = pod.spec["containers"]

    def port(self, name):
        return next(p["containerPort"] for p in self._container["ports"] if p["name"] == name)

    def signal(self, number):
        self.ready = False
        self.process.popen.send_signal(number)

    @property
    def exit_code(self):
        return self.process.popen.poll()

    def log(self):
        *lines, _unfinished = self.process.log.read_text().split("\n")
        return [json.loads(line) for line in lines if line.startswith("{")]

    def said(self, message):
        return any(message in entry["msg"] for entry in self.log())

    async def certificate(self):
        address = self.address, self.port("webhooks")
        return (await asyncio.to_thread(ssl.get_server_certificate, address)).encode()

    def write(self, path, content):
        """As a kubelet does it: a reader never sees half a file."""
        file = self._on_host(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.with_suffix(".new").write_bytes(content)
        file.with_suffix(".new").replace(file)

    async def mount_volumes(self):
        volumes = {volume["name"]: volume for volume in self._pod.spec["volumes"]}
        for mount in self._container["volumeMounts"]:
            volume = volumes[mount["name"]]
            for source in volume.get("projected", {}).get("sources", [volume]):
                for name, content in (await self._files(source)).items():
                    self.write(f"{mount['mountPath']}/{name}", content)

    async def live(self):
        # The simulated kubelet would remove it at once, and its token with it.
        await self._patch({"metadata": {"finalizers": [_FINALIZER]}})
        running = asyncio.create_task(self._run())
        try:
            await self.deleted.wait()
            running.cancel()
            self.ready = False
            if self.process and self.exit_code is None:
                await asyncio.sleep(self._container["lifecycle"]["preStop"]["sleep"]["seconds"])
                self.signal(signal.SIGTERM)
                await self._ended()
            await self._patch({"metadata": {"finalizers": None}})
        finally:
            running.cancel()
            if self.process:
                self.process.kill()

    async def _run(self):
        if self._container["image"].endswith(BROKEN_TAG):
            return
        await eventually(self.mount_volumes)
        for container in self._pod.spec.get("initContainers", ()):
            await self._start(container)
            await self._ended()
            assert self.exit_code == 0, self.process.log.read_text()
        while True:
            await self._start(self._container, f"--bind-address={self.address}")
            while self.exit_code is None and not await self._passes("readinessProbe"):
                await asyncio.sleep(_TICK)
            if self.exit_code is None:
                assert all([await self._passes(p) for p in ("startupProbe", "livenessProbe")])
                self.ready = True
                await self._patch(annotating({HOLD: None}))
            await self._ended()
            self.ready = False
            await self.may_restart.wait()
            self.may_restart.clear()
            self.restarts += 1

    async def _start(self, container, *flags):
        program, *arguments = *container.get("command", ENTRYPOINT), *container.get("args", ())
        assert program == "grove"
        arguments = [re.sub("=(/.*)", lambda m: f"={self._on_host(m[1])}", a) for a in arguments]
        server = urlsplit(await self._sandbox.client.server())
        environment = {
            "POD_ROOT": str(self.root),
            "KUBERNETES_SERVICE_HOST": server.hostname,
            "KUBERNETES_SERVICE_PORT": str(server.port),
            **{name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
            **{each["name"]: each["value"] for each in container.get("env", ())},
        }
        if container["image"].endswith(f":{release.TAG}"):
            environment["PYTHONPATH"] = str(release.path("src"))
        command = [sys.executable, "-P", entrypoint.__file__, *arguments, *flags]
        name = f"{self.name}.{container['name']}.{self.restarts}"
        self.process = self._sandbox.processes.start(name, command, environment)

    async def _ended(self):
        while self.exit_code is None:
            await asyncio.sleep(_TICK)

    async def _passes(self, probe):
        target = self._container[probe]["httpGet"]
        url = f"http://{self.address}:{self.port(target['port'])}{target['path']}"
        with suppress(aiohttp.ClientError):
            async with aiohttp.request("GET", url) as response:
                return response.status == 200
        return False

    async def _files(self, source):
        metadata = self._pod.metadata
        if token := source.get("serviceAccountToken"):
            pod = {"apiVersion": "v1", "kind": "Pod", "name": metadata.name, "uid": metadata.uid}
            spec = {"expirationSeconds": token["expirationSeconds"], "boundObjectRef": pod}
            return {token["path"]: (await new_token(self._sandbox, **spec)).encode()}
        if fields := source.get("downwardAPI"):
            known = {f"metadata.annotations['{k}']": v for k, v in metadata.annotations.items()}
            known["metadata.namespace"] = metadata.namespace
            return {i["path"]: known[i["fieldRef"]["fieldPath"]].encode() for i in fields["items"]}
        if config_map := source.get("configMap"):
            data = await self._data(CONFIG_MAP, config_map["name"])
            paths = {item["key"]: item["path"] for item in config_map.get("items", ())}
            return {paths.get(key, key): data[key].encode() for key in paths or data}
        if secret := source.get("secret"):
            data = await self._data(kinds.SECRET, secret["secretName"])
            return {key: base64.b64decode(value) for key, value in data.items()}
        return {}

    async def _data(self, kind, name):
        key = Key(self._pod.metadata.namespace, name)
        return (await Api(self._sandbox.client, kind, dict).get(key))["data"]

    async def _patch(self, patch):
        await Api(self._sandbox.client, kinds.POD, dict).patch(key_of(self._pod), patch)

    def _on_host(self, path):
        """A path that the configuration names cannot be moved, so a test gives a real one."""
        path = Path(path)
        real = path.is_relative_to(self._sandbox.folder)
        return path if real else self.root / path.relative_to("/")
