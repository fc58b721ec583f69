"""The asynchronous driver: gives each reconciler a controller, and carries out its effects."""

import asyncio
import time
from collections.abc import Hashable, Mapping
from contextlib import closing, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from grove.api import kinds
from grove.api.base import Manifest
from grove.api.core import Builtin
from grove.api.meta import ObjectMeta, Owner
from grove.api.podcliqueset import PodCliqueSet, SetTemplate
from grove.plan.core.conditions import Failure
from grove.plan.core.writes import Write
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.cluster_view import Signal
from grove.plan.model.environment import Environment
from grove.plan.model.feature import Source
from grove.plan.reconcile import effects
from grove.plan.reconcile.context import Backpressure, Context, Reconciler
from grove.plan.reconcile.effects import Effect, Outcome, When
from grove.plan.reconcile.triggers import DEBOUNCE, WorkItems
from grove.plan.validation.naming import is_subdomain
from grove.reconcilers.shared.informers import Informers
from grove.reconcilers.shared.writer import Writer
from grove.runtime import errors
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.controller import Controller, Outdated, Refused, Requeue, Retry
from grove.runtime.events import EventRecorder
from grove.runtime.objects import Key, key_of
from grove.runtime.pacing import Pacer
from grove.runtime.workqueue import Serialiser

K = TypeVar("K", bound=Hashable)

_MAX_BACKOFF = 30
"""Seconds. What ends a failure, such as a claim template that is created, may not be watched."""
_LARGE_TEMPLATE = 128 * 1024
"""Bytes. One write of such a set can cost the API server a second of CPU."""
_TEMPLATE_TTL = 1
"""Seconds. Thousands of replicas may want one template at once, and retry while it is missing."""


class Driver:
    """Admission reads the cluster through it too, so that the two cannot disagree."""

    def __init__(self, client: Client, informers: Informers) -> None:
        self.view = informers.view
        self._serialiser, self._pacer = Serialiser(), Pacer()
        self.context = Context(self.view, _now, self._backlog_age)
        self.events = EventRecorder(client, drops_routine=self._new_replicas_wait)
        self.written = Signal[tuple[str, Owner, list[Write]]]()
        """The name of a reconciler, and writes that it has made."""
        self._client, self._informers = client, informers
        self._writer = Writer(informers.by_kind, self.events)
        self._templates: dict[Source, tuple[float, Manifest | Failure]] = {}

    def controller(self, reconciler: Reconciler[K], workers: int) -> Controller[K]:
        """Binds a reconciler's triggers to a work queue, and its reconcile to the workers."""

        async def reconcile(key: K) -> Requeue | None:
            outcome, answer = Outcome(), None
            with closing(reconciler.reconcile(key, outcome)) as steps:
                while True:
                    try:
                        effect = steps.send(answer)
                    except StopIteration as end:
                        delay = None if end.value is None else _seconds(end.value)
                        break
                    answer = await self._perform(effect, controller, key, outcome)
            if delay is not None and reconciler.strict_deadlines:
                controller.queue.add(key, delay=delay)
                return conclude(outcome)
            return conclude(outcome, delay)

        def enqueue(items: WorkItems[K]) -> None:
            if items.paced and (set_key := reconciler.set_of(items.keys[0])):
                self._pacer.add(set_key.namespace, controller.queue, items.keys)
            elif items.overflow is not None:
                controller.queue.add_many(items.keys, first_few=items.priority, rest=items.overflow)
            else:
                for key in items.keys:
                    controller.queue.add(key, items.priority, delay=_seconds(items.when))

        def namespace_if_large(key: K) -> str | None:
            """A namespace gets one reconcile at a time for all of its sets with large templates."""
            set_key = reconciler.set_of(key)
            resolved = self.context.sets.get(set_key) if set_key else None
            is_large = resolved is not None and resolved.template_bytes > _LARGE_TEMPLATE
            return set_key.namespace if set_key and is_large else None

        name = reconciler.name
        controller = Controller(name, reconcile, workers=workers, max_backoff=_MAX_BACKOFF)
        controller.serialise(self._serialiser, namespace_if_large)
        self._pacer.queues.append(controller.queue)
        controller.subscriptions += (partial(t.subscribe, enqueue) for t in reconciler.triggers())
        for key in reconciler.initial_keys():
            controller.queue.add(key)
        return controller

    def _backlog_age(self) -> float:
        return max(self._client.backlog_age, self._pacer.backlog_age)

    def _new_replicas_wait(self) -> bool:
        return self._pacer.backlog_age >= Backpressure.BUSY_AFTER

    async def _perform(
        self, effect: Effect, controller: Controller[K], key: K, outcome: Outcome
    ) -> Any:
        answer: Any = None
        match effect:
            case effects.Apply(owner, writes, error_code):
                answer = await self._writer.apply(owner, writes)
                outcome.merge(answer, error_code)
                if answer.applied:
                    self.written.send((controller.name, owner, answer.applied))
            case effects.SetStatus(owner, old, new):
                answer = await self._writer.set_status(owner, old, new)
                outcome.stale |= not answer
            case effects.Event(about, reason, message, type_):
                self.events.record(about.kind, about.metadata, type_, reason, message)
            case effects.Get(kind, name):
                answer = await self._informers.get_live(kind, name)
            case effects.List(kind, namespace, labels):
                await self._informers.by_kind[kind].list_live(namespace, labels)
            case effects.GetTemplate(source):
                answer = await self._template(source)
            case effects.StartWatch(kind, wait):
                await self._informers.start(kind, wait=wait)
            case effects.IsRetryDue():
                answer = controller.refused.pop_due(key)
            case effects.Compute(function):
                answer = await asyncio.to_thread(function)
            case effects.Pause():
                await asyncio.sleep(0)
        return answer

    async def _template(self, source: Source) -> Manifest | Failure:
        oldest = time.monotonic() - _TEMPLATE_TTL
        self._templates = {s: entry for s, entry in self._templates.items() if entry[0] > oldest}
        if source not in self._templates:
            key = Key(source.namespace, source.name)
            found: Manifest | Failure
            try:
                found = (await Api(self._client, source.kind, Builtin).get(key)).spec
            except errors.ClientError as error:
                not_found = isinstance(error, errors.NotFound)
                found = effects.template_failure(source, str(error), not_found=not_found)
            self._templates[source] = time.monotonic(), found
        return self._templates[source][1]

    # What admission asks.

    def environment(self) -> Environment:
        return self.view.environment

    def environment_of(self, pcs: PodCliqueSet) -> Environment:
        return self.context.environment_of(pcs)

    def accepted(self, metadata: ObjectMeta) -> AcceptedTemplate | None:
        return self.context.accepted(metadata)

    def sets_bound_to(self, binding: str) -> Mapping[str, SetTemplate]:
        """The templates that use a binding, by the namespace and name of their set."""
        staying = (pcs for pcs in self.view.sets_bound_to[binding] if not pcs.metadata.terminating)
        return {str(key_of(pcs)): pcs.spec.template for pcs in staying}

    async def look_for_binding(self, name: str) -> None:
        """Reads a binding from the API server, since one applied with a set may not be cached."""
        key, enabled = Key("", name), self.view.environment.topology.enabled
        if enabled and not self.view.bindings.get(key) and is_subdomain(name):
            with suppress(errors.NotFound):
                await self._informers.by_kind[kinds.BINDING].get_live(key)


def conclude(outcome: Outcome, delay: float | None = None) -> Requeue | None:
    """Ends a reconcile as its writes demand, or else asks for another in `delay` seconds."""
    if outcome.stale or outcome.retriable:
        raise Retry if outcome.retriable else Outdated
    if outcome.failures:
        raise Refused(frozenset(outcome.refusals or outcome.failures), delay)
    if outcome.unfinished:
        return Requeue()
    return None if delay is None else Requeue(delay)


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def _seconds(when: When) -> float:
    if isinstance(when, datetime):
        return max(0, (when - datetime.now(UTC)).total_seconds()) + DEBOUNCE
    return when
