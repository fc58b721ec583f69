"""Starts informers, then controllers; stops them in reverse; and dies with any of them."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

import structlog

from grove.runtime.controller import Controller
from grove.runtime.informer import Informer

log = structlog.get_logger()


class ManagerError(Exception):
    """The process cannot go on. Living without a task would only hide the fault."""


class Manager:
    def __init__(self, *, sync_timeout: float = 120, grace_period: float = 30) -> None:
        self.informers: list[Informer[Any]] = []
        self.controllers: list[Controller[Any]] = []
        self.services: dict[str, Callable[[], Coroutine[Any, Any, None]]] = {}
        """Background tasks, by name, that must run until they are cancelled."""
        self.started = asyncio.Event()
        self._sync_timeout = sync_timeout
        self._grace_period = grace_period
        self._tasks: list[asyncio.Task[None]] = []

    async def run(self, stop: asyncio.Event) -> None:
        """Run until `stop` is set. Raises `ManagerError` if a task ends before that."""
        try:
            for name, service in self.services.items():
                self._start(name, service())
            for informer in self.informers:
                self._start(f"the {informer.api.resource.kind} informer", informer.run())
            await self._supervise(self._caches_synced(), stop.wait())
            if stop.is_set():
                return

            working = [self._start(f"the {c.name} controller", c.run()) for c in self.controllers]
            self.started.set()
            log.info("Started", controllers=[controller.name for controller in self.controllers])
            await self._supervise(stop.wait())

            log.info("Stopping")
            for controller in self.controllers:
                controller.stop()
            if working:
                await asyncio.wait(working, timeout=self._grace_period)
        finally:
            for task in reversed(self._tasks):
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Callable[[], None]]:
        """Run in the background. Yields a function that raises if the manager has failed."""
        task = asyncio.create_task(self.run(asyncio.Event()))
        try:
            yield lambda: task.result() if task.done() else None
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    def _start(self, name: str, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.append(asyncio.create_task(work, name=name))
        return self._tasks[-1]

    async def _caches_synced(self) -> None:
        try:
            async with asyncio.timeout(self._sync_timeout):
                for informer in self.informers:
                    await informer.synced.wait()
        except TimeoutError:
            late = [i.api.resource.plural for i in self.informers if not i.synced.is_set()]
            raise ManagerError(
                f"could not list {', '.join(late)} within {self._sync_timeout:g} s"
            ) from None

    async def _supervise(self, *goals: Awaitable[object]) -> None:
        """Wait for the first of `goals`, unless a task ends first."""
        waits = [asyncio.ensure_future(goal) for goal in goals]
        try:
            await asyncio.wait([*waits, *self._tasks], return_when=asyncio.FIRST_COMPLETED)
            for task in self._tasks:
                if task.done():
                    cause = None if task.cancelled() else task.exception()
                    reason = "it ended unasked" if cause is None else str(cause) or repr(cause)
                    raise ManagerError(f"{task.get_name()} failed: {reason}") from cause
            for wait in waits:
                if wait.done():
                    wait.result()
        finally:
            for wait in waits:
                wait.cancel()


def stop_on_signals() -> asyncio.Event:
    """An event that SIGINT or SIGTERM sets. A second signal ends the process at once."""
    stop = asyncio.Event()

    def on_signal(number: int) -> None:
        if stop.is_set():
            os._exit(128 + number)
        stop.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
    return stop


async def unless_stopped(stop: asyncio.Event, work: Awaitable[object]) -> bool:
    """Await `work`, but cancel it when `stop` is set. Returns whether it finished."""
    working, stopping = asyncio.ensure_future(work), asyncio.ensure_future(stop.wait())
    try:
        await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
    finally:
        stopping.cancel()
        working.cancel()
        await asyncio.wait([working])
    if working.cancelled():
        return False
    working.result()
    return True
