"""An informer for a kind that a cluster may lack, gain or lose."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from typing import TypeVar

import structlog

from grove.runtime import errors
from grove.runtime.api import MATCH_ALL, Api, Selector
from grove.runtime.flowcontrol import exponential_delay
from grove.runtime.informer import Informer
from grove.runtime.objects import Object

log = structlog.get_logger()

T = TypeVar("T", bound=Object)

# Nothing announces a newly served built-in kind, or a newly granted permission.
_FIRST_RETRY, _LONGEST_RETRY = 0.1, 300.0


class Availability(StrEnum):
    UNANSWERED = "No answer yet"
    SERVED = "Watching"
    ABSENT = "Not served"
    FORBIDDEN = "May not list"


class OptionalInformer(Informer[T]):
    """An informer that is empty while its kind is not served.

    It counts as synced after its first attempt, even a failed one, so that one kind cannot keep a
    manager from starting. It lists, since discovery can name kinds that answer 404.
    """

    def __init__(
        self, api: Api[T], labels: Selector = MATCH_ALL, fields: Selector = MATCH_ALL
    ) -> None:
        super().__init__(api, labels, fields)
        self.availability = Availability.UNANSWERED
        self._expected = asyncio.Event()
        self._demanded = asyncio.Event()
        self._observers: list[Callable[[], None]] = []
        self._has_listed = False

    @property
    def served(self) -> bool:
        return self.availability is Availability.SERVED

    def observe(self, observer: Callable[[], None]) -> None:
        """Call `observer` whenever `availability` changes."""
        self._observers.append(observer)

    def expect(self, *_: object) -> None:
        """Retry at once, because the kind is probably served now or soon will be."""
        self._expected.set()

    def demand(self) -> None:
        self._demanded.set()

    async def run_on_demand(self) -> None:
        """Run once `demand` is called, for a kind that may never be needed."""
        await self._demanded.wait()
        await self.run()

    async def run(self) -> None:
        refusals, self._has_listed = 0, False
        while True:
            try:
                await super().run()
            except errors.ApiError as error:
                refusals = 0 if self.served else refusals + 1
                self._must_list = True
                self.finish_list([], "")
                forbidden = error.code == 403
                self._set_availability(Availability.FORBIDDEN if forbidden else Availability.ABSENT)
                self.synced.set()
            delay = exponential_delay(_FIRST_RETRY, _LONGEST_RETRY, refusals)
            with suppress(TimeoutError):
                async with asyncio.timeout(delay):
                    await self._expected.wait()
                refusals = 0
            self._expected.clear()

    async def fill(self, *, may_lag: bool = False) -> None:
        await super().fill(may_lag=may_lag)
        self._has_listed = True
        self._set_availability(Availability.SERVED)

    def _note_failure(self, error: errors.ClientError) -> None:
        if not self._has_listed:
            self.synced.set()
        super()._note_failure(error)

    def _is_final(self, error: errors.ApiError) -> bool:
        # A restarting server may refuse for a moment what it allowed before.
        return error.code == 404 or (error.code == 403 and not self.served)

    def _set_availability(self, availability: Availability) -> None:
        previous, self.availability = self.availability, availability
        if availability is previous:
            return
        if (previous, availability) != (Availability.UNANSWERED, Availability.ABSENT):
            resource = self.api.resource
            log.info(availability.value, kind=resource.kind, version=resource.api_version)
        for observer in self._observers:
            observer()
