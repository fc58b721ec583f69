"""Whatever is lost or tampered with returns, and deletion leaves nothing."""

import json
from urllib.parse import parse_qs, urlsplit

import pytest

from grove.api import kinds, labels
from tests.support.manifests import chat, clique, gpus, group, pcs
from tests.support.namespace import GENERATED, condition, uids
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("operator")


async def delete(ns, pod):
    await ns.delete(kinds.POD, pod["metadata"]["name"])


async def fail(ns, pod):
    await ns.set_pod_status(pod, phase="Failed")


async def succeed(ns, pod):
    await ns.set_pod_status(pod, phase="Succeeded")


async def evict_for_node_pressure(ns, pod):
    await ns.set_pod_status(pod, phase="Failed", reason="Evicted")


async def evict_for_drain(ns, pod):
    name = pod["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    url = f"/api/v1/namespaces/{ns.name}/pods/{name}/eviction"
    await ns.kubectl("create", "--raw", url, "-f", "-", stdin=json.dumps(eviction).encode())


async def hang_while_terminating(ns, pod):
    name = pod["metadata"]["name"]
    await ns.patch(kinds.POD, name, {"metadata": {"finalizers": ["example.com/stuck"]}})
    await ns.delete(kinds.POD, name)


@pytest.mark.parametrize(
    "lose",
    [delete, fail, succeed, evict_for_node_pressure, evict_for_drain, hang_while_terminating],
)
async def test_a_lost_pod_is_replaced_at_the_same_index(ns, lose):
    await ns.deploy(pcs(clique("w", 3)))
    before = await ns.pods()

    await lose(ns, before["app-0-w-1"])

    async def replaced():
        pods = await ns.ready_pods(before)
        changed = dict(uids(pods).items() - uids(before).items())
        assert list(changed) == ["app-0-w-1"]
        (podgroup,) = (await ns.get(kinds.GANG, "app-0"))["spec"]["podgroups"]
        names = sorted(pod["metadata"]["name"] for pod in pods.values())
        assert [ref["name"] for ref in podgroup["podReferences"]] == names

    await eventually(replaced)


async def test_a_pod_that_keeps_failing_is_replaced_after_a_pause(ns):
    await ns.deploy(pcs(clique("w")))

    for streak in ("1", "2"):
        await fail(ns, (await ns.ready_pods(["app-0-w-0"]))["app-0-w-0"])

        async def replaced(streak=streak):
            pod = (await ns.ready_pods(["app-0-w-0"]))["app-0-w-0"]
            assert pod["metadata"]["annotations"].get(labels.FAILURE_STREAK) == streak

        await eventually(replaced)
    await ns.progress("app", "Complete")


@pytest.mark.parametrize(
    ("kind", "name", "restarts"),
    [
        (kinds.SERVICE, "chat-0", 0),
        (kinds.HPA, "chat-0-frontend", 0),
        (kinds.GANG, "chat-0", 0),
        (kinds.GANG, "chat-0-prefill-0", 0),
        (kinds.REVISION, "chat-rev-1", 0),
        (kinds.CLIQUE, "chat-0-frontend", 2),
        (kinds.CLIQUE, "chat-0-prefill-2-worker", 2),
        (kinds.GROUP, "chat-0-prefill", 9),
    ],
    ids=lambda value: getattr(value, "kind", value),
)
async def test_a_deleted_object_returns(ns, kind, name, restarts):
    await ns.deploy(chat())
    pods, old = uids(await ns.pods()), await ns.get(kind, name)

    await ns.delete(kind, name)

    async def returned():
        assert (await ns.get(kind, name))["metadata"]["uid"] != old["metadata"]["uid"]
        assert len(uids(await ns.ready_pods(pods)).items() - pods.items()) == restarts

    await eventually(returned)
    await ns.progress("chat", "Complete")


async def test_edits_to_what_grove_owns_are_undone_and_other_edits_stay(ns):
    await ns.deploy(pcs(clique("w", 2)))
    spec = (await ns.get(kinds.CLIQUE, "app-0-w"))["spec"]
    selector = (await ns.get(kinds.SERVICE, "app-0"))["spec"]["selector"]

    tampering = {"labels": {"team": "ml", labels.SET_REPLICA: "x", labels.MANAGED_BY: None}}
    await ns.patch(kinds.CLIQUE, "app-0-w", {"metadata": tampering, "spec": {"minAvailable": 1}})
    await ns.patch(
        kinds.SERVICE, "app-0", {"metadata": tampering, "spec": {"selector": {"a": "b"}}}
    )

    async def repaired():
        live, service = await ns.get(kinds.CLIQUE, "app-0-w"), await ns.get(kinds.SERVICE, "app-0")
        assert (live["spec"], service["spec"]["selector"]) == (spec, selector)
        for obj in (live, service):
            expected = {"team": "ml", labels.SET_REPLICA: "0", **labels.MANAGED}
            assert expected.items() <= obj["metadata"]["labels"].items()

    await eventually(repaired)


async def test_a_second_pod_for_an_index_dies_while_gated(ns):
    await ns.deploy(pcs(clique("w")))
    (original,) = (await ns.pods()).values()
    metadata = {
        key: original["metadata"][key] for key in ("namespace", "labels", "ownerReferences")
    }
    spec = original["spec"] | {"nodeName": "", "schedulingGates": [{"name": labels.GATE}]}

    await ns.api(kinds.POD).create({"metadata": metadata | {"name": "twin"}, "spec": spec})

    await ns.has_exactly(kinds.POD, [original["metadata"]["name"]])

    def writes_to_twin():
        return [verb for verb, _, name, _ in ns.operator_writes() if name == "twin"]

    await eventually(lambda: bool(writes_to_twin()))
    assert writes_to_twin() == ["delete"]


@pytest.mark.parametrize("cascade", ["background", "foreground"])
async def test_deleting_the_set_leaves_nothing(ns, cascade):
    await ns.deploy(chat(replicas=2))

    await ns.kubectl("delete", "pcs/chat", f"--cascade={cascade}", "--timeout=60s")

    for kind in (kinds.SET, *GENERATED):
        await ns.has_exactly(kind, [])
    assert [write for write in ns.operator_writes() if write[0] == "delete"] == []


async def test_the_operator_watches_only_its_own_pods_and_no_resource_claims(ns, operator, proxy):
    await operator.start(kubeconfig=proxy.kubeconfig)

    await ns.run_a_canary(pcs(clique("w")))

    reads = [url for verb, url in proxy.requests if verb in ("GET", "WATCH")]
    of_pods = [url for url in reads if "/pods?" in url]
    assert of_pods
    selectors = {parse_qs(urlsplit(url).query)["labelSelector"][0] for url in of_pods}
    mislabelled = f"{labels.CLIQUE},{labels.MANAGED_BY}!={labels.OPERATOR}"
    assert selectors == {labels.selector(labels.MANAGED), mislabelled}
    assert not [url for url in reads if "resource.k8s.io" in url]
    operator.kill()


@pytest.mark.real_nodes
async def test_a_set_recreated_at_once_starts_clean(ns):
    await ns.deploy(chat())
    old = uids(await ns.pods())

    await ns.kubectl("delete", "pcs/chat")
    await ns.deploy(chat())

    assert not uids(await ns.ready_pods(old)).items() & old.items()


@pytest.mark.real_nodes
async def test_a_set_deleted_with_orphaning_takes_its_pods_back_when_recreated(ns):
    # The collector can patch a revision only if we spell its JSON as Go does, "&&" included.
    shell = clique("web", annotations={"start": "a && b > c", "a": "é"})
    manifest = pcs(shell, clique("w", 2), groups=[group("g", "w", replicas=2)])
    await ns.deploy(manifest)
    before = uids(await ns.pods())

    await ns.kubectl("delete", "pcs/app", "--cascade=orphan", "--timeout=60s")
    adopter = await ns.deploy(manifest)

    (owner,) = (await ns.get(kinds.GROUP, "app-0-g"))["metadata"]["ownerReferences"]
    assert owner["uid"] == adopter["metadata"]["uid"]
    assert uids(await ns.pods()) == before


@pytest.mark.real_nodes
async def test_a_clique_deleted_with_orphaning_returns_to_its_pods(ns):
    await ns.deploy(pcs(clique("w", 2)))
    before, old = uids(await ns.pods()), await ns.get(kinds.CLIQUE, "app-0-w")

    await ns.kubectl("delete", "pclq/app-0-w", "--cascade=orphan", "--wait=false")

    async def adopted():
        uid = (await ns.get(kinds.CLIQUE, "app-0-w"))["metadata"]["uid"]
        pods = await ns.pods()
        assert uid != old["metadata"]["uid"]
        assert uids(pods) == before
        for pod in pods.values():
            assert [owner["uid"] for owner in pod["metadata"].get("ownerReferences", ())] == [uid]

    await eventually(adopted)


async def test_losing_the_revisions_does_not_change_a_kept_minimum(ns):
    await ns.deploy(pcs(clique("w", 2)))
    await ns.deploy(pcs(clique("w", 3)))
    old = await ns.has_exactly(kinds.REVISION, ["app-rev-2"])

    await ns.delete(kinds.REVISION, "app-rev-2")

    new = await ns.has_exactly(kinds.REVISION, ["app-rev-1"])
    assert new["app-rev-1"]["data"] == old["app-rev-2"]["data"]


async def test_losing_every_scheduled_pod_is_an_event_and_a_breach(ns):
    await ns.deploy(pcs(clique("w")))
    await ns.apply(pcs(clique("w", podSpec=gpus(9)), strategy="OnDelete"))
    await ns.progress("app", "OutdatedPods")

    await delete(ns, (await ns.pods())["app-0-w-0"])

    assert condition(await ns.progress("app", "Unschedulable"), "Available")["status"] == "False"
    breach = condition(await ns.get(kinds.CLIQUE, "app-0-w"), "MinAvailableBreached")
    assert (breach["status"], breach["reason"]) == ("True", "ScheduledReplicasBelowMinAvailable")
    assert (await ns.event("AllScheduledReplicasLost"))["involvedObject"]["name"] == "app-0-w"


async def test_a_status_that_something_else_wrote_is_put_right(ns):
    """As does a write of the operator's own that lands after it has timed out."""
    await ns.deploy(pcs(clique("w"), groups=[group("g", "w")]))
    await ns.says(kinds.GANG, "app-0", "Ready", "True")

    for kind, name, field, wrong, right in (
        (kinds.GANG, "app-0", "phase", "Pending", "Running"),
        (kinds.SET, "app", "availableReplicas", 0, 1),
        (kinds.GROUP, "app-0-g", "availableReplicas", 0, 1),
        (kinds.CLIQUE, "app-0-g-0-w", "readyReplicas", 0, 1),
    ):
        await ns.patch(kind, name, {"status": {field: wrong}}, subresource="status")

        async def is_right(kind=kind, name=name, field=field, right=right):
            assert (await ns.get(kind, name))["status"][field] == right

        await eventually(is_right)
