"""Measures Grove beside a bare client and Deployments. docs/performance.md has the method."""

import argparse
import gc
import sys
import tempfile
from pathlib import Path

import uvloop

from grove.runtime import logs
from hack.bench.scale import table
from hack.bench.scale.runs import run_deployments, run_floor, run_grove
from hack.bench.scale.shapes import SHAPES
from hack.bench.scale.table import DEPLOYMENTS, FLOOR, GROVE, Heat


async def measure(shape: str, pods: int, rounds: int, *, endure: bool) -> Heat:
    """The contenders take turns, so that a slow spell of the machine falls on all of them."""
    sets = SHAPES[shape](pods)
    heat = Heat(shape, pods, sum(each["spec"]["replicas"] for each in sets))
    with tempfile.TemporaryDirectory() as folder:
        recording = Path(folder, "objects")
        contenders = {
            GROVE: lambda: run_grove(sets, pods, recording, endure=endure),
            FLOOR: lambda: run_floor(pods, recording),
            DEPLOYMENTS: lambda: run_deployments(pods, recording),
        }
        for name in [GROVE, FLOOR] * rounds + [DEPLOYMENTS]:
            run = await contenders[name]()
            heat.runs.setdefault(name, []).append(run)
            print(f"{shape}, {pods} pods, {name}: {table.summary(run, pods)}", file=sys.stderr)
    return heat


def size(text: str) -> int:
    if not text.isdecimal() or int(text) % 200 or not 0 < int(text) <= 10_000:
        raise argparse.ArgumentTypeError("give a multiple of 200, up to 10000")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser("make bench", description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--pods", nargs="+", type=size, default=[1000, 10_000])
    options = parser.parse_args()
    logs.configure("warning", "text")
    gc.set_threshold(50_000)  # The kubelet runs in this process.

    sizes, heats, rows = sorted(set(options.pods)), [], {}
    for shape in options.shapes:
        for pods in sizes:
            last = pods == sizes[-1]
            heats.append(uvloop.run(measure(shape, pods, 1 if last else 3, endure=last)))
        rows[shape] = table.targets(heats[-len(sizes) :])
    print(table.render(heats, rows))
    if missed := {row.figure for each in rows.values() for row in each if row.met is False}:
        sys.exit(f"\nMissed: {'; '.join(sorted(missed))}")


if __name__ == "__main__":
    main()
