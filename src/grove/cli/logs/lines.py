"""Splits a kubelet's response into lines, and drops those that an earlier response had."""

import re
from collections import Counter, deque
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

SECOND = 10**9
LONGEST_LINE = 2**20
"""In bytes. A longer line is printed as several, so that memory stays bounded."""

_TIMESTAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[-+]\d\d:\d\d) ")
_LINE_END = re.compile(rb"[\r\n]")
_CONTAINER_IS_GONE = re.compile(rb"rpc error: code = NotFound desc = .{0,80}container.{0,300}\Z")
"""A kubelet appends this to a whole log, if the container is removed before it sees it end."""


class LogLine(NamedTuple):
    time: int
    """In nanoseconds since 1970, by the node's clock. It is 0 if the kubelet gave none."""
    text: bytes


@lru_cache(maxsize=256)
def _whole_seconds(time: bytes) -> int:
    try:
        return int(datetime.fromisoformat(time.decode()).timestamp())
    except ValueError:
        return 0


def format_time(time: int) -> str:
    seconds, fraction = divmod(time, SECOND)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{fraction:09}Z"


class Splitter:
    """Splits one response. The lines do not depend on where its chunks end.

    A carriage return ends a line too, or a progress bar would overwrite the line's mark.
    """

    def __init__(self) -> None:
        self._rest = b""
        self._time = 0
        self._continues = False
        """Whether `_rest` goes on with a line of the kubelet, and so begins with no timestamp."""

    def feed(self, chunk: bytes) -> list[LogLine]:
        data, start, lines = self._rest + chunk, 0, list[LogLine]()
        while True:
            time, begin = (self._time, start) if self._continues else self._time_at(data, start)
            if found := _LINE_END.search(data, begin, begin + LONGEST_LINE + 1):
                end, start, continues = found.start(), found.end(), found[0] == b"\r"
            elif len(data) - begin > LONGEST_LINE:
                end = start = _character_start(data, begin + LONGEST_LINE)
                continues = True
            else:
                self._rest = data[start:]
                return lines
            if end > begin or not (continues or self._continues):
                lines.append(LogLine(time, data[begin:end]))
            self._time, self._continues = time, continues

    def unfinished(self) -> LogLine | None:
        """Returns what follows the last line end."""
        time, begin = (self._time, 0) if self._continues else self._time_at(self._rest, 0)
        text = _CONTAINER_IS_GONE.sub(b"", self._rest[begin:])
        return LogLine(time, text) if text else None

    @staticmethod
    def _time_at(data: bytes, start: int) -> tuple[int, int]:
        """Returns the time of the line at `start`, and where its text begins."""
        if not (found := _TIMESTAMP.match(data, start)):
            return 0, start
        fraction = int((found[2] or b"").ljust(9, b"0"))
        return _whole_seconds(found[1] + found[3]) * SECOND + fraction, found.end()


def _character_start(data: bytes, position: int) -> int:
    """Steps back over UTF-8's continuation bytes."""
    return next((p for p in range(position, position - 4, -1) if data[p] >> 6 != 2), position)


class Cursor:
    """The place in one container's log, over all requests and all of the container's restarts.

    A request can start only at a whole second, several lines may have one time, and the times of
    stdout and stderr may be slightly out of order. So each request starts a little early, and the
    cursor remembers which lines of that span it has passed on.
    """

    def __init__(self) -> None:
        self._first = self._newest = 0
        self._recent: deque[tuple[int, int]] = deque()  # The time and the hash of each line.
        self._repeats = Counter[int]()
        self._skip_before = 0
        self._held: LogLine | None = None
        self.awaits_repeat = False
        """Set when a log is resumed, and cleared by the first line that was passed on before."""

    @property
    def since(self) -> int | None:
        """The time at which the next request starts, once there has been a line."""
        return (self._newest // SECOND - 1) * SECOND if self._newest else None

    def rewind(self) -> None:
        """Prepares for a response that starts at `since`."""
        self._repeats = Counter(digest for _, digest in self._recent)
        self._skip_before = max(self._first, self.since or 0)

    def unseen(self, lines: list[LogLine]) -> Iterator[LogLine]:
        for line in lines:
            if self._is_repeat(line):
                continue
            if held := self._held:
                if held.time == line.time and line.text.startswith(held.text):
                    self._held = None
                else:
                    yield from self.release()
            yield self._remember(line)

    def hold(self, unfinished: LogLine) -> Iterator[LogLine]:
        """Keeps a line without an end, since the next response may have the rest of it."""
        if self._is_repeat(unfinished):
            return
        if self._held and self._held.time != unfinished.time:
            yield from self.release()
        self._held = max(unfinished, self._held or unfinished)

    def release(self) -> Iterator[LogLine]:
        """Yields the held line, when no more of it will come."""
        held, self._held = self._held, None
        if held:
            yield self._remember(held)

    def _is_repeat(self, line: LogLine) -> bool:
        if self._repeats.get(digest := hash(line)):
            self._repeats[digest] -= 1
            self.awaits_repeat = False
            return True
        return line.time < self._skip_before

    def _remember(self, line: LogLine) -> LogLine:
        self._first, self._newest = self._first or line.time, max(self._newest, line.time)
        self._recent.append((line.time, hash(line)))
        while self._recent and self._recent[0][0] < (self.since or 0):
            self._recent.popleft()
        return line
