"""What a conversion has to say about a field of its input, and a walk that finds fields."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from grove.api.base import Manifest


class Remark(NamedTuple):
    level: Literal["error", "warning", "note"]
    """A warning is about a difference that may break something, and a note about a safe one."""
    path: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


def field_path(parent: str, key: str | int) -> str:
    """Builds a path such as `a[0].labels[b.c]`."""
    if isinstance(key, str) and re.fullmatch(r"\w+", key):
        return f"{parent}.{key}" if parent else key
    return f"{parent}[{key}]"


def values_in(value: object, path: str) -> Iterator[tuple[str, object]]:
    """Yields a value and all that it holds, parents first, so that the caller may edit them."""
    yield path, value
    if isinstance(value, dict | list):
        for key, child in list(value.items() if isinstance(value, dict) else enumerate(value)):
            yield from values_in(child, field_path(path, key))


def mappings_in(value: object, path: str) -> Iterator[tuple[str, Manifest]]:
    return ((at, found) for at, found in values_in(value, path) if isinstance(found, dict))
