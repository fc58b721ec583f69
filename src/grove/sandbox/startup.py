"""Runs the one real program of a simulated pod: Grove's init container, on a real file."""

import asyncio
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL

from grove.plan import init_container


def is_groves(command: Sequence[str]) -> bool:
    """Nothing else that a manifest names is ever run on this machine."""
    return tuple(command[:-2]) == init_container.COMMAND


class InitContainer:
    """`folder` stands for its downward-API volume. If that goes, the script ends by itself."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._task: asyncio.Task[int] | None = None
        folder.mkdir(parents=True, exist_ok=True)

    def project(self, annotation: str) -> None:
        (self._folder / init_container.FILE).write_text(annotation)

    def run(self, command: Sequence[str], on_exit: Callable[[], None]) -> int | None:
        """Starts it the first time. Returns its exit code once it has one."""
        if self._task is None:
            self._task = asyncio.create_task(self._run(command))
            self._task.add_done_callback(lambda _: on_exit())
        return self._task.result() if self._task.done() else None

    async def remove(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])
        shutil.rmtree(self._folder, ignore_errors=True)

    async def _run(self, command: Sequence[str]) -> int:
        process = await asyncio.create_subprocess_exec(
            *command[:-1], self._folder, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL
        )
        try:
            return await process.wait()
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
            await process.wait()
