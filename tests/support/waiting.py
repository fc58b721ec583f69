import asyncio
import inspect
import time
from contextlib import asynccontextmanager

from grove.runtime.errors import NotFound
from tests.support import attached

# On one real node, the containers of all tests start on the same few cores, and DNS may give an
# old address for 30 s and then none for 30 s more.
_TIMEOUT, _LONGEST_PAUSE = (180, 1.5) if attached.ON_THE_NODE else (60, 0.3)


async def eventually(check, timeout=_TIMEOUT):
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
        await asyncio.sleep(min(0.05 + (time.monotonic() - started) / 10, _LONGEST_PAUSE))


@asynccontextmanager
async def running(coroutine):
    task = asyncio.create_task(coroutine)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
