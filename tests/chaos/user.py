"""The user of a story, who tries again when a fault fails a request."""

import asyncio
import time

from grove.runtime.api import Api
from grove.runtime.errors import ClientError
from tests.support.namespace import Namespace

RETRY_SECONDS = 0.5
_PATIENCE = 120


class User(Namespace):
    def api(self, kind):
        return Api(_Retrying(self.sandbox.client), kind, dict)


class _Retrying:
    """As much of a client as `Api` needs for all but watches. A denial is not retried."""

    def __init__(self, client):
        self._client = client

    async def call(self, request):
        deadline = time.monotonic() + _PATIENCE
        while True:
            try:
                return await self._client.call(request)
            except ClientError as error:
                if not error.may_have_committed or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(RETRY_SECONDS)

    async def call_chunked(self, request, consume):
        consume(await self.call(request))
