import asyncio
import subprocess
import sys
from typing import NamedTuple

GROVE = (sys.executable, "-m", "grove")


class Result(NamedTuple):
    code: int
    stdout: str
    stderr: str

    def complaint(self):
        """The one line that a failing command prints."""
        assert self.code != 0
        (line,) = self.stderr.splitlines()
        return line


async def run(*command, stdin=b"", **options):
    process = await asyncio.create_subprocess_exec(
        *command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        **options,
    )
    try:
        stdout, stderr = await process.communicate(stdin)
    finally:
        if process.returncode is None:
            process.kill()
    return Result(process.returncode, stdout.decode(), stderr.decode())


async def grove(*arguments, **options):
    return await run(*GROVE, *arguments, **options)
