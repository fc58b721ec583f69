"""`make chaos`: every story under every fault, or the schedules that are named."""

import argparse
import gc
import os
import sys
import time
from collections import Counter
from fnmatch import fnmatch

import uvloop

from grove.runtime import logs
from tests.chaos.campaign import Result, open_campaign
from tests.chaos.faults import FAULTS
from tests.chaos.outages import OUTAGES
from tests.chaos.stories import STORIES
from tests.chaos.trial import Schedule


class Progress:
    """Prints each failure at once, and a count twice a minute."""

    def __init__(self):
        self.total = self._done = self._failed = 0
        self._started = self._printed = time.monotonic()

    def report(self, result: Result):
        self._done += 1
        if result.problems:
            self._failed += 1
            struck = f"struck {', '.join(result.struck) or 'no write'}"
            print(f"{result.schedule}: FAILED", *result.problems, struck, sep="\n  ", flush=True)
        elif not result.struck:
            print(f"{result.schedule}: not struck", flush=True)
        if (now := time.monotonic()) > self._printed + 30 or self._done == self.total:
            self._printed, minutes = now, (now - self._started) / 60
            counts = f"{self._done} of {self.total} schedules, {self._failed} failed"
            print(f"{minutes:.1f} min: {counts}", flush=True)


async def run(patterns, seed):
    """A pattern is STORY/FAULT, with wildcards, and perhaps /WRITE or /WRITE+PERIOD."""
    chosen = [
        (story, fault, writes)
        for stories, faults, *writes in (
            f"{p}/*".split("/")[: max(2, p.count("/") + 1)] for p in patterns
        )
        for story in STORIES
        for fault in (*FAULTS, *OUTAGES)
        if fnmatch(story, stories) and fnmatch(fault, faults)
    ]
    progress = Progress()
    async with open_campaign(progress.report) as campaign:
        await campaign.learn(story for story, *_ in chosen)
        schedules = []
        for story, fault, writes in chosen:
            given = [Schedule(story, fault, *map(int, write.split("+"))) for write in writes]
            schedules += given or campaign.draw(story, fault, seed)
        progress.total = len(schedules)
        return await campaign.run(schedules)


def main():
    parser = argparse.ArgumentParser("make chaos", description=__doc__)
    parser.add_argument(
        "patterns", nargs="*", default=["*"], metavar="STORY[/FAULT[/WRITE[+PERIOD]]]"
    )
    parser.add_argument("--seed", type=int, default=0, help="chooses the writes that faults strike")
    options = parser.parse_args()
    logs.configure("error", "text")
    gc.set_threshold(50_000)
    os.environ.setdefault("GOGC", "400")
    os.environ.setdefault("GOMEMLIMIT", "4GiB")
    results = uvloop.run(run(options.patterns, options.seed))

    struck = Counter(each.schedule.fault for each in results if each.struck)
    writes = Counter(each.schedule.fault for each in results for _ in each.struck)
    failed = Counter(each.schedule.fault for each in results if each.problems)
    print("\n| Fault | Schedules | Writes struck | Failed |\n|---|---|---|---|")
    for fault in struck | failed:
        print(f"| `{fault}` | {struck[fault]} | {writes[fault]} | {failed[fault]} |")
    print(f"| All | {struck.total()} | {writes.total()} | {failed.total()} |")
    if failed or not struck:
        names = " ".join(str(each.schedule) for each in results if each.problems)
        sys.exit(f"Failed: {names}" if failed else "No fault struck.")


if __name__ == "__main__":
    main()
