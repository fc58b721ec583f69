import asyncio
import inspect
import time
from contextlib import asynccontextmanager

from grove.runtime.errors import NotFound


async def eventually(check, timeout=60):
    """Call `check` until it passes its assertions and returns anything but False."""
    started = time.monotonic()
    deadline = started + timeout
    while True:
        try:
            result = check()
            result = await result if inspect.isawaitable(result) else result
            assert result is not False, "the condition never held"
            return result
        except (AssertionError, NotFound):
            if time.monotonic() > deadline:
                raise
        # Ever more rarely: asking takes the CPU from what is being waited for.
        await asyncio.sleep(min(0.05 + (time.monotonic() - started) / 10, 0.3))


@asynccontextmanager
async def running(coroutine):
    task = asyncio.create_task(coroutine)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
