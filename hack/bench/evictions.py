"""Measures the operator's CPU time for the admission of an eviction, at 10,000 ready pods.

A standby answers while no leader runs, so the figures have no part of the moves that would follow.
"""

import argparse
import asyncio
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from grove.api import kinds, labels
from grove.runtime import logs
from grove.runtime.api import Selector
from grove.runtime.objects import Key
from hack.bench.scale import shapes
from hack.bench.stage import NAMESPACE, Stage, open_stage
from tests.support.drains import evict
from tests.support.manifests import clique, group, pcs
from tests.support.namespace import Namespace
from tests.support.operator import Operator
from tests.support.waiting import eventually

TARGET_MS, SAMPLES = 20, 100


class Shape(NamedTuple):
    sets: Callable[[int], list[dict]]
    budget: int
    cliques: Callable[[int], tuple[str, str]]
    """For each sample, the clique of a pod that may go, and that of one that may not afterwards."""


def one_group(pods: int) -> list[dict]:
    """One set with one group. Each instance has a leader and three workers."""
    groups = [group("g", "leader", "worker", replicas=pods // 4)]
    return [pcs(clique("leader"), clique("worker", 3), name="large", groups=groups)]


SHAPES = {
    "pairs": Shape(shapes.pairs, 1, lambda n: (f"pairs-{n}-worker",) * 2),
    "disaggregated": Shape(
        shapes.disaggregated,
        1,
        lambda n: tuple(f"llm{n // 10}-{n % 10}-prefill-{index}-pworker" for index in (0, 1)),
    ),
    "one-group": Shape(
        one_group,
        SAMPLES + 1,
        lambda n: tuple(f"large-0-g-{2 * n + index}-worker" for index in (0, 1)),
    ),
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


async def measure(stage: Stage, operator: Operator, shape: Shape) -> tuple[list[float], ...]:
    """Milliseconds for each granted and each refused eviction, one after the other."""
    ns = Namespace(stage.sandbox, NAMESPACE)
    await operator.launch(**options_for(shape), keeps_lease=True)
    stage.contender = operator.process
    await operator.says("Serving admission", timeout=300)

    async def cost(name_of_clique: str, code: int | None) -> float:
        pod, *_ = await ns.list(kinds.POD, labels=Selector({labels.CLIQUE: name_of_clique}))
        before = cpu_ms(operator.process.popen.pid)
        refusal = await evict(ns, pod)
        if (refusal and refusal.code) != code or "checked" in str(refusal):
            sys.exit(f"The eviction of {pod} was answered with: {refusal}")
        if refusal is None:
            await eventually(lambda: not stage.sandbox.kubelet.pods.get(Key(NAMESPACE, pod)))
        await asyncio.sleep(0.1)  # The watch events that follow count too.
        return cpu_ms(operator.process.popen.pid) - before

    cliques = [shape.cliques(number) for number in range(SAMPLES + 1)]
    granted = [await cost(first, None) for first, _ in cliques]
    return granted, [await cost(second, 429) for _, second in cliques[1:]]


def cpu_ms(pid: int) -> float:
    """From the scheduler's own count, since the usual one moves in steps of 10 ms."""
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e6


def row(name: str, granted: list[float], refused: list[float]) -> tuple[str, bool]:
    """Also returns whether the target is met."""
    first, *granted = granted
    cells = [f"{statistics.mean(own):.1f} ms ({max(own):.1f})" for own in (granted, refused)]
    is_met = all(statistics.mean(own) < TARGET_MS for own in (granted, refused))
    return f"| `{name}` | {' | '.join(cells)} | {first:.1f} ms |", is_met


async def run(names: list[str], pods: int) -> list[str]:
    missed = []
    print("| Shape | Granted, mean (most) | Refused, mean (most) | The first |\n|---|---|---|---|")
    for name in names:
        async with open_stage() as stage:
            operator = Operator(stage.sandbox)
            try:
                await populate(stage, operator, SHAPES[name], pods)
                text, is_met = row(name, *await measure(stage, operator, SHAPES[name]))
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
