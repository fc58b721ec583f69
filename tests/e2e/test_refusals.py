"""When the server or the spec says no, the set says why, and other sets carry on."""

import json

import pytest

from grove.api import kinds
from tests.support.manifests import IN_ORDER, clique, group, pcs, pod_spec
from tests.support.namespace import condition

pytestmark = pytest.mark.usefixtures("operator")


async def test_a_quota_shows_in_the_sets_status_until_it_is_raised(ns, new_namespace):
    await ns.limit(pods="2")
    await ns.apply(pcs(clique("w", 3), groups=[group("g", "w")]))

    refused = await ns.progress("app", "WriteFailed", "exceeded quota: cap")
    assert condition(refused, "Progressing")["status"] == "False"
    (error,) = refused["status"]["lastErrors"]
    assert error["code"] == "ERR_CREATE_POD"
    assert 'pods "app-0-g-0-w-*" is forbidden: exceeded quota' in error["description"]
    assert "exceeded quota" in (await ns.event("PodCreateFailed"))["message"]

    await (await new_namespace()).deploy(pcs(clique("w")))
    pods = await ns.pods()
    assert [len(pod["spec"]["schedulingGates"]) for pod in pods.values()] == [1, 1]

    await ns.limit(pods="3")
    assert "lastErrors" not in (await ns.progress("app", "Complete"))["status"]


async def test_a_misspelt_pod_field_is_named(ns):
    await ns.apply(pcs(clique("w", podSpec=pod_spec(container={"resorces": {"limits": {}}}))))

    await ns.progress("app", "WriteFailed", 'unknown field "spec.containers[0].resorces"')
    assert await ns.pods() == {}
    await ns.deploy(pcs(clique("w")))


async def test_a_foreign_service_is_reported_left_alone_and_blocks_no_pod(ns):
    await ns.kubectl("create", "service", "clusterip", "app-0", "--clusterip=None")
    foreign = await ns.get(kinds.SERVICE, "app-0")

    await ns.apply(pcs(clique("w")))

    await ns.progress("app", "WriteFailed", "Service app-0: one of that name exists and is not")
    await ns.ready_pods(["app-0-w-0"])
    assert await ns.get(kinds.SERVICE, "app-0") == foreign
    await ns.delete(kinds.SERVICE, "app-0")
    await ns.progress("app", "Complete")


async def test_undo_and_restart_leave_a_spec_alone_that_they_cannot_cure(ns):
    for tag in "12":
        await ns.deploy(pcs(clique("w", 2, minAvailable=1, image=f"m:{tag}")))
    await ns.apply(pcs(clique("w", 2, minAvailable=1, image="m:2"), cliqueStartupType=IN_ORDER))
    invalid = await ns.progress("app", "InvalidSpec")

    for command in ("undo", "restart"):
        assert "cliqueStartupType" in (await ns.grove("rollout", command, "app")).complaint()
    assert (await ns.get(kinds.SET, "app"))["spec"] == invalid["spec"]


async def test_absurd_nesting_stops_only_its_own_set_even_across_a_restart(ns, operator):
    manifest = json.dumps(pcs(clique("w", podSpec=pod_spec(affinity="DEEP")), name="deep"))
    deep = manifest.replace('"DEEP"', '{"a":' * 2000 + "1" + "}" * 2000).encode()
    url = f"/apis/grove.io/v1alpha1/namespaces/{ns.name}/podcliquesets"
    await ns.kubectl("create", "--raw", url, "-f", "-", stdin=deep)

    await ns.progress("deep", "InvalidSpec", "levels deep")
    await operator.start()
    await ns.deploy(pcs(clique("w")))
