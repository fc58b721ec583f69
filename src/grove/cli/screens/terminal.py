"""Writes all output, and strips control characters so that no cluster can steer the terminal."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import orjson
from rich.console import Console
from rich.live import Live
from rich.text import Text

from grove.api.text import printable
from grove.cli import CommandError
from grove.cli.screens.lines import WARY, Line, prose

JSON_VERSION = 1
_BEYOND_ASCII = re.compile(r"[^\x00-\x7e]")


class Terminal:
    """Standard output or error. If that is a pipe, it gets plain text in lines of any length."""

    def __init__(self, *, stderr: bool = False) -> None:
        self._console = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
        self.is_live = self._console.is_terminal and not self._console.is_dumb_terminal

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
            self._write("".join(f"{printable(line)}\n" for line in plain))

    def say(self, text: str, style: str = "") -> None:
        self.show(prose(text, self.width, style))

    def json(self, content: dict[str, object], *, one_line: bool = False) -> None:
        options = orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z
        options |= 0 if one_line else orjson.OPT_INDENT_2
        text = orjson.dumps({"version": JSON_VERSION} | content, option=options).decode()
        # orjson lets through some characters that terminals obey.
        self._write(_BEYOND_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], text))

    @contextmanager
    def live(self, *, transient: bool = False) -> Iterator[Callable[[Iterable[Line]], None]]:
        """Yields a function that replaces what it drew last."""
        with Live(console=self._console, auto_refresh=False, transient=transient) as live:
            yield lambda lines: live.update(self._styled(lines), refresh=True)

    def _styled(self, lines: Iterable[Line]) -> Text:
        spans = (Text.assemble(*((printable(s.text), s.style) for s in line)) for line in lines)
        return Text("\n", overflow="fold").join(spans)

    def _write(self, text: str) -> None:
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
        errors.show(prose(warning, errors.width, WARY, "warning: "))
