"""The proxy between one trial's replicas and the API server, where faults strike."""

import asyncio
import json
import re
import time
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web

from grove.api import labels
from grove.runtime.credentials import Credentials
from tests.support.proxy import Proxy

NO_ANSWER = object()
QUIET = 0.6
"""Seconds without a write that count as rest: several times what the operator gathers for."""


class Wire(Proxy):
    """Passes writes on one at a time, so that "after the nth" means just that.

    Each replica has a port of its own. There is no TLS on it, which would only cost CPU time.
    """

    def __init__(self, session, access, translator):
        super().__init__(session, access, kubeconfig=None)
        self.translator = translator
        self.runner = web.ServerRunner(
            web.Server(self.handle, handler_cancellation=True, access_log=None),
            shutdown_timeout=0.1,
        )
        self.writes = 0
        """Without Events, dry runs and the Lease."""
        self.leaders_writes = []
        """The sender and a description of each write that only a leader may make, as they came."""
        self.doubtful_creations = 0
        """Of pods whose creation was under way when its caller stopped waiting for the answer."""
        self.traps = {}
        """By the number of a write, what answers it instead, given the request."""
        self.hazard = None
        """May answer any request instead."""
        self.before_events = None
        """Awaited, with the watch's request, before events are passed on."""
        self.last_arrival = time.monotonic()
        self._senders = {}
        self._silenced = set()
        self._turn = asyncio.Lock()
        self._last_write = time.monotonic()

    @property
    def quiet_for(self):
        return 0 if self._turn.locked() else time.monotonic() - self._last_write

    async def listen_for(self, replica):
        """Returns the URL that is the API server for this replica."""
        await web.TCPSite(self.runner, "127.0.0.1", 0).start()
        host = f"127.0.0.1:{self.runner.addresses[-1][1]}"
        self._senders[host] = replica
        return f"http://{host}"

    def sender_of(self, request):
        return self._senders[request.host]

    async def handle(self, request):
        try:
            body = await request.read()
            if is_write(request):
                self.last_arrival = time.monotonic()
                if not _records_evictions(body):
                    self.leaders_writes.append((self.sender_of(request), describe(request)))
            if self.hazard and (answer := await self.hazard(request)) is not None:
                return answer
            if (
                "/events" in request.path
            ):  # No check reads them, and they are a tenth of all writes.
                return web.Response(body=body)
            if not is_write(request):
                return await self.relay(request)
            answer = await asyncio.shield(self._write(request))  # A fault outlasts its sender.
        except (aiohttp.ClientError, ConnectionError):  # The API server is down.
            return self.drop(request)
        return await asyncio.Future() if answer is NO_ANSWER else answer

    def silence_watches(self):
        self._silenced = self.open_watches()

    def open_watches(self):
        """Their transports."""
        return set(self._watches)

    async def _write(self, request):
        async with self._turn:
            if request.transport is None or self.sender_of(request).is_killed:
                return self.drop(request)
            self.writes += 1
            try:
                return await self.traps.pop(self.writes, self.relay)(request)
            finally:
                self._last_write = time.monotonic()

    async def _before_events(self, request):
        if request.transport in self._silenced:
            await asyncio.Future()
        if self.before_events:
            await self.before_events(request)


@asynccontextmanager
async def open_wire(sandbox, translator):
    access = await Credentials(sandbox.kubeconfig).get()  # Its requests are not audited.
    options = {"connector": aiohttp.TCPConnector(limit=0), "timeout": aiohttp.ClientTimeout()}
    async with aiohttp.ClientSession(**options) as session:
        wire = Wire(session, access, translator)
        await wire.runner.setup()
        try:
            yield wire
        finally:
            await wire.runner.cleanup()


def is_write(request):
    return request.method != "GET" and not re.search("/(events|leases)|dryRun", request.path_qs)


def _records_evictions(body):
    """The webhook of any replica writes that record."""
    metadata = json.loads(body).get("metadata", {}) if labels.DISRUPTIONS.encode() in body else {}
    return (metadata.get("annotations") or {}).keys() == {labels.DISRUPTIONS}


def plural_of(request):
    return request.path.rpartition("/")[2]


def describe(request):
    return f"{request.method} {re.sub('^/api.*/namespaces/[^/]+/', '', request.path)}"
