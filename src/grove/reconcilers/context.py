"""What all reconcilers share."""

from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypeVar

from grove.api.meta import ObjectMeta, Owner
from grove.api.podcliqueset import PodCliqueSet, SetTemplate
from grove.plan.model import revisions
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.environment import Environment
from grove.plan.validation.naming import is_subdomain
from grove.plan.workload.takeover import default_scheduler_in_use
from grove.reconcilers.base_gangs import BaseGangs
from grove.reconcilers.blueprints import Blueprints
from grove.reconcilers.cache import Cache
from grove.reconcilers.changes import GATHER
from grove.reconcilers.failures import FailureBoard
from grove.reconcilers.metrics import Meters
from grove.reconcilers.surroundings import Surroundings
from grove.reconcilers.survey import Survey
from grove.reconcilers.tempo import Tempo
from grove.reconcilers.units import UnitMemos
from grove.reconcilers.writer import Writer
from grove.runtime import errors
from grove.runtime.client import Client
from grove.runtime.controller import Controller, Requeue
from grove.runtime.events import EventRecorder
from grove.runtime.objects import Key, key_of
from grove.runtime.workqueue import Serialiser

K = TypeVar("K", bound=Hashable)

# What ends a failure, such as a claim template that is created, may not be watched.
_MAX_BACKOFF = 30
_LARGE_TEMPLATE = 128 * 1024


class Context:
    def __init__(self, client: Client, environment: Environment) -> None:
        self.client = client
        self.cache = Cache(client)
        self.surroundings = Surroundings(
            client, environment.schedulers.backends.values(), environment.features
        )
        self.survey = Survey(client, self.cache.pods)
        self.tempo = Tempo(client)
        self.meters = Meters(self.cache)
        self.events = EventRecorder(client)
        self.writer = Writer({**self.cache.informers, **self.surroundings.writable}, self.events)
        self.blueprints = Blueprints(self.cache)
        self.unit_memos = UnitMemos(self.cache, self.blueprints)
        self.base_gangs = BaseGangs(self.cache, self.blueprints)
        self.set_failures = FailureBoard()
        self.group_failures = FailureBoard()
        self._serialiser = Serialiser()
        self._environment = environment

    def controller(
        self,
        name: str,
        reconcile: Callable[[K], Awaitable[Requeue | None]],
        workers: int,
        set_of: Callable[[K], Key | None],
    ) -> Controller[K]:
        """One whose keys belong to sets.

        Each object of a set with a very large template costs Grove and the API server much CPU.
        So a namespace has one pass of such sets at a time.
        """

        def group_of(key: K) -> str | None:
            set_key = set_of(key)
            resolved = self.blueprints.get(set_key) if set_key else None
            is_large = resolved is not None and resolved.template_bytes > _LARGE_TEMPLATE
            return set_key.namespace if set_key and is_large else None

        controller = new_controller(name, reconcile, workers)
        controller.serialise(self._serialiser, group_of)
        return controller

    def environment(self) -> Environment:
        if (cluster_info := self.surroundings.cluster_info()) is not self._environment.cluster_info:
            self._environment = replace(self._environment, cluster_info=cluster_info)
        return self._environment

    def accepted(self, metadata: ObjectMeta) -> AcceptedTemplate | None:
        """What a set is being built from. None if no template of it was ever valid."""
        key = Key(metadata.namespace, metadata.name)
        if stored := revisions.last_accepted(metadata, self.cache.revisions_of[key]):
            return stored
        published = self.blueprints.get(key)  # Someone may have deleted the revisions.
        if published and published.metadata.uid == metadata.uid:
            return replace(published.accepted, metadata=metadata)
        return None

    def environment_of(self, pcs: PodCliqueSet) -> Environment:
        """With the default scheduler that the gangs have, of a set that has no revision yet."""
        environment = self.environment()
        gangs = () if self.accepted(pcs.metadata) else self.cache.gangs_of[key_of(pcs)]
        if in_use := default_scheduler_in_use(pcs, gangs):
            return replace(environment, schedulers=replace(environment.schedulers, default=in_use))
        return environment

    def sets_bound_to(self, binding: str) -> dict[str, SetTemplate]:
        """By namespace and name."""
        return {str(key_of(pcs)): pcs.spec.template for pcs in self.cache.sets_bound_to[binding]}

    async def look_for_binding(self, name: str) -> None:
        """One that was applied along with a set may not have reached the cache yet."""
        bindings, key = self.surroundings.bindings, Key("", name)
        if self._environment.topology.enabled and not bindings.get(key) and is_subdomain(name):
            with suppress(errors.NotFound):
                await bindings.get_live(key)

    def warn(self, about: Owner, reason: str, message: str) -> None:
        self.events.record(about.kind, about.metadata, "Warning", reason, message)


def new_controller(
    name: str, reconcile: Callable[[K], Awaitable[Requeue | None]], workers: int
) -> Controller[K]:
    return Controller(name, reconcile, workers=workers, max_backoff=_MAX_BACKOFF)


def now() -> datetime:
    """In whole seconds, as the API server stores times."""
    return datetime.now(UTC).replace(microsecond=0)


def seconds_until(time: datetime | None) -> float | None:
    return None if time is None else max(0, (time - datetime.now(UTC)).total_seconds()) + GATHER
