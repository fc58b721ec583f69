"""Decodes objects, lists and watch events into a model, straight from bytes.

One stored object that does not fit the model is reported and skipped, never an obstacle to
reading the others. If only some dispensable fields do not fit, it is read without them.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Literal, TypeVar

import structlog
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from grove.runtime import errors, wire
from grove.runtime.objects import Json, Key

log = structlog.get_logger()

T = TypeVar("T")


class ObjectEvent(BaseModel, Generic[T]):
    type: Literal["ADDED", "MODIFIED", "DELETED"]
    object: T


@dataclass(frozen=True)
class Bookmark:
    """The watch has reached this version, with nothing to deliver."""

    resource_version: str
    unreadable: Key | None = None
    """An object that changed at this version into something that does not fit the model."""


class ListMeta(BaseModel):
    resource_version: str = Field(alias="resourceVersion")
    next_page: str = Field("", alias="continue")


class Page(BaseModel, Generic[T]):
    metadata: ListMeta
    items: list[T]


class Codec(Generic[T]):
    """Validators are built on first use: a command needs few, and sends its requests sooner."""

    def __init__(self, model: type[T], dispensable: Collection[str] = ("status",)) -> None:
        """`dispensable` names the parts of an object whose fields may be left out."""
        self._model, self._dispensable = model, dispensable

    @cached_property
    def _object(self) -> TypeAdapter[T]:
        return TypeAdapter(self._model)

    @cached_property
    def _objects(self) -> TypeAdapter[list[T]]:
        parameter: Any = self._model
        return TypeAdapter(list[parameter])

    @cached_property
    def _event(self) -> type[ObjectEvent[T]]:
        parameter: Any = self._model
        return ObjectEvent[parameter]

    @cached_property
    def _page(self) -> type[Page[T]]:
        parameter: Any = self._model
        return Page[parameter]

    def object(self, data: bytes) -> T:
        try:
            return self._object.validate_json(data)
        except ValidationError:
            with _as_failed_request():
                return self._read(wire.decode(data))

    def objects(self, array: bytes) -> list[T] | None:
        """None unless it is a JSON array of objects."""
        with suppress(ValidationError):
            return self._objects.validate_json(array)
        try:
            with _as_failed_request():
                return self._readable(wire.decode(array))
        except errors.TransportError:
            return None

    def page(self, data: bytes) -> Page[T]:
        try:
            return self._page.model_validate_json(data)
        except ValidationError:
            with _as_failed_request():
                raw = wire.decode(data)
                return Page(metadata=raw["metadata"], items=self._readable(raw["items"] or ()))

    def event(self, line: bytes) -> ObjectEvent[T] | Bookmark:
        """Raises the failure that an ERROR event carries."""
        try:
            return self._event.model_validate_json(line)
        except ValidationError:
            with _as_failed_request():
                return self._unusual_event(wire.decode(line))

    def _unusual_event(self, raw: Json) -> ObjectEvent[T] | Bookmark:
        if raw["type"] == "ERROR":
            raise errors.from_status(raw["object"])
        version = ListMeta.model_validate(raw["object"]["metadata"]).resource_version
        if raw["type"] == "BOOKMARK":
            return Bookmark(version)
        obj = self._salvage(raw["object"])
        if obj is None:
            return Bookmark(version, unreadable=_key(raw["object"]))
        return ObjectEvent(type=raw["type"], object=obj)

    def _readable(self, items: Iterable[Json]) -> list[T]:
        return [obj for item in items if (obj := self._salvage(item))]

    def _salvage(self, raw: Json) -> T | None:
        try:
            return self._read(raw)
        except errors.Unreadable as error:
            log.warning("Ignoring an object", kind=raw.get("kind"), error=str(error))
            return None

    def _read(self, raw: Json) -> T:
        try:
            return self._object.validate_python(raw)
        except ValidationError as error:
            problems = error.errors(include_input=False)
        field = ".".join(map(str, problems[0]["loc"]))
        cause = f"{_key(raw)} cannot be read: {field}: {problems[0]['msg']}"
        for part, name, *_ in (each["loc"] for each in problems if len(each["loc"]) > 1):
            if part in self._dispensable:
                raw[str(part)].pop(name, None)
        try:
            obj = self._object.validate_python(raw)
        except ValidationError:
            raise errors.Unreadable(cause) from None
        log.warning("Ignoring a field", kind=raw.get("kind"), error=cause)
        return obj


@contextmanager
def _as_failed_request() -> Iterator[None]:
    """A proxy or a login page may answer 200 with anything at all."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise errors.TransportError("the answer is not one of a Kubernetes API server") from error


def _key(raw: Json) -> Key:
    metadata = raw["metadata"]
    return Key(str(metadata.get("namespace", "")), str(metadata.get("name", "")))
