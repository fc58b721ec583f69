"""Decodes a list while it arrives, so that neither its bytes nor its parse tree are held whole."""

import re
from typing import Generic, TypeVar

from grove.runtime.codec import Codec, Page

T = TypeVar("T")

_FIRST_ITEM = re.compile(rb'\{[^\[]*"items":\[(\{[^{]*"metadata":\{)')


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
