"""Puts the admission server together from the configuration."""

import asyncio
import secrets
import ssl
from contextlib import AsyncExitStack
from pathlib import Path

import structlog

from grove.api.config import OperatorConfiguration
from grove.runtime.client import Client
from grove.runtime.errors import ClientError
from grove.runtime.manager import Manager
from grove.runtime.objects import Key
from grove.webhooks import WebhookError, certificates
from grove.webhooks.access import Access
from grove.webhooks.authorizer import ALWAYS_EXEMPT, Authorizer, own_user_name
from grove.webhooks.bindings import BindingAdmission
from grove.webhooks.cluster import Cluster
from grove.webhooks.configurations import AUTHORIZER, BINDINGS, DEFAULTING, VALIDATION, Hook
from grove.webhooks.dry_run import DryRun
from grove.webhooks.registration import Endpoint, registered
from grove.webhooks.rotation import Rotation
from grove.webhooks.server import Handler, serving
from grove.webhooks.sets import SetAdmission
from grove.webhooks.tokens import new_token

log = structlog.get_logger()


class Admission:
    """It is reached at `endpoint`, which it registers, or else through someone else's Service."""

    def __init__(
        self,
        config: OperatorConfiguration,
        endpoint: Endpoint | None,
        namespace: str,
        client: Client,
        cluster: Cluster,
    ) -> None:
        self._config = config
        self._listener = listener = config.server.webhooks
        self._endpoint = endpoint
        self._client = client
        self._cluster = cluster
        self._rotation = None
        manual = listener.cert_provision_mode == "manual"
        if endpoint is None and not manual and namespace:
            keys = Key(namespace, listener.secret_name), Key(namespace, listener.service_name)
            self._rotation = Rotation(client, *keys, config.network.cluster_domain)
        self.is_wanted = endpoint is not None or manual or self._rotation is not None
        self._serving = False
        self._token = new_token()  # For the configurations that it registers itself.

    @property
    def why_unready(self) -> str | None:
        if self._rotation is not None and not self._rotation.ready.is_set():
            return "there is no certificate yet"
        return "admission is not served yet" if self.is_wanted and not self._serving else None

    def join(self, manager: Manager, stop: asyncio.Event) -> None:
        async def serve() -> None:
            # Verdicts rest on the caches. A standby that registered itself would judge sets by a
            # configuration that is not in effect, and replace the leader's registration.
            await (manager.synced if self._endpoint is None else manager.started).wait()
            await self._serve(stop)

        if self.is_wanted:
            manager.services["the admission server"] = serve
        if self._rotation is not None:
            manager.services["the certificates controller"] = self._rotation.controller.run
            for name, informer in self._rotation.informers.items():
                manager.services[f"the watch of {name}"] = informer.run

    async def _serve(self, stop: asyncio.Event) -> None:
        endpoint, listener = self._endpoint, self._listener
        hooks, exempt = await self._hooks()
        handlers = {hook.path: handler for hook, handler in hooks.items()}
        async with AsyncExitStack() as stack:
            if endpoint is None:
                address, port, tls = listener.bind_address, listener.port, await self._tls()
            else:
                address, port = listener.bind_address or endpoint.bind_address, endpoint.port
                tls, ca = certificates.self_signed(endpoint.host)
            server = serving(
                handlers,
                address,
                port,
                tls,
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
        """In manual mode the configurations are out of the operator's reach, and have no token."""
        if self._endpoint is not None:
            return secrets.compare_digest(path.rpartition("/")[2].encode(), self._token.encode())
        return self._rotation is None or self._rotation.is_configured(path)

    async def _tls(self) -> ssl.SSLContext:
        if self._rotation is None:
            return certificates.from_folder(Path(self._listener.server_cert_dir))
        await self._rotation.ready.wait()
        return certificates.following(self._rotation.current, "auto")

    async def _hooks(self) -> tuple[dict[Hook, Handler], list[str]]:
        """With the users whom the authorizer lets through."""
        client, authorizer = self._client, self._config.authorizer
        sets = SetAdmission(self._cluster, DryRun(client), Access(client))
        hooks: dict[Hook, Handler] = {
            DEFAULTING: sets.default,
            VALIDATION: sets.validate,
            BINDINGS: BindingAdmission(self._cluster).validate,
        }
        if not authorizer.enabled:
            return hooks, []
        try:
            user = await own_user_name(client)
        except ClientError as error:
            raise WebhookError(f"the authorizer must know the operator's user: {error}") from error
        exempt = [user, *ALWAYS_EXEMPT, *authorizer.exempt_service_account_user_names]
        return hooks | {AUTHORIZER: Authorizer(client, exempt).authorize}, exempt
