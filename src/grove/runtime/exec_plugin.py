"""Runs a kubeconfig's exec plugin as kubectl does."""

import asyncio
import base64
import errno
import json
import os
import shutil
from contextlib import closing, suppress
from functools import partial
from subprocess import DEVNULL
from typing import Any, BinaryIO, Literal, Self

from pydantic import AwareDatetime, model_validator

from grove.runtime.kubeconfig import Cluster, Exec, Fields

_GRACE_SECONDS = 0.5
_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"


class Status(Fields):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: AwareDatetime | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.client_certificate_data) != bool(self.client_key_data):
            raise ValueError("it has only one of clientCertificateData and clientKeyData")
        if not (self.token or self.client_key_data):
            raise ValueError("it has neither a token nor a certificate")
        return self

    def certificate_and_key(self) -> bytes:
        return f"{self.client_certificate_data}\n{self.client_key_data}".strip().encode()


class _ExecCredential(Fields):
    api_version: str
    kind: Literal["ExecCredential"] = "ExecCredential"
    status: Status


async def run(plugin: Exec, cluster: Cluster, *, may_prompt: bool) -> Status:
    """Run the plugin and return its credentials, or raise `ValueError`.

    With `may_prompt`, the plugin gets our standard error, and our input if that is a terminal.
    """
    interactive = may_prompt and plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise ValueError("exec.interactiveMode is Always, but standard input is not a terminal")
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster)
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    variables = {variable.name: variable.value for variable in plugin.env}
    variables["KUBERNETES_EXEC_INFO"] = json.dumps(request, default=str)
    reading, writing = os.pipe()  # uvloop would give it a socket, which /dev/stdout cannot open.
    with os.fdopen(reading, "rb") as pipe:
        try:
            process = await asyncio.create_subprocess_exec(
                _located(plugin.command),
                *plugin.args,
                env=os.environ | variables,
                stdin=None if interactive else DEVNULL,
                stdout=writing,
                stderr=None if may_prompt else DEVNULL,
                start_new_session=not may_prompt,  # So that it cannot open /dev/tty either.
            )
        except OSError as error:
            cause = f"cannot run exec.command {plugin.command}: {error.strerror}"
            raise ValueError("; ".join(filter(None, (cause, plugin.install_hint)))) from error
        finally:
            os.close(writing)
        output = await _output_of(process, pipe)
    if process.returncode != 0:
        raise ValueError(f"exec.command {plugin.command} exited with {process.returncode}")
    return _status(plugin, output)


def _located(command: str) -> str:
    """Find the command in our own PATH, whatever `exec.env` gives the plugin."""
    if found := command if os.sep in command else shutil.which(command):
        return found
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))


async def _output_of(process: asyncio.subprocess.Process, pipe: BinaryIO) -> bytes:
    """Read the plugin's output. On cancellation, give it a moment to restore the terminal."""
    reader = asyncio.StreamReader()
    protocol = partial(asyncio.StreamReaderProtocol, reader)
    try:
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(protocol, pipe)
        with closing(transport):
            output = await reader.read()
        await process.wait()
        return output
    finally:
        with suppress(ProcessLookupError):
            for end in (process.terminate, process.kill):
                with suppress(TimeoutError):
                    await asyncio.wait_for(process.wait(), _GRACE_SECONDS)
                    break
                end()


def _cluster_info(cluster: Cluster) -> dict[str, Any]:
    configs = (entry.extension for entry in cluster.extensions if entry.name == _CLUSTER_EXTENSION)
    given = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(cluster.authority()).decode(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    return {key: value for key, value in given.items() if value} | {"config": next(configs, None)}


def _status(plugin: Exec, output: bytes) -> Status:
    what = f"the output of exec.command {plugin.command}"
    try:
        credential = _ExecCredential.read(json.loads(output), what)
    except (json.JSONDecodeError, UnicodeDecodeError):
        raise ValueError(f"{what} is not JSON") from None
    if credential.api_version != plugin.api_version:
        raise ValueError(f"{what} is not of exec.apiVersion {plugin.api_version}")
    return credential.status
