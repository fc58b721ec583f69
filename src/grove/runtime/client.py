"""HTTP to the API server: connections, timeouts, authentication, retries and load limits."""

import asyncio
import copy
import socket
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass, field
from typing import Any, Self

import aiohttp

from grove.runtime import errors, metrics
from grove.runtime.access import Access
from grove.runtime.codec import LineFramer
from grove.runtime.credentials import Credentials
from grove.runtime.flowcontrol import Slots, TokenBucket

_CHUNK_BYTES = 128 * 1024
_MAX_RETRIES = 10
_LONGEST_RETRY_AFTER = 60
_CONNECT_TIMEOUT = 10.0
_KEEPALIVE_SECONDS = 30


@dataclass(frozen=True)
class Limits:
    concurrent_writes: int = 8
    """A higher limit is no faster on a small API server, and makes its other clients wait."""
    qps: float = 0
    """Requests a second for each kind. Not positive means unlimited."""
    burst: int = 120
    request_timeout: float = 65
    """A little over the server's own limit, so that its verdict arrives first."""
    watch_silence: float = 70
    """Bookmarks tend to come every minute, so a longer silence may be a dead connection."""


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    params: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None
    content_type: str = "application/json"
    kind: str = ""
    """The rate limit that the request counts against."""


class Client:
    """Sends requests. Create it inside the event loop, and close it with `async with`."""

    def __init__(
        self,
        credentials: Credentials,
        user_agent: str,
        limits: Limits | None = None,
        fence: Callable[[], None] | None = None,
    ) -> None:
        """`fence` is called before each attempt at a write, and may raise `NotLeading`."""
        self._credentials = credentials
        self._fence = fence
        self._limits = limits = limits or Limits()
        self._write_slots = Slots(limits.concurrent_writes)
        self._buckets: dict[str, TokenBucket] = {}
        # A watch holds its connection for minutes, so watches get a pool of their own.
        self._calls = _session(user_agent, total=limits.request_timeout)
        self._watches = _session(user_agent, sock_read=limits.watch_silence)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._calls.close()
        await self._watches.close()

    @asynccontextmanager
    async def on_new_connection(self) -> AsyncIterator[Self]:
        """Yield a client whose requests, made one after another, share one new connection.

        The caller has to limit their time.
        """
        other = copy.copy(self)
        async with _session(self._calls.headers["User-Agent"]) as session:
            other._calls = other._watches = session
            yield other

    @property
    def backlog_age(self) -> float:
        """The seconds for which writes have been queuing for a slot."""
        return self._write_slots.backlog_age

    async def server(self) -> str:
        return (await self._credentials.get()).server

    async def call(self, request: Request) -> bytes:
        """Return the body of a successful response, or raise a `ClientError`."""
        chunks: list[bytes] = []
        await self.call_chunked(request, chunks.append)
        return b"".join(chunks)

    async def call_chunked(self, request: Request, consume: Callable[[bytes], None]) -> None:
        """Pass the body of a successful response to `consume`, chunk by chunk."""
        await self._throttle(request.kind)
        slot = nullcontext() if request.method == "GET" else self._write_slots
        with _transport_errors():
            async with await self._open(self._calls, request, slot) as response:
                async for chunk in _chunks(response):
                    consume(chunk)

    async def stream(self, request: Request) -> AsyncGenerator[list[bytes], None]:
        """Yield complete lines as they arrive. A line that the stream cuts short is dropped.

        A long silence ends the stream without an error. The connection may be dead, but as
        likely nothing has changed, and either way the cure is to watch again at once.
        """
        framer = LineFramer()
        with _transport_errors():
            async with await self._open(self._watches, request, nullcontext()) as response:
                with suppress(aiohttp.SocketTimeoutError):
                    async for chunk in _chunks(response):
                        yield framer.feed(chunk)

    async def stream_bytes(self, request: Request) -> AsyncGenerator[bytes, None]:
        """Yield an empty chunk once the server has accepted the request, and then the body.

        A long silence raises `TransportError`, like a response that is cut short.
        """
        with _transport_errors():
            async with await self._open(self._watches, request, nullcontext()) as response:
                yield b""
                async for chunk in _chunks(response):
                    yield chunk

    async def _throttle(self, kind: str) -> None:
        if self._limits.qps > 0:
            now = time.monotonic()
            if kind not in self._buckets:
                self._buckets[kind] = TokenBucket(self._limits.qps, self._limits.burst, now)
            await asyncio.sleep(self._buckets[kind].reserve(now))

    async def _open(
        self,
        session: aiohttp.ClientSession,
        request: Request,
        slot: AbstractAsyncContextManager[None],
    ) -> aiohttp.ClientResponse:
        """Send until the server accepts, or refuses without inviting another try."""
        retries_left, reauthenticated = _MAX_RETRIES, False
        while True:
            access = await self._credentials.get()
            async with slot:  # Not held while waiting to retry: other writes may be welcome.
                response = await self._send(session, request, access)
            if response.status < 300:
                return response
            async with response:
                error = errors.from_response(response.status, await response.read())
            wait = _retry_after(response)
            if error.code == 401 and not reauthenticated:
                self._credentials.reject(access)
                reauthenticated = True
            elif wait is not None and retries_left and _safe_to_resend(request, error):
                retries_left -= 1
                await asyncio.sleep(wait)
            else:
                raise error

    async def _send(
        self, session: aiohttp.ClientSession, request: Request, access: Access
    ) -> aiohttp.ClientResponse:
        headers = list(access.headers)
        if request.body is not None:
            headers.append(("Content-Type", request.content_type))
        if self._fence is not None and request.method != "GET":
            self._fence()
        code = "<error>"
        try:
            response = await session.request(
                request.method,
                access.server + request.path,
                params=request.params,
                data=request.body,
                headers=headers,
                ssl=access.tls,
                server_hostname=access.server_name,
                proxy=access.proxy,
                proxy_headers=access.proxy_headers,
                allow_redirects=False,
            )
            code = str(response.status)
            return response
        finally:
            metrics.REQUESTS.labels(code, request.method, access.server.partition("://")[2]).inc()


def _retry_after(response: aiohttp.ClientResponse) -> float | None:
    header = response.headers.get("Retry-After", "")
    retriable = response.status == 429 or response.status >= 500
    return min(float(header), _LONGEST_RETRY_AFTER) if retriable and header.isdecimal() else None


def _safe_to_resend(request: Request, error: errors.ApiError) -> bool:
    if isinstance(error, errors.Expired):
        return False
    # A create that may have committed would, with a generated name, make a second object.
    return not (request.method == "POST" and error.may_have_committed)


@contextmanager
def _transport_errors() -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise errors.TransportError("the API server did not answer in time") from error
    except aiohttp.ClientHttpProxyError as error:
        raise errors.TransportError(f"the proxy answers {error.status} {error.message}") from error
    except aiohttp.ClientConnectorError as error:
        reason = error.os_error.strerror or error.os_error
        is_proxy = isinstance(error, aiohttp.ClientProxyConnectionError)
        peer = f"the proxy {error.host}:{error.port}" if is_proxy else "the API server"
        raise errors.TransportError(f"cannot connect to {peer}: {reason}") from error
    except (aiohttp.ClientError, OSError) as error:
        raise errors.TransportError(f"the connection to the API server failed: {error}") from error


def _session(user_agent: str, **timeouts: float) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, socket_factory=_keepalive_socket),
        timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT, **timeouts),
        headers={"User-Agent": user_agent, "Accept": "application/json"},
        cookie_jar=aiohttp.DummyCookieJar(),
    )


def _keepalive_socket(address: tuple[Any, ...]) -> socket.socket:
    """Open a socket with TCP keepalive, since load balancers silently drop idle connections."""
    sock = socket.socket(*address[:3])
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):
        if option := getattr(socket, name, None):
            sock.setsockopt(socket.IPPROTO_TCP, option, _KEEPALIVE_SECONDS)
    return sock


async def _chunks(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """Yield the body in bounded chunks, so that decoding it never holds the event loop long."""
    async for chunk in response.content.iter_chunked(_CHUNK_BYTES):
        yield chunk
        if len(chunk) == _CHUNK_BYTES:
            await asyncio.sleep(0)
