"""Keeps a store in step with the API server, and writes through it."""

import asyncio
import random
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from typing import TypeVar

import structlog

from grove.runtime import errors
from grove.runtime.api import MATCH_ALL, Api, PatchType, Selector
from grove.runtime.client import Client
from grove.runtime.codec import Bookmark
from grove.runtime.flowcontrol import exponential_delay
from grove.runtime.objects import Json, Key, Metadata, Object, is_newer, key_of
from grove.runtime.store import Store

log = structlog.get_logger()

T = TypeVar("T", bound=Object)

_FIRST_RETRY, _LONGEST_RETRY, _RESET_BACKOFF_AFTER = 0.8, 30.0, 120.0
_SMALLEST_PAGE, _LARGEST_PAGE = 20, 500
_SHORTEST_QUIET_WATCH = 1.0
_RESYNC_PERIOD = 10 * 3600.0
_FEW_OBJECTS = 100
"""A list of no more than these is quicker than the wait for a bookmark."""
_SHORT_WATCH = 3
"""Seconds. The server sends a bookmark about 2 s before a watch ends, so a shorter one has none."""
_CATCH_UP_TIMEOUT = 5


class Informer(Store[T]):
    """Caches the objects of one kind that match `labels` and `fields`, by default anywhere."""

    def __init__(
        self,
        api: Api[T],
        labels: Selector = MATCH_ALL,
        fields: Selector = MATCH_ALL,
        namespace: str = "",
    ) -> None:
        super().__init__(_log_crash)
        self.api = api
        self.labels = labels
        self._fields = fields
        self._namespace = namespace
        self.synced = asyncio.Event()
        self.failure: errors.ClientError | None = None
        """The error that interrupted the watch, while the informer waits to retry."""
        self.objects_listed = 0
        """A count that rises while a list makes progress."""
        self._must_list = True
        self._page_size = _LARGEST_PAGE
        self._deleting: list[str] = []  # The UID of each request that has no answer yet.

    async def run(self) -> None:
        """List and watch until cancelled. Only a refusal of the very first list ends it.

        If `synced` is clear, it is set once the cache has all that was stored before this call.
        A cache that an earlier call has filled need not be listed again for that.
        """
        if not (self._must_list or self.synced.is_set()):
            await self._catch_up()
        failures, failed_at, resync_at = 0, 0.0, _next_resync()
        while True:
            listing = self._must_list
            try:
                if listing or await self._server_went_back():
                    await self.fill()
                self.failure = None
                await self._watch()
            except errors.ClientError as error:
                self._note_failure(error)
                if isinstance(error, errors.Expired) and not listing:
                    failures = 0  # The server is well, and we are late already.
                    continue
                if time.monotonic() - failed_at > _RESET_BACKOFF_AFTER:
                    failures = 0
                delay = exponential_delay(_FIRST_RETRY, _LONGEST_RETRY, failures)
                self.failure = error
                await asyncio.sleep(delay * random.uniform(1, 2))
                failures, failed_at = failures + 1, time.monotonic()
            if time.monotonic() >= resync_at:
                self.resync()
                resync_at = _next_resync()

    @property
    def is_wanted(self) -> bool:
        """Whether `run` fills the cache now."""
        return True

    def invalidate(self) -> None:
        """Mark the cache as not synced, and list again before the next watch."""
        self._must_list = True
        self.synced.clear()

    async def _server_went_back(self) -> bool:
        """Detect a restore from backup, after which a watch from our version would stay silent."""
        latest = await self.api.latest_version(self._namespace, fields=self._fields)
        return is_newer(self.resource_version, latest)

    async def _catch_up(self) -> None:
        """Bring the cache up to date by a watch if that is quick, and else leave it to a list."""
        self._must_list = True
        if len(self._objects) <= _FEW_OBJECTS:
            return
        with suppress(errors.ClientError, TimeoutError):
            async with (
                asyncio.timeout(_CATCH_UP_TIMEOUT),
                self.api.client.on_new_connection() as client,
            ):
                if await self._watch_until_latest(self.api.through(client)):
                    self._on_synced()

    async def _watch_until_latest(self, api: Api[T]) -> bool:
        """Read the kind's latest version, and return whether a short watch has reached it.

        That version is etcd's, so usually only a bookmark reaches it. The read makes an API server
        advance its own watch cache, and so its bookmarks. The watch must go to that same server.
        """
        goal = await api.latest_version(self._namespace, fields=self._fields)
        if not is_newer(goal, self.resource_version):
            return goal == self.resource_version  # Otherwise the server went back.
        async with aclosing(self._follow(api, _SHORT_WATCH)) as versions:
            async for version in versions:
                if version == goal or is_newer(version, goal):
                    return True
        return False

    async def fill(self, *, may_lag: bool = False) -> None:
        """List once. A later `run` goes on from there."""
        self.begin_list()
        try:
            listing = await self.api.list(
                self._namespace,
                labels=self.labels,
                fields=self._fields,
                page_size=self._page_size,
                may_lag=may_lag,
                transform=self._listed,
            )
        except errors.ClientError as error:
            if error.may_have_committed:  # A page of very large objects runs into a timeout.
                self._page_size = max(_SMALLEST_PAGE, self._page_size // 10)
            raise
        self._page_size = _LARGEST_PAGE
        self.finish_list(*listing)
        self._on_synced()

    def _on_synced(self) -> None:
        self._must_list = False
        self.synced.set()

    def _listed(self, obj: T) -> T:
        self.objects_listed += 1
        return self.as_cached(obj)

    async def _watch(self) -> None:
        started_at, started_from = time.monotonic(), self.resource_version
        async with aclosing(self._follow(self.api)) as versions:
            async for _ in versions:
                pass
        quiet = self.resource_version == started_from
        if quiet and time.monotonic() - started_at < _SHORTEST_QUIET_WATCH:
            raise errors.TransportError("the API server ended the watch at once")

    async def _follow(self, api: Api[T], seconds: int | None = None) -> AsyncGenerator[str, None]:
        """Apply the events of one watch, and yield the version that each has reached."""
        watch = api.watch(
            self.resource_version,
            self._namespace,
            labels=self.labels,
            fields=self._fields,
            seconds=seconds,
        )
        async with aclosing(watch) as events:
            async for event in events:
                if isinstance(event, Bookmark):
                    self.resource_version = event.resource_version
                    if event.unreadable:
                        self.evict(event.unreadable)
                else:
                    self.watched(event.object, deleted=event.type == "DELETED")
                yield self.resource_version

    def _note_failure(self, error: errors.ClientError) -> None:
        if isinstance(error, errors.ApiError) and error.code != 429:
            if self._is_final(error):
                raise error
            self._must_list = True
        report = log.info if isinstance(error, errors.Expired) else log.warning
        report("Watch interrupted", kind=self.api.resource.kind, error=str(error))

    def _is_final(self, error: errors.ApiError) -> bool:
        return not self.resource_version and error.code in (401, 403, 404)

    # Requests whose results show in the store as soon as they return. Those that take a `client`
    # send with it instead of the informer's own.

    async def create(self, manifest: Json) -> T:
        seen = self.resource_version
        obj = await self.api.create(manifest)
        if is_newer(seen, obj.metadata.resource_version):
            # The server went back in time. Until the next list, the store would not show the
            # object, and the caller would create it again and again.
            self.invalidate()
            await self.synced.wait()
        return self._remember_if_selected(obj)

    async def patch(
        self,
        target: Metadata,
        patch: Json,
        *,
        if_unchanged: bool = True,
        type_: PatchType = PatchType.MERGE,
        subresource: str = "",
        client: Client | None = None,
    ) -> T:
        """Patch this very object, never a namesake, and by default only in this very version."""
        key = Key(target.namespace, target.name)
        version = target.resource_version
        guard = {"resourceVersion": version} if if_unchanged else {"uid": target.uid}
        patch = patch | {"metadata": patch.get("metadata", {}) | guard}
        api = self.api.through(client)
        try:
            obj = await api.patch(key, patch, type_=type_, subresource=subresource)
        except errors.ClientError as error:
            if isinstance(error, errors.Conflict | errors.NotFound) or error.may_have_committed:
                await self._refresh(target, client)
            raise
        return self._remember_if_selected(obj)

    async def delete(
        self, target: Metadata, *, if_unchanged: bool = False, grace_seconds: int | None = None
    ) -> None:
        key = Key(target.namespace, target.name)
        version = target.resource_version if if_unchanged else None
        self._deleting.append(target.uid)
        try:
            terminating = await self.api.delete(
                key, uid=target.uid, resource_version=version, grace_seconds=grace_seconds
            )
        except errors.ClientError as error:
            if isinstance(error, errors.Conflict) or error.may_have_committed:
                await self._refresh(target)
            raise
        finally:
            self._deleting.remove(target.uid)
        if terminating is None:
            self.forget(key, target.uid)
        else:
            self._remember_if_selected(terminating)

    def may_be_gone(self, target: Metadata) -> bool:
        """Whether an object has left the cache, or our request to delete it awaits its answer."""
        cached = self.get(Key(target.namespace, target.name))
        return cached is None or cached.metadata.uid != target.uid or target.uid in self._deleting

    async def get_live(self, key: Key, client: Client | None = None) -> T:
        """Get an object from the server. It need not carry the informer's labels."""
        return self._remember_if_selected(await self.api.through(client).get(key))

    async def list_live(self, namespace: str, labels: Mapping[str, str]) -> list[T]:
        """List from the server, as is needed after a write whose outcome is unknown."""
        listing = await self.api.list(namespace, labels=self.labels.equal(labels))
        return [self._remember_if_selected(obj) for obj in listing.items]

    async def _refresh(self, stale: Metadata, client: Client | None = None) -> None:
        """Re-read a stale object, so that the next reconcile sees it however far the watch lags."""
        key = Key(stale.namespace, stale.name)
        with suppress(errors.ClientError):
            try:
                await self.get_live(key, client)
            except errors.NotFound:
                self.forget(key, stale.uid)

    def _remember_if_selected(self, obj: T) -> T:
        # The watch would never report the end of an object outside the selector.
        if self.labels.matches(obj.metadata.labels):
            self.remember(obj)
        return obj


def _next_resync() -> float:
    return time.monotonic() + _RESYNC_PERIOD * random.uniform(0.9, 1.1)


def _log_crash(what: str, obj: Object, error: Exception) -> None:
    """One bad object must not end the watch."""
    log.error(what, object=str(key_of(obj)), exc_info=error)
