"""A proxy in front of the real API server that can lose, delay and refuse requests."""

import asyncio
import base64
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import aiohttp
import yaml
from aiohttp import web

from grove.runtime.codec import LineFramer
from grove.runtime.credentials import Credentials
from grove.sandbox.control_plane import OPERATOR
from tests.support.endpoints import Pair

_PAIR = Pair.new("127.0.0.1")
_ANY = "unused"
"""The proxy replaces this token with one that may do everything."""


@dataclass
class Fault:
    """Strikes the next `times` requests whose method is `method` and whose URL has `url`.

    The method of a watch is WATCH.
    """

    method: str
    url: str
    status: int | None = None
    """Answer with this instead. If None, drop the connection."""
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    commit: bool = False
    """Let the server carry the request out first."""
    times: int = 1


class Verbatim:
    """Changes nothing on the way to the server and back."""

    def url(self, url):
        return url

    def request(self, url, body):
        return body

    def response(self, body):
        return body


class Proxy:
    def __init__(self, session, access, kubeconfig):
        self.kubeconfig = kubeconfig
        self.faults = []
        self.requests = []
        self.translator = Verbatim()
        self.write_latency = 0
        self.watches_flow = asyncio.Event()
        self.watches_flow.set()
        self._session = session
        self._access = access
        self._token = dict(access.headers)["Authorization"]
        self._watches = set()

    def cut_watches(self):
        for transport in self._watches:
            transport.abort()

    def count(self, method, url=""):
        return sum(seen == method and url in target for seen, target in self.requests)

    async def handle(self, request):
        method = "WATCH" if request.query.get("watch") else request.method
        self.requests.append((method, request.path_qs))
        if self.write_latency and request.method != "GET":
            await asyncio.sleep(self.write_latency)
        fault = self._fault_for(method, request.path_qs)
        if fault is None:
            return await self.relay(request)
        if fault.commit:
            await self.commit(request)
        if fault.status is None:
            return self.drop(request)
        return web.Response(status=fault.status, headers=fault.headers, body=fault.body)

    async def commit(self, request):
        """Have the server carry it out, and tell nobody."""
        async with await self._forward(request) as upstream:
            await upstream.read()

    def drop(self, request):
        if request.transport:
            request.transport.abort()
        return web.Response(status=500)

    def _fault_for(self, method, url):
        for fault in self.faults:
            if fault.times and fault.method == method and fault.url in url:
                fault.times -= 1
                return fault
        return None

    async def _forward(self, request):
        token = request.headers.get("Authorization", f"Bearer {_ANY}")  # None comes without TLS.
        headers = {
            "Authorization": self._token if token == f"Bearer {_ANY}" else token,
            "Content-Type": request.headers.get("Content-Type", "application/json"),
        }
        url = self._access.server + self.translator.url(request.path_qs)
        body = self.translator.request(request.path_qs, await request.read())
        return await self._session.request(
            request.method, url, data=body, headers=headers, ssl=self._access.tls
        )

    async def relay(self, request):
        transport = request.transport
        async with await self._forward(request) as upstream:
            if not request.query.get("watch"):
                body = self.translator.response(await upstream.read())
                return web.Response(status=upstream.status, body=body)
            response = web.StreamResponse(status=upstream.status)
            self._watches.add(transport)
            try:
                with suppress(ConnectionError):
                    await response.prepare(request)
                    framer = LineFramer()
                    async for chunk in upstream.content.iter_any():
                        await self._before_events(request)
                        for line in framer.feed(chunk):
                            await response.write(self.translator.response(line) + b"\n")
            finally:
                self._watches.discard(transport)
            return response

    async def _before_events(self, request):
        await self.watches_flow.wait()


def kubeconfig_for(path, server, user=None, **cluster):
    config = {
        "clusters": [{"name": "test", "cluster": {"server": server, **cluster}}],
        "users": [{"name": "test", "user": user or {"token": _ANY}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    path.write_text(yaml.safe_dump(config))
    return path


@asynccontextmanager
async def open_proxy(sandbox, folder, kind=Proxy):
    access = await Credentials(sandbox.control_plane.kubeconfig(OPERATOR)).get()
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as session:
        proxy = kind(session, access, folder / "proxy.kubeconfig")
        app = web.Application(client_max_size=4 << 20)
        app.router.add_route("*", "/{path:.*}", proxy.handle)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=_PAIR.serving()).start()
        trusting = {"certificate-authority-data": base64.b64encode(_PAIR.certificate).decode()}
        kubeconfig_for(proxy.kubeconfig, f"https://127.0.0.1:{runner.addresses[0][1]}", **trusting)
        try:
            yield proxy
        finally:
            await runner.cleanup()
