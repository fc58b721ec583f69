"""Serves admission handlers over HTTPS. Whatever a request holds, the server carries on."""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial

import structlog
from aiohttp import web

from grove.runtime.errors import ClientError
from grove.webhooks import WebhookError, protocol
from grove.webhooks.protocol import Answer, Malformed, Request

log = structlog.get_logger()

Handler = Callable[[Request], Awaitable[Answer]]

MAX_BODY = 7 * 1024 * 1024
"""Two objects of the API server's largest size, and the envelope."""
_SHUTDOWN_SECONDS = 2


@asynccontextmanager
async def serving(
    handlers: Mapping[str, Handler], address: str, port: int, tls: ssl.SSLContext
) -> AsyncIterator[None]:
    """`handlers` are by path. An empty address means all interfaces."""
    app = web.Application(client_max_size=MAX_BODY)
    for path, handler in handlers.items():
        app.router.add_post(path, partial(_respond, handler))
    runner = web.AppRunner(
        app,
        access_log=None,
        auto_decompress=False,
        handler_cancellation=True,
        shutdown_timeout=_SHUTDOWN_SECONDS,
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address or None, port, ssl_context=tls).start()
        except OSError as error:
            raise WebhookError(
                f"cannot serve admission on {address or '*'}:{port}: {error.strerror}; "
                "choose another port or server.webhooks.bindAddress"
            ) from error
        yield
    finally:
        await runner.cleanup()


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
        return protocol.refused(500, "InternalError", "Grove failed; see the operator's log")
    if answer.refusal is not None:
        log.debug("Refused", **about, reason=answer.refusal["message"][:1000])
    return answer


def _unanswerable(code: int, reason: str, message: str) -> web.Response:
    """With no UID to repeat, HTTP 200 would only hide the cause from the API server."""
    return _response(protocol.refused(code, reason, message), "", code)


def _response(answer: Answer, uid: str, status: int = 200) -> web.Response:
    return web.Response(status=status, body=answer.encode(uid), content_type="application/json")
