"""The workloads. They ask for no GPU, so that 10,000 pods fit on 100 nodes."""

from tests.support.manifests import clique, group, pcs


def pairs(pods: int) -> list[dict]:
    """One set. Each replica is one clique of two pods."""
    return [pcs(clique("worker", 2, roleName="worker"), name="pairs", replicas=pods // 2)]


def disaggregated(pods: int, image: str = "model:1", *, surge: bool = False) -> list[dict]:
    """Sets of ten replicas. Each replica has ten pods in seven cliques, two groups, two gangs."""
    update = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}} if surge else {}
    sizes = {"router": 2, "pleader": 1, "pworker": 1, "dleader": 1, "dworker": 3}
    router, *members = (clique(n, size, image=image, roleName=n) for n, size in sizes.items())
    groups = [
        group("prefill", "pleader", "pworker", replicas=2, **update),
        group("decode", "dleader", "dworker", **update),
    ]
    return [
        pcs(router | update, *members, name=f"llm{number}", replicas=10, groups=groups)
        for number in range(pods // 100)
    ]


SHAPES = {"pairs": pairs, "disaggregated": disaggregated}
