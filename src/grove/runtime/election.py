"""Leader election by a Lease, in the protocol of client-go, so that either excludes the other."""

import asyncio
import math
import socket
import time
import uuid
from collections.abc import Collection
from contextlib import aclosing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import structlog

from grove.runtime import errors, metrics
from grove.runtime.api import Api, named
from grove.runtime.client import Client
from grove.runtime.codec import Bookmark
from grove.runtime.informer import Informer
from grove.runtime.objects import ApiResource, Json, Key, key_of

LEASES = ApiResource("coordination.k8s.io/v1", "Lease", "leases")
_DEFAULT_DURATION = 15


def holder_of(lease: Json) -> str:
    return lease.get("spec", {}).get("holderIdentity") or ""


class ObservedLease:
    """Tracks when a Lease expires: once it has not changed for its duration, by our own clock.

    The Lease's timestamps come from the holder's clock, which may be set differently.
    """

    def __init__(self, margin: float = 0) -> None:
        """Once the Lease was seen to be held, others get `margin` seconds to take it first."""
        self._margin = margin
        self._was_held = False
        self._version = ""
        self._expiry = 0.0

    def time_left(self, lease: Json | None, now: float) -> float:
        """Return the seconds until expiry. A deleted Lease runs on: its holder may not know."""
        if lease is not None and lease["metadata"]["resourceVersion"] != self._version:
            self._version = lease["metadata"]["resourceVersion"]
            duration = lease.get("spec", {}).get("leaseDurationSeconds", _DEFAULT_DURATION)
            self._expiry = now + duration if holder_of(lease) else now
            self._was_held |= bool(holder_of(lease))
            self._expiry += self._margin if self._was_held else 0
        return max(0.0, self._expiry - now)


class ForeignLeases:
    """The Leases of one name in all namespaces, for an operator that is installed in none.

    An installed operator looks only at its own namespace, since a tenant could otherwise hold it
    up. So the one outside takes every such Lease too, and gives way when a new one appears.
    """

    def __init__(self, leases: Api[Any], name: str) -> None:
        self._informer = Informer(leases, fields=named(name))
        self._found: set[str] = set()  # UIDs

    async def find(self) -> list[Key]:
        await self._informer.fill()
        self._found = {lease.metadata.uid for lease in self._informer}
        return [key_of(lease) for lease in self._informer]

    async def watch(self, own: Collection[Key]) -> None:
        """Raise `NotLeading` when a Lease appears that was not found, and is not among `own`."""

        def newcomers() -> list[Key]:
            new = (lease for lease in self._informer if lease.metadata.uid not in self._found)
            return [key for key in map(key_of, new) if key not in own]

        changed = asyncio.Event()
        self._informer.subscribe(lambda _: changed.set())
        watching = asyncio.create_task(self._informer.run())
        try:
            while not (new := newcomers()):
                changed.clear()
                await changed.wait()
        finally:
            watching.cancel()
        raise errors.NotLeading(f"another operator has started, with the Lease {new[0]}")


log = structlog.get_logger()

_RELEASE_SECONDS = 2
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def clock() -> float:
    """Read a clock that, unlike Linux's monotonic one, runs while the machine is suspended."""
    return time.clock_gettime(_CLOCK)


class ElectionError(Exception):
    """The Lease can never be acquired. The message says why."""


@dataclass(frozen=True)
class Timing:
    lease_duration: float = 15
    renew_deadline: float = 10
    retry_period: float = 2

    @property
    def term(self) -> float:
        """How long a leader goes on after it sent a renewal: always less than a rival waits."""
        margin = (self.lease_duration - self.renew_deadline) / 2
        return self.renew_deadline + min(self.retry_period, margin)


class Elector:
    """Leads at most once, and only while it holds all its Leases.

    Give it a client of its own, so that renewals queue behind nothing.
    """

    def __init__(
        self, client: Client, keys: Collection[Key], timing: Timing, foreign: Collection[Key] = ()
    ) -> None:
        """`foreign` are further Leases, of an installation whose own replicas are to go first.

        They are never created, since they may have gone with their namespace.
        """
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self.elected = asyncio.Event()
        self.has_tried = asyncio.Event()
        """Is set when the first attempt at the Lease is over, whether won or lost."""
        self._freed = asyncio.Event()
        self._api: Api[Json] = Api(client, LEASES, dict)
        self._keys = keys
        self._timing = timing
        # All candidates claim in this order, so that two never hold a part each.
        self._observed = {
            key: ObservedLease(0 if key in keys else timing.lease_duration)
            for key in sorted({*keys, *foreign})
        }
        self._leases: dict[Key, Json] = {key: {} for key in self._observed}
        self._names = ", ".join(map(str, self._leases))
        self._term_ends = -math.inf
        for key in keys:
            metrics.LEADING.labels(key.name).set_function(lambda: clock() < self._term_ends)

    def check(self) -> None:
        """Raise unless this process leads right now. The client calls it before each write.

        A process that is frozen just after the check still sends that write when it wakes.
        """
        if clock() >= self._term_ends:
            raise errors.NotLeading(
                f"the Lease {self._names} was not renewed for {self._timing.term:g} s, "
                "so another process may be the leader by now"
            )

    async def run(self, ready: asyncio.Event | None = None) -> None:
        """Take the Lease and keep it. Raises `NotLeading` when it is lost.

        Only the first attempt is made before `ready`, so a standby that is ready goes first.
        """
        if wait := await self._attempt():
            self.has_tried.set()
            await self._stand_by(wait, ready)
        log.info("Elected", lease=self._names, identity=self.identity)
        self.elected.set()
        self.has_tried.set()
        while True:
            await asyncio.sleep(min(self._timing.retry_period, self._term_ends - clock()))
            self.check()
            timeout = min(self._timing.renew_deadline / 2, self._term_ends - clock())
            try:
                async with asyncio.timeout(timeout):
                    await self._renew()
            except errors.NotLeading:
                raise
            except (errors.ClientError, TimeoutError) as error:
                log.warning("Cannot renew the Lease", lease=self._names, error=_describe(error))

    async def release(self) -> None:
        """Free the Leases for a successor. Call it once `run` and all writers have stopped."""
        self._term_ends = -math.inf
        try:
            async with asyncio.timeout(_RELEASE_SECONDS):
                for key in self._leases:
                    await self._release(key)
        except (errors.ClientError, TimeoutError) as error:
            log.warning("Leaving the Lease to expire", lease=self._names, error=_describe(error))

    async def _stand_by(self, wait: float, ready: asyncio.Event | None) -> None:
        watches = [asyncio.create_task(self._watch_for_release(key)) for key in self._keys]
        try:
            if ready is not None:
                await ready.wait()
            while wait:
                with suppress(TimeoutError):
                    # Twice in each retry period, so that a takeover is never a whole one late.
                    async with asyncio.timeout(min(wait, self._timing.retry_period / 2)):
                        await self._freed.wait()
                self._freed.clear()
                wait = await self._attempt()
        finally:
            for watch in watches:
                watch.cancel()

    async def _watch_for_release(self, key: Key) -> None:
        """Only brings the next attempt forward, so it does no harm if the watch fails."""
        while True:
            with suppress(errors.ClientError):
                watch = self._api.watch("0", key.namespace, fields=named(key.name))
                async with aclosing(watch) as events:
                    async for event in events:
                        if not (isinstance(event, Bookmark) or holder_of(event.object)):
                            self._freed.set()
            await asyncio.sleep(self._timing.retry_period)

    async def _attempt(self) -> float:
        """Return 0 if this process now leads, or else the longest time to wait."""
        try:
            async with asyncio.timeout(self._timing.renew_deadline / 2):
                return await self._try_to_acquire()
        except (errors.Conflict, errors.AlreadyExists):
            pass  # A rival was quicker.
        except (errors.ClientError, TimeoutError) as error:
            is_refused = isinstance(error, errors.ApiError) and error.code in (403, 404)
            if is_refused and not self.has_tried.is_set():
                raise ElectionError(
                    f"cannot use the Lease {self._names}: {error}; allow it, or correct "
                    "leaderElection.resourceNamespace"
                ) from error
            log.warning("Cannot take the Lease", lease=self._names, error=_describe(error))
        return math.inf

    async def _try_to_acquire(self) -> float:
        """Take every Lease and return 0, or return how long their holders have left."""
        leases = {key: await self._read(key) for key in self._leases}
        if left := max([self._time_left(key, lease) for key, lease in leases.items()]):
            return left
        sent = clock()
        for key, lease in leases.items():
            transitions = lease.get("spec", {}).get("leaseTransitions", 0) if lease else 0
            transitions += lease is not None and holder_of(lease) != self.identity
            spec = {"acquireTime": _timestamp(), "leaseTransitions": transitions}
            await self._claim(key, lease, spec)
        self._extend_term(sent)
        return 0

    def _time_left(self, key: Key, lease: Json | None) -> float:
        if lease is not None and holder_of(lease) == self.identity:
            return 0  # An earlier write went unanswered, or a later Lease was taken just then.
        left = self._observed[key].time_left(lease, clock())
        if left and lease and holder_of(lease) not in ("", holder_of(self._leases[key])):
            log.info("Standing by", lease=str(key), leader=holder_of(lease))
            self._leases[key] = lease
        return left

    async def _renew(self) -> None:
        sent = clock()
        for key, known in self._leases.items():
            if not known:
                continue
            try:
                await self._claim(key, known, {})
            except (errors.Conflict, errors.NotFound):
                lease = await self._read(key)
                if lease is not None and holder_of(lease) != self.identity:
                    self._term_ends = -math.inf
                    successor = holder_of(lease) or "nobody"
                    raise errors.NotLeading(f"the Lease {key} is now held by {successor}") from None
                self.check()
                await self._claim(key, lease, {} if lease else known["spec"])
        self._extend_term(sent)

    async def _claim(self, key: Key, lease: Json | None, spec: Json) -> None:
        if lease is None and key not in self._keys:
            self._leases[key] = {}
            return
        claim = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": math.ceil(self._timing.lease_duration),
            "renewTime": _timestamp(),
        }
        self._leases[key] = await self._write(key, lease, spec | claim)

    def _extend_term(self, sent: float) -> None:
        """Count the term from when the claim was sent. Rivals count from later, on seeing it."""
        self._term_ends = sent + self._timing.term

    async def _release(self, key: Key) -> None:
        free = {"holderIdentity": "", "leaseDurationSeconds": 1}
        # A claim or a renewal that was cut short may have landed, or may land just now.
        while (lease := await self._read(key)) and holder_of(lease) == self.identity:
            with suppress(errors.Conflict):
                await self._write(key, lease, free)
                log.info("Released the Lease", lease=str(key))
                return

    async def _read(self, key: Key) -> Json | None:
        try:
            return await self._api.get(key)
        except errors.NotFound:
            return None

    async def _write(self, key: Key, lease: Json | None, spec: Json) -> Json:
        if lease is None:
            return await self._api.create({"metadata": key._asdict(), "spec": spec})
        guard = {"resourceVersion": lease["metadata"]["resourceVersion"]}
        return await self._api.patch(key, {"metadata": guard, "spec": spec})


def _timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _describe(error: Exception) -> str:
    return str(error) or "the API server did not answer in time"
