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

    It counts as synced after its first attempt, so that one kind cannot keep a manager from
    starting. If that has failed, it is empty and unanswered. It lists, since discovery can name
    kinds that answer 404.
    """

    def __init__(
        self, api: Api[T], labels: Selector = MATCH_ALL, fields: Selector = MATCH_ALL
    ) -> None:
        super().__init__(api, labels, fields)
        self.availability = Availability.UNANSWERED
        self._expected = asyncio.Event()
        self._demanded = asyncio.Event()
        self._demanded.set()
        self._observers: list[Callable[[], None]] = []
        self._has_synced = False  # In this call of `run`.

    @property
    def served(self) -> bool:
        return self.availability is Availability.SERVED

    def observe(self, observer: Callable[[], None]) -> None:
        """Call `observer` whenever `availability` changes."""
        self._observers.append(observer)

    def expect(self, *_: object) -> None:
        """Retry at once, because the kind is probably served now or soon will be."""
        self._expected.set()

    def await_demand(self) -> None:
        """Have `run` wait for `demand`, since the kind may never be needed."""
        self._demanded.clear()

    def demand(self) -> None:
        self._demanded.set()

    @property
    def is_wanted(self) -> bool:
        return self._demanded.is_set()

    async def run(self) -> None:
        await self._demanded.wait()
        refusals, self._has_synced = 0, False
        while True:
            try:
                await super().run()
            except errors.ApiError as error:
                refusals = 0 if self.served else refusals + 1
                self._empty(Availability.FORBIDDEN if error.code == 403 else Availability.ABSENT)
            delay = exponential_delay(_FIRST_RETRY, _LONGEST_RETRY, refusals)
            with suppress(TimeoutError):
                async with asyncio.timeout(delay):
                    await self._expected.wait()
                refusals = 0
            self._expected.clear()

    def _on_synced(self) -> None:
        super()._on_synced()
        self._has_synced = True
        self._set_availability(Availability.SERVED)

    def _note_failure(self, error: errors.ClientError) -> None:
        super()._note_failure(error)
        if not self._has_synced:  # What an earlier call of `run` has cached may be stale.
            self._empty(Availability.UNANSWERED if self.served else self.availability)

    def _empty(self, availability: Availability) -> None:
        self._must_list = True
        self.finish_list([], "")
        self._set_availability(availability)
        self.synced.set()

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
