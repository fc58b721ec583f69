"""Measures the operator's CPU time for the admission of an eviction, at 10,000 ready pods.

A standby answers while no leader runs, so the figures have no part of the moves that would follow.
"""

import argparse
import asyncio
import math
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from grove.api import labels
from grove.runtime import logs
from grove.runtime.objects import Key
from hack.bench.scale import shapes
from hack.bench.stage import NAMESPACE, Stage, open_stage
from tests.support.drains import evict
from tests.support.manifests import clique, group, pcs
from tests.support.namespace import Namespace
from tests.support.operator import Operator
from tests.support.waiting import eventually

TARGET_MS, SAMPLES = 20, 100
_IDLE_MS = 20


class Shape(NamedTuple):
    sets: Callable[[int], list[dict]]
    budget: int
    cliques: Callable[[int], list[str]]
    """For a sample, the cliques of three pods: one that may go, one that then may not, and, in a
    group, one more of the first one's instance."""


def one_group(pods: int) -> list[dict]:
    """One set with one group. Each instance has a leader and three workers."""
    groups = [group("g", "leader", "worker", replicas=pods // 4)]
    return [pcs(clique("leader"), clique("worker", 3), name="large", groups=groups)]


def in_instances(name: str, index: int, prefix: str = "") -> list[str]:
    places = (index, "worker"), (index + 1, "worker"), (index, "leader")
    return [f"{name}-{number}-{prefix}{role}" for number, role in places]


SHAPES = {
    "pairs": Shape(shapes.pairs, 1, lambda n: [f"pairs-{n}-worker"] * 2),
    "disaggregated": Shape(
        shapes.disaggregated,
        1,
        lambda n: in_instances(f"llm{n // 10}-{n % 10}-prefill", 0, "p"),
    ),
    "one-group": Shape(one_group, SAMPLES + 1, lambda n: in_instances("large-0-g", 2 * n)),
}


def options_for(shape: Shape) -> dict:
    disruption = {"defaultBudget": {"maxUnavailable": shape.budget}}
    return {"webhooks": True, "cold": True, "config": {"disruption": disruption}}


async def populate(stage: Stage, operator: Operator, shape: Shape, pods: int) -> None:
    async def create() -> None:
        for manifest in shape.sets(pods):
            await Namespace(stage.sandbox, NAMESPACE).apply(manifest)

    await operator.start(**options_for(shape))
    stage.contender = operator.process
    await stage.lap(create(), pods)


async def measure(stage: Stage, operator: Operator, shape: Shape) -> list[list[float]]:
    """Milliseconds for each eviction, by its place in `Shape.cliques`."""
    ns = Namespace(stage.sandbox, NAMESPACE)
    await operator.launch(**options_for(shape), keeps_lease=True)
    stage.contender = operator.process
    await operator.says("Serving admission", timeout=300)
    await comes_to_rest(operator.process.popen.pid)

    pods = stage.sandbox.kubelet.pods
    pods_of = pods.index(lambda pod: pod.metadata.labels.get(labels.CLIQUE))

    async def cost(name_of_clique: str, code: int | None) -> float:
        pod = pods_of[name_of_clique][0].metadata.name
        before = cpu_ms(operator.process.popen.pid)
        refusal = await evict(ns, pod)
        if (refusal and refusal.code) != code or "checked" in str(refusal):
            sys.exit(f"The eviction of {pod} was answered with: {refusal}")
        if refusal is None:
            await eventually(lambda: not pods.get(Key(NAMESPACE, pod)))
        await asyncio.sleep(0.1)  # The watch events that follow count too.
        return cpu_ms(operator.process.popen.pid) - before

    samples = (shape.cliques(number) for number in range(SAMPLES + 1))
    passes = zip(zip(*samples, strict=True), (None, 429, None), strict=False)
    return [[await cost(name, code) for name in names] for names, code in passes]


async def comes_to_rest(pid: int) -> None:
    """After its start, an operator catches up with its watches and reads large groups ahead."""
    before = -math.inf
    while (now := cpu_ms(pid)) - before > _IDLE_MS:
        before = now
        await asyncio.sleep(2)


def cpu_ms(pid: int) -> float:
    """From the scheduler's own count, since the usual one moves in steps of 10 ms."""
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e6


def row(name: str, costs: list[list[float]]) -> tuple[str, bool]:
    """Also returns whether the target is met."""
    (first, *granted), *others = costs
    cells = [f"{statistics.mean(own):.1f} ({max(own):.1f})" for own in (granted, *others)]
    is_met = all(statistics.mean(own) < TARGET_MS for own in (granted, *others))
    return f"| `{name}` | {first:.1f} | {' | '.join([*cells, ''][:3])} |", is_met


async def run(names: list[str], pods: int) -> list[str]:
    missed = []
    print("| CPU in ms, mean (most) | The first | Granted | Refused | Of a unit that is down |")
    print("|---|---|---|---|---|")
    for name in names:
        async with open_stage() as stage:
            operator = Operator(stage.sandbox)
            try:
                await populate(stage, operator, SHAPES[name], pods)
                text, is_met = row(name, await measure(stage, operator, SHAPES[name]))
            finally:
                operator.kill()
        print(text, flush=True)
        missed += [] if is_met else [name]
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--pods", type=int, default=10_000, help="at least 1,100")
    arguments = parser.parse_args()
    if arguments.pods < 1100:
        parser.error("--pods must be at least 1100, so that each sample has its own pods")
    logs.configure("warning", "text")
    if missed := asyncio.run(run(arguments.shapes, arguments.pods)):
        sys.exit(f"The target of {TARGET_MS} ms is missed by: {', '.join(missed)}")


if __name__ == "__main__":
    main()
