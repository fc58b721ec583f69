"""The one way out for text, so that nothing from a cluster can steer the terminal."""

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
_ASCII = str.maketrans("├└│█▒·→…", "+`|#=.>~")
_BEYOND_ASCII = re.compile(r"[^\x00-\x7e]")


class Terminal:
    """Or a pipe, which gets plain text in lines of any length."""

    def __init__(self, *, stderr: bool = False) -> None:
        self._console = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
        self.is_live = self._console.is_terminal and not self._console.is_dumb_terminal
        self._encoding = self._console.encoding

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
            self._write("".join(f"{self._safe(line)}\n" for line in plain))

    def say(self, text: str, style: str = "") -> None:
        self.show(prose(text, self.width, style))

    def json(self, content: dict[str, object], *, one_line: bool = False) -> None:
        options = orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z
        options |= 0 if one_line else orjson.OPT_INDENT_2
        text = orjson.dumps({"version": JSON_VERSION} | content, option=options).decode()
        self._write(_BEYOND_ASCII.sub(_escaped, text))

    @contextmanager
    def live(self, *, transient: bool = False) -> Iterator[Callable[[Iterable[Line]], None]]:
        """Yields a function that draws over the last picture."""
        with Live(console=self._console, auto_refresh=False, transient=transient) as live:
            yield lambda lines: live.update(self._styled(lines), refresh=True)

    def _styled(self, lines: Iterable[Line]) -> Text:
        spans = (Text.assemble(*((self._safe(s.text), s.style) for s in line)) for line in lines)
        return Text("\n", overflow="fold").join(spans)

    def _safe(self, text: str) -> str:
        text = printable(text)
        if self._encoding.startswith("utf"):
            return text
        return text.translate(_ASCII).encode(self._encoding, "replace").decode(self._encoding)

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


def _escaped(character: re.Match[str]) -> str:
    """JSON itself would let through some characters that terminals obey."""
    units = character[0].encode("utf-16-be").hex()
    return "".join(f"\\u{units[i : i + 4]}" for i in range(0, len(units), 4))
