"""Writes marked lines to standard output, and notices to standard error."""

import errno
import itertools
import json
import re
import select
import sys
from collections import defaultdict
from collections.abc import Iterable

from grove.api.scalars import printable
from grove.cli.logs.lines import LogLine, format_time
from grove.cli.logs.sources import Source, in_rank_order
from grove.cli.screens.lines import DIM, JSON_VERSION, Terminal, prose
from grove.plan.core.conditions import abridged

_COLOURS = (36, 32, 33, 35, 34, 96, 92, 93, 95, 94)
_RESET = "\x1b[0m"
_CONTROLS = re.compile(
    r"(?P<colour>\x1b\[[0-9;:]*m)|(?P<sequence>\x1b\[[0-?]*[ -/]*[@-~])"
    r"|[\x00-\x08\x0a-\x1f\x7f-\x9f]"
)
_BATCH = 64 * 1024


class Output:
    def __init__(self, *, timestamps: bool, as_json: bool) -> None:
        self._timestamps, self._as_json = timestamps, as_json
        self._out, self._errors = Terminal(), Terminal(stderr=True)
        self._coloured = self._out.has_colour
        self._colours = defaultdict[str, int](itertools.cycle(_COLOURS).__next__)
        self._width = 0
        self._notices: defaultdict[str, list[Source]] = defaultdict(list)

    def expect(self, sources: Iterable[Source]) -> None:
        """Makes room for the sources' marks."""
        self._width = max([self._width, *(len(source.mark) for source in sources)])

    def write(self, lines: Iterable[tuple[Source, LogLine]]) -> None:
        batch, size = [], 0
        for source, line in lines:
            batch.append(self._json(source, line) if self._as_json else self._text(source, line))
            if (size := size + len(batch[-1])) >= _BATCH:
                self._out.write("".join(batch))
                batch, size = [], 0
        self._out.write("".join(batch))

    def notice(self, text: str, *sources: Source) -> None:
        """Queues a notice, so that `show_notices` can say it once for all of its sources."""
        self._notices[text] += sources

    def show_notices(self) -> None:
        for text, sources in self._notices.items():
            marks = list(dict.fromkeys(s.mark for s in sorted(sources, key=in_rank_order)))
            said = f"{abridged(marks)}: {text}" if marks else text
            self._errors.show(prose(f"grove: {said}", None, DIM))
        self._notices.clear()

    def raise_if_closed(self) -> None:
        """Notices that a pipe's reader has gone, without waiting for the next line."""
        pipe = select.poll()
        pipe.register(sys.stdout, 0)
        if any(events & (select.POLLERR | select.POLLHUP) for _, events in pipe.poll(0)):
            raise BrokenPipeError(errno.EPIPE, "the reader has gone")

    def _text(self, source: Source, line: LogLine) -> str:
        mark = f"{printable(source.mark).ljust(self._width)} |"
        text = _CONTROLS.sub(self._harmless, _decoded(line))
        if self._coloured:
            mark = f"\x1b[{self._colours[source.mark]}m{mark}{_RESET}"
            text += _RESET if "\x1b" in text else ""
        time = f"{format_time(line.time)} " if self._timestamps and line.time else ""
        return f"{mark} {time}{text}\n"

    def _harmless(self, found: re.Match[str]) -> str:
        """Keeps a program's colours on a terminal, and nothing that could move the cursor."""
        if found["colour"] and self._coloured:
            return found[0]
        return "" if found.lastgroup else f"\\x{ord(found[0]):02x}"

    def _json(self, source: Source, line: LogLine) -> str:
        entry = {
            "version": JSON_VERSION,
            "time": format_time(line.time) if line.time else None,
            "pod": source.pod,
            "hostname": source.hostname,
            "container": source.container,
            "instance": source.instance,
            "rank": source.rank,
            "text": _decoded(line),
        }
        return f"{json.dumps(entry, separators=(',', ':'))}\n"


def _decoded(line: LogLine) -> str:
    return line.text.decode(errors="backslashreplace")
