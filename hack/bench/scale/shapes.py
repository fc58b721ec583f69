"""The workloads. They ask for no GPU, so that 10,000 pods fit on 100 nodes."""

from tests.support.manifests import clique, group, pcs


def pairs(pods: int) -> list[dict]:
    """One set. Each replica is one clique of two pods."""
    return [pcs(clique("worker", 2), name="pairs", replicas=pods // 2)]


def disaggregated(pods: int) -> list[dict]:
    """Sets of ten replicas. Each replica has ten pods in seven cliques, two groups, two gangs."""
    sizes = {"router": 2, "pleader": 1, "pworker": 1, "dleader": 1, "dworker": 3}
    cliques = [clique(name, size) for name, size in sizes.items()]
    groups = [
        group("prefill", "pleader", "pworker", replicas=2),
        group("decode", "dleader", "dworker"),
    ]
    return [pcs(*cliques, name=f"llm{n}", replicas=10, groups=groups) for n in range(pods // 100)]


SHAPES = {"pairs": pairs, "disaggregated": disaggregated}
