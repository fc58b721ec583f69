"""Runs many trials side by side on one sandbox."""

import asyncio
import math
import random
from collections.abc import Callable, Iterable
from contextlib import asynccontextmanager
from typing import NamedTuple

from grove.api import kinds
from grove.runtime.api import Api
from grove.runtime.errors import ClientError
from grove.sandbox import stand_ins
from grove.sandbox.cluster import open_sandbox
from tests.chaos.faults import FAULTS, Fault
from tests.chaos.outages import OUTAGES
from tests.chaos.replicas import ReplicaEnded, fork
from tests.chaos.stories import STORIES, URGENT
from tests.chaos.trial import Calm, Schedule, Trial
from tests.support.manifests import binding
from tests.support.waiting import eventually

_AT_ONCE, _IN_AN_OUTAGE = 8, 19
_WAITS_FOR_A_TIMEOUT = "silent-connections"
"""Its trials begin first, and give up their place while they wait. No other trial does: on a slow
machine each one that did would start more operators, and slow the rest further."""


class Result(NamedTuple):
    schedule: Schedule
    struck: list[str]
    """If no write was, this run had fewer than the calm one, and proves nothing."""
    problems: list[str]


class Campaign:
    def __init__(self, sandbox, report: Callable[[Result], None] = lambda result: None):
        self._sandbox, self._report = sandbox, report
        self._places = asyncio.Semaphore(_AT_ONCE)
        self._calm: dict[str, Calm] = {}

    async def learn(self, stories: Iterable[str]):
        async def in_calm(story):
            async with self._places:
                trial = Trial(self._sandbox, STORIES[story], Schedule(story, "calm", 0))
                self._calm[story] = await trial.in_calm()

        await asyncio.gather(*map(in_calm, set(stories) - self._calm.keys()))

    def draw(self, story, name, seed) -> list[Schedule]:
        """Needs the story to be learnt."""
        if name == "stalled-collector" and not STORIES[story].leaves_garbage:
            return []
        fault = FAULTS.get(name, Fault())
        writes = range(1, self._calm[story].writes + 1)[: fault.period or None]
        chance = random.Random(f"{story}/{name}/{seed}")
        chosen = chance.sample(writes, min(fault.trials, len(writes)))
        return [Schedule(story, name, write, fault.period) for write in sorted(chosen)]

    async def run(self, schedules: list[Schedule], launch=fork) -> list[Result]:
        await self.learn(schedule.story for schedule in schedules)
        trials = [Trial(self._sandbox, STORIES[each.story], each, launch) for each in schedules]
        alone = [trial for trial in trials if trial.schedule.fault in FAULTS]
        alone.sort(key=lambda trial: trial.schedule.fault != _WAITS_FOR_A_TIMEOUT)
        results = await asyncio.gather(*map(self._in_its_turn, alone))
        for name, new_outage in OUTAGES.items():
            pending = [trial for trial in trials if trial.schedule.fault == name]
            while wave := pending[:_IN_AN_OUTAGE]:
                outage, pending = new_outage(self._sandbox), pending[len(wave) :]
                tries = (self._try(trial, Fault(outage.strike)) for trial in wave)
                _, *struck = await asyncio.gather(outage.run(wave), *tries)
                results += struck
        return results

    async def _in_its_turn(self, trial):
        async with self._places:
            running = asyncio.create_task(self._try(trial, FAULTS[trial.schedule.fault]))
            if trial.schedule.fault == _WAITS_FOR_A_TIMEOUT:
                await eventually(lambda: bool(trial.struck) or running.done(), timeout=math.inf)
            else:
                await running
        return await running

    async def _try(self, trial, fault):
        try:
            problems = await trial.under(fault, self._calm[trial.schedule.story])
        except (AssertionError, ClientError, ReplicaEnded) as error:  # The other trials go on.
            problems = [f"the trial broke off: {error!r}"]
        result = Result(trial.schedule, trial.struck, problems)
        self._report(result)
        return result


@asynccontextmanager
async def open_campaign(*arguments):
    """A node has one NVLink channel, so the featured stories need many."""
    definitions = stand_ins.definitions(["kai-scheduler", "volcano", "kueue"])
    async with open_sandbox(64, definitions) as sandbox:
        for kind, manifest in (kinds.BINDING, binding()), (kinds.PRIORITY_CLASS, URGENT):
            await Api(sandbox.client, kind, dict).create(manifest)
        yield Campaign(sandbox, *arguments)
