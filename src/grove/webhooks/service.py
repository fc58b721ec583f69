"""Puts the admission server together from the configuration."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path

import structlog

from grove.api.config import OperatorConfiguration
from grove.runtime.client import Client
from grove.runtime.errors import ClientError
from grove.webhooks import WebhookError, certificates
from grove.webhooks.access import Access
from grove.webhooks.authorizer import ALWAYS_EXEMPT, Authorizer, own_user_name
from grove.webhooks.bindings import BindingAdmission
from grove.webhooks.cluster import Cluster
from grove.webhooks.configurations import AUTHORIZER, BINDINGS, DEFAULTING, VALIDATION, Hook
from grove.webhooks.dry_run import DryRun
from grove.webhooks.registration import Endpoint, registered
from grove.webhooks.server import Handler, serving
from grove.webhooks.sets import SetAdmission

log = structlog.get_logger()


def is_wanted(config: OperatorConfiguration, endpoint: Endpoint | None) -> bool:
    return endpoint is not None or config.server.webhooks.cert_provision_mode == "manual"


async def serve_admission(
    config: OperatorConfiguration, endpoint: Endpoint | None, client: Client, cluster: Cluster
) -> None:
    """Until cancelled. With no endpoint, certificates and configurations are someone else's."""
    sets, listener = SetAdmission(cluster, DryRun(client), Access(client)), config.server.webhooks
    exempt: list[str] = []
    hooks: dict[Hook, Handler] = {
        DEFAULTING: sets.default,
        VALIDATION: sets.validate,
        BINDINGS: BindingAdmission(cluster).validate,
    }
    if config.authorizer.enabled:
        try:
            user = await own_user_name(client)
        except ClientError as error:
            raise WebhookError(f"the authorizer must know the operator's user: {error}") from error
        exempt = [user, *ALWAYS_EXEMPT, *config.authorizer.exempt_service_account_user_names]
        hooks[AUTHORIZER] = Authorizer(client, exempt).authorize
    handlers = {hook.path: handler for hook, handler in hooks.items()}

    async with AsyncExitStack() as stack:
        if endpoint is None:
            address, port = listener.bind_address, listener.port
            tls = certificates.from_folder(Path(listener.server_cert_dir))
        else:
            address, port = listener.bind_address or endpoint.bind_address, endpoint.port
            tls, ca = certificates.self_signed(endpoint.host)
        await stack.enter_async_context(serving(handlers, address, port, tls))
        if endpoint is not None:
            await stack.enter_async_context(registered(client, endpoint, ca, hooks, exempt))
        log.info("Serving admission", port=port, paths=list(handlers))
        await asyncio.Future()
