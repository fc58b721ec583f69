"""Sorts objects into groups by a key."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def grouped(objects: Iterable[T], key_of: Callable[[T], K | None]) -> defaultdict[K, list[T]]:
    """Leaves out the objects whose key is None."""
    groups: defaultdict[K, list[T]] = defaultdict(list)
    for obj in objects:
        if (key := key_of(obj)) is not None:
            groups[key].append(obj)
    return groups
