"""Edits to a running set."""

import pytest

from grove.api import kinds, labels
from tests.support.manifests import clique, group, pcs, pod_spec
from tests.support.namespace import condition, uids
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("operator")


def with_worker(spec):
    return pcs(
        clique("web"), clique("w", podSpec=spec), groups=[group("g", "w")], strategy="OnDelete"
    )


@pytest.mark.real_nodes
async def test_under_on_delete_a_new_image_reaches_only_replacements(ns):
    old = await ns.deploy(with_worker(pod_spec("model:1")))
    before = await ns.pods()

    await ns.apply(with_worker(pod_spec("model:2")))

    edited = await ns.progress("app", "OutdatedPods", "app-0-g-0-w has 1 pod from an earlier")
    assert edited["status"]["currentGenerationHash"] != old["status"]["currentGenerationHash"]
    assert (edited["status"]["availableReplicas"], edited["status"]["updatedReplicas"]) == (1, 0)
    assert uids(await ns.pods()) == uids(before)

    await ns.delete(kinds.POD, before["app-0-g-0-w-0"]["metadata"]["name"])
    assert (await ns.progress("app", "Complete"))["status"]["updatedReplicas"] == 1
    assert (await ns.pods())["app-0-g-0-w-0"]["spec"]["containers"][0]["image"] == "model:2"
    await ns.has_exactly(kinds.REVISION, ["app-rev-1", "app-rev-2"])


@pytest.mark.real_nodes
async def test_respelling_a_template_outdates_nothing(ns):
    terse = {"resources": {"requests": {"cpu": 0.5}}, "ports": [{"containerPort": 80}]}
    wordy = {
        "resources": {"requests": {"cpu": "500m"}, "limits": {}},
        "ports": [{"containerPort": 80, "protocol": "TCP"}],
    }
    old = await ns.deploy(with_worker(pod_spec(container=terse)))

    new = await ns.deploy(with_worker(pod_spec(container=wordy, restartPolicy="Always")))

    assert new["status"]["currentGenerationHash"] == old["status"]["currentGenerationHash"]
    await ns.has_exactly(kinds.REVISION, ["app-rev-2"])


async def test_an_invalid_edit_is_reported_and_the_set_heals_from_its_last_template(ns, operator):
    await ns.deploy(pcs(clique("w", 2)))

    await ns.apply(pcs(clique("w", 2, minAvailable=1, podSpec=pod_spec("model:2"))))

    refused = await ns.progress("app", "InvalidSpec", "cliques[0].spec.minAvailable: cannot be")
    assert condition(refused, "Progressing")["status"] == "False"
    assert "minAvailable" in (await ns.event("InvalidSpec"))["message"]

    await operator.start()
    await ns.delete(kinds.CLIQUE, "app-0-w")

    async def rebuilt():
        live = await ns.get(kinds.CLIQUE, "app-0-w")
        assert "deletionTimestamp" not in live["metadata"]
        return live["spec"]

    spec = await eventually(rebuilt)
    assert (spec["minAvailable"], spec["podSpec"]["containers"][0]["image"]) == (2, "model:1")
    await ns.deploy(pcs(clique("w", 2)))


async def test_the_sets_metadata_follows_onto_its_gangs(ns):
    queued = {"labels": {"kai.scheduler/queue": "a"}, "annotations": {"grove.io/private": "x"}}
    await ns.deploy(pcs(clique("w"), metadata=queued))
    gang = await ns.patch(kinds.GANG, "app-0", {"metadata": {"labels": {"scheduler": "own"}}})
    assert gang["metadata"]["labels"]["kai.scheduler/queue"] == "a"
    assert "grove.io/private" not in gang["metadata"]["annotations"]

    await ns.apply(pcs(clique("w"), metadata={"labels": {"tier": "gold"}}))

    async def mirrored():
        on_gang = (await ns.get(kinds.GANG, "app-0"))["metadata"]["labels"]
        foreign = {k: v for k, v in on_gang.items() if not k.startswith(("app.", "grove.io/"))}
        assert foreign == {"tier": "gold", "scheduler": "own"}
        assert on_gang[labels.SCHEDULER] == "default-scheduler"

    await eventually(mirrored)


async def test_an_autoscaler_follows_the_template_but_keeps_its_behavior(ns):
    await ns.deploy(pcs(clique("w", autoScalingConfig={"maxReplicas": 3})))
    behavior = {"scaleDown": {"stabilizationWindowSeconds": 900}}
    await ns.patch(kinds.HPA, "app-0-w", {"spec": {"behavior": behavior}})

    await ns.apply(pcs(clique("w", autoScalingConfig={"maxReplicas": 7})))

    async def followed():
        spec = (await ns.get(kinds.HPA, "app-0-w"))["spec"]
        assert spec["maxReplicas"] == 7
        return spec["behavior"]["scaleDown"]["stabilizationWindowSeconds"]

    assert await eventually(followed) == 900
    await ns.apply(pcs(clique("w")))
    await ns.has_exactly(kinds.HPA, [])
