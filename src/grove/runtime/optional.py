"""An informer for a kind that a cluster may lack, gain or lose."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

import structlog

from grove.runtime import errors
from grove.runtime.api import Api
from grove.runtime.informer import Informer
from grove.runtime.objects import Object
from grove.runtime.pacing import doubling

log = structlog.get_logger()

T = TypeVar("T", bound=Object)

# Nothing announces a newly served built-in kind, or a newly granted permission.
_FIRST_RETRY, _LONGEST_RETRY = 0.1, 300.0


class OptionalInformer(Informer[T]):
    """It is empty while the kind is not served, and counts as synced once it knows.

    The test is a list, not the discovery document, which can name kinds that answer 404.
    """

    def __init__(
        self,
        api: Api[T],
        labels: Mapping[str, str] | None = None,
        fields: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(api, labels, fields)
        self.served = False
        self.forbidden = False
        self._expected = asyncio.Event()
        self._observers: list[Callable[[], None]] = []

    def observe(self, observer: Callable[[], None]) -> None:
        """`observer` is called when `served` or `forbidden` changes."""
        self._observers.append(observer)

    def expect(self) -> None:
        """There is reason to think that the kind is served now, or soon will be."""
        self._expected.set()

    async def run(self) -> None:
        refusals = 0
        while True:
            try:
                await super().run()
            except errors.ApiError as error:
                refusals = 0 if self.served else refusals + 1
                self._must_list = True
                self.finish_list([], "")
                self._become(served=False, forbidden=error.code == 403)
                self.synced.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(doubling(_FIRST_RETRY, _LONGEST_RETRY, refusals)):
                    await self._expected.wait()
                refusals = 0
            self._expected.clear()

    async def _list(self) -> None:
        await super()._list()
        self._become(served=True, forbidden=False)

    def _is_final(self, error: errors.ApiError) -> bool:
        # A restarting server may refuse for a moment what it allowed before.
        return error.code == 404 or (error.code == 403 and not self.served)

    def _become(self, *, served: bool, forbidden: bool) -> None:
        if (served, forbidden) == (self.served, self.forbidden):
            return
        self.served, self.forbidden = served, forbidden
        state = "Watching" if served else "May not list" if forbidden else "No longer served"
        log.info(state, kind=self.api.resource.kind, version=self.api.resource.api_version)
        for observer in self._observers:
            observer()
