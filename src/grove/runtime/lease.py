"""Leases: when one has expired, and waiting for that without taking it."""

import asyncio
import time
from collections import defaultdict

import structlog

from grove.runtime import errors
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.objects import ApiResource, Json

log = structlog.get_logger()

LEASES = ApiResource("coordination.k8s.io/v1", "Lease", "leases")
_DEFAULT_DURATION = 15


def holder_of(lease: Json) -> str:
    return lease.get("spec", {}).get("holderIdentity") or ""


class Sightings:
    """A Lease has expired when it has not changed for its duration by our own clock.

    Its timestamps come from the holder's clock, which may be set differently.
    """

    def __init__(self) -> None:
        self._version = ""
        self._expiry = 0.0

    def time_left(self, lease: Json | None, now: float) -> float:
        """One that was deleted runs its course: its holder may not have noticed."""
        if lease is not None and lease["metadata"]["resourceVersion"] != self._version:
            self._version = lease["metadata"]["resourceVersion"]
            duration = lease.get("spec", {}).get("leaseDurationSeconds", _DEFAULT_DURATION)
            self._expiry = now + duration if holder_of(lease) else now
        return max(0.0, self._expiry - now)


async def wait_until_free(client: Client, namespace: str, name: str, *, period: float) -> None:
    """Return once no Lease of this name is being renewed. An empty namespace means any."""
    leases: Api[Json] = Api(client, LEASES, dict)
    sightings: dict[str, Sightings] = defaultdict(Sightings)
    announced = None
    while True:
        try:
            listing = await leases.list(namespace, fields={"metadata.name": name})
        except errors.ClientError as error:
            if isinstance(error, errors.ApiError) and error.code in (401, 403):
                raise
            log.warning("Cannot read the Lease", lease=name, error=str(error))
            await asyncio.sleep(period)
            continue
        holders = [
            holder_of(lease)
            for lease in listing.items
            if sightings[lease["metadata"]["namespace"]].time_left(lease, time.monotonic())
        ]
        if not holders:
            return
        if holders != announced:
            log.warning("Waiting: another process holds the Lease", lease=name, holders=holders)
            announced = holders
        await asyncio.sleep(period)
