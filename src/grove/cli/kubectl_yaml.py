"""Reads and writes kubectl's dialect of YAML, which is neither 1.1 nor 1.2.

`y` and `no` are booleans and `010` is 8, but `12:30` and `2030-01-01` stay text.
"""

import math
import re
from collections.abc import Iterable
from typing import Any, BinaryIO

import yaml

from grove.api.base import Manifest

Scalar = str | int | float | bool | None

PLAIN = "?"
"""The tag of a scalar that has neither quotes nor a tag of its own."""
_WORDS: dict[str, Scalar] = {
    spelling: value
    for words, value in ((",~,null", None), ("y,yes,true,on", True), ("n,no,false,off", False))
    for word in words.split(",")
    for spelling in (word, word.capitalize(), word.upper())
}
_NOT_FINITE = re.compile(r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)")
_OCTAL = re.compile(r"[-+]?0[0-7]{1,22}")
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|0|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_COMMENT = re.compile("#.*")
_UNLIMITED_WIDTH = 2**16


def resolve(text: str) -> Scalar:
    """Returns the value of an unquoted scalar. Raises `ValueError` if JSON cannot hold it."""
    if text in _WORDS:
        return _WORDS[text]
    if _NOT_FINITE.fullmatch(text):
        raise ValueError(f"{text} is not a number that Kubernetes can store; put it in quotes")
    digits = text if text.startswith("_") else text.replace("_", "")
    if _OCTAL.fullmatch(digits) or _INTEGER.fullmatch(digits):
        integer = int(digits, 8 if _OCTAL.fullmatch(digits) else 0)
        if -(2**63) <= integer < 2**63:
            return integer
    if _FLOAT.fullmatch(digits) and math.isfinite(real := float(digits)):
        # JSON has one kind of number, so `2.0` reaches the server as 2.
        return int(real) if real.is_integer() and abs(real) < 2**63 else real
    return text


class Composer(yaml.composer.Composer, yaml.CBaseLoader):
    """PyYAML's composer on top of libyaml, the parser that kubectl's was ported from.

    libyaml's own composer is not used, because deep nesting overflows the C stack. This one
    raises RecursionError instead.
    """

    def __init__(self, text: str) -> None:
        yaml.CBaseLoader.__init__(self, text)
        yaml.composer.Composer.__init__(self)
        self.lines_read = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event: Any = self.peek_event()
        self.lines_read = event.start_mark.line
        if not isinstance(event, yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)  # kubectl lets an anchor be defined again.
        if isinstance(event, yaml.ScalarEvent) and not (event.tag or event.style):
            event.tag = PLAIN
        return super().compose_node(parent, index)


def comment_lines(document: str) -> list[int]:
    """Returns the lines of a valid document that have a comment, counted from 0."""
    tokens = yaml.scan(document, yaml.CBaseLoader)
    scalars = [token for token in tokens if isinstance(token, yaml.ScalarToken)]
    starts = [0, *(token.end_mark.index for token in scalars)]
    ends = [*(token.start_mark.index for token in scalars), len(document)]
    gaps = (_COMMENT.finditer(document, *gap) for gap in zip(starts, ends, strict=True))
    return [document.count("\n", 0, comment.start()) for gap in gaps for comment in gap]


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    """Also quotes text that only kubectl would take for something else, such as `y` or `1e3`."""
    plain = not _NOT_FINITE.fullmatch(text) and resolve(text) == text
    style = "|" if "\n" in text else None if plain else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def write_yaml(objects: Iterable[Manifest], out: BinaryIO, *, only_ascii: bool = False) -> None:
    """Writes documents that kubectl reads back with the same values."""
    yaml.dump_all(
        objects,
        out,
        _Dumper,
        encoding="utf-8",
        allow_unicode=not only_ascii,
        explicit_start=True,
        sort_keys=False,
        width=_UNLIMITED_WIDTH,
    )
