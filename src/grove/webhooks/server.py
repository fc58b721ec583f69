"""Serves admission handlers over HTTPS. Whatever a request holds, the server carries on."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial

import structlog
from aiohttp import web

from grove.runtime.errors import ClientError
from grove.runtime.listeners import ListenError, listening
from grove.webhooks import WebhookError, metrics, protocol
from grove.webhooks.protocol import Answer, Malformed, Request

log = structlog.get_logger()

Handler = Callable[[Request], Awaitable[Answer]]

MAX_BODY = 7 * 1024 * 1024
"""Two objects of the API server's largest size, and the envelope."""
_DRAIN_SECONDS = 1


@asynccontextmanager
async def serving(
    handlers: Mapping[str, Handler],
    address: str,
    port: int,
    tls: ssl.SSLContext,
    *,
    is_configured: Callable[[str], bool],
    replicated: bool = False,
) -> AsyncIterator[Callable[[], Awaitable[None]]]:
    """Yields a function that sends callers on to the other replicas.

    `handlers` are by path, without a token. A request is answered only if its whole path
    `is_configured`, which means that the API server was told to call it.
    """
    draining = False

    async def respond(path: str, http: web.Request) -> web.Response:
        if not is_configured(http.path):
            metrics.REQUESTS.labels(path, 403).inc()
            return _unanswerable(403, "Forbidden", "call the path in the webhook configuration")
        with metrics.IN_FLIGHT.labels(path).track_inprogress(), metrics.LATENCY.labels(path).time():
            response = await _respond(handlers[path], http)
        metrics.REQUESTS.labels(path, response.status).inc()
        if draining:
            response.force_close()
        return response

    async def drain() -> None:
        """Closing a connection just as the API server reuses it would fail that request. So one
        that is in use ends with an answer, and only those that stay idle are cut."""
        nonlocal draining
        draining = True
        await site.stop()
        await asyncio.sleep(_DRAIN_SECONDS)

    app = web.Application(client_max_size=MAX_BODY)
    for path in handlers:
        app.router.add_post(path, partial(respond, path))
        app.router.add_post(path + "/{token}", partial(respond, path))
        metrics.REQUESTS.labels(path, 200)
        metrics.LATENCY.labels(path)
    try:
        async with listening(app, address, port, tls, shared=replicated) as site:
            yield drain
    except ListenError as error:
        raise WebhookError(
            f"cannot serve admission on {error}; choose another port or server.webhooks.bindAddress"
        ) from error


async def _respond(handler: Handler, http: web.Request) -> web.Response:
    if http.content_type != "application/json":
        return _unanswerable(415, "UnsupportedMediaType", "send application/json")
    try:
        if (http.content_length or 0) > MAX_BODY:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY, http.content_length or 0)
        body = await http.read()
    except web.HTTPRequestEntityTooLarge:
        message = f"the body is larger than the limit of {MAX_BODY} bytes"
        return _unanswerable(413, "RequestEntityTooLarge", message)
    try:
        request = protocol.parse(body)
    except Malformed as error:
        if not error.uid:
            return _unanswerable(400, "BadRequest", str(error))
        return _response(protocol.refused(400, "BadRequest", str(error)), error.uid)
    return _response(await _answer(handler, request), request.uid)


async def _answer(handler: Handler, request: Request) -> Answer:
    about = {"kind": request.kind.kind, "object": f"{request.namespace}/{request.name[:253]}"}
    try:
        answer = await handler(request)
    except Malformed as error:
        answer = protocol.refused(400, "BadRequest", str(error))
    except ClientError as error:
        answer = protocol.refused(500, "InternalError", f"Grove cannot decide now: {error}")
    except Exception:
        log.exception("Admission crashed", **about)
        metrics.PANICS.inc()
        return protocol.refused(500, "InternalError", "Grove failed; see the operator's log")
    if answer.refusal is not None:
        log.debug("Refused", **about, reason=answer.refusal["message"][:1000])
    return answer


def _unanswerable(code: int, reason: str, message: str) -> web.Response:
    """With no UID to repeat, HTTP 200 would only hide the cause from the API server."""
    return _response(protocol.refused(code, reason, message), "", code)


def _response(answer: Answer, uid: str, status: int = 200) -> web.Response:
    return web.Response(status=status, body=answer.encode(uid), content_type="application/json")
