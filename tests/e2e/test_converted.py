"""Converted LeaderWorkerSets and DisaggregatedSets, with the real scheduler and autoscaler."""

import re

import pytest
import yaml

from grove.api import kinds, labels
from tests.support.commands import grove
from tests.support.drains import evict
from tests.support.lws import converted, disaggregated, exclusive, group_spec, lws
from tests.support.manifests import HOST, RACK, ROOT, ZONE
from tests.support.namespace import tags, uids
from tests.support.placing import NODES
from tests.support.waiting import eventually

pytestmark = [
    pytest.mark.usefixtures("operator", "_free_nodes"),
    pytest.mark.operator(webhooks=True),
]

INSTANCE = (labels.GROUP, labels.GROUP_REPLICA)


@pytest.mark.parametrize(
    "name", ["disaggregatedset", "rollout-strategy", "sglang", "vllm-gpu", "volume-claim-templates"]
)
async def test_a_public_example_converts_and_becomes_available(ns, test_data, name):
    result = await grove("convert", test_data / "lws" / f"{name}.yaml")
    new_set, *services = yaml.safe_load_all(result.stdout)

    assert (await grove("validate", "-", stdin=result.stdout.encode())).code == 0
    await ns.deploy(new_set)
    for service in services:
        selector = labels.selector(service["spec"]["selector"])
        found = await ns.kubectl("get", "pods", f"--selector={selector}", "--output=name")
        assert ["-leader-" in pod for pod in found.split()] == [True, True]


async def occupants(ns, topology, keys):
    """For each domain with pods, the distinct values that they have in these labels."""
    found = {}
    for pod in (await ns.pods()).values():
        own = tuple(pod["metadata"]["labels"][key] for key in keys)
        found.setdefault(NODES[pod["spec"]["nodeName"]][topology], set()).add(own)
    return found


async def assert_exclusive(ns, topology, keys, count):
    found = (await occupants(ns, topology, keys)).values()
    assert [len(each) for each in found] == [1] * count
    assert len(set().union(*found)) == count


async def test_each_instance_of_any_set_has_a_domain_to_itself_and_so_has_each_subgroup(ns):
    both = exclusive(RACK)["annotations"] | exclusive(HOST, "subgroup-")["annotations"]
    split = {"metadata": {"annotations": both}, "subGroupPolicy": {"subGroupSize": 2}}
    first, second = converted(
        lws(3, metadata=exclusive(RACK)), lws(3, name="other", metadata=exclusive(RACK))
    )

    await ns.deploy(first)
    await ns.deploy(second)
    await assert_exclusive(ns, RACK, INSTANCE, 4)

    await ns.clear()
    await ns.has_exactly(kinds.POD, [])
    await ns.deploy(*converted(lws(4, name="split", **split)))
    await assert_exclusive(ns, RACK, INSTANCE, 2)
    await assert_exclusive(ns, HOST, (*INSTANCE, "app.grove.io/subgroup-index"), 4)


@pytest.mark.parametrize(
    ("type_", "topology", "sharing"),
    [("ExclusiveSlice", ZONE, [2, 2]), ("ExclusiveTopology", RACK, [1] * 4)],
)
async def test_each_slice_has_one_domain_that_only_other_sets_may_share(
    ns, type_, topology, sharing
):
    roles = {"p": group_spec(2, replicas=1), "d": group_spec(1)}
    placement = {"type": type_, "topology": topology}

    for name in "one", "two":
        await ns.deploy(
            *converted(disaggregated(name=name, slices=2, placement=placement, **roles))
        )

    found = (await occupants(ns, topology, (labels.PART_OF, labels.SET_REPLICA))).values()
    assert [len({name for name, _ in slices}) for slices in found] == sharing
    assert sum(map(len, found)) == 4


async def test_the_manuals_additions_restart_nothing_and_then_scale_surge_and_hold_a_drain(ns):
    (additions,) = re.findall(r"(?ms)^```yaml\n(.*?)^```", (ROOT / "docs/lws.md").read_text())
    chat, _ = yaml.safe_load_all((await grove("convert", ROOT / "examples/lws/chat.yaml")).stdout)
    template = chat["spec"]["template"]
    await ns.deploy(chat)
    before = await ns.pods()

    template["podCliqueScalingGroups"][0] |= yaml.safe_load(additions)
    await ns.deploy(chat)
    assert uids(await ns.pods()) == uids(before)

    async def has_three_instances():
        assert len(await ns.pods()) == 6

    await ns.kubectl("annotate", "pods", "--all", "sandbox.grove.io/cpu=8")
    await eventually(has_three_instances)

    template["cliques"][0]["spec"]["podSpec"]["containers"][0]["image"] = "model:broken"
    before = await ns.ready_pods(await ns.pods())
    await ns.apply(chat)

    async def has_an_extra_instance():
        pods = await ns.pods()
        assert tags(pods).count("broken") == 2
        return pods

    assert uids(before).items() <= uids(await eventually(has_an_extra_instance)).items()

    unready = [{"type": "Ready", "status": "False"}]
    await ns.set_pod_status(before["chat-0-instance-0-worker-1"], conditions=unready)

    async def keeps_the_others():
        name = before["chat-0-instance-1-worker-1"]["metadata"]["name"]
        assert "disruptionBudget" in str(await evict(ns, name, dryRun=["All"]))

    await eventually(keeps_the_others)
