"""`grove logs -f`: follows each container for as long as its pod exists, and new pods too."""

import asyncio
import time
from contextlib import aclosing, suppress
from typing import Any

from grove.api.core import ContainerStatus, Pod
from grove.cli.cluster import SetInformers
from grove.cli.logs.lines import LogLine
from grove.cli.logs.output import Output
from grove.cli.logs.reader import LogRequest, NoLog, Reader, Unreachable, unreachable
from grove.cli.logs.selection import Selection
from grove.cli.logs.sources import Source, lacking, latest_run, sources_in, status_of, why_no_log
from grove.cli.logs.spool import Spool
from grove.plan.model.health import last_exit
from grove.runtime.client import Client
from grove.runtime.errors import TransportError
from grove.runtime.flowcontrol import exponential_delay
from grove.runtime.store import Change

_FIRST_RETRY, _LONGEST_RETRY = 0.05, 5.0
_QUIET_ATTEMPTS = 4
"""A kubelet has no log for a moment when a container starts or goes, which is no news."""
_QUIET_WAIT = 1.0
"""In seconds. A state that a starting pod leaves sooner is no news either."""
_API_SERVER = "the API server"
_GAP = "lines may be missing here, since the kubelet has rotated or dropped the log"
_MERGE_SECONDS = 2.0
"""The longest wait for the logs' earlier lines, which are printed in the order of their times."""


class Following:
    """Starts a `_Follower` for each container of the selection."""

    def __init__(
        self,
        client: Client,
        informers: SetInformers,
        selection: Selection,
        output: Output,
        request: LogRequest,
    ) -> None:
        self._client, self._informers, self._selection = client, informers, selection
        self._output, self._request = output, request
        self._streams = asyncio.Semaphore(request.most_streams)
        self._followers: dict[str, list[_Follower]] = {}  # By the pod's UID.
        self._tasks: set[asyncio.Task[None]] = set()
        self._earlier: Spool | None = Spool()
        self._troubles: dict[str, str] = {}

    async def run(self) -> None:
        """Ends only with an error."""
        informers = self._informers
        informers.pods.subscribe(self._on_pod)
        informers.groups.subscribe(self._on_component)
        informers.cliques.subscribe(self._on_component)
        spooled, merge_by = -1, time.monotonic() + _MERGE_SECONDS
        try:
            async with aclosing(informers.frames()) as frames:
                async for _ in frames:
                    for task in [task for task in self._tasks if task.done()]:
                        self._tasks.remove(task)
                        task.result()
                    if earlier := self._earlier:
                        is_quiet = spooled == earlier.size and not any(
                            f.is_opening for f in self._all()
                        )
                        if is_quiet or time.monotonic() > merge_by:
                            self._earlier = None
                            self._output.write(earlier.merged())
                        spooled = earlier.size
                    self._note_troubles()
                    self._output.show_notices()
                    self._output.raise_if_closed()
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def _all(self) -> list["_Follower"]:
        return [follower for each in self._followers.values() for follower in each]

    def _note_troubles(self) -> None:
        """Says once when the API server or a node stops answering, and once when it is back."""
        followers = self._all()
        troubles = {} if self._followers else {"": f"{self._selection.name} has no pods; waiting"}
        outage = self._informers.outage
        for follower in followers:
            if isinstance(failure := follower.reader.failure, Unreachable):
                troubles[follower.node] = f"{unreachable(follower.node, failure)}; trying again"
            elif failure:
                outage = outage or str(failure)
        if outage:
            troubles = self._troubles | {_API_SERVER: f"{outage}; trying again"}
        present = {_API_SERVER, *(follower.node for follower in followers)} - {""}
        for subject in sorted(troubles.keys() - self._troubles.keys()):
            self._output.notice(troubles[subject])
        for subject in sorted(present & self._troubles.keys() - troubles.keys()):
            who = subject if subject == _API_SERVER else f"node {subject}"
            self._output.notice(f"{who} answers again")
        self._troubles = troubles

    def _write(self, source: Source, lines: list[LogLine]) -> None:
        if self._earlier:
            self._earlier.add(source, lines)
        else:
            self._output.show_notices()
            self._output.write((source, line) for line in lines)

    def _on_component(self, change: Change[Any]) -> None:
        if news := self._selection.move_on(change):
            self._output.notice(news)
            for pod in self._informers.pods:
                self._on_pod(Change(None, pod))

    def _on_pod(self, change: Change[Pod]) -> None:
        pod = change.objects[-1]
        uid, is_selected = pod.metadata.uid, self._selection.includes(pod)
        if uid in self._followers:
            for follower in self._followers[uid] if change.new else self._followers.pop(uid):
                follower.update(pod, is_gone=change.new is None)
        elif is_selected and change.new:
            sources = sources_in(pod, self._request.containers)
            self._output.expect(sources)
            if not (sources or change.replayed):
                self._output.notice(lacking(self._request.containers), *sources_in(pod, ()))
            self._followers[uid] = [self._start(pod, s, not change.replayed) for s in sources]

    def _start(self, pod: Pod, source: Source, is_new: bool) -> "_Follower":
        reader = Reader(self._client, source, self._request.window, self._write)
        follower = _Follower(reader, pod, self._output)
        self._tasks.add(asyncio.create_task(follower.run(self._streams, is_new=is_new)))
        return follower


class _Follower:
    """Follows one container of one pod, through its restarts."""

    def __init__(self, reader: Reader, pod: Pod, output: Output) -> None:
        self.reader, self._pod, self._output = reader, pod, output
        self._changed, self._is_gone = asyncio.Event(), False
        self._said: str | None = None
        reader.on_gap = lambda: output.notice(_GAP, reader.source)

    @property
    def node(self) -> str:
        return self._pod.spec.node_name

    @property
    def is_opening(self) -> bool:
        """Whether the first request for a log that exists still awaits its answer."""
        return bool(latest_run(self._status)) and not (
            self.reader.was_answered or self.reader.failure
        )

    @property
    def _status(self) -> ContainerStatus:
        return status_of(self._pod, self.reader.source.container)

    def update(self, pod: Pod, *, is_gone: bool) -> None:
        """A stream stays open after its pod is gone, since its last lines may be on the way."""
        before = self._status
        self._pod, self._is_gone = pod, is_gone
        self._changed.set()
        status = self._status
        ended = last_exit(status)
        is_news = ended not in (before.state.terminated, before.last_state.terminated)
        if is_gone:
            self._say(f"pod {pod.metadata.name} is deleted")
        elif ended and is_news and not pod.metadata.terminating:
            self._said = None
            self._say(f"container ended with exit code {ended.exit_code} ({ended.reason})")

    async def run(self, streams: asyncio.Semaphore, *, is_new: bool) -> None:
        if is_new:
            self._say(f"new pod {self._pod.metadata.name}")
        starts_later = is_new or not latest_run(self._status)
        while not (self._is_gone or latest_run(self._status)):
            await self._next_change(_QUIET_WAIT)
            if not self._changed.is_set():
                self._say(why_no_log(self._pod, self.reader.source.container))
                await self._next_change()
        if not latest_run(self._status):
            return
        if streams.locked():
            self._say("not followed until another pod is gone; raise --max-log-requests")
        async with streams:
            is_whole = await self._follow(starts_later=starts_later)
        self.reader.finish()
        if not is_whole:
            self._say(f"the last lines of pod {self._pod.metadata.name} may be missing")

    async def _follow(self, *, starts_later: bool) -> bool:
        """Returns when the pod is gone, and says whether the last response came to its end."""
        reader, restarts, finished_run = self.reader, self._status.restart_count, None
        attempts, is_first, is_whole = 0, not starts_later, False
        while not self._is_gone:
            status, started = self._status, time.monotonic()
            if (run := (status.restart_count, latest_run(status))) == finished_run:
                await self._next_change()
                continue
            if starts_later or status.restart_count != restarts:
                reader.lift_tail()
            try:
                await reader.follow(catch_up=not is_first)
            except (TransportError, Unreachable):
                is_whole = False
            except NoLog as error:
                if attempts >= _QUIET_ATTEMPTS and not self._pod.metadata.terminating:
                    self._say(f"{error}; trying again")
            else:
                is_whole = True
                # A response that is cut can end like one whose container has ended.
                if not status.state.running:
                    reader.finish()
                    finished_run = run
            is_first = False
            lasted = time.monotonic() - started > _LONGEST_RETRY
            attempts = 0 if lasted or self._status != status else attempts + 1
            if self._status == status and not self._is_gone:
                await self._next_change(exponential_delay(_FIRST_RETRY, _LONGEST_RETRY, attempts))
        return is_whole

    def _say(self, text: str) -> None:
        if text != self._said:
            self._said = text
            self._output.notice(text, self.reader.source)

    async def _next_change(self, seconds: float | None = None) -> None:
        self._changed.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()
