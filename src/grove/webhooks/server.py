"""Serves the admission handlers over HTTPS. No request, however malformed, stops the server."""

import asyncio
import secrets
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

import structlog
from aiohttp import web

from grove.api.config import OperatorConfiguration
from grove.runtime.client import Client
from grove.runtime.errors import ClientError
from grove.runtime.listeners import ListenError, listening
from grove.runtime.manager import Manager
from grove.runtime.objects import Key
from grove.webhooks import WebhookError, configurations, protocol
from grove.webhooks.admission import Budgets, ClusterState
from grove.webhooks.admission.authorizer import ALWAYS_EXEMPT, Authorizer, own_user_name
from grove.webhooks.admission.edits import BindingAdmission, SetAdmission
from grove.webhooks.admission.evictions import EvictionAdmission
from grove.webhooks.certs import tls
from grove.webhooks.certs.rotation import CertificateRotator
from grove.webhooks.configurations import (
    AUTHORIZER,
    BINDINGS,
    DEFAULTING,
    EVICTIONS,
    VALIDATION,
    Hook,
)
from grove.webhooks.metrics import IN_FLIGHT, LATENCY, PANICS, REQUESTS
from grove.webhooks.protected_pods import keep_failing_closed
from grove.webhooks.protocol import AdmissionRequest, AdmissionResponse, MalformedRequest
from grove.webhooks.registration import Endpoint, registered

log = structlog.get_logger()

Handler = Callable[[AdmissionRequest], Awaitable[AdmissionResponse]]

MAX_BODY = 7 * 1024 * 1024
"""Room for two objects of the API server's largest size, and the envelope."""
_DRAIN_SECONDS = 1


@asynccontextmanager
async def serving(
    handlers: Mapping[str, Handler],
    address: str,
    port: int,
    context: ssl.SSLContext,
    *,
    is_configured: Callable[[str], bool],
    replicated: bool = False,
) -> AsyncIterator[Callable[[], Awaitable[None]]]:
    """Serves `handlers`, given by path without a token, and yields a function that drains.

    A request is answered only if its whole path `is_configured`, which means that the API server
    was told to call it.
    """
    draining = False

    async def respond(path: str, http: web.Request) -> web.Response:
        if not is_configured(http.path):
            REQUESTS.labels(path, 403).inc()
            return _http_error(403, "Forbidden", "call the path in the webhook configuration")
        with IN_FLIGHT.labels(path).track_inprogress(), LATENCY.labels(path).time():
            response = await _handle_http(handlers[path], http)
        REQUESTS.labels(path, response.status).inc()
        if draining:
            response.force_close()
        return response

    async def drain() -> None:
        """Stops listening, and closes each connection after its next response or when idle.

        Closing a connection just as the API server reuses it would fail that request.
        """
        nonlocal draining
        draining = True
        await site.stop()
        await asyncio.sleep(_DRAIN_SECONDS)

    app = web.Application(client_max_size=MAX_BODY)
    for path in handlers:
        app.router.add_post(path, partial(respond, path))
        app.router.add_post(path + "/{token}", partial(respond, path))
        REQUESTS.labels(path, 200)
        LATENCY.labels(path)
    try:
        async with listening(app, address, port, context, shared=replicated) as site:
            yield drain
    except ListenError as error:
        raise WebhookError(
            f"cannot serve admission on {error}; choose another port or server.webhooks.bindAddress"
        ) from error


async def _handle_http(handler: Handler, http: web.Request) -> web.Response:
    if http.content_type != "application/json":
        return _http_error(415, "UnsupportedMediaType", "send application/json")
    try:
        if (http.content_length or 0) > MAX_BODY:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY, http.content_length or 0)
        body = await http.read()
    except web.HTTPRequestEntityTooLarge:
        message = f"the body is larger than the limit of {MAX_BODY} bytes"
        return _http_error(413, "RequestEntityTooLarge", message)
    try:
        request = protocol.parse(body)
    except MalformedRequest as error:
        if not error.uid:
            return _http_error(400, "BadRequest", str(error))
        return _http_response(protocol.refused(400, "BadRequest", str(error)), error.uid)
    return _http_response(await _call_handler(handler, request), request.uid)


async def _call_handler(handler: Handler, request: AdmissionRequest) -> AdmissionResponse:
    log_fields = {"kind": request.kind.kind, "object": f"{request.namespace}/{request.name[:253]}"}
    try:
        response = await handler(request)
    except MalformedRequest as error:
        response = protocol.refused(400, "BadRequest", str(error))
    except ClientError as error:
        response = protocol.refused(500, "InternalError", f"Grove cannot decide now: {error}")
    except Exception:
        log.exception("Admission crashed", **log_fields)
        PANICS.inc()
        return protocol.refused(500, "InternalError", "Grove failed; see the operator's log")
    if response.refusal is not None:
        log.debug("Refused", **log_fields, reason=response.refusal["message"][:1000])
    return response


def _http_error(code: int, reason: str, message: str) -> web.Response:
    """Returns an HTTP error for a request with no UID, where HTTP 200 would hide the cause."""
    return _http_response(protocol.refused(code, reason, message), "", code)


def _http_response(response: AdmissionResponse, uid: str, status: int = 200) -> web.Response:
    return web.Response(status=status, body=response.encode(uid), content_type="application/json")


class WebhookServer:
    """Sets up the handlers, certificates and listener from the operator's configuration.

    The server is reached at `endpoint`, which it registers itself, or else through a Service.
    """

    def __init__(
        self,
        config: OperatorConfiguration,
        endpoint: Endpoint | None,
        namespace: str,
        client: Client,
        cluster: ClusterState,
        budgets: Budgets,
    ) -> None:
        self._config = config
        self._listener = listener = config.server.webhooks
        self._endpoint = endpoint
        self._client = client
        self._cluster = cluster
        self._budgets = budgets
        self._is_installed = endpoint is None and bool(namespace)
        self._rotation = None
        manual = listener.cert_provision_mode == "manual"
        if self._is_installed and not manual:
            keys = Key(namespace, listener.secret_name), Key(namespace, listener.service_name)
            self._rotation = CertificateRotator(client, *keys, config.network.cluster_domain)
        self.is_wanted = endpoint is not None or manual or self._rotation is not None
        self._serving = False
        self._token = configurations.new_token()  # For the webhooks that it registers itself.

    @property
    def why_unready(self) -> str | None:
        if self._rotation is not None and not self._rotation.ready.is_set():
            return "there is no certificate yet"
        return "admission is not served yet" if self.is_wanted and not self._serving else None

    def join(self, manager: Manager, stop: asyncio.Event) -> None:
        async def serve() -> None:
            # Admission reads the caches. A standby that registered itself would validate sets by
            # a configuration that is not in effect, and replace the leader's registration.
            await (manager.synced if self._endpoint is None else manager.started).wait()
            await self._serve(stop)

        async def prepare() -> None:
            await manager.synced.wait()
            await self._budgets.keep_prepared()

        async def protect() -> None:
            await manager.started.wait()
            await keep_failing_closed(self._client, self._cluster.view, self._budgets.protects)

        if self._is_installed:
            manager.runnables["the protected-pods controller"] = protect
        if self.is_wanted:
            manager.runnables["the admission server"] = serve
            manager.runnables["the preparation for evictions"] = prepare
        if self._rotation is not None:
            manager.runnables["the certificates controller"] = self._rotation.controller.run
            for name, informer in self._rotation.informers.items():
                manager.runnables[f"the watch of {name}"] = informer.run

    async def _serve(self, stop: asyncio.Event) -> None:
        endpoint, listener = self._endpoint, self._listener
        hooks, exempt = await self._hooks()
        handlers = {hook.path: handler for hook, handler in hooks.items()}
        async with AsyncExitStack() as stack:
            if endpoint is None:
                address, port, context = listener.bind_address, listener.port, await self._tls()
            else:
                address, port = listener.bind_address or endpoint.bind_address, endpoint.port
                context, ca = tls.self_signed(endpoint.host)
            server = serving(
                handlers,
                address,
                port,
                context,
                is_configured=self._is_configured,
                replicated=endpoint is None,
            )
            drain = await stack.enter_async_context(server)
            if endpoint is not None:
                await stack.enter_async_context(
                    registered(self._client, endpoint, self._token, ca, hooks, exempt)
                )
            log.info("Serving admission", port=port, paths=list(handlers))
            self._serving = True
            try:
                await asyncio.Future()
            finally:
                if stop.is_set() and endpoint is None:
                    await drain()

    def _is_configured(self, path: str) -> bool:
        """Checks the path's token. Manual mode has none, as the paths are the user's to write."""
        if self._endpoint is not None:
            return secrets.compare_digest(path.rpartition("/")[2].encode(), self._token.encode())
        return self._rotation is None or self._rotation.is_configured(path)

    async def _tls(self) -> ssl.SSLContext:
        if self._rotation is None:
            return tls.from_folder(Path(self._listener.server_cert_dir))
        await self._rotation.ready.wait()
        return tls.reloading_context(self._rotation.current, "auto")

    async def _hooks(self) -> tuple[dict[Hook, Handler], list[str]]:
        """Returns the handlers, and the users whom the authorizer exempts."""
        client, authorizer = self._client, self._config.authorizer
        sets = SetAdmission(self._cluster, client)
        hooks: dict[Hook, Handler] = {
            DEFAULTING: sets.default,
            VALIDATION: sets.validate,
            BINDINGS: BindingAdmission(self._cluster).validate,
            EVICTIONS: EvictionAdmission(self._cluster.view, self._budgets).validate,
        }
        if not authorizer.enabled:
            return hooks, []
        try:
            user = await own_user_name(client)
        except ClientError as error:
            raise WebhookError(f"the authorizer must know the operator's user: {error}") from error
        exempt = [user, *ALWAYS_EXEMPT, *authorizer.exempt_service_account_user_names]
        return hooks | {AUTHORIZER: Authorizer(client, exempt).authorize}, exempt
