"""Encodes requests, and decodes objects, lists and watch events into a model.

A stored object that does not fit the model is logged and skipped, so that it does not keep the
others from being read. If only `optional_fields` do not fit, the object is read without them."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Literal, TypeVar

import orjson
import structlog
from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from pydantic_core import from_json

from grove.runtime import errors
from grove.runtime.objects import Json, Key

_GO_ESCAPES = {
    char.encode(): b"\\u%04x" % ord(char) for char in "<>&\N{LINE SEPARATOR}\N{PARAGRAPH SEPARATOR}"
}
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]|\\.)*+"?|[\[\]{}]', re.DOTALL)
_MAX_DEPTH = 128

_FIRST_ITEM = re.compile(rb'\{[^\[]*"items":\[(\{[^{]*"metadata":\{)')


def encode(body: object) -> bytes:
    """Encode JSON exactly as Go does.

    The server compares raw immutable fields, such as a ControllerRevision's data, byte for byte
    with its own re-encoding. In any other spelling such an object could never be patched again,
    not even by the garbage collector.
    """
    encoded = orjson.dumps(body, option=orjson.OPT_SORT_KEYS)
    for char, escape in _GO_ESCAPES.items():
        encoded = encoded.replace(char, escape)
    return encoded


def decode(data: bytes, *, salvage: bool = True) -> Any:
    """Decode JSON, or raise `ValueError`. With `salvage`, values nested too deeply become null.

    The server stores deeper nesting than Python can parse or compare, and one such object must
    not make the list or request that contains it unreadable. Salvaging it is slow, though.
    """
    try:
        return from_json(data, allow_inf_nan=False)  # It stops at 200 levels.
    except ValueError as error:
        if "recursion limit" not in str(error):
            raise
        if not salvage:
            raise ValueError("it is nested more than 200 levels deep") from None
    return from_json(_without_deep_values(data), allow_inf_nan=False)


def _without_deep_values(data: bytes) -> bytes:
    """Count brackets, since no parser gets far enough to find where a deep value ends."""
    kept: list[bytes] = []
    depth = keep_from = 0
    for token in _STRING_OR_BRACKET.finditer(data):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == _MAX_DEPTH:
                kept += data[keep_from : token.start()], b"null"
        elif token[0] in (b"]", b"}"):
            if depth == _MAX_DEPTH:
                keep_from = token.end()
            depth -= 1
    return b"".join(kept if depth >= _MAX_DEPTH else [*kept, data[keep_from:]])


class LineFramer:
    """Splits a stream into lines of any length, in time linear in the bytes fed."""

    def __init__(self) -> None:
        self._unterminated: list[bytes] = []

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the lines that this chunk completes, without blank ones."""
        *lines, tail = chunk.split(b"\n")
        if lines:
            lines[0] = b"".join([*self._unterminated, lines[0]])
            self._unterminated.clear()
        self._unterminated.append(tail)
        return [line for line in lines if line]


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
    """Decodes one model. Validators are built on first use, since a command needs few of them."""

    def __init__(self, model: type[T], optional_fields: Collection[str] = ("status",)) -> None:
        """`optional_fields` names the parts of an object whose fields may be left out."""
        self._model, self._optional_fields = model, optional_fields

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
                return self._read(decode(data))

    def objects(self, array: bytes) -> list[T] | None:
        """Decode a JSON array of objects, or return None if the bytes are not one."""
        with suppress(ValidationError):
            return self._objects.validate_json(array)
        try:
            with _as_failed_request():
                return self._readable(decode(array))
        except errors.TransportError:
            return None

    def page(self, data: bytes) -> Page[T]:
        try:
            return self._page.model_validate_json(data)
        except ValidationError:
            with _as_failed_request():
                raw = decode(data)
                return Page(metadata=raw["metadata"], items=self._readable(raw["items"] or ()))

    def event(self, line: bytes) -> ObjectEvent[T] | Bookmark:
        """Decode a watch event, or raise the failure that an ERROR event carries."""
        try:
            return self._event.model_validate_json(line)
        except ValidationError:
            with _as_failed_request():
                return self._unusual_event(decode(line))

    def _unusual_event(self, raw: Json) -> ObjectEvent[T] | Bookmark:
        if raw["type"] == "ERROR":
            raise errors.from_status(raw["object"])
        version = ListMeta.model_validate(raw["object"]["metadata"]).resource_version
        if raw["type"] == "BOOKMARK":
            return Bookmark(version)
        obj = self._read_or_skip(raw["object"])
        if obj is None:
            return Bookmark(version, unreadable=_key(raw["object"]))
        return ObjectEvent(type=raw["type"], object=obj)

    def _readable(self, items: Iterable[Json]) -> list[T]:
        return [obj for item in items if (obj := self._read_or_skip(item))]

    def _read_or_skip(self, raw: Json) -> T | None:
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
        for part, name, *_ in (problem["loc"] for problem in problems if len(problem["loc"]) > 1):
            if part in self._optional_fields:
                raw[str(part)].pop(name, None)
        try:
            obj = self._object.validate_python(raw)
        except ValidationError:
            raise errors.Unreadable(cause) from None
        log.warning("Ignoring a field", kind=raw.get("kind"), error=cause)
        return obj


@contextmanager
def _as_failed_request() -> Iterator[None]:
    """Turn a decoding error into a failed request: a proxy may answer 200 with anything."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise errors.TransportError("the answer is not one of a Kubernetes API server") from error


def _key(raw: Json) -> Key:
    metadata = raw["metadata"]
    return Key(str(metadata.get("namespace", "")), str(metadata.get("name", "")))


class PageReader(Generic[T]):
    """Decodes a page in batches, with the same result as `Codec.page`.

    Finding where an item ends would take a parser, so the reader guesses: before the next text that
    opens as the first item does. Only a right guess leaves valid JSON. After a wrong one, it waits
    until twice as much has arrived.
    """

    def __init__(self, codec: Codec[T], batch_bytes: int = 256 * 1024) -> None:
        self._codec, self._batch_bytes = codec, batch_bytes
        self._items: list[T] = []
        self._rest = bytearray()
        """The page without those items."""
        self._guess_at = batch_bytes

    def feed(self, chunk: bytes) -> None:
        self._rest += chunk
        if len(self._rest) >= self._guess_at:
            self._guess_at = self._batch_bytes if self._take_whole_items() else 2 * len(self._rest)

    def finish(self) -> Page[T]:
        page = self._codec.page(bytes(self._rest))
        page.items[:0] = self._items
        return page

    def _take_whole_items(self) -> bool:
        if not (first := _FIRST_ITEM.match(self._rest)):
            return False
        start = first.start(1)
        if (comma := self._rest.rfind(b"," + first[1], start)) > 0:
            if (items := self._codec.objects(b"[" + self._rest[start:comma] + b"]")) is None:
                return False
            self._items += items
            del self._rest[start : comma + 1]
        return True
