"""The real HorizontalPodAutoscaler controller, with the sandbox's stand-in for the metrics API."""

import pytest

from grove.api import kinds
from grove.sandbox.stand_ins import CPU
from tests.support.manifests import clique, group, pcs, pod_spec
from tests.support.namespace import condition
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("operator")

ONE_CPU = pod_spec(container={"resources": {"requests": {"cpu": "1"}}})
RANKS = clique("leader", podSpec=ONE_CPU), clique("worker", 3, podSpec=ONE_CPU)
AT_ONCE = {"behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}}}


async def autoscaled_group(ns):
    scaling = {"minReplicas": 1, "maxReplicas": 9, **AT_ONCE}
    instances = group("g", "leader", "worker", replicas=2, scaleConfig=scaling)
    await ns.deploy(pcs(*RANKS, groups=[instances]))
    return kinds.GROUP, "app-0-g"


async def autoscaled_set(ns):
    await ns.deploy(pcs(*RANKS, replicas=2))
    target = {"apiVersion": kinds.SET.api_version, "kind": kinds.SET.kind, "name": "app"}
    head = {"apiVersion": kinds.HPA.api_version, "kind": kinds.HPA.kind}
    spec = {"scaleTargetRef": target, "maxReplicas": 9, **AT_ONCE}
    await ns.apply(head | {"metadata": {"name": "app"}, "spec": spec})
    return kinds.SET, "app"


@pytest.mark.parametrize("deploy", [autoscaled_group, autoscaled_set])
@pytest.mark.parametrize(("usage", "expected"), [("400m", 1), ("1600m", 4)], ids=["half", "twice"])
async def test_two_replicas_of_four_pods_scale_by_their_load(ns, deploy, usage, expected):
    """The target is the default, 80% of the request."""
    kind, name = await deploy(ns)

    await ns.kubectl("annotate", "pods", "--all", f"{CPU}={usage}")

    async def decided():
        autoscaler = await ns.get(kinds.HPA, name)
        assert condition(autoscaler, "ScalingActive")["status"] == "True"
        status = autoscaler["status"]
        assert status["currentReplicas"] == status["desiredReplicas"] == expected

    await eventually(decided)
    assert (await ns.get(kind, name))["spec"]["replicas"] == expected
    await ns.progress("app", "Complete")
    assert len(await ns.pods()) == 4 * expected
    selected = await ns.selected_by(kind, name)
    assert [each.rsplit("-", 2)[1:] for each in selected] == [["leader", "0"]] * expected


@pytest.mark.operator(webhooks=True)
async def test_the_servers_defaults_for_a_behavior_cost_no_further_write(ns):
    """A server whose feature gate is off also drops `tolerance`."""

    def scaled(**behavior):
        scaling = {"maxReplicas": 3} | ({"behavior": behavior} if behavior else {})
        return pcs(clique("w", autoScalingConfig=scaling))

    async def stored():
        return (await ns.get(kinds.HPA, "app-0-w"))["spec"].get("behavior")

    for rules in ({"tolerance": -1}, {"stabilizationWindowSeconds": 3601}):
        refusal = await ns.submit(scaled(scaleUp=rules))
        assert f"behavior.scaleUp.{next(iter(rules))}" in refusal
    await ns.deploy(scaled(scaleUp={"tolerance": 0.05}))
    written = await stored()
    empty = {"spec": {"behavior": {"scaleUp": None, "scaleDown": None}}}
    defaults = (await ns.patch(kinds.HPA, "app-0-w", empty, dry_run=True))["spec"]["behavior"]
    written["scaleUp"].pop("tolerance", None)
    assert written == defaults

    await ns.kubectl("label", "hpa/app-0-w", "wakes=grove")
    await ns.deploy(pcs(clique("w"), name="later"))
    await ns.apply(scaled())

    async def is_removed():
        return await stored() is None

    await eventually(is_removed)
    writes = [w[0] for w in ns.operator_writes() if w[1] == kinds.HPA.plural and w[3] < 300]
    assert writes == ["create", "patch"]
