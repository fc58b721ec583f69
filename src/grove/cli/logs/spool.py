"""Merges logs in the order of their times, however long and however many they are."""

import heapq
import struct
from collections import defaultdict
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile, gettempdir

from grove.cli import CommandError
from grove.cli.logs.lines import LogLine
from grove.cli.logs.sources import Source, in_rank_order

_IN_MEMORY = 8 * 2**20
_HEADER = struct.Struct("qI")  # A line's time and length.


class Spool:
    """Keeps lines in one temporary file. A merge has one line of each source in memory."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._extents: defaultdict[Source, list[range]] = defaultdict(list)
        self.size = 0

    def add(self, source: Source, lines: list[LogLine]) -> None:
        records = b"".join(_HEADER.pack(time, len(text)) + text for time, text in lines)
        try:
            self._file.write(records)
            self._file.flush()
        except OSError as error:
            raise CommandError(
                f"cannot keep the logs in {gettempdir()} to merge them: {error.strerror}; "
                "ask for less with --since or --tail, or set TMPDIR"
            ) from None
        self._extents[source].append(range(self.size, self.size + len(records)))
        self.size += len(records)

    def merged(self) -> Iterator[tuple[Source, LogLine]]:
        """Yields all lines and closes the file. The lines of one source keep their order."""
        with self._file:
            logs = map(self._lines_of, sorted(self._extents, key=in_rank_order))
            yield from heapq.merge(*logs, key=lambda entry: entry[1].time)

    def _lines_of(self, source: Source) -> Iterator[tuple[Source, LogLine]]:
        for extent in self._extents[source]:
            position = extent.start
            while position < extent.stop:
                self._file.seek(position)
                time, length = _HEADER.unpack(self._file.read(_HEADER.size))
                position += _HEADER.size + length
                yield source, LogLine(time, self._file.read(length))
