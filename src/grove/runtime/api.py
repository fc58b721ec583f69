"""The verbs of the Kubernetes API for one kind, with no cache, and their selectors."""

import copy
import random
from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Generic, NamedTuple, Self, TypeVar

from grove.runtime import errors
from grove.runtime.client import Client, Request
from grove.runtime.codec import Bookmark, Codec, ObjectEvent, Page, PageReader, decode, encode
from grove.runtime.objects import Json, Key, Resource

T = TypeVar("T")

_WATCH_SECONDS = (300, 600)  # Random, so that watches do not all reconnect together.


class _Requirement(NamedTuple):
    text: str
    key: str
    values: frozenset[str | None]
    """None stands for a missing key."""
    negated: bool = False


@dataclass(frozen=True)
class Selector:
    """Selects objects that have all of `equalities`. Each method returns a narrower selector.

    The API server allows only `equal` and `not_equal` in a field selector.
    """

    equalities: Mapping[str, str] = field(default_factory=dict)
    _requirements: tuple[_Requirement, ...] = ()

    def equal(self, pairs: Mapping[str, str]) -> Self:
        return replace(self, equalities={**self.equalities, **pairs})

    def not_equal(self, key: str, value: str) -> Self:
        return self._add(_Requirement(f"{key}!={value}", key, frozenset([value]), negated=True))

    def one_of(self, key: str, values: Iterable[object]) -> Self:
        texts = [str(value) for value in values]
        return self._add(_Requirement(f"{key} in ({','.join(texts)})", key, frozenset(texts)))

    def exists(self, key: str) -> Self:
        return self._add(_Requirement(key, key, frozenset([None]), negated=True))

    def does_not_exist(self, key: str) -> Self:
        return self._add(_Requirement(f"!{key}", key, frozenset([None])))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.equalities.items() <= labels.items() and all(
            (labels.get(term.key) in term.values) != term.negated for term in self._requirements
        )

    def __str__(self) -> str:
        equalities = [f"{key}={value}" for key, value in self.equalities.items()]
        return ",".join(equalities + [term.text for term in self._requirements])

    def _add(self, requirement: _Requirement) -> Self:
        return replace(self, _requirements=(*self._requirements, requirement))


MATCH_ALL = Selector()


def named(name: str) -> Selector:
    """Return the field selector for the object with this name."""
    return Selector({"metadata.name": name})


class PatchType(StrEnum):
    MERGE = "application/merge-patch+json"
    STRATEGIC = "application/strategic-merge-patch+json"
    """For built-in kinds only."""
    OPERATIONS = "application/json-patch+json"


class Listing(NamedTuple, Generic[T]):
    items: list[T]
    resource_version: str


class Api(Generic[T]):
    """A client for one kind. It decodes results as `model`: any pydantic type, or `dict`."""

    def __init__(
        self,
        client: Client,
        resource: Resource,
        model: type[T],
        optional_fields: Collection[str] = ("status",),
    ) -> None:
        self.resource, self.model = resource, model
        self.client = client
        self._codec = Codec(model, optional_fields)

    def through(self, client: Client | None) -> Self:
        """Return an Api for the same kind that sends with `client`, if one is given."""
        if client is None:
            return self
        other = copy.copy(self)
        other.client = client
        return other

    async def get(self, key: Key) -> T:
        return self._codec.object(await self._call("GET", self._path(*key)))

    async def list(
        self,
        namespace: str = "",
        *,
        labels: Selector = MATCH_ALL,
        fields: Selector = MATCH_ALL,
        page_size: int = 500,
        may_lag: bool = False,
        transform: Callable[[T], T] = lambda item: item,
    ) -> Listing[T]:
        """List the current objects, passing each page's items through `transform`.

        With `may_lag`, the server answers from its cache, which is faster but may be stale.
        """
        path, query = self._path(namespace), _selectors(labels, fields)
        if may_lag:
            return await self._read_pages(path, query | {"resourceVersion": "0"}, transform)
        try:
            return await self._read_pages(path, query | {"limit": str(page_size)}, transform)
        except errors.Expired:
            # Without pages there is no token that could expire again.
            return await self._read_pages(path, query, transform)

    async def latest_version(self, namespace: str = "", *, fields: Selector = MATCH_ALL) -> str:
        """Read a version that covers every write so far to this kind, with a list of one item."""
        query = _selectors(MATCH_ALL, fields) | {"limit": "1"}
        return (await self._read_page(self._path(namespace), query)).metadata.resource_version

    async def watch(
        self,
        resource_version: str,
        namespace: str = "",
        *,
        labels: Selector = MATCH_ALL,
        fields: Selector = MATCH_ALL,
        seconds: int | None = None,
    ) -> AsyncGenerator[ObjectEvent[T] | Bookmark, None]:
        """Yield the changes after a version, until the server ends the watch."""
        query = _selectors(labels, fields) | {
            "watch": "true",
            "resourceVersion": resource_version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds or random.randint(*_WATCH_SECONDS)),
        }
        request = Request("GET", self._path(namespace), query)
        async with aclosing(self.client.stream(request)) as chunks:
            async for lines in chunks:
                for line in lines:
                    yield self._codec.event(line)

    async def create(self, manifest: Json, *, dry_run: bool = False, strict: bool = True) -> T:
        """Create an object. If `strict`, the server refuses unknown fields instead of pruning."""
        path = self._path(manifest["metadata"].get("namespace", ""))
        query = {"fieldValidation": "Strict" if strict else "Ignore"}
        query |= {"dryRun": "All"} if dry_run else {}
        return self._codec.object(await self._call("POST", path, query, manifest))

    async def patch(
        self,
        key: Key,
        patch: Json | Sequence[Json],
        *,
        type_: PatchType = PatchType.MERGE,
        subresource: str = "",
        dry_run: bool = False,
    ) -> T:
        """Patch an object, unconditionally unless the patch holds `metadata.resourceVersion`."""
        path, query = self._path(*key, subresource), {"dryRun": "All"} if dry_run else {}
        return self._codec.object(await self._call("PATCH", path, query, patch, type_))

    async def apply(self, manifest: Json, *, field_manager: str) -> T:
        """Server-side apply, taking over conflicting fields."""
        metadata = manifest["metadata"]
        path = self._path(metadata.get("namespace", ""), metadata["name"])
        query = {"fieldManager": field_manager, "force": "true"}
        body = await self._call("PATCH", path, query, manifest, "application/apply-patch+yaml")
        return self._codec.object(body)

    async def delete(
        self,
        key: Key,
        *,
        uid: str,
        resource_version: str | None = None,
        grace_seconds: int | None = None,
    ) -> T | None:
        """Delete an object. Return it if it is still terminating, or None if it is gone."""
        options = {
            "propagationPolicy": "Background",
            "gracePeriodSeconds": grace_seconds,
            "preconditions": {"uid": uid, "resourceVersion": resource_version},
        }
        try:
            body = await self._call("DELETE", self._path(*key), None, options)
        except errors.NotFound:
            return None
        terminating = "deletionTimestamp" in decode(body).get("metadata", {})
        return self._codec.object(body) if terminating else None

    async def _read_pages(
        self, path: str, query: dict[str, str], transform: Callable[[T], T]
    ) -> Listing[T]:
        page = await self._read_page(path, query)
        items = [transform(item) for item in page.items]
        while token := page.metadata.next_page:
            page = await self._read_page(path, query | {"continue": token})
            items += map(transform, page.items)
        for item in items:
            if isinstance(item, dict):  # Items of built-in lists do not say what they are.
                item.update(apiVersion=self.resource.api_version, kind=self.resource.kind)
        return Listing(items, page.metadata.resource_version)

    async def _read_page(self, path: str, query: Mapping[str, str]) -> Page[T]:
        request = Request("GET", path, query, kind=self.resource.kind)
        reader = PageReader(self._codec)
        await self.client.call_chunked(request, reader.feed)
        return reader.finish()

    async def _call(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: object = None,
        content_type: str = "application/json",
    ) -> bytes:
        encoded = None if body is None else encode(body)
        request = Request(method, path, query or {}, encoded, content_type, self.resource.kind)
        return await self.client.call(request)

    def _path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        version = self.resource.api_version
        root = f"/apis/{version}" if "/" in version else f"/api/{version}"
        scope = namespace and f"namespaces/{namespace}"
        parts = root, scope, self.resource.plural, name, subresource
        return "/".join(filter(None, parts))


def _selectors(labels: Selector, fields: Selector) -> dict[str, str]:
    query = {"labelSelector": str(labels), "fieldSelector": str(fields)}
    return {parameter: text for parameter, text in query.items() if text}
