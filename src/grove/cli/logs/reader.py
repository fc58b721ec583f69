"""Requests one container's log, again and again if need be, and passes on each line once."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import aclosing, suppress
from typing import NamedTuple

from grove.cli import CommandError
from grove.cli.cluster import scope_of
from grove.cli.logs.lines import Cursor, LogLine, Splitter, format_time
from grove.cli.logs.sources import Source
from grove.runtime import errors
from grove.runtime.client import Client, Request

Sink = Callable[[Source, list[LogLine]], None]

ANSWER_SECONDS = 10.0
"""The API server itself would wait 30 s for a node that is down."""


class Window(NamedTuple):
    """The part of a log that the user has asked for."""

    began: float
    """When the command began, by `time.monotonic`."""
    since: float | None = None
    """The seconds before that."""
    tail: int | None = None


class LogRequest(NamedTuple):
    containers: Sequence[str]
    """If empty, each pod's default container."""
    window: Window
    most_streams: int


class NoLog(Exception):
    """The kubelet or the API server has answered, and says why it has no log to give."""


class Unreachable(Exception):
    """The API server gets no answer from the kubelet."""


def unreachable(node: str, error: Unreachable) -> str:
    return f"cannot get logs from node {node}: {error}"


class Reader:
    def __init__(self, client: Client, source: Source, window: Window, sink: Sink) -> None:
        self._client, self.source, self._window, self._sink = client, source, window, sink
        self._cursor = Cursor()
        self._is_unfinished = False
        self.on_gap: Callable[[], None] = lambda: None
        """Is called if a resumed log no longer has the last lines that were read."""
        self.was_answered = False
        self.failure: Unreachable | errors.TransportError | None = None
        """Why the kubelet has not been reached, until it is."""

    def lift_tail(self) -> None:
        """`--tail` is not meant for a container that starts after the command."""
        self._window = self._window._replace(tail=None)

    async def read(self, *, previous: bool) -> None:
        """Reads the log as it is now. A last line without an end is held back until `finish`."""
        await self._request(self._window, previous=previous)

    async def follow(self, *, catch_up: bool) -> None:
        """Reads until the response ends.

        With `catch_up`, it first reads what is new in the previous log. The container may have
        restarted while no request was open, and its status may not say so yet.
        """
        self._cursor.awaits_repeat = self._is_unfinished
        if catch_up:
            with suppress(NoLog):
                await self._request(Window(self._window.began, since=0), previous=True)
        await self._request(self._window, follow=True)

    def finish(self) -> None:
        """Passes on a line that was held back. It is not new, so it shows no gap."""
        if held := list(self._cursor.release()):
            self._sink(self.source, held)
        self._is_unfinished = False

    async def _request(self, window: Window, **switches: bool) -> None:
        source, splitter, answered = self.source, Splitter(), False
        query = {"container": source.container, "timestamps": "true", **self._start(window)}
        query |= {name: "true" for name, on in switches.items() if on}
        path = f"/api/v1/namespaces/{source.namespace}/pods/{source.pod}/log"
        self._cursor.rewind()
        try:
            async with (
                asyncio.timeout(ANSWER_SECONDS) as limit,
                aclosing(self._client.stream_bytes(Request("GET", path, query))) as chunks,
            ):
                async for chunk in chunks:
                    answered, self.was_answered, self.failure = True, True, None
                    self._pass_on(self._cursor.unseen(splitter.feed(chunk)))
                    deadline = asyncio.get_running_loop().time() + ANSWER_SECONDS
                    limit.reschedule(None if "follow" in query else deadline)
        except (TimeoutError, errors.ApiError) as error:
            if answered:
                raise errors.TransportError("the response has stalled") from None
            meaning = self._meaning_of(error)
            self.failure = meaning if isinstance(meaning, Unreachable) else None
            raise meaning from None
        except errors.TransportError as error:
            self.failure = None if answered else error
            raise
        finally:
            if (last := splitter.unfinished()) and last.time:
                self._pass_on(self._cursor.hold(last))
            if answered and window.tail == 0:  # The next request must not skip what is new.
                self._window = Window(window.began, since=0)
        if last and last.time and "previous" in query:
            self.finish()
        elif last and not last.time:
            if last.text[:1].isdigit():
                raise errors.TransportError("the response ends within a timestamp")
            # The kubelet has sent its status by the time it fails, so the error is in the body.
            raise NoLog(last.text[:300].decode(errors="replace"))

    def _pass_on(self, lines: Iterable[LogLine]) -> None:
        if batch := list(lines):
            if self._cursor.awaits_repeat:
                self.on_gap()
            self._cursor.awaits_repeat, self._is_unfinished = False, True
            self._sink(self.source, batch)

    def _start(self, window: Window) -> dict[str, str]:
        if since := self._cursor.since:
            return {"sinceTime": f"{format_time(since).partition('.')[0]}Z"}
        query = {} if window.tail is None else {"tailLines": str(window.tail)}
        if window.since is not None:  # Unlike a time, this holds if the node's clock is off.
            query["sinceSeconds"] = str(math.ceil(window.since + time.monotonic() - window.began))
        return query

    def _meaning_of(self, error: TimeoutError | errors.ApiError) -> Exception:
        if isinstance(error, TimeoutError):
            return Unreachable(f"no answer in {ANSWER_SECONDS:g} s")
        if error.code == 403 and '"pods/log"' in str(error):
            where = scope_of(self.source.namespace)
            return CommandError(f"you may not get pods/log {where}; ask for that right")
        if error.code == 401 and "pods/log" not in str(error):
            return error  # Otherwise it is the kubelet that does not accept the API server.
        if isinstance(error, errors.Invalid | errors.NotFound):
            return NoLog(str(error))
        # The API server quotes the whole URL, which differs for each pod of a node.
        return Unreachable(str(error).rpartition('": ')[2])
