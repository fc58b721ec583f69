"""Building blocks of the models.

Models check types only. Limits and patterns go into the generated CRDs, where the API server
enforces them, so that an object stored under a laxer schema can still be read.
"""

import re
from functools import lru_cache
from typing import Annotated, Any, TypeVar
from weakref import WeakValueDictionary

from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler, WithJsonSchema
from pydantic.alias_generators import to_camel
from pydantic_core import core_schema, from_json, to_json

Manifest = dict[str, Any]
"""An object, or a part of one, as it travels in JSON."""


class Model(BaseModel):
    """An immutable part of a Grove kind. Field docstrings become `kubectl explain` text."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        frozen=True,
        use_attribute_docstrings=True,
    )

    def manifest(self) -> Manifest:
        return self.model_dump(mode="json", exclude_none=True)


class View:
    """Base of slotted dataclasses that keep only the fields Grove reads, so caches stay small."""

    __slots__ = ()
    __pydantic_config__ = ConfigDict(alias_generator=to_camel)


def part_of(value: object, *path: str) -> Manifest:
    """Returns the mapping at a path in a manifest, or an empty one if there is none."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def entries_of(holder: Manifest, key: str) -> list[Manifest]:
    """Return the mappings in a list that no schema has checked."""
    found = holder.get(key)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def schema(**keywords: Any) -> Any:
    """Annotate a field with OpenAPI keywords; `x_kubernetes_foo` means `x-kubernetes-foo`."""
    return Field(json_schema_extra={key.replace("_", "-"): val for key, val in keywords.items()})


_T = TypeVar("_T")
_OMIT_EMPTY = Field(exclude_if=lambda value: not value)

Items = Annotated[list[_T], _OMIT_EMPTY]
Strings = Annotated[dict[str, str], _OMIT_EMPTY]
Count = Annotated[int, WithJsonSchema({"type": "integer", "format": "int32", "minimum": 0})]
CountOrPercent = Annotated[int | str, WithJsonSchema({"x-kubernetes-int-or-string": True})]
Generation = Annotated[int, WithJsonSchema({"type": "integer", "format": "int64"})]
Opaque = Annotated[
    Manifest, WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})
]
"""An embedded Kubernetes type, carried whole so that no field of any version is lost."""


# The pod specs of cliques from one template differ only in their claims, so the text is cut there.
_CLAIMS = re.compile(rb'("(?:resourceClaims|claims)":\[[^\[\]]*\])')


class _Piece:
    __slots__ = ("__weakref__", "text")

    def __init__(self, text: bytes) -> None:
        self.text = text


_pieces = WeakValueDictionary[bytes, _Piece]()


class Compact:  # noqa: PLW1641 (A mapping has no hash either.)
    """An `Opaque` field that is held as JSON text, with equal texts stored only once.

    Parsed, a pod spec takes about fifteen times the memory of its text, and the set, each revision
    and every clique would have a copy of it.
    """

    __slots__ = ("_pieces",)

    def __init__(self, manifest: Manifest) -> None:
        texts = _CLAIMS.split(to_json(manifest))
        self._pieces = tuple(_pieces.setdefault(text, _Piece(text)) for text in texts)

    def manifest(self) -> Manifest:
        """Parse the text. Callers may share the result, so they must not change it."""
        return _parse(self._pieces)

    def mentions(self, text: bytes) -> bool:
        return any(text in piece.text for piece in self._pieces)

    def __len__(self) -> int:
        """Return the size of the text in bytes."""
        return sum(len(piece.text) for piece in self._pieces)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Compact):
            return NotImplemented
        # Texts also differ by the order of their keys.
        return self._pieces == other._pieces or self.manifest() == other.manifest()

    def __repr__(self) -> str:
        return f"Compact({self.manifest()!r})"

    @classmethod
    def __get_pydantic_core_schema__(cls, _: Any, handler: GetCoreSchemaHandler) -> Any:
        serializer = core_schema.plain_serializer_function_ser_schema(cls.manifest)
        return core_schema.no_info_after_validator_function(
            cls, handler.generate_schema(Opaque), serialization=serializer
        )


@lru_cache(maxsize=2)  # A reconcile reads one or two pod specs many times in a row.
def _parse(pieces: tuple[_Piece, ...]) -> Manifest:
    manifest: Manifest = from_json(b"".join(piece.text for piece in pieces))
    return manifest
