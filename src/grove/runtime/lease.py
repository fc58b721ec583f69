"""Waits while another process holds a leader-election Lease."""

import asyncio
import time

import structlog

from grove.runtime import errors
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.objects import ApiResource, Json

log = structlog.get_logger()

_LEASES = ApiResource("coordination.k8s.io/v1", "Lease", "leases")
_DEFAULT_DURATION = 15


async def wait_until_free(client: Client, namespace: str, name: str, *, period: float) -> None:
    """Return once no Lease of this name is being renewed. An empty namespace means any.

    A Lease has expired when it has not changed for its duration by our own clock. Its timestamps
    come from the holder's clock, which may be set differently.
    """
    leases: Api[Json] = Api(client, _LEASES, dict)
    expiries: dict[str, float] = {}  # By resource version.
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
        now = time.monotonic()
        held = {
            lease["metadata"]["resourceVersion"]: lease["spec"]
            for lease in listing.items
            if lease.get("spec", {}).get("holderIdentity")
        }
        expiries = {
            version: expiries.get(version)
            or now + spec.get("leaseDurationSeconds", _DEFAULT_DURATION)
            for version, spec in held.items()
        }
        holders = [held[version]["holderIdentity"] for version in held if expiries[version] > now]
        if not holders:
            return
        if holders != announced:
            log.warning("Waiting: another process holds the Lease", lease=name, holders=holders)
            announced = holders
        await asyncio.sleep(period)
