"""Servers and proxies on loopback that record who calls them, and by which route."""

import asyncio
import ssl
import tempfile
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from aiohttp import web

from grove.webhooks.certs import pki

_FORBIDDEN = {"kind": "Status", "apiVersion": "v1", "code": 403, "message": "recorded"}


class Pair(NamedTuple):
    certificate: bytes
    key: bytes

    @classmethod
    def new(cls, name):
        """Self-signed, for a server or a client."""
        key = pki.new_key()
        return cls(pki.self_signed_pem(key, name), pki.key_pem(key))

    def serving(self, *clients):
        """A context that accepts the certificates of these clients, or none."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(self.certificate + self.key)
            context.load_cert_chain(file.name)
        for client in clients:
            context.load_verify_locations(cadata=client.certificate.decode())
            context.verify_mode = ssl.CERT_OPTIONAL
        return context


@asynccontextmanager
async def recording_server(calls, name, tls=None):
    """Refuses every request, and adds to `calls` whom it came from. Yields its port."""

    async def handle(request):
        call = {"server": name + request.path.partition("/api")[0]}
        if peer := request.get_extra_info("peercert"):
            call["certificate"] = peer["subjectAltName"][0][1]
        for header in map(str.lower, request.headers):
            if header.startswith(("authorization", "impersonate-", "proxy-")):
                call[header] = " | ".join(request.headers.getall(header))
        calls.append(call)
        return web.json_response(_FORBIDDEN, status=403)

    runner = web.ServerRunner(web.Server(handle), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    try:
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


@asynccontextmanager
async def recording_proxy(calls, name, tls=None):
    """Tunnels to the port that is asked for, but always on loopback. Yields its own port."""

    async def tunnel(reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError):
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()
            headers = {k.lower(): v for k, _, v in (line.partition(": ") for line in lines)}
            secrets = {k: v for k, v in headers.items() if k.endswith("authorization")}
            calls.append({"proxy": name, **secrets})
            far = await asyncio.open_connection("127.0.0.1", first.split()[1].rpartition(":")[2])
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await asyncio.gather(pipe(reader, far[1]), pipe(far[0], writer))
        writer.close()

    server = await asyncio.start_server(tunnel, "127.0.0.1", 0, ssl=tls)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()


async def pipe(reader, writer):
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
    writer.close()
