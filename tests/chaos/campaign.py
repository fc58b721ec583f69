"""Runs many trials side by side on one sandbox."""

import asyncio
import random
from collections.abc import Callable, Iterable
from contextlib import asynccontextmanager
from typing import NamedTuple

from grove.runtime.errors import ClientError
from grove.sandbox import stand_ins
from grove.sandbox.cluster import open_sandbox
from tests.chaos.faults import FAULTS
from tests.chaos.outages import OUTAGES
from tests.chaos.stories import STORIES
from tests.chaos.trial import Calm, Schedule, Trial

_AT_ONCE = 6
_WAITS_FOR_A_TIMEOUT = "silent-connections"
"""Its trials begin first, and give up their place while they wait. No other trial does: on a slow
machine each one that did would start another operator, and slow the rest further."""
_EVERY_WRITE = ("crash",)
_WRITES_DRAWN = {"lost-answer": 6, "late-commit": 4, "stale-watches": 3}
"""For each story. Of the other faults it gets one."""


class Result(NamedTuple):
    schedule: Schedule
    struck: bool
    """If not, this run had fewer writes than the calm one, and proves nothing."""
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

    def draw(self, story, fault, seed, count=None) -> list[Schedule]:
        """Needs the story to be learnt."""
        if fault == "stalled-collector" and not STORIES[story].leaves_garbage:
            return []
        writes = range(1, self._calm[story].writes + 1)
        if count is None:
            count = len(writes) if fault in _EVERY_WRITE else _WRITES_DRAWN.get(fault, 1)
        chosen = random.Random(f"{story}/{fault}/{seed}").sample(writes, min(count, len(writes)))
        return [Schedule(story, fault, write) for write in sorted(chosen)]

    async def run(self, schedules: list[Schedule], launch=None) -> list[Result]:
        await self.learn(schedule.story for schedule in schedules)

        def trials(fault):
            chosen = (each for each in schedules if each.fault == fault)
            return [Trial(self._sandbox, STORIES[each.story], each, launch) for each in chosen]

        faults = sorted(FAULTS, key=lambda fault: fault != _WAITS_FOR_A_TIMEOUT)
        alone = [
            self._in_its_turn(trial, FAULTS[name]) for name in faults for trial in trials(name)
        ]
        results = await asyncio.gather(*alone)
        for name, new_outage in OUTAGES.items():
            pending = trials(name)
            while wave := pending[: 2 * _AT_ONCE]:
                outage, pending = new_outage(self._sandbox), pending[len(wave) :]
                tries = (self._try(trial, outage.strike) for trial in wave)
                _, *struck = await asyncio.gather(outage.run(wave), *tries)
                results += struck
        return results

    async def _in_its_turn(self, trial, fault):
        waits = trial.schedule.fault == _WAITS_FOR_A_TIMEOUT
        async with self._places:
            running = asyncio.create_task(self._try(trial, fault))
            await asyncio.wait([running], timeout=30 if waits else None)
        return await running

    async def _try(self, trial, fault):
        try:
            problems = await trial.under(fault, self._calm[trial.schedule.story])
        except (AssertionError, ClientError) as error:  # The other trials go on.
            problems = [f"the trial broke off: {error!r}"]
        result = Result(trial.schedule, trial.struck, problems)
        self._report(result)
        return result


@asynccontextmanager
async def open_campaign(*arguments):
    """A node has one NVLink channel, so the featured stories need many."""
    async with open_sandbox(64, stand_ins.definitions(["kai-scheduler"])) as sandbox:
        yield Campaign(sandbox, *arguments)
