"""Runs a program in a network namespace of its own, from which it reaches only the API server.

This file is also the script that starts inside the namespace. It listens there on the API server's
address, hands the socket to the test's process, which relays the connections, and becomes the
program.
"""

import asyncio
import fcntl
import os
import socket
import struct
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import yaml

_UNSHARE = ("unshare", "--map-root-user", "--net")
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def is_permitted():
    try:
        return subprocess.run([*_UNSHARE, "true"], capture_output=True, check=False).returncode == 0
    except FileNotFoundError:
        return False


@asynccontextmanager
async def isolated(sandbox, name, command):
    """Yields the running program, whose `KUBECONFIG` is the administrator's."""
    url = urlsplit(
        yaml.safe_load(sandbox.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
    )
    path = sandbox.folder / f"{name}.sock"

    async def relay(reader, writer):
        answers, requests = await asyncio.open_connection(url.hostname, url.port)
        await asyncio.gather(_copy(reader, requests), _copy(answers, writer))

    with socket.create_server(str(path), family=socket.AF_UNIX) as handover:
        handover.settimeout(60)
        script = [sys.executable, "-P", __file__, path, url.hostname, str(url.port)]
        environment = os.environ | {"KUBECONFIG": str(sandbox.kubeconfig)}
        process = sandbox.processes.start(name, [*_UNSHARE, *script, *command], environment)
        connection, _ = await asyncio.to_thread(handover.accept)
    path.unlink()
    with connection:
        _, (listener,), *_ = socket.recv_fds(connection, 1, 1)
    async with await asyncio.start_server(relay, sock=socket.socket(fileno=listener)):
        try:
            yield process
        finally:
            process.kill()


async def _copy(reader, writer):
    with suppress(ConnectionError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()
    writer.close()


def _enter(path, host, port, *command):
    with socket.socket() as listener, socket.socket(socket.AF_UNIX) as handover:
        fcntl.ioctl(listener, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        listener.bind((host, int(port)))
        listener.listen()
        handover.connect(path)
        socket.send_fds(handover, [b"."], [listener.fileno()])
    os.execv(command[0], command)


if __name__ == "__main__":
    _enter(*sys.argv[1:])
