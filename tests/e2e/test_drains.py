"""A rolling upgrade of all nodes, with the real `kubectl drain` and kube-scheduler."""

from collections import defaultdict

import pytest

from grove.api import labels
from tests.support.drains import (
    drain,
    fails_closed_for,
    lowest,
    under_maintenance,
    watching_units,
)
from tests.support.manifests import RACK, budget, clique, gpus, group, pack, pcs
from tests.support.namespace import uids
from tests.support.placing import CONFIG, NODES
from tests.support.waiting import eventually

pytestmark = [
    pytest.mark.usefixtures("operator", "_free_nodes"),
    pytest.mark.operator(config=CONFIG, webhooks=True),
]


def ranks(prefix):
    return [clique(f"{prefix}{role}", podSpec=gpus(4)) for role in ("leader", "worker")]


def instances(name, replicas, unavailable):
    members = (each["name"] for each in ranks(name[0]))
    return group(name, *members, replicas=replicas, **pack("rack"), **budget(unavailable))


DISAGGREGATED = pcs(
    clique("router", 2, minAvailable=1) | budget(1),
    *ranks("p"),
    *ranks("d"),
    name="llm",
    groups=[instances("prefill", 3, 1), instances("decode", 2, 1)],
)
LONE = pcs(*ranks("m"), name="lone", groups=[instances("model", 1, 0)])
PODS_OF_A_UNIT = {"llm-0-router": 1, "llm-0-prefill": 2, "llm-0-decode": 2, "lone-0-model": 2}
WANTED = {"llm-0-router": 2, "llm-0-prefill": 3, "llm-0-decode": 2, "lone-0-model": 1}
ALLOWED = {"llm-0-router": 1, "llm-0-prefill": 2, "llm-0-decode": 1, "lone-0-model": 1}


def most_racks_of_an_instance(ready_pods):
    racks = defaultdict(set)
    for pod in ready_pods:
        found = pod.metadata.labels
        if labels.GROUP in found:
            instance = found[labels.GROUP], found[labels.GROUP_REPLICA]
            racks[instance].add(NODES[pod.spec.node_name][RACK])
    return max(map(len, racks.values()), default=0)


async def test_all_nodes_are_drained_four_at_a_time_within_every_budget(ns):
    for manifest in (DISAGGREGATED, LONE):
        await ns.deploy(manifest)
    await fails_closed_for(ns, "llm", "lone")
    before, printed = await ns.pods(), ""
    # Each batch has half of two racks, so that it also hits instances in part.
    names = [*list(NODES)[2:], *list(NODES)[:2]]
    own_pods = f"{labels.PART_OF} in (llm,lone)"

    async with (
        watching_units(ns, PODS_OF_A_UNIT) as counts,
        ns.watching_pods(most_racks_of_an_instance) as spans,
    ):
        for batch in (names[start : start + 4] for start in range(0, len(names), 4)):
            async with under_maintenance(ns.sandbox, *batch):
                printed += await drain(ns.sandbox, *batch, selector=own_pods)
                left = {pod["spec"].get("nodeName") for pod in (await ns.pods()).values()}
                assert left.isdisjoint(batch)
        await eventually(lambda: counts[-1] == WANTED)

    assert all(count >= ALLOWED[name] for name, count in lowest(counts).items()), lowest(counts)
    assert set(spans) == {1}
    assert "will retry after 5s" in printed
    assert set(uids(await ns.pods()).values()).isdisjoint(uids(before).values())
