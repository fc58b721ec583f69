"""Leases: when one has expired, and which ones the operators of a cluster use."""

import asyncio
from collections.abc import Collection
from typing import Any

from grove.runtime import errors
from grove.runtime.api import Api
from grove.runtime.informer import Informer
from grove.runtime.objects import ApiResource, Json, Key, key_of
from grove.runtime.selector import named

LEASES = ApiResource("coordination.k8s.io/v1", "Lease", "leases")
_DEFAULT_DURATION = 15


def holder_of(lease: Json) -> str:
    return lease.get("spec", {}).get("holderIdentity") or ""


class Sightings:
    """A Lease has expired when it has not changed for its duration by our own clock.

    Its timestamps come from the holder's clock, which may be set differently.
    """

    def __init__(self, margin: float = 0) -> None:
        """Once the Lease was seen to be held, others get `margin` seconds to take it first."""
        self._margin = margin
        self._was_held = False
        self._version = ""
        self._expiry = 0.0

    def time_left(self, lease: Json | None, now: float) -> float:
        """One that was deleted runs its course: its holder may not have noticed."""
        if lease is not None and lease["metadata"]["resourceVersion"] != self._version:
            self._version = lease["metadata"]["resourceVersion"]
            duration = lease.get("spec", {}).get("leaseDurationSeconds", _DEFAULT_DURATION)
            self._expiry = now + duration if holder_of(lease) else now
            self._was_held |= bool(holder_of(lease))
            self._expiry += self._margin if self._was_held else 0
        return max(0.0, self._expiry - now)


class LeasesElsewhere:
    """The Leases of one name in all namespaces, for an operator that is installed in none.

    An installed operator looks only at its own namespace, since a tenant could otherwise hold it
    up. So the one outside takes every such Lease too, and gives way when a new one appears.
    """

    def __init__(self, leases: Api[Any], name: str) -> None:
        self._informer = Informer(leases, fields=named(name))
        self._found: set[str] = set()  # UIDs

    async def find(self) -> list[Key]:
        await self._informer.fill()
        self._found = {each.metadata.uid for each in self._informer}
        return [key_of(each) for each in self._informer]

    async def watch(self, own: Collection[Key]) -> None:
        """Raises `NotLeading` when one appears that was not found, and is not among `own`."""

        def newcomers() -> list[Key]:
            new = (each for each in self._informer if each.metadata.uid not in self._found)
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
