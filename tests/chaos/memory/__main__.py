"""Seeded schedules of crashes, lost answers and stale views, on the in-memory driver."""

import argparse
import gc
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch

from tests.chaos.memory.campaign import SCHEDULES, run, story_of
from tests.chaos.memory.faults import FAULTS


def results(seeds, processes):
    if processes == 1:
        yield from map(run, seeds)
    else:
        with ProcessPoolExecutor(processes) as pool:
            yield from pool.map(run, seeds, chunksize=20)


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m tests.chaos.memory", description=__doc__)
    parser.add_argument("--seed", type=int, help="replay this schedule, with a trace")
    parser.add_argument("--schedules", type=int, default=SCHEDULES, help="how many seeds to take")
    parser.add_argument("--first", type=int, default=0, help="the seed to begin with")
    parser.add_argument("--story", default="*", help="skip other stories; takes wildcards")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    options = parser.parse_args(arguments)
    seeds = range(options.first, options.first + options.schedules)
    seeds = [seed for seed in seeds if fnmatch(story_of(seed), options.story)]
    found = (
        results(seeds, options.processes) if options.seed is None else [run(options.seed, print)]
    )

    struck, schedules, failed = Counter(), Counter(), Counter()
    for result in found:
        names = [*result.struck, "All"] if result.struck else ["None"]
        struck += result.struck + Counter(All=result.struck.total())
        schedules.update(names)
        if result.problems:
            failed.update(names)
        if result.problems or options.seed is not None:
            head = f"seed {result.seed}, {result.story}: {'; '.join(map(str, result.faults))}"
            print(head, *result.problems[:5] or ["ok"], sep="\n  ", flush=True)

    print("\n| Fault | Times it struck | Schedules | Failed |\n|---|---|---|---|")
    for name in (*FAULTS, "All", "None"):
        label = f"`{name}`" if name in FAULTS else name
        print(f"| {label} | {struck[name]} | {schedules[name]} | {failed[name]} |")
    if failed or not struck:
        sys.exit("Replay a failed schedule with --seed." if failed else "No fault struck.")


if __name__ == "__main__":
    gc.set_threshold(50_000)
    main()
