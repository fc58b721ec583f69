"""Holds an embedded Kubernetes object as JSON text, and equal texts only once.

Parsed, a pod spec takes about fifteen times the memory of its text, and the set, each revision
and every clique would have a copy of it.
"""

import re
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

from pydantic import GetCoreSchemaHandler
from pydantic_core import core_schema, from_json, to_json

from grove.api.base import Manifest, Opaque

# The pod specs of cliques from one template differ only in their claims, so the text is cut there.
_CLAIMS = re.compile(rb'("(?:resourceClaims|claims)":\[[^\[\]]*\])')


class _Piece:
    __slots__ = ("__weakref__", "text")

    def __init__(self, text: bytes) -> None:
        self.text = text


_pieces = WeakValueDictionary[bytes, _Piece]()


class Compact:  # noqa: PLW1641 (A mapping has no hash either.)
    """A field of this type is read and written like an `Opaque` one."""

    __slots__ = ("_pieces",)

    def __init__(self, manifest: Manifest) -> None:
        texts = _CLAIMS.split(to_json(manifest))
        self._pieces = tuple(_pieces.setdefault(text, _Piece(text)) for text in texts)

    def manifest(self) -> Manifest:
        """Callers may get the same mapping, and must not change it."""
        return _parse(self._pieces)

    def mentions(self, text: bytes) -> bool:
        return any(text in piece.text for piece in self._pieces)

    def __len__(self) -> int:
        """The bytes of its text."""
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
