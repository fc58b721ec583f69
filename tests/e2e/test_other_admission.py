"""Other people's webhooks and policies change or refuse what Grove makes."""

import pytest

from grove.api import kinds, labels
from tests.support.manifests import clique, group, pcs
from tests.support.mutation import change_freeze, overwriting
from tests.support.namespace import uids
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("operator")

HOSTNAMES = ["app-0-w-0", "app-0-w-1"]


def label(key):
    return f"/metadata/labels/{key.replace('/', '~1')}"


@pytest.mark.parametrize(
    ("pointer", "value", "what"),
    [
        (label(labels.MANAGED_BY), "platform", f"label {labels.MANAGED_BY}"),
        (label(labels.PART_OF), "platform", f"label {labels.PART_OF}"),
        (label(labels.TEMPLATE_HASH), "x", f"label {labels.TEMPLATE_HASH}"),
        ("/spec/hostname", "renamed", "spec.hostname"),
        ("/metadata/ownerReferences", [], "ownerReferences"),
    ],
    ids=["managed-by", "part-of", "hash", "hostname", "owner"],
)
async def test_pods_that_grove_would_not_recognise_are_removed_and_explained(
    ns, pointer, value, what
):
    async with overwriting(ns, pointer, value) as requests:
        await ns.apply(pcs(clique("w", 2)))

        await ns.progress("app", "WriteFailed", f"policy changes its {what}")
        await eventually(lambda: sum(each["dryRun"] for each in requests) >= 3)
        await ns.has_exactly(kinds.POD, [])
        created = [r for r in requests if r["operation"] == "CREATE" and not r["dryRun"]]
        assert len(created) == 1

    assert "lastErrors" not in (await ns.progress("app", "Complete"))["status"]
    assert len(await ns.list(kinds.POD)) == 2


async def test_a_label_that_is_changed_at_creation_only_is_put_back(ns):
    async with overwriting(ns, label(labels.PART_OF), "platform", operations=["CREATE"]):
        await ns.deploy(pcs(clique("w", 2)))

    assert {p["metadata"]["labels"][labels.PART_OF] for p in (await ns.pods()).values()} == {"app"}


async def test_a_service_that_grove_cannot_see_is_explained(ns):
    async with overwriting(ns, label(labels.MANAGED_BY), "platform", kind=kinds.SERVICE):
        await ns.apply(pcs(clique("w", 2)))
        await ns.progress("app", "WriteFailed", "Service app-0: an admission webhook")
        await ns.ready_pods(HOSTNAMES)

    await ns.progress("app", "Complete")


async def test_pods_that_lost_their_label_while_no_operator_ran_are_taken_back(ns, operator):
    await ns.deploy(pcs(clique("w", 2)))
    before = await ns.pods()
    operator.kill()
    await ns.kubectl("label", "pods", "--all", "--overwrite", f"{labels.MANAGED_BY}=platform")
    running = next(iter((await ns.list(kinds.POD)).values()))
    metadata = {key: running["metadata"][key] for key in ("namespace", "labels", "ownerReferences")}
    spec = running["spec"] | {"nodeName": "", "schedulingGates": [{"name": labels.GATE}]}
    await ns.api(kinds.POD).create({"metadata": metadata | {"name": "left"}, "spec": spec})

    await operator.start()

    await ns.has_exactly(kinds.POD, [pod["metadata"]["name"] for pod in before.values()])
    assert uids(await ns.ready_pods(HOSTNAMES)) == uids(before)


async def test_a_pod_that_a_policy_refused_is_tried_again(ns):
    await ns.deploy(pcs(clique("w", 2)))
    before = await ns.pods()

    async with change_freeze(ns):
        await ns.delete(kinds.POD, before["app-0-w-0"]["metadata"]["name"])
        await ns.progress("app", "WriteFailed", "change freeze")
        await ns.says(kinds.GANG, "app-0", "Ready", "False")

    await ns.replaced(before, ["app-0-w-0"])


async def test_an_instance_keeps_its_pods_when_a_rank_loses_its_label(ns):
    ranks = group("g", "w", recoveryPolicy="RecreateOnPodFailure")
    await ns.deploy(pcs(clique("w", 2), groups=[ranks]))
    before = await ns.pods()

    async def has_roster():
        member = await ns.get(kinds.CLIQUE, "app-0-g-0-w")
        return labels.ROSTER in member["metadata"]["annotations"]

    for pod in before.values():
        await eventually(has_roster)
        relabelled = {"metadata": {"labels": {labels.MANAGED_BY: "platform"}}}
        await ns.patch(kinds.POD, pod["metadata"]["name"], relabelled)
        await ns.ready_pods(before)

    await ns.progress("app", "Complete")
    assert len(ns.pod_writes("create")) == 2
    assert uids(await ns.pods()) == uids(before)
