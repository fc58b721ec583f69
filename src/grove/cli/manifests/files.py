"""The files that the arguments of a command name."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from grove.cli.exits import CommandError

STANDARD_INPUT = Path("-")
_SUFFIXES = (".yaml", ".yml", ".json")


def read_all(arguments: Iterable[Path]) -> Iterator[tuple[str, bytes]]:
    """The name and content of each. A folder stands for the manifests directly in it."""
    for argument in arguments:
        try:
            if argument == STANDARD_INPUT:
                yield "<stdin>", sys.stdin.buffer.read()
            elif argument.is_dir():
                files = sorted(each for each in argument.iterdir() if each.suffix in _SUFFIXES)
                yield from ((str(file), file.read_bytes()) for file in files if not file.is_dir())
            else:
                yield str(argument), argument.read_bytes()
        except OSError as error:
            raise CommandError(f"cannot read {error.filename}: {error.strerror}") from None
