"""HTTP servers: the plumbing that all share, and those for probes and metrics."""

import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

_SHUTDOWN_SECONDS = 2


class ListenError(Exception):
    """A server cannot listen. The message is the address and the cause."""


@asynccontextmanager
async def listening(
    app: web.Application,
    address: str,
    port: int,
    tls: ssl.SSLContext | None = None,
    *,
    shared: bool = False,
) -> AsyncIterator[web.TCPSite]:
    """Serve `app`, on all interfaces if there is no address. `shared` sets SO_REUSEPORT."""
    runner = web.AppRunner(
        app,
        access_log=None,
        auto_decompress=False,
        handler_cancellation=True,
        shutdown_timeout=_SHUTDOWN_SECONDS,
    )
    await runner.setup()
    try:
        site = web.TCPSite(runner, address or None, port, ssl_context=tls, reuse_port=shared)
        try:
            await site.start()
        except OSError as error:
            raise ListenError(f"{address or '*'}:{port}: {error.strerror}") from error
        yield site
    finally:
        await runner.cleanup()


def probes(why_unready: Callable[[], str | None]) -> web.Application:
    """Build the probes. They ignore the API server, whose outage no restart would end."""

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def readyz(_: web.Request) -> web.Response:
        cause = why_unready()
        return web.Response(status=503 if cause else 200, text=cause or "ok")

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz)])
    return app


def metrics_app() -> web.Application:
    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        return web.Response(body=generate_latest(), headers=headers)

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics)])
    return app
