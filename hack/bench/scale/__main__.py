"""Measures Grove beside a bare client, and beside Go Grove if GO_GROVE_ASSETS names its folder.

docs/performance.md has the method.
"""

import argparse
import gc
import os
import sys
import tempfile
from pathlib import Path

import uvloop

from grove.runtime import logs
from hack.bench.scale import runs, table
from hack.bench.scale.results import Case
from hack.bench.scale.runs import FLOOR, GROVE, SHIPPED, SURGE, UNTHROTTLED
from hack.bench.scale.shapes import SHAPES
from hack.bench.scale.targets import targets
from hack.bench.stage import Lap
from tests.support import real_go_grove

_GO_GROVE = (SHIPPED, UNTHROTTLED) if real_go_grove.assets() else ()


async def measure_creation(shape: str, pods: int, rounds: int, *, is_largest: bool) -> Case:
    """The contenders take turns, so that a slow spell of the machine falls on all of them."""
    sets, case = SHAPES[shape](pods), Case(shape, pods)
    with tempfile.TemporaryDirectory() as folder:
        recording = Path(folder, "objects")
        for _ in range(rounds):
            lap, case.endurance = await runs.create_with_grove(
                sets, pods, recording, with_endurance=is_largest
            )
            _add(case, GROVE, lap)
            print(table.endurance([case]), file=sys.stderr)
            _add(case, FLOOR, await runs.create_with_floor(pods, recording))
            for contender in _GO_GROVE:
                _add(case, contender, await runs.create_with_go_grove(contender, sets, pods))
    return case


async def measure_rollout(pods: int) -> Case:
    case = Case("rollout", pods)
    for contender in (GROVE, SURGE, *_GO_GROVE):
        _add(case, contender, await runs.roll_out(contender, pods))
    return case


def _add(case: Case, contender: str, lap: Lap) -> None:
    """Shows the lap at once, so that an hour's figures outlive the failure of a later run."""
    case.laps.setdefault(contender, []).append(lap)
    print(f"{case.title}, {contender}: {table.summary(lap, case.pods)}", file=sys.stderr)


def size(text: str) -> int:
    if not text.isdecimal() or int(text) % 200 or not 0 < int(text) <= 10_000:
        raise argparse.ArgumentTypeError("give a multiple of 200, up to 10000")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser("make bench", description=__doc__)
    parser.add_argument("--shapes", nargs="*", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--pods", nargs="+", type=size, default=[1000, 10_000])
    parser.add_argument("--rollout", nargs="*", type=size, default=[1000], metavar="PODS")
    options = parser.parse_args()
    if not (options.shapes or options.rollout):
        parser.error("there is nothing to measure without --shapes and --rollout")
    logs.configure("warning", "text")
    gc.set_threshold(50_000)  # The kubelet runs in this process.
    # The sandbox's etcd is too old to report its progress on request, which a new leader waits for.
    os.environ.setdefault("ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL", "400ms")

    sizes, creations = sorted(set(options.pods)), []
    for pods in sizes:
        is_largest = pods == sizes[-1]
        for shape in options.shapes:
            case = measure_creation(shape, pods, 1 if is_largest else 3, is_largest=is_largest)
            creations.append(uvloop.run(case))
    rollouts = [uvloop.run(measure_rollout(pods)) for pods in options.rollout]
    verdicts = list(targets(creations, rollouts))
    print(table.render(creations, rollouts, verdicts))
    if missed := sum(not verdict.met for verdict in verdicts):
        sys.exit(f"\nTargets missed: {missed}")


if __name__ == "__main__":
    main()
