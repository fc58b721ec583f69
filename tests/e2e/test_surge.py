"""Surge with the real API server, garbage collector, quotas, autoscaler and kube-scheduler."""

import pytest

from grove.api import kinds, labels
from grove.backends import volcano
from grove.backends.kai import objects as kai
from grove.features.mnnvl import COMPUTE_DOMAIN as DOMAIN
from grove.sandbox.nodes import HOLD
from grove.sandbox.stand_ins import CPU
from tests.support.manifests import (
    EACH,
    RACK,
    claim_template,
    clique,
    gpus,
    group,
    nvlink,
    on_kai,
    on_volcano,
    pack,
    pcs,
    pod_spec,
    sharing,
)
from tests.support.namespace import QUOTA, condition, uids
from tests.support.placing import CONFIG, NODES, domains, in_racks, occupy
from tests.support.waiting import eventually

pytestmark = [
    pytest.mark.usefixtures("operator", "_free_nodes"),
    pytest.mark.operator(config=CONFIG, webhooks=True),
]

NO_DIP = {"maxSurge": 1, "maxUnavailable": 0}
OLD, NEW = ([f"app-0-g-{index}-l-0", f"app-0-g-{index}-w-0"] for index in (0, 1))
WITHOUT_GANGS = {key: value for key, value in CONFIG.items() if key != "scheduler"}
CLIQUES = ["app-0-g-1-l", "app-0-g-1-w"]
EXTRA_GANG = "app-0-g-0"
"""Scaled gangs are numbered from 0, so this is the gang of replica 1."""


def instance(version, spec, *, build=pcs, annotations=None, group_fields=None, **fields):
    """One instance of two pods."""
    own = {"podSpec": spec, "labels": {"version": version}, "annotations": annotations}
    groups = [group("g", "l", "w", rollingUpdate=NO_DIP, **(group_fields or {}))]
    return build(clique("l", **own), clique("w", **own), groups=groups, **fields)


async def extras(ns, hostnames):
    """Waits until just these pods are extra and have nodes, and returns all pods."""

    async def check():
        pods = await ns.pods()
        found = {n: pod for n, pod in pods.items() if labels.SURGE in pod["metadata"]["labels"]}
        assert sorted(found) == hostnames
        assert all("nodeName" in pod["spec"] for pod in found.values())
        return pods

    return await eventually(check)


async def is_updated(ns):
    await ns.progress("app", "Complete")
    pods = await ns.ready_pods(NEW)
    await extras(ns, [])
    return pods


async def test_autoscalers_do_not_count_extra_units(ns):
    """The extra units use far more than the target of 80%, and the others exactly that."""
    spec = pod_spec(container={"resources": {"requests": {"cpu": "1"}}})
    scaling = {"minReplicas": 1, "maxReplicas": 9}

    def manifest(annotations):
        own = {"podSpec": spec, "annotations": annotations}
        web = clique("web", pace=NO_DIP, autoScalingConfig=scaling, **own)
        instances = group("g", "l", "w", rollingUpdate=NO_DIP, scaleConfig=scaling)
        return pcs(web, clique("l", **own), clique("w", **own), groups=[instances])

    await ns.deploy(manifest({}))
    await ns.apply(manifest({HOLD: ""}))
    pods = await extras(ns, [*NEW, "app-0-web-1"])

    for kind, name, counted in (
        (kinds.CLIQUE, "app-0-web", "app-0-web-0"),
        (kinds.GROUP, "app-0-g", OLD[0]),
    ):
        scale = await ns.scale_of(kind, name)
        assert (scale["spec"]["replicas"], scale["status"]["replicas"]) == (1, 1)
        assert await ns.selected_by(kind, name) == [counted]
    assert len(await ns.selected_by(kinds.SET, "app")) == 1

    await ns.kubectl("annotate", "pods", f"--selector={labels.SURGE}", f"{CPU}=5")
    await ns.kubectl("annotate", "pods", f"--selector=!{labels.SURGE}", f"{CPU}=800m")

    async def decided():
        for name in "app-0-web", "app-0-g":
            autoscaler = await ns.get(kinds.HPA, name)
            assert condition(autoscaler, "ScalingActive")["reason"] == "ValidMetricFound"
            status = autoscaler["status"]
            assert status["currentMetrics"][0]["resource"]["current"]["averageUtilization"] == 80
            assert status["currentReplicas"] == status["desiredReplicas"] == 1

    await eventually(decided)
    assert uids(await ns.pods()) == uids(pods)


async def test_under_a_full_quota_the_update_waits_until_that_is_raised(ns):
    await ns.limit(pods="2")
    await ns.deploy(instance("1", pod_spec()))
    before = await ns.pods()

    await ns.apply(instance("2", pod_spec()))

    waiting = await ns.progress("app", "WriteFailed", "exceeded quota")
    assert condition(waiting, "Available")["status"] == "True"
    assert uids(await ns.pods()) == uids(before)
    await ns.patch(QUOTA, "cap", {"spec": {"hard": {"pods": "4"}}})
    await is_updated(ns)


def featured(build, version, **annotations):
    """With a ComputeDomain, a claim for its worker, and one rack where the scheduler has those."""
    manifest = instance(
        version,
        gpus(1),
        build=build,
        annotations=annotations | nvlink("x", "group-replica"),
        group_fields={} if build is on_volcano else pack("rack"),
        resourceClaimTemplates=[claim_template("t")],
    )
    manifest["spec"]["template"]["cliques"][1] |= sharing(("t", EACH))
    return manifest


async def begin_with_own_objects(ns, build):
    """Updates a featured set, and returns all pods while the extra ones are kept from starting."""
    before = await ns.pods()
    await ns.apply(featured(build, "2", **{HOLD: ""}))

    pods = await extras(ns, NEW)
    assert uids(before).items() <= uids(pods).items()
    assert {pods[name]["metadata"]["labels"][labels.GANG] for name in NEW} == {EXTRA_GANG}
    listed = (await ns.get(kinds.GANG, EXTRA_GANG))["spec"]["podgroups"]
    assert [(each["name"], each["minReplicas"]) for each in listed] == [(c, 1) for c in CLIQUES]
    await ns.has_exactly(DOMAIN, ["app-0-g-0-x", "app-0-g-1-x"])
    assert all("app-0-g-1-x" in str(pods[name]["spec"]["resourceClaims"]) for name in NEW)
    (user,) = (await ns.get(kinds.CLAIM, "app-0-g-1-w-0-t"))["status"]["reservedFor"]
    assert user["uid"] == uids(pods)[NEW[1]]
    return pods


async def finish_with_nothing_left(ns, pods):
    for name in NEW:
        await ns.let_start(pods[name])

    assert uids(await is_updated(ns)).items() <= uids(pods).items()
    await ns.has_exactly(kinds.CLIQUE, CLIQUES)
    await ns.has_exactly(DOMAIN, ["app-0-g-1-x"])

    async def is_forgotten():
        for kind in kinds.POD, kinds.CLAIM, kinds.CLAIM_TEMPLATE:
            assert not [name for name in await ns.list(kind) if name.startswith("app-0-g-0-")]
        gangs = (await ns.list(kinds.GANG)).values()
        assert [each["name"] for gang in gangs for each in gang["spec"]["podgroups"]] == CLIQUES

    await eventually(is_forgotten)


@pytest.mark.parametrize(
    ("build", "kind"),
    [(on_kai, kai.POD_GROUP), (on_volcano, volcano.POD_GROUP)],
    ids=["kai", "volcano"],
)
async def test_an_extra_instance_has_its_own_pod_group_domain_and_claims(ns, build, kind):
    name = ns.pod_group_name(kind, EXTRA_GANG)
    await ns.deploy(featured(build, "1"))

    pods = await begin_with_own_objects(ns, build)

    assert all(name in pods[each]["metadata"]["annotations"].values() for each in NEW)
    spec = (await ns.get(kind, name))["spec"]
    if build is on_kai:
        assert [(each["name"], each["minMember"]) for each in spec["subGroups"]] == [
            (each, 1) for each in CLIQUES
        ]
        assert spec["topologyConstraint"]["requiredTopologyLevel"] == RACK
    else:
        assert spec["minMember"] == 2
    await finish_with_nothing_left(ns, pods)
    await ns.has_exactly(kind, [name])


class TestWithGangScheduling:
    lack_of_room = "WaitingForRoom", "needs 16 nvidia.com/gpu for 2 pods in the cluster"

    async def test_an_extra_instance_has_its_own_rack_domain_and_claims(self, ns):
        await ns.deploy(featured(pcs, "1"))
        # One other rack stays empty. The rest keep one free node each, which is half of the need.
        pods = await ns.pods()
        (own,), used = domains(pods, RACK), {pod["spec"]["nodeName"] for pod in pods.values()}
        other = "rack2" if own == "rack3" else "rack3"
        free = {NODES[name][RACK]: name for name in NODES.keys() - used}.values()
        full = (name for name in NODES.keys() - {*used, *free} if NODES[name][RACK] != other)
        await occupy(ns, dict.fromkeys(full, 8))

        pods = await begin_with_own_objects(ns, pcs)

        assert domains(pods, RACK, "app-0-g-1") == {other}
        await finish_with_nothing_left(ns, pods)

    async def test_without_room_the_update_waits_until_there_is_some(self, ns):
        await occupy(ns, {"rack0-node0": 8, "rack0-node1": 8})
        await ns.deploy(instance("1", in_racks("rack0")))
        before = await ns.pods()

        await ns.apply(instance("2", in_racks("rack0")))

        waiting = await ns.progress("app", *self.lack_of_room)
        assert "nvidia.com/gpu" in condition(waiting, "Progressing")["message"]
        assert condition(waiting, "Available")["status"] == "True"
        assert uids(before).items() <= uids(await ns.pods()).items()
        for name in "rack0-node0", "rack0-node1":
            await ns.delete(kinds.POD, name)
        await is_updated(ns)


@pytest.mark.operator(config=WITHOUT_GANGS, webhooks=True)
class TestWithoutGangScheduling(TestWithGangScheduling):
    """The same tests, with an operator that releases pods without asking whether they fit."""

    lack_of_room = "Unschedulable", "the update waits for room, since maxUnavailable is 0"
