"""Runs a program in a network namespace of its own, so that its fixed ports are open to no one.

Only two kinds of connection are relayed: the program's to the API server, and the API server's to
the program's webhooks. Each has the same address inside the namespace as outside.

This file is also the script that starts inside the namespace. A socket stays in the namespace in
which it was made, so each side accepts connections on a socket that the other side has made.
"""

import asyncio
import fcntl
import os
import socket
import struct
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar

_UNSHARE = ("unshare", "--map-root-user", "--net", "--mount")
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_START_TIMEOUT = 60

Address = tuple[str, int]
Started = TypeVar("Started")


def why_not_permitted() -> str | None:
    try:
        result = subprocess.run([*_UNSHARE, "true"], capture_output=True, text=True, check=False)
    except FileNotFoundError:
        return "there is no program unshare"
    return (result.stderr.strip() or "unshare failed") if result.returncode else None


@asynccontextmanager
async def isolated(
    start: Callable[..., Started],
    command: Sequence[str | Path],
    *,
    api_server: Address,
    etc: Path,
    webhooks: socket.socket | None = None,
) -> AsyncIterator[Started]:
    """Yield what `start` returns, which is called with a command and its `pass_fds`.

    The program sees the folder `etc` as /etc. Connections to the listener `webhooks` reach it.
    """
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            descriptors = [each.fileno() for each in (theirs, webhooks) if each]
            settings = [",".join(map(str, descriptors)), *map(str, api_server), etc]
            script = [sys.executable, "-I", __file__, *settings]
            started = start([*_UNSHARE, *script, *command], pass_fds=descriptors)
        ours.settimeout(_START_TIMEOUT)
        _, received, *_ = await asyncio.to_thread(socket.recv_fds, ours, 1, 1)
        if not received:  # The script has ended, and its caller reports why.
            yield started
            return
        async with _relaying(socket.socket(fileno=received[0])):
            yield started


@asynccontextmanager
async def _relaying(listener: socket.socket) -> AsyncIterator[None]:
    """Relay the listener's connections to the same address in this process's namespace."""
    address = listener.getsockname()
    relays: set[asyncio.Task[None]] = set()

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError):
                answers, requests = await asyncio.open_connection(*address)
                await asyncio.gather(_copy(reader, requests), _copy(answers, writer))
        finally:
            writer.close()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        relays.add(task := asyncio.create_task(relay(reader, writer)))
        task.add_done_callback(relays.discard)

    server = await asyncio.start_server(accept, sock=listener)
    try:
        yield
    finally:
        server.close()
        for task in relays:
            task.cancel()
        await asyncio.gather(*relays, return_exceptions=True)


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        with suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
                await writer.drain()
    finally:
        writer.close()


async def _relay_until_closed(listener: socket.socket, owner: socket.socket) -> None:
    owner.setblocking(False)
    async with _relaying(listener):
        await asyncio.get_running_loop().sock_recv(owner, 1)


def _enter(descriptors: str, host: str, port: str, etc: str, *command: str) -> None:
    owner, *webhooks = (socket.socket(fileno=int(each)) for each in descriptors.split(","))
    subprocess.run(["mount", "--no-mtab", "--bind", etc, "/etc"], check=True)
    with socket.socket() as listener:
        fcntl.ioctl(listener, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        listener.bind((host, int(port)))
        listener.listen()
        socket.send_fds(owner, [b"."], [listener.fileno()])
    if webhooks and os.fork() == 0:
        asyncio.run(_relay_until_closed(webhooks[0], owner))
        return
    for each in (owner, *webhooks):
        each.close()
    os.execv(command[0], command)


if __name__ == "__main__":
    _enter(*sys.argv[1:])
