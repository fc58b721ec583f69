"""`grove logs` without `-f`: reads each log to its present end, and prints them merged."""

import asyncio
from collections.abc import Iterator, Mapping

from grove.api.core import Pod
from grove.cli import CommandError
from grove.cli.logs.output import Output
from grove.cli.logs.reader import LogRequest, NoLog, Reader, Unreachable, unreachable
from grove.cli.logs.sources import Source, latest_run, status_of, why_no_log
from grove.cli.logs.spool import Spool
from grove.runtime.client import Client
from grove.runtime.errors import TransportError

_ATTEMPTS = 4


class Reading:
    def __init__(
        self, client: Client, output: Output, request: LogRequest, *, previous: bool
    ) -> None:
        self._client, self._output, self._request = client, output, request
        self._previous, self._spool = previous, Spool()
        self._unreachable: dict[str, str] = {}  # The notice for each node.
        self._failures = 0

    async def run(self, sources: Mapping[Source, Pod]) -> None:
        """Prints the notices after the lines, where they are seen. Fails if a log is missing."""
        readable = [(source, pod) for source, pod in sources.items() if self._has_log(source, pod)]
        queue, most = iter(readable), min(len(readable), self._request.most_streams)
        workers = [asyncio.create_task(self._work(queue)) for _ in range(most)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
        self._output.write(self._spool.merged())
        self._output.show_notices()
        if self._failures:
            raise CommandError(f"could not read {self._failures} of {len(readable)} logs")
        if not readable:
            raise CommandError(
                "there is no previous log; a pod that is replaced takes its logs with it"
                if self._previous
                else "no container has started; see `grove explain`, or wait with -f"
            )

    def _has_log(self, source: Source, pod: Pod) -> bool:
        status = status_of(pod, source.container)
        if not latest_run(status):
            self._output.notice(why_no_log(pod, source.container), source)
            return False
        if self._previous and not status.last_state.terminated:
            self._output.notice("no previous log: the container has not restarted", source)
            return False
        return True

    async def _work(self, queue: Iterator[tuple[Source, Pod]]) -> None:
        for source, pod in queue:
            node = pod.spec.node_name
            if problem := self._unreachable.get(node) or await self._read(source, node):
                self._failures += 1
                self._output.notice(problem, source)

    async def _read(self, source: Source, node: str) -> str | None:
        """Returns what went wrong, if anything."""
        reader = Reader(self._client, source, self._request.window, self._spool.add)
        problem = None
        for _ in range(_ATTEMPTS):
            try:
                await reader.read(previous=self._previous)
                problem = None
            except TransportError as error:
                problem = str(error)
                continue
            except NoLog as error:
                problem = str(error)
            except Unreachable as error:
                problem = self._unreachable.setdefault(node, unreachable(node, error))
            break
        reader.finish()
        return problem
