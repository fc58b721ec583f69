"""kubectl's dialect of YAML, which is neither 1.1 nor 1.2: its scalars, and a writer for it.

`y` and `no` are booleans and `010` is 8, but `12:30` and `2030-01-01` stay text.
"""

import math
import re
from collections.abc import Iterable
from typing import BinaryIO

import yaml

from grove.api.base import Manifest

Scalar = str | int | float | bool | None


def _spellings(*words: str) -> list[str]:
    return [form for word in words for form in (word, word.capitalize(), word.upper())]


_WORDS: dict[str, Scalar] = {
    **dict.fromkeys(["", "~", *_spellings("null")]),
    **dict.fromkeys(_spellings("y", "yes", "true", "on"), True),
    **dict.fromkeys(_spellings("n", "no", "false", "off"), False),
}
_NOT_FINITE = re.compile(r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)")
_OCTAL = re.compile(r"[-+]?0[0-7]{1,22}")
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|0|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")


def resolve(text: str) -> Scalar:
    """Raises `ValueError` for what JSON cannot hold."""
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
        return number(real)
    return text


def number(value: float) -> int | float:
    """JSON has one kind of number, so `2.0` reaches the server as 2."""
    return int(value) if value.is_integer() and abs(value) < 2**63 else value


def as_key(value: Scalar) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


_UNFOLDED = 2**16


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    """Also quote what only kubectl would take for something else, such as `y` or `1e3`."""
    try:
        plain = resolve(text) == text
    except ValueError:
        plain = False
    style = "|" if "\n" in text else None if plain else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def write_yaml(objects: Iterable[Manifest], out: BinaryIO, *, only_ascii: bool = False) -> None:
    yaml.dump_all(
        objects,
        out,
        _Dumper,
        encoding="utf-8",
        allow_unicode=not only_ascii,
        explicit_start=True,
        sort_keys=False,
        width=_UNFOLDED,
    )
