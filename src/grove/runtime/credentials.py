"""Where the API server is and how to authenticate to it, kept fresh.

kubernetes-asyncio reads kubeconfigs and runs exec plugins, but only once. Refreshing is done here,
by loading again.
"""

import asyncio
import math
import os
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import structlog

from grove.runtime import kubeconfig
from grove.runtime.errors import CredentialsError
from grove.runtime.library import Configuration, InClusterConfigLoader, kube_config

log = structlog.get_logger()

POD_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_REREAD_FILES_AFTER = 60.0
_RETRY_REFRESH_AFTER = 10.0
_EXPIRY_MARGIN = 10.0
_LOAD_TIMEOUT = 120.0  # Long enough for a plugin that opens a browser.


@dataclass(frozen=True)
class Access:
    """Everything needed to send one request."""

    server: str
    namespace: str
    """The one that commands use by default."""
    tls: ssl.SSLContext
    authorization: str | None = field(repr=False)
    server_name: str | None
    proxy: str | None
    expires_at: float


class Credentials:
    def __init__(self, paths: str | None, context: str | None = None) -> None:
        """Use the kubeconfig in `paths`, listed as in KUBECONFIG, or if None the pod's token."""
        self._paths = paths
        self._context = context
        self._namespace = ""
        self._access: Access | None = None
        self._stale_at = 0.0
        self._tls: tuple[object, ssl.SSLContext] | None = None
        self._loading = asyncio.Lock()

    @classmethod
    def find(cls, file: Path | None = None, context: str | None = None) -> Self:
        """Look in order at the argument, KUBECONFIG, the pod's token and ~/.kube/config."""
        paths = str(file) if file else os.environ.get("KUBECONFIG")
        if not paths and "KUBERNETES_SERVICE_HOST" in os.environ:
            return cls(None)
        paths = paths or "~/.kube/config"
        if not any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep)):
            raise CredentialsError(f"there is no kubeconfig at {paths}")
        return cls(paths, context)

    def contexts(self) -> list[str]:
        return kubeconfig.contexts(self._paths) if self._paths else []

    def pod_namespace(self) -> str:
        """Empty with a kubeconfig, even in a pod: it may describe another cluster."""
        with suppress(OSError):
            if self._paths is None:
                return (POD_ACCOUNT / "namespace").read_text().strip()
        return ""

    async def get(self) -> Access:
        if self._access is not None and time.time() < self._stale_at:
            return self._access
        async with self._loading:
            # Whoever held the lock has loaded for all who waited.
            if self._access is None or time.time() >= self._stale_at:
                self._access = await self._refreshed(self._access)
            return self._access

    def reject(self, access: Access) -> None:
        """Report that the server answered 401 to `access`."""
        if access is self._access:
            self._stale_at = 0.0

    async def _refreshed(self, old: Access | None) -> Access:
        try:
            new = await self._load()
            if old is not None and new.server != old.server:
                raise CredentialsError(f"the context now points to {new.server}, not {old.server}")
        except CredentialsError as error:
            if old is None:
                raise
            log.warning("Keeping the previous credentials", error=str(error))
            self._stale_at = time.time() + _RETRY_REFRESH_AFTER
            return old
        self._stale_at = new.expires_at
        return new

    async def _load(self) -> Access:
        config: Any = Configuration()
        try:
            async with asyncio.timeout(_LOAD_TIMEOUT):
                expires_at = await self._load_into(config)
            return self._access_from(config, expires_at)
        except Exception as error:  # The library fails in many ways on a malformed file.
            source = f"kubeconfig {self._paths}" if self._paths else "the pod's token"
            reason = " ".join(str(error).split()) or type(error).__name__
            raise CredentialsError(f"cannot use {source}: {reason}") from error
        finally:
            # It copies embedded keys into temporary files, which a crash would leave behind.
            kube_config._cleanup_temp_files()

    def _access_from(self, config: Any, expires_at: float) -> Access:
        authorization = config.api_key.get("BearerToken", "").strip()
        if not authorization.isprintable():
            raise ValueError("the token contains a line break or another control character")
        if not config.host.startswith(("https://", "http://")):
            raise ValueError(f"the server {config.host!r} must start with https://")
        return Access(
            server=config.host,
            namespace=self._namespace or self.pod_namespace() or "default",
            tls=self._tls_context(config),
            authorization=authorization or None,
            server_name=config.tls_server_name,
            proxy=config.proxy,
            expires_at=expires_at,
        )

    async def _load_into(self, config: Any) -> float:
        """Fill in `config`, and return when to load again."""
        if self._paths is None:
            files = str(POD_ACCOUNT / "token"), str(POD_ACCOUNT / "ca.crt")
            InClusterConfigLoader(*files, try_refresh_token=False).load_and_set(config)
            return time.time() + _REREAD_FILES_AFTER

        loader = await kubeconfig.load(self._paths, self._context, config)
        # `kubectl config use-context` must not move a running process to another cluster.
        self._context = loader.current_context["name"]
        self._namespace = str(loader.current_context["context"].get("namespace") or "")
        if "exec" not in (loader._user or ()):
            return time.time() + _REREAD_FILES_AFTER
        expiry = getattr(loader, "exec_plugin_expiry", None)
        if expiry is None:
            return math.inf
        return max(time.time() + 1, float(expiry.timestamp()) - _EXPIRY_MARGIN)

    def _tls_context(self, config: Any) -> ssl.SSLContext:
        """Reuse the context while its files are unchanged: connections are pooled by context."""
        files = config.ssl_ca_cert, config.cert_file, config.key_file
        inputs = config.verify_ssl, [Path(file).read_bytes() if file else None for file in files]
        if self._tls is None or self._tls[0] != inputs:
            context = ssl.create_default_context(cafile=config.ssl_ca_cert)
            # Python 3.13 would refuse older cluster CAs that kubectl accepts.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            if not config.verify_ssl:
                context.check_hostname = False
                context.verify_mode = ssl.CERT_NONE
            if config.cert_file:
                context.load_cert_chain(config.cert_file, config.key_file)
            self._tls = inputs, context
        return self._tls[1]
