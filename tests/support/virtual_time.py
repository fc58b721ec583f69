"""Runs a test on an event loop whose clock jumps to the next timer instead of waiting for it."""

import asyncio
import functools
import selectors


class _JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "deadlock: nothing is runnable and no timer is set"
        self.now += timeout
        return super().select(0)


def _new_loop():
    selector = _JumpingSelector()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now
    return loop


def virtual_time(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        with asyncio.Runner(loop_factory=_new_loop) as runner:
            runner.run(test(*arguments, **fixtures))

    return run


def clock():
    return round(asyncio.get_running_loop().time(), 6)
