"""Bytes to and from the API server."""

import re
from typing import Any

import orjson
from pydantic_core import from_json

_GO_ESCAPES = {
    char.encode(): b"\\u%04x" % ord(char) for char in "<>&\N{LINE SEPARATOR}\N{PARAGRAPH SEPARATOR}"
}
_STRING_OR_BRACKETS = re.compile(
    rb'"(?:[^"\\]|\\.)*+"?|(?P<opening>[\[{]+)|(?P<closing>[\]}]+)', re.DOTALL
)
_MAX_DEPTH = 128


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
    """Decode JSON, or raise `ValueError`. Values nested too deeply become null.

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
    kept: list[bytes] = []
    depth = keep_from = 0
    for token in _STRING_OR_BRACKETS.finditer(data):
        before = depth
        if token["opening"]:
            depth += len(token[0])
            if before < _MAX_DEPTH <= depth:
                kept += data[keep_from : token.start() + _MAX_DEPTH - before - 1], b"null"
        elif token["closing"]:
            depth -= len(token[0])
            if depth < _MAX_DEPTH <= before:
                keep_from = token.start() + before - _MAX_DEPTH + 1
    return b"".join(kept if depth >= _MAX_DEPTH else [*kept, data[keep_from:]])


class LineFramer:
    """Splits a stream into lines of any length, in time linear in the bytes fed."""

    def __init__(self) -> None:
        self._unterminated: list[bytes] = []

    def feed(self, chunk: bytes) -> list[bytes]:
        """The lines that this chunk completes, without blank ones."""
        *lines, tail = chunk.split(b"\n")
        if lines:
            lines[0] = b"".join([*self._unterminated, lines[0]])
            self._unterminated.clear()
        self._unterminated.append(tail)
        return [line for line in lines if line]
