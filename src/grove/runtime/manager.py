"""Starts informers, the election and controllers in turn, and stops them all if one fails."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any

import structlog

from grove.runtime.controller import Controller
from grove.runtime.election import Elector
from grove.runtime.informer import Informer

log = structlog.get_logger()


class ManagerError(Exception):
    """A task has ended, so the process must exit: running without it would hide the fault."""


class Manager:
    def __init__(
        self, elector: Elector | None = None, *, sync_timeout: float = 120, grace_period: float = 30
    ) -> None:
        self.informers: list[Informer[Any]] = []
        self.controllers: list[Controller[Any]] = []
        self.runnables: dict[str, Callable[[], Coroutine[Any, Any, None]]] = {}
        """Background tasks, by name, that run on every replica until they are cancelled."""
        self.synced = asyncio.Event()
        self.started = asyncio.Event()
        self._elector = elector
        self._sync_timeout = sync_timeout
        self._grace_period = grace_period
        self._tasks: list[asyncio.Task[None]] = []

    async def run(self, stop: asyncio.Event, late: Iterable[Controller[Any]] = ()) -> None:
        """Run until `stop` is set. Raises `ManagerError` if a task ends before that.

        `late` is read only once this process leads. Controllers that it builds then spare a
        standby their queues, which nothing would ever empty.
        """
        try:
            for name, runnable in self.runnables.items():
                self._start(name, runnable())
            if self._elector is None:
                await self._lead(stop, late)
                return
            electing = self._start("leader election", self._elector.run(ready=self.synced))
            await self._supervise(self._elector.has_tried.wait(), stop.wait())
            if not self._elector.elected.is_set():
                informing = self._inform()
                await self._supervise(self._stand_by(self._elector), stop.wait())
                await self._cancel(informing)
            await self._lead(stop, late)
            await self._cancel([electing])
            await self._elector.release()
        except ManagerError:
            await self._cancel(self._tasks[::-1])
            if self._elector is not None and self._elector.elected.is_set():
                await self._elector.release()
            raise
        finally:
            await self._cancel(self._tasks[::-1])

    def _inform(self) -> list[asyncio.Task[None]]:
        """Start the informers. Each is synced once it has all that was stored before now."""
        for informer in self.informers:
            informer.synced.clear()
        return [self._start(f"the {i.api.resource.kind} informer", i.run()) for i in self.informers]

    async def _stand_by(self, elector: Elector) -> None:
        await self._caches_synced()
        await elector.elected.wait()

    async def _lead(self, stop: asyncio.Event, late: Iterable[Controller[Any]]) -> None:
        """Start the informers anew, since a standby's watches may lack the last writes."""
        if not stop.is_set():
            self._inform()
            await self._supervise(self._prepare(late), stop.wait())
        if not stop.is_set():
            await self._work(stop)

    async def _prepare(self, late: Iterable[Controller[Any]]) -> None:
        if not self.synced.is_set():
            await self._caches_synced()
        # A standby builds its controllers while its caches catch up.
        for controller in late:
            self.controllers.append(controller)
            await asyncio.sleep(0)  # Each has just indexed whole caches.
        for subscribe in (each for c in self.controllers for each in c.subscriptions):
            subscribe()
            await asyncio.sleep(0)
        await self._caches_synced()

    async def _work(self, stop: asyncio.Event) -> None:
        working = [self._start(f"the {c.name} controller", c.run()) for c in self.controllers]
        self.started.set()
        log.info("Started", controllers=[controller.name for controller in self.controllers])
        await self._supervise(stop.wait())

        log.info("Stopping")
        for controller in self.controllers:
            controller.stop()
        if working:
            await asyncio.wait(working, timeout=self._grace_period)
        await self._cancel(working)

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

    async def _cancel(self, tasks: Sequence[asyncio.Task[None]]) -> None:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._tasks = [task for task in self._tasks if task not in tasks]

    async def _caches_synced(self) -> None:
        """Wait for the caches. The timeout restarts for as long as objects arrive."""
        listed = sum(informer.objects_listed for informer in self.informers)
        while late := [i for i in self.informers if i.is_wanted and not i.synced.is_set()]:
            try:
                async with asyncio.timeout(self._sync_timeout):
                    for informer in late:
                        await informer.synced.wait()
            except TimeoutError:
                before, listed = listed, sum(informer.objects_listed for informer in self.informers)
                if listed == before:
                    kinds = (i.api.resource.plural for i in late if not i.synced.is_set())
                    message = f"could not list {', '.join(kinds)} within {self._sync_timeout:g} s"
                    raise ManagerError(message) from None
        self.synced.set()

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
    """Return an event that SIGINT or SIGTERM sets. A second signal ends the process at once."""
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
