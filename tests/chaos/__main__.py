"""`make chaos`: every story under every fault, or the schedules that are named."""

import argparse
import gc
import os
import sys
from collections import Counter
from fnmatch import fnmatch

import uvloop

from grove.runtime import logs
from tests.chaos.campaign import Result, open_campaign
from tests.chaos.faults import FAULTS
from tests.chaos.outages import OUTAGES
from tests.chaos.stories import STORIES
from tests.chaos.trial import Schedule


def report(result: Result):
    verdict = "FAILED" if result.problems else "ok" if result.struck else "not struck"
    print(f"{result.schedule}: {verdict}", *result.problems, sep="\n  ", flush=True)


async def run(patterns, seed):
    """A pattern is STORY/FAULT, with wildcards, and perhaps /WRITE."""
    chosen = [
        (story, fault, writes)
        for stories, faults, *writes in (
            f"{p}/*".split("/")[: max(2, p.count("/") + 1)] for p in patterns
        )
        for story in STORIES
        for fault in (*FAULTS, *OUTAGES)
        if fnmatch(story, stories) and fnmatch(fault, faults)
    ]
    async with open_campaign(report) as campaign:
        await campaign.learn(story for story, *_ in chosen)
        schedules = []
        for story, fault, writes in chosen:
            given = [Schedule(story, fault, int(write)) for write in writes]
            schedules += given or campaign.draw(story, fault, seed)
        return await campaign.run(schedules)


def main():
    parser = argparse.ArgumentParser("make chaos", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="STORY[/FAULT[/WRITE]]")
    parser.add_argument("--seed", type=int, default=0, help="chooses the writes that faults strike")
    options = parser.parse_args()
    logs.configure("error", "text")
    gc.set_threshold(50_000)
    os.environ.setdefault("GOGC", "400")
    os.environ.setdefault("GOMEMLIMIT", "4GiB")
    results = uvloop.run(run(options.patterns, options.seed))

    struck = Counter(each.schedule.fault for each in results if each.struck)
    failed = Counter(each.schedule.fault for each in results if each.problems)
    print("\n| Fault | Schedules | Failed |\n|---|---|---|")
    for fault in struck | failed:
        print(f"| `{fault}` | {struck[fault]} | {failed[fault]} |")
    print(f"| All | {struck.total()} | {failed.total()} |")
    if failed or not struck:
        names = " ".join(str(each.schedule) for each in results if each.problems)
        sys.exit(f"Failed: {names}" if failed else "No fault struck.")


if __name__ == "__main__":
    main()
