"""Carries out the effects of an eviction's admission, on the leader and on a standby alike."""

import asyncio
from contextlib import closing

import structlog

from grove.api.podclique import PodClique
from grove.plan.core.writes import Update
from grove.plan.reconcile import effects
from grove.plan.reconcile.context import Context
from grove.plan.reconcile.effects import Effect, Outcome
from grove.plan.reconcile.evictions import Evictions, Verdict
from grove.reconcilers.shared.informers import Informers
from grove.runtime import errors
from grove.runtime.client import Client
from grove.runtime.objects import Key

log = structlog.get_logger()

_PREPARE_SECONDS, _SECONDS_AFTER_CRASH = 1, 300


class EvictionDriver:
    """Has its own client, since the reconcilers' refuses a standby's writes and may be busy."""

    def __init__(self, client: Client, informers: Informers, context: Context) -> None:
        self._client, self._informers = client, informers
        self._evictions = Evictions(context)

    def protects(self, clique: PodClique) -> bool:
        return self._evictions.protects(clique)

    def component_of(self, pod: Key) -> Key | None:
        return self._evictions.component_of(pod)

    async def keep_prepared(self) -> None:
        """Reads large groups ahead of their admissions, in short steps, until it is cancelled."""
        while True:
            pause = _PREPARE_SECONDS
            try:
                for _ in self._evictions.prepare():
                    await asyncio.sleep(0)
            except Exception:  # An admission reads what it lacks, so nothing depends on this.
                log.exception("Preparing for evictions crashed")
                pause = _SECONDS_AFTER_CRASH
            await asyncio.sleep(pause)

    async def admit(self, pod: Key, *, dry_run: bool) -> Verdict:
        """Raises `ClientError` if a request fails other than by a conflict."""
        answer: object = None
        with closing(self._evictions.admit(pod, dry_run=dry_run)) as steps:
            while True:
                try:
                    effect = steps.send(answer)
                except StopIteration as end:
                    verdict: Verdict = end.value
                    return verdict
                answer = await self._perform(effect)

    async def _perform(self, effect: Effect) -> object:
        match effect:
            case effects.Get(kind, key):
                return await self._informers.get_live(kind, key, self._client)
            case effects.Apply(_, [Update() as write]):
                return await self._update(write)
        raise NotImplementedError(f"an admission cannot carry out {effect}")

    async def _update(self, write: Update) -> Outcome:
        informer = self._informers.by_kind[write.kind]
        try:
            await informer.patch(write.target, write.patch, client=self._client)
        except (errors.Conflict, errors.NotFound):  # The informer has read the object again.
            return Outcome(stale=True)
        return Outcome(applied=[write])
