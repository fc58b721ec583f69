"""Bytes to and from the API server."""

import re
from typing import Any

import orjson

_GO_ESCAPES = {
    char.encode(): b"\\u%04x" % ord(char) for char in "<>&\N{LINE SEPARATOR}\N{PARAGRAPH SEPARATOR}"
}
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]|\\.)*+"|[\[\]{}]')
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


def decode(data: bytes) -> Any:
    """Decode JSON. Values nested too deeply for the parser become null.

    The server stores deeper nesting than Python can parse, and one such object must not make
    the list that contains it unreadable.
    """
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return orjson.loads(_without_deep_values(data))


def _without_deep_values(data: bytes) -> bytes:
    kept: list[bytes] = []
    depth = keep_from = 0
    for token in _STRING_OR_BRACKET.finditer(data):
        if token[0] in b"[{":
            depth += 1
            if depth == _MAX_DEPTH:
                kept += data[keep_from : token.start()], b"null"
        elif token[0] in b"]}":
            if depth == _MAX_DEPTH:
                keep_from = token.end()
            depth -= 1
    return b"".join([*kept, data[keep_from:]])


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
