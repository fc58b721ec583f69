import asyncio
import os
import subprocess
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import NamedTuple

from tests.support.forks import Fork
from tests.support.waiting import eventually


class Result(NamedTuple):
    code: int
    stdout: str
    stderr: str

    def complaint(self):
        """The one line that a failing command prints."""
        assert self.code != 0
        (line,) = self.stderr.splitlines()
        return line


async def run(*command, stdin=b"", terminal=None, **options):
    process = await asyncio.create_subprocess_exec(
        *command,
        stdin=terminal or subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        **options,
    )
    try:
        stdout, stderr = await process.communicate(None if terminal else stdin)
    finally:
        if process.returncode is None:
            process.kill()
    return Result(process.returncode, stdout.decode(), stderr.decode())


async def grove(*arguments, stdin=b"", env=None):
    """In a fork. Where the start itself matters, use `run(*GROVE, ...)`."""
    with TemporaryFile() as given, TemporaryFile() as stdout, TemporaryFile() as stderr:
        given.write(stdin)
        given.seek(0)
        fork = Fork(arguments, given, stdout, stderr, env=env)
        try:
            await eventually(lambda: fork.poll() is not None, timeout=240)
        finally:
            fork.kill()
        stdout.seek(0)
        stderr.seek(0)
        return Result(fork.returncode, stdout.read().decode(), stderr.read().decode())


class Running:
    """A command in a fork, and what it has printed so far."""

    def __init__(self, fork, stdout, stderr):
        self.fork, self._stdout, self._stderr = fork, stdout, stderr

    @property
    def stdout(self):
        return _content(self._stdout)

    @property
    def stderr(self):
        return _content(self._stderr)

    async def ended(self):
        await eventually(lambda: self.fork.poll() is not None)
        return self.fork.returncode


def _content(file):
    """The offset is shared with the command, and must not move."""
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")


@contextmanager
def started(*arguments, stdout=None, env=None):
    with TemporaryFile() as given, TemporaryFile() as output, TemporaryFile() as stderr:
        fork = Fork(arguments, given, stdout or output, stderr, env=env)
        try:
            yield Running(fork, output, stderr)
        finally:
            fork.kill()
