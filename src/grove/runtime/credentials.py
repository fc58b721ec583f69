"""Finds the credentials that kubectl would use, and keeps them fresh."""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import structlog

from grove.runtime import access
from grove.runtime.access import Access
from grove.runtime.errors import CredentialsError
from grove.runtime.kubeconfig import Context, Kubeconfig

log = structlog.get_logger()

POD_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_RETRY_REFRESH_AFTER = 10.0
_REFRESH_TIMEOUT = 120.0
"""The first load has no limit, since it may wait for a user to log in."""


class Credentials:
    def __init__(self, *files: Path, context: str | None = None, may_prompt: bool = True) -> None:
        """Use these kubeconfigs, merged, or with none the pod's service account."""
        self._files = files
        self._context_name = context
        self._context: Context | None = None
        self._may_prompt = may_prompt
        self._access: Access | None = None
        self._refresh_at = self._expires_at = 0.0
        self._loading: asyncio.Task[Access] | None = None

    @classmethod
    def find(
        cls, file: Path | None = None, context: str | None = None, *, may_prompt: bool = True
    ) -> Self:
        """Use `file`, else KUBECONFIG, else ~/.kube/config.

        In a pod, its service account stands in if no context is asked for or current.
        """
        listed = os.environ.get("KUBECONFIG", "")
        files = [Path(name) for name in listed.split(os.pathsep) if name]
        if file or not files:
            listed = str(file or "~/.kube/config")
            files = [Path(os.path.expanduser(listed))]  # noqa: PTH111 (It never raises.)
        found = cls(*files, context=context, may_prompt=may_prompt)
        with found._as_credentials_error():
            exists = any(path.exists() for path in files)
            may_fall_back = _is_in_pod() and not context and (exists or not file)
            if may_fall_back and not Kubeconfig.merged(files).current_context:
                return cls()
        if not exists:
            raise CredentialsError(f"there is no kubeconfig at {listed}")
        return found

    def contexts(self) -> list[str]:
        with self._as_credentials_error():
            return Kubeconfig.merged(self._files).contexts

    def pod_namespace(self) -> str:
        """Return the pod's namespace, or "" with a kubeconfig, which may name another cluster."""
        return "" if self._files else _namespace_of_pod()

    async def default_namespace(self) -> str:
        await self.get()
        of_pod = _is_in_pod() and (os.environ.get("POD_NAMESPACE") or _namespace_of_pod())
        return (self._context and self._context.namespace) or of_pod or "default"

    async def get(self) -> Access:
        """Return valid credentials. A refresh runs in the background, so it delays no renewal."""
        if self._access is not None and time.time() < self._refresh_at:
            return self._access
        if self._loading is None or self._loading.done():
            self._loading = asyncio.create_task(self._refresh(), name="loading credentials")
        if self._access is not None and time.time() < self._expires_at:
            return self._access
        # All callers share one load, and one that gives up must not end a slow plugin.
        return await asyncio.shield(self._loading)

    def reject(self, refused: Access) -> None:
        """Report that the server answered 401."""
        if refused is self._access:
            self._refresh_at = self._expires_at = 0.0

    async def _refresh(self) -> Access:
        old = self._access
        try:
            with self._as_credentials_error():
                async with asyncio.timeout(None if old is None else _REFRESH_TIMEOUT):
                    new = await self._load()
        except CredentialsError as error:
            if old is None:
                raise
            log.warning("Keeping the previous credentials", error=str(error))
            self._refresh_at = time.time() + _RETRY_REFRESH_AFTER
            return old
        self._access, self._refresh_at, self._expires_at = new, new.refresh_at, new.expires_at
        return new

    async def _load(self) -> Access:
        if not self._files:
            return access.of_service_account(POD_ACCOUNT)
        self._context = context = self._read_context()
        return await access.of_context(context.cluster, context.user, may_prompt=self._may_prompt)

    def _read_context(self) -> Context:
        """Re-read the context. Keep the old one if the new one is broken or has another server."""
        old = self._context
        try:
            new = Kubeconfig.merged(self._files).context(old.name if old else self._context_name)
            if old and new.cluster.server != old.cluster.server:
                raise ValueError("the context now has another server")
        except (OSError, ValueError) as error:
            if old is None:
                raise
            log.warning("Keeping the kubeconfig as it was last read", error=str(error))
            return old
        return new

    @contextmanager
    def _as_credentials_error(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            paths = os.pathsep.join(map(str, self._files))
            source = f"kubeconfig {paths}" if paths else "the pod's token"
            reason = "its exec plugin gave no answer" if isinstance(error, TimeoutError) else error
            one_line = " ".join(str(reason).split())
            raise CredentialsError(f"cannot use {source}: {one_line}") from error


def _is_in_pod() -> bool:
    address = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    return all(address) and (POD_ACCOUNT / "token").is_file()


def _namespace_of_pod() -> str:
    with suppress(OSError):
        return (POD_ACCOUNT / "namespace").read_text().strip()
    return ""
