"""The proxy between one trial's operator and the API server, where faults strike."""

import asyncio
import re
import time

import aiohttp

from tests.support.proxy import Proxy, Verbatim

NO_ANSWER = object()

_COLLECTION = re.compile(r"(/api/v1|/apis/[^/]+/[^/]+)/(\w+)\?")
_CLUSTER_SCOPED = re.compile(
    r"customresource|priorityclass|clustertopolog|topolog|queue|node|namespace"
    r"|persistentvolumes|storageclass"
)


class OneNamespace(Verbatim):
    """Shows an operator nothing else, so that many trials can share a control plane."""

    def __init__(self, namespace):
        self._namespace = namespace

    def url(self, url):
        match = _COLLECTION.match(url)
        if match is None or _CLUSTER_SCOPED.match(match[2]):
            return url
        return f"{match[1]}/namespaces/{self._namespace}{url[match.end(1) :]}"


class Wire(Proxy):
    """Passes writes on one at a time, so that "after the nth" means just that."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.writes = 0
        """Without Events and the Lease."""
        self.doubtful_creations = 0
        """Of pods whose creation was under way when its caller stopped waiting for the answer."""
        self.traps = {}
        """By the number of a write, what answers it instead, given the request."""
        self.hazard = None
        """May answer any request instead."""
        self.before_events = None
        """Awaited, with the watch's request, before events are passed on."""
        self._silenced = set()
        self._turn = asyncio.Lock()
        self._last_write = time.monotonic()

    @property
    def quiet_for(self):
        return 0 if self._turn.locked() else time.monotonic() - self._last_write

    async def handle(self, request):
        try:
            await request.read()
            if self.hazard and (answer := await self.hazard(request)) is not None:
                return answer
            answer = await (self._write if is_write(request) else self.relay)(request)
        except (aiohttp.ClientError, ConnectionError):  # The API server is down.
            return self.drop(request)
        return await asyncio.Future() if answer is NO_ANSWER else answer

    def silence_watches(self):
        self._silenced = set(self._watches)

    async def _write(self, request):
        async with self._turn:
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


def is_write(request):
    return request.method != "GET" and not re.search("/(events|leases)", request.path)


def plural_of(request):
    return request.path.rpartition("/")[2]
