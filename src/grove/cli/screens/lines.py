"""Lays out styled text, and writes it to the terminal.

Styles are kept apart from strings, and control characters are stripped, so that nothing in a
cluster can inject markup or steer the terminal."""

import json
import re
import shlex
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import orjson
from rich.console import Console
from rich.live import Live
from rich.text import Text

from grove.api.scalars import printable
from grove.cli import CommandError

GOOD, WARNING, BAD, DIM, BOLD, CODE = "green", "yellow", "red", "dim", "bold", "cyan"
_GAP = 2
_NARROWEST = 20

JSON_VERSION = 1
_BEYOND_ASCII = re.compile(r"[^\x00-\x7e]")


class Span(NamedTuple):
    text: str
    style: str = ""


Line = Sequence[Span]


class Row(NamedTuple):
    cells: Sequence[Span]
    prefix: str = ""
    """Goes before the first cell."""
    hanging: str = ""
    """Goes before what does not fit on the line."""
    note: Span | None = None
    """Prose that follows the row."""


def prose(
    text: str, width: int | None, style: str = "", lead: str = "", hanging: str | None = None
) -> list[Line]:
    """Wraps text to `width`. With no width, as in a pipe, nothing is wrapped."""
    text, hanging = printable(text), " " * len(lead) if hanging is None else hanging
    room = width and max(_NARROWEST, width - len(lead))
    first, *rest = (textwrap.wrap(text, room, break_on_hyphens=False) if room else None) or [text]
    return [
        [Span(lead, DIM), Span(first, style)],
        *([Span(hanging, DIM), Span(wrapped, style)] for wrapped in rest),
    ]


def beside(
    head: Line, text: str, width: int | None, style: str = "", hanging: str = ""
) -> list[Line]:
    """Wraps text in a column to the right of `head`."""
    indent = sum(len(span.text) for span in head)
    first, *rest = prose(text, width, style, " " * indent, hanging.ljust(indent))
    return [[*head, first[1]], *rest]


def command(words: Iterable[str], indent: int) -> Line:
    """Formats a shell command on one unwrapped line, so that it can be copied."""
    return [Span(" " * indent), Span(shlex.join(words), CODE)]


def table(rows: Sequence[Row], width: int | None) -> Iterator[Line]:
    """Aligns rows in columns if they fit. Otherwise cells wrap, and nothing is cut off."""
    widths: dict[int, int] = {}
    for row in (row for row in rows if len(row.cells) > 1):
        for column, cell in enumerate(row.cells):
            length = len(cell.text) + (0 if column else len(row.prefix))
            widths[column] = max(widths.get(column, 0), length)
    aligned = width is None or sum(n + _GAP for n in widths.values() if n) - _GAP <= width
    for row in rows:
        yield from (
            [_aligned(row, widths)] if aligned and len(row.cells) > 1 else _flowing(row, width)
        )
        if row.note:
            yield from prose(row.note.text, width, row.note.style, row.hanging, row.hanging)


def _aligned(row: Row, widths: dict[int, int]) -> Line:
    line, padding = [Span(row.prefix, DIM)], -len(row.prefix)
    for column, cell in enumerate(row.cells):
        if cell.text:
            line += Span(" " * padding * bool(column)), cell
            padding = (0 if column else padding) - len(cell.text)
        padding += widths[column] + _GAP if widths[column] else 0
    return line


def _flowing(row: Row, width: int | None) -> Iterator[Line]:
    first, *rest = row.cells
    if not rest:
        yield from prose(first.text, width, first.style, row.prefix, row.hanging)
        return
    line, used = [Span(row.prefix, DIM), first], len(row.prefix) + len(first.text)
    for cell in (cell for cell in rest if cell.text):
        if width and used + _GAP + len(cell.text) > width:
            yield line
            *whole, last = prose(cell.text, width, cell.style, row.hanging + " " * _GAP)
            yield from ([Span(row.hanging + " " * _GAP, DIM), wrapped[1]] for wrapped in whole)
            line = [Span(row.hanging + " " * _GAP, DIM), last[1]]
        else:
            line += Span(" " * _GAP), cell
        used = sum(len(span.text) for span in line)
    yield line


def branches(count: int, hanging: str) -> Iterator[tuple[str, str]]:
    """Yields the tree guides for `count` children: a child's prefix, and that of lines below it."""
    yield from [(f"{hanging}├ ", f"{hanging}│ ")] * (count - 1)
    yield from [(f"{hanging}└ ", f"{hanging}  ")] * min(count, 1)


def bar(parts: Sequence[tuple[int, Span]], total: int, length: int) -> list[Span]:
    """Draws a bar in which each part has its share of the length, and a nonzero part at least 1."""
    spans, counted, drawn = [], 0, 0
    for amount, look in parts:
        counted += amount
        end = min(length, max(counted * length // max(total, 1), drawn + bool(amount)))
        spans.append(Span(look.text * (end - drawn), look.style))
        drawn = end
    return [*spans, Span("·" * (length - drawn), DIM)]


class Terminal:
    """Standard output or error. If that is a pipe, it gets plain text in lines of any length."""

    def __init__(self, *, stderr: bool = False) -> None:
        self._console = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
        self.is_live = self._console.is_terminal and not self._console.is_dumb_terminal
        self.has_colour = self.is_live and not self._console.no_color

    @property
    def width(self) -> int | None:
        return self._console.width if self._console.is_terminal else None

    @property
    def height(self) -> int:
        return self._console.height

    def show(self, lines: Iterable[Line]) -> None:
        if self.is_live:
            self._console.print(self._styled(lines), soft_wrap=True)
        else:
            plain = ("".join(span.text for span in line).rstrip() for line in lines)
            self.write("".join(f"{printable(line)}\n" for line in plain))

    def say(self, text: str, style: str = "") -> None:
        self.show(prose(text, self.width, style))

    def json(self, content: dict[str, object], *, one_line: bool = False) -> None:
        options = orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z
        options |= 0 if one_line else orjson.OPT_INDENT_2
        text = orjson.dumps({"version": JSON_VERSION} | content, option=options).decode()
        # orjson lets through some characters that terminals obey.
        self.write(_BEYOND_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], text))

    @contextmanager
    def live(self, *, transient: bool = False) -> Iterator[Callable[[Iterable[Line]], None]]:
        """Yields a function that replaces what it drew last."""
        with Live(console=self._console, auto_refresh=False, transient=transient) as live:
            yield lambda lines: live.update(self._styled(lines), refresh=True)

    def _styled(self, lines: Iterable[Line]) -> Text:
        spans = (Text.assemble(*((printable(s.text), s.style) for s in line)) for line in lines)
        return Text("\n", overflow="fold").join(spans)

    def write(self, text: str) -> None:
        try:
            self._console.file.write(text)
            self._console.file.flush()
        except BrokenPipeError:
            raise  # Typer ends quietly, as befits `| head`.
        except OSError as error:
            sys.stdout = None  # Or Python would try again at exit, and complain.
            raise CommandError(f"cannot write the output: {error.strerror}") from None


def warn(warnings: Iterable[str]) -> None:
    errors = Terminal(stderr=True)
    for warning in dict.fromkeys(warnings):
        errors.show(prose(warning, errors.width, WARNING, "warning: "))
