"""Reconciles the certificate Secret, each webhook's `caBundle` and token, and the served pair.

Every replica runs this controller. Replicas race by resource version, and the loser adopts the
winner's pair.
"""

import asyncio
import base64
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import structlog
from cryptography import x509

from grove.api import kinds, labels
from grove.api.base import Manifest
from grove.api.core import Builtin
from grove.api.meta import ObjectMeta
from grove.runtime import errors
from grove.runtime.api import Api, PatchType, named
from grove.runtime.client import Client
from grove.runtime.controller import Controller, Outdated, Requeue
from grove.runtime.informer import Informer
from grove.runtime.objects import Json, Key
from grove.runtime.store import Change
from grove.webhooks.certs import pki, tls
from grove.webhooks.configurations import (
    CERTIFICATE_COMPONENT,
    HOOKS,
    Hook,
    StoredConfiguration,
    lacks_token,
    new_token,
)

log = structlog.get_logger()

_PROPAGATION_SECONDS = 5
"""How long the API servers get to learn of a new authority, before it is relied on."""
_RETIRE_SECONDS = 600
"""How long other replicas get to follow, before the old authority is no longer trusted."""
_UPGRADE_SECONDS = 120
"""How long replicas that know no tokens get to leave, before a path in use is given one."""
_CHECK_SECONDS = 3600
_MAX_BACKOFF = 10


class _ClientConfig(NamedTuple):
    bundle: bytes
    path: str


class _Target(NamedTuple):
    """A webhook configuration, with those of its webhooks that call our Service, by name."""

    informer: Informer[StoredConfiguration]
    metadata: ObjectMeta
    hook: Hook
    webhooks: dict[str, _ClientConfig]


class _AuthoritySince(NamedTuple):
    """A CA, and the monotonic time since which it has been published or served."""

    authority: x509.Certificate
    since: float

    @property
    def age(self) -> float:
        return time.monotonic() - self.since


class CertificateRotator:
    def __init__(self, client: Client, secret: Key, service: Key, cluster_domain: str) -> None:
        self._secret, self._service = secret, service
        self._hosts = pki.service_names(service.name, service.namespace, cluster_domain)
        self._secrets: Api[Json] = Api(client, kinds.SECRET, dict)
        self._services = Api(client, kinds.SERVICE, Builtin)
        # One watch for each name, so that the rights can be limited to those names.
        self._configurations = [
            Informer(Api(client, hook.kind, StoredConfiguration), fields=named(hook.configuration))
            for hook in HOOKS
        ]
        self.informers: dict[str, Informer[Any]] = {
            secret.name: Informer(
                Api(client, kinds.SECRET, Builtin),
                fields=named(secret.name),
                namespace=secret.namespace,
            ),
            **{
                h.configuration: watch for h, watch in zip(HOOKS, self._configurations, strict=True)
            },
        }
        self.controller = Controller("certificates", self._reconcile, max_backoff=_MAX_BACKOFF)
        self.controller.queue.add(secret)
        for informer in self.informers.values():
            self.controller.watch(informer, lambda _: secret)
        self._paths: set[str] = set()
        """Every path with a token that was ever configured, since an API server may lag."""
        self._started = time.monotonic()
        for informer in self._configurations:
            informer.subscribe(self._record_paths)
        self.ready = asyncio.Event()
        self._pair: tls.KeyPair | None = None
        self._published: _AuthoritySince | None = None
        self._served: _AuthoritySince | None = None

    def current(self) -> tls.KeyPair:
        assert self._pair is not None, "wait until it is ready"
        return self._pair

    def is_configured(self, path: str) -> bool:
        """Whether a webhook configuration tells the API server to call this path."""
        if lacks_token(path):
            return any(
                path == config.path for t in self._targets() for config in t.webhooks.values()
            )
        return path in self._paths

    def _record_paths(self, change: Change[StoredConfiguration]) -> None:
        for config in _client_configs(change.objects[-1].webhooks, self._service).values():
            self._paths.add(config.path)

    async def _reconcile(self, _: Key) -> Requeue:
        for informer in self.informers.values():
            await informer.synced.wait()
        # Read the configurations before getting the Secret. A late replica then cannot put an old
        # bundle back, because the configuration's resource version has changed.
        targets = self._targets()
        try:
            renewed = await self._renew(targets)
            await self._publish(targets, renewed.data[pki.BUNDLE])
        except (errors.AlreadyExists, errors.Conflict):
            raise Outdated from None
        wait, upgrading = self._serve(renewed), self._until_upgraded()
        return Requeue(min(wait, upgrading) if upgrading > 0 else wait)

    def _until_upgraded(self) -> float:
        return self._started + _UPGRADE_SECONDS - time.monotonic()

    def _targets(self) -> list[_Target]:
        return [
            _Target(
                informer, stored.metadata, hook, _client_configs(stored.webhooks, self._service)
            )
            for hook, informer in zip(HOOKS, self._configurations, strict=True)
            for stored in informer
        ]

    async def _renew(self, targets: Sequence[_Target]) -> pki.Renewal:
        try:
            secret = await self._secrets.get(self._secret)
        except errors.NotFound:
            secret = {}
        stored = {
            name: base64.b64decode(text or "") for name, text in secret.get("data", {}).items()
        }
        renewed = pki.renew(
            stored,
            self._hosts,
            datetime.now(UTC),
            in_use=self._served.authority if self._served else None,
            published=(config.bundle for target in targets for config in target.webhooks.values()),
            retire=self._served is not None and self._served.age >= _RETIRE_SECONDS,
        )
        if changed := {k: _base64(v) for k, v in renewed.data.items() if v != stored.get(k)}:
            if secret:
                guard = {"resourceVersion": secret["metadata"]["resourceVersion"]}
                await self._secrets.patch(self._secret, {"metadata": guard, "data": changed})
            else:
                await self._secrets.create(_new_secret(self._secret, changed, await self._owners()))
            log.info("Wrote certificates", secret=str(self._secret), keys=sorted(changed))
        return renewed

    async def _owners(self) -> list[Manifest]:
        """Returns the Service as the owner of a new Secret, so that an uninstall removes both."""
        try:
            uid = (await self._services.get(self._service)).metadata.uid
        except errors.NotFound:
            if self.ready.is_set():  # An uninstall is under way.
                raise Outdated from None
            return []
        return [{"apiVersion": "v1", "kind": "Service", "name": self._service.name, "uid": uid}]

    async def _publish(self, targets: Sequence[_Target], bundle: bytes) -> None:
        for informer, metadata, hook, webhooks in targets:
            patches = [
                {"name": name, "clientConfig": patch}
                for name, config in webhooks.items()
                if (patch := self._client_config_patch(hook, config, bundle))
            ]
            if patches:
                await informer.patch(metadata, {"webhooks": patches}, type_=PatchType.STRATEGIC)
                log.info("Wrote the caBundle and token", configuration=metadata.name)

    def _client_config_patch(self, hook: Hook, config: _ClientConfig, bundle: bytes) -> Manifest:
        patch: Manifest = {} if config.bundle == bundle else {"caBundle": _base64(bundle)}
        in_use = config.path and config.bundle and self._until_upgraded() > 0
        if lacks_token(config.path) and not in_use:
            patch["service"] = {"path": f"{hook.path}/{new_token()}"}
        return patch

    def _serve(self, renewed: pki.Renewal) -> float:
        """Switches to the Secret's pair once that is safe. Returns the seconds until a requeue."""
        authority = renewed.authority
        if self._published is None or self._published.authority != authority:
            self._published = _AuthoritySince(authority, time.monotonic())
        if self._served is None or self._served.authority != authority:
            can_wait = self._served is not None and self._served.authority in renewed.trusted
            if can_wait and (wait := _PROPAGATION_SECONDS - self._published.age) > 0:
                return wait
            self._served = _AuthoritySince(authority, time.monotonic())
        files = renewed.data[pki.CERTIFICATE], renewed.data[pki.KEY]
        if self._pair is None or self._pair.certificate != files[0]:
            self._pair = tls.load(*files)
        self.ready.set()
        until_retirement = _RETIRE_SECONDS - self._served.age
        return until_retirement if until_retirement > 0 else _CHECK_SECONDS


def _client_configs(webhooks: Sequence[Manifest], service: Key) -> dict[str, _ClientConfig]:
    configs = {entry["name"]: entry["clientConfig"] for entry in webhooks}
    return {
        name: _ClientConfig(
            base64.b64decode(entry.get("caBundle", "")), entry["service"].get("path", "")
        )
        for name, entry in configs.items()
        if service._asdict().items() <= entry.get("service", {}).items()
    }


def _new_secret(key: Key, data: Mapping[str, str], owners: list[Manifest]) -> Manifest:
    """Builds the Secret with no managed-by label, since Helm sets that one and would conflict."""
    own = {labels.PART_OF: "grove", labels.COMPONENT: CERTIFICATE_COMPONENT}
    metadata = key._asdict() | {"labels": own, "ownerReferences": owners}
    return {"metadata": metadata, "type": "kubernetes.io/tls", "data": data}


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
