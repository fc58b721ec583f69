"""Runs the `grove` command, and appends each new longest step of a task to a file.

A step is what a task does between two suspensions. Each line has its CPU seconds and its task.
"""

import asyncio
import sys
import time
from collections.abc import Coroutine
from pathlib import Path

from grove import app
from grove.cli.main import main


class Timed(Coroutine):
    longest = 0.0

    def __init__(self, coroutine: Coroutine, result: Path) -> None:
        self._coroutine, self._result = coroutine, result

    def send(self, value: object) -> object:
        return self._step(self._coroutine.send, value)

    def throw(self, *error: object) -> object:
        return self._step(self._coroutine.throw, *error)

    def __await__(self) -> object:
        return self._coroutine.__await__()

    def _step(self, method: object, *arguments: object) -> object:
        started = time.thread_time()
        try:
            return method(*arguments)
        finally:
            if (seconds := time.thread_time() - started) > Timed.longest:
                Timed.longest = seconds
                with self._result.open("a") as file:
                    name = asyncio.current_task().get_name()
                    print(seconds, name, self._coroutine.__qualname__, file=file)


if __name__ == "__main__":
    run, result = app.run, Path(sys.argv.pop(1))

    async def timed_run(*arguments: object) -> None:
        asyncio.get_running_loop().set_task_factory(
            lambda loop, coroutine, **options: asyncio.Task(
                Timed(coroutine, result), loop=loop, **options
            )
        )
        await asyncio.create_task(run(*arguments))

    app.run = timed_run
    main()
