"""Registers an operator that runs outside the cluster, for as long as it runs."""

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

_PREFIX = "grove-external-"
"""So that the configurations of an installed chart are never touched."""
_PROPAGATION_SECONDS = 5
_REMOVAL_SECONDS = 5
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Endpoint:
    """Where the API server can reach this process."""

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
        """All interfaces, since the host may be a name for this machine that only others know."""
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
    """Entered once the API server calls the hooks. What an earlier process left is replaced.

    A failed call admits the request: nothing restarts this process, so after a crash its
    configurations would refuse every edit in the cluster.
    """
    bundle = base64.b64encode(ca).decode()

    def client_config(hook: Hook) -> Manifest:
        return {"url": f"{endpoint.url}{hook.path}/{token}", "caBundle": bundle}

    try:
        try:
            for hook in HOOKS:
                if hook in hooks:
                    name = _PREFIX + hook.configuration
                    manifest = configuration(hook, name, client_config, exempt_users, "Ignore")
                    await _api(client, hook).apply(manifest, field_manager="grove-operator")
                else:
                    await _remove(client, hook)
        except errors.ClientError as error:
            raise WebhookError(f"cannot register the webhooks: {error}") from error
        await _confirm(client, endpoint)
        yield
    finally:
        try:
            async with asyncio.timeout(_REMOVAL_SECONDS):
                for hook in hooks:
                    await _remove(client, hook, if_trusting=bundle)
        except (errors.ClientError, TimeoutError) as error:
            log.warning(f"Delete the webhook configurations {_PREFIX}* yourself", error=str(error))


async def is_in_effect(client: Client) -> bool:
    """Whether sets are defaulted and validated, as dry runs show. Raises if a call fails."""
    sets: Api[Json] = Api(client, kinds.SET, dict)
    pod_spec = {"schedulerName": DEFAULT_SCHEDULER, "containers": [{"name": "a", "image": "a"}]}
    sound = await sets.create(_probe({"name": "a", "spec": {"podSpec": pod_spec}}), dry_run=True)
    try:
        await sets.create(_probe(), dry_run=True)
    except errors.Invalid as error:
        if VALIDATION.name not in str(error):
            raise
        return "terminationDelay" in sound["spec"]["template"]
    return False


async def _confirm(client: Client, endpoint: Endpoint) -> None:
    """Nothing else would tell the user that the webhooks cannot be reached."""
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


def _probe(*cliques: Manifest) -> Manifest:
    return {
        "apiVersion": kinds.SET.api_version,
        "kind": kinds.SET.kind,
        "metadata": {"namespace": "default", "generateName": "grove-probe-"},
        "spec": {"template": {"cliques": cliques}},
    }


async def _remove(client: Client, hook: Hook, *, if_trusting: str | None = None) -> None:
    """With a bundle, only if no other process has replaced the configuration."""
    api, key = _api(client, hook), Key("", _PREFIX + hook.configuration)
    with suppress(errors.NotFound):
        live = await api.get(key)
        bundles = [each["clientConfig"].get("caBundle") for each in live.get("webhooks", ())]
        if if_trusting is None or if_trusting in bundles:
            await api.delete(key, uid=live["metadata"]["uid"])


def _api(client: Client, hook: Hook) -> Api[Json]:
    return Api(client, hook.kind, dict)
