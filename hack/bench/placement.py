"""Times the choice of domains for a 64-pod gang on 5,000 nodes, with every cache cold."""

import random
import statistics
import sys
import time
from collections.abc import Callable

from grove.api.core import Toleration
from grove.plan.placement.nodes import NodeIndex, NodeSnapshot
from grove.plan.placement.pod_tree import PodTree
from grove.plan.placement.requirements import UNIT, Filter, NodeInfo, PodRequirements
from grove.plan.placement.search import place

NODES, PER_RACK, PER_ZONE, RUNS, TARGET_MS = 5000, 18, 1008, 21, 50
ZONE, RACK, HOST = ("zone",), ("zone", "rack"), ("zone", "rack", "host")
GPU, GIB = "nvidia.com/gpu", 2**30 * UNIT
GPU_NODES = Filter(frozenset({("gpu", "true")}), (), (Toleration(GPU, "Exists"),))


def amounts(gpus: int, cpus: int) -> dict[str, int]:
    return {GPU: gpus * UNIT, "cpu": cpus * UNIT, "memory": cpus * 8 * GIB, "pods": UNIT}


def cluster(idle_share: float) -> tuple[list[NodeInfo], dict[str, dict[str, int]]]:
    chance, node_index, used = random.Random(0), [], {}
    for number in range(NODES):
        name = f"node-{number}"
        place_ = {"zone": f"z{number // PER_ZONE}", "rack": f"r{number // PER_RACK}", "host": name}
        node_index.append(
            NodeInfo(name, place_ | {"gpu": "true"}, amounts(8, 128) | {"pods": 110 * UNIT})
        )
        gpus = 0 if chance.random() < idle_share else chance.choice([1, 2, 4, 8, 8])
        used[name] = amounts(gpus, 4 + 8 * gpus)
    return node_index, used


def clique(name: str, pods: int, gpus: int, cpus: int, **constraints: tuple[str, ...]) -> PodTree:
    requirements = PodRequirements(tuple(amounts(gpus, cpus).items()), GPU_NODES)
    return PodTree(name, {f"{name}-{index}": requirements for index in range(pods)}, **constraints)


def instance(number: int, **constraints: tuple[str, ...]) -> PodTree:
    parts = [clique(f"leader{number}", 1, 8, 64), clique(f"worker{number}", 6, 8, 48)]
    return PodTree("group", parts=[PodTree(p.title[:6], p.pods) for p in parts], **constraints)


def nested() -> PodTree:
    routers = clique("router", 8, 1, 4, required=HOST)
    return PodTree(
        "it", parts=[*(instance(n, required=RACK) for n in range(8)), routers], required=ZONE
    )


def preferring() -> PodTree:
    parts = [*(instance(n, preferred=RACK) for n in range(8)), clique("router", 8, 1, 4)]
    return PodTree("it", parts=parts, preferred=ZONE)


def pairs() -> PodTree:
    parts = [PodTree("pair", clique(f"p{n}", 2, 4, 16).pods, required=HOST) for n in range(32)]
    return PodTree("it", parts=parts)


CASES: list[tuple[str, Callable[[], PodTree], float, bool]] = [
    ("No constraint", lambda: clique("w", 64, 8, 64), 0.4, True),
    ("Required zone, racks and a host", nested, 0.4, True),
    ("The same, and nothing fits", nested, 0.1, False),
    ("Preferred zone and racks that cannot all be met", preferring, 0.1, True),
    ("32 pairs, each on one host", pairs, 0.4, True),
]


def main() -> None:
    medians = []
    print("| Gang | Median | Slowest |\n|---|---|---|")
    for title, build, idle_share, fits in CASES:
        (node_index, used), times = cluster(idle_share), []
        for _ in range(RUNS):
            tree, started = build(), time.perf_counter()
            assignments = place(tree, NodeSnapshot(NodeIndex(node_index), used))
            times.append((time.perf_counter() - started) * 1000)
            if len(assignments or ()) != (64 if fits else 0):
                sys.exit(f"{title}: placed {len(assignments or ())} pods")
        medians.append(statistics.median(times))
        print(f"| {title} | {medians[-1]:.0f} ms | {max(times):.0f} ms |")
    if max(medians) >= TARGET_MS:
        sys.exit(f"The target of {TARGET_MS} ms is missed.")


if __name__ == "__main__":
    main()
