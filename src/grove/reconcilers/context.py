"""What all reconcilers share."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypeVar

from grove.plan.environment import Environment
from grove.reconcilers.blueprints import Blueprints
from grove.reconcilers.cache import Cache
from grove.reconcilers.failures import FailureBoard
from grove.reconcilers.writer import Writer
from grove.runtime.client import Client
from grove.runtime.controller import Controller, Requeue
from grove.runtime.events import EventRecorder

K = TypeVar("K", bound=Hashable)

# What lifts a refusal, such as a raised quota, is not watched, so retries must not grow rare.
_MAX_BACKOFF = 30


class Context:
    def __init__(self, client: Client, environment: Environment) -> None:
        self.cache = Cache(client)
        self.events = EventRecorder(client)
        self.writer = Writer(self.cache, self.events)
        self.blueprints = Blueprints(self.cache)
        self.set_failures = FailureBoard()
        self.group_failures = FailureBoard()
        self._environment = environment

    def environment(self) -> Environment:
        return replace(self._environment, facts=self.cache.facts())


def new_controller(
    name: str, reconcile: Callable[[K], Awaitable[Requeue | None]], workers: int
) -> Controller[K]:
    return Controller(name, reconcile, workers=workers, max_backoff=_MAX_BACKOFF)


def now() -> datetime:
    """In whole seconds, as the API server stores times."""
    return datetime.now(UTC).replace(microsecond=0)
