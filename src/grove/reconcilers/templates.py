"""Reads the templates that pod resources are made from. They are not watched."""

import time

from grove.api.base import Manifest
from grove.api.core import Builtin
from grove.plan.model.feature import Source
from grove.runtime import errors
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.objects import Key

_FRESH_SECONDS = 1
"""Thousands of replicas may want one template at once, and keep asking while it is missing."""


class Templates:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._recent: dict[Source, tuple[float, Manifest | str]] = {}

    async def read(self, source: Source) -> Manifest | str:
        """Its spec, or why it cannot be read."""
        oldest = time.monotonic() - _FRESH_SECONDS
        self._recent = {each: entry for each, entry in self._recent.items() if entry[0] > oldest}
        if source not in self._recent:
            found = await self._fetch(source)
            self._recent[source] = time.monotonic(), found
        return self._recent[source][1]

    async def _fetch(self, source: Source) -> Manifest | str:
        key = Key(source.namespace, source.name)
        try:
            return (await Api(self._client, source.kind, Builtin).get(key)).spec
        except errors.ClientError as error:
            return f"cannot read {source.kind.kind} {key}: {error}"
