"""Registers the webhooks of an operator that runs outside the cluster, for as long as it runs."""

import asyncio
import base64
import ipaddress
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

import structlog

from grove.api import kinds
from grove.api.base import Manifest
from grove.api.config import DEFAULT_SCHEDULER
from grove.runtime import errors
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.objects import Json, Key
from grove.webhooks import WebhookError
from grove.webhooks.configurations import HOOKS, VALIDATION, Hook, configuration

log = structlog.get_logger()

EXTERNAL_PREFIX = "grove-external-"
"""Keeps the names apart from those of an installed chart's configurations."""
_PROPAGATION_SECONDS = 5
_REMOVAL_SECONDS = 5
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Endpoint:
    """The address at which the API server can reach this process."""

    host: str
    port: int

    @classmethod
    def parse(cls, url: str) -> Self:
        try:
            parts = urlsplit(url)
            host, port = parts.hostname, parts.port
        except ValueError:
            host = None
        extras = host and (parts.path.strip("/") or parts.query or parts.fragment or parts.username)
        if not host or not host.isascii() or parts.scheme != "https" or port == 0 or extras:
            raise ValueError(f"{url!r} is not of the form https://HOST:PORT")
        return cls(host, port or 443)

    @property
    def url(self) -> str:
        return f"https://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    @property
    def bind_address(self) -> str:
        """The host if it is loopback, or else all interfaces, since only others may resolve it."""
        with suppress(ValueError):
            if ipaddress.ip_address(self.host).is_loopback:
                return self.host
        return self.host if self.host == "localhost" else ""


@asynccontextmanager
async def registered(
    client: Client,
    endpoint: Endpoint,
    token: str,
    ca: bytes,
    hooks: Collection[Hook],
    exempt_users: list[str],
) -> AsyncIterator[None]:
    """Applies the webhook configurations, waits until they work, and deletes them at exit.

    Their failure policy is Ignore: nothing restarts this process, so after a crash they would
    otherwise refuse every edit in the cluster.
    """
    bundle = base64.b64encode(ca).decode()

    def client_config(hook: Hook) -> Manifest:
        return {"url": f"{endpoint.url}{hook.path}/{token}", "caBundle": bundle}

    try:
        try:
            for hook in HOOKS:
                if hook in hooks:
                    api = Api[Json](client, hook.kind, dict)
                    name = EXTERNAL_PREFIX + hook.configuration
                    manifest = configuration(hook, name, client_config, exempt_users, "Ignore")
                    await api.apply(manifest, field_manager="grove-operator")
                else:
                    await _remove(client, hook)
        except errors.ClientError as error:
            raise WebhookError(f"cannot register the webhooks: {error}") from error
        await _wait_until_called(client, endpoint)
        yield
    finally:
        try:
            async with asyncio.timeout(_REMOVAL_SECONDS):
                for hook in hooks:
                    await _remove(client, hook, if_bundle=bundle)
        except (errors.ClientError, TimeoutError) as error:
            log.warning(
                f"Delete the webhook configurations {EXTERNAL_PREFIX}* yourself", error=str(error)
            )


async def is_in_effect(client: Client) -> bool:
    """Whether sets are defaulted and validated, as dry runs show. Raises if a call fails."""
    sets: Api[Json] = Api(client, kinds.SET, dict)
    pod_spec = {"schedulerName": DEFAULT_SCHEDULER, "containers": [{"name": "a", "image": "a"}]}
    valid = await sets.create(
        _probe_set({"name": "a", "spec": {"podSpec": pod_spec}}), dry_run=True
    )
    try:
        await sets.create(_probe_set(), dry_run=True)
    except errors.Invalid as error:
        if VALIDATION.name not in str(error):
            raise
        return "terminationDelay" in valid["spec"]["template"]
    return False


async def _wait_until_called(client: Client, endpoint: Endpoint) -> None:
    """Waits until the webhooks are called. With the policy Ignore, no other error would show."""
    deadline = time.monotonic() + _PROPAGATION_SECONDS
    while True:
        failure = None
        try:
            if await is_in_effect(client):
                return
        except errors.ClientError as error:
            failure = error
        if time.monotonic() > deadline:
            break
        await asyncio.sleep(_POLL_SECONDS)
    if failure is None:
        advice = "give a --webhook-url that the API server can reach"
        raise WebhookError(f"the API server's calls to {endpoint.url} do not arrive; {advice}")
    log.warning("Cannot confirm that the webhooks work", error=str(failure))


def _probe_set(*cliques: Manifest) -> Manifest:
    return {
        "apiVersion": kinds.SET.api_version,
        "kind": kinds.SET.kind,
        "metadata": {"namespace": "default", "generateName": "grove-probe-"},
        "spec": {"template": {"cliques": cliques}},
    }


async def _remove(client: Client, hook: Hook, *, if_bundle: str | None = None) -> None:
    """Deletes a configuration, unless its `caBundle` shows that another process replaced it."""
    api, key = Api[Json](client, hook.kind, dict), Key("", EXTERNAL_PREFIX + hook.configuration)
    with suppress(errors.NotFound):
        live = await api.get(key)
        bundles = [webhook["clientConfig"].get("caBundle") for webhook in live.get("webhooks", ())]
        if if_bundle is None or if_bundle in bundles:
            await api.delete(key, uid=live["metadata"]["uid"])
