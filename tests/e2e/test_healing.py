"""Whatever is lost or tampered with returns, and deletion leaves nothing."""

import json
from urllib.parse import parse_qs, urlsplit

import pytest

from grove.api import kinds, labels
from tests.support.manifests import chat, clique, group, pcs
from tests.support.namespace import GENERATED, uids
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("operator")


async def test_an_evicted_pod_is_replaced_at_the_same_index(ns):
    await ns.deploy(pcs(clique("w", 3)))
    before = await ns.pods()
    name = before["app-0-w-1"]["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    url = f"/api/v1/namespaces/{ns.name}/pods/{name}/eviction"

    await ns.kubectl("create", "--raw", url, "-f", "-", stdin=json.dumps(eviction).encode())

    async def replaced():
        pods = await ns.ready_pods(before)
        changed = dict(uids(pods).items() - uids(before).items())
        assert list(changed) == ["app-0-w-1"]
        (podgroup,) = (await ns.get(kinds.GANG, "app-0"))["spec"]["podgroups"]
        names = sorted(pod["metadata"]["name"] for pod in pods.values())
        assert [ref["name"] for ref in podgroup["podReferences"]] == names

    await eventually(replaced)


async def test_a_deleted_group_returns_while_the_garbage_collector_takes_its_members(ns):
    await ns.deploy(chat())
    before, old = await ns.pods(), await ns.get(kinds.GROUP, "chat-0-prefill")

    await ns.delete(kinds.GROUP, "chat-0-prefill")

    await ns.replaced(before, [name for name in before if "-prefill-" in name])
    await ns.progress("chat", "Complete")
    new = await ns.get(kinds.GROUP, "chat-0-prefill")
    assert new["metadata"]["uid"] != old["metadata"]["uid"]


async def test_objects_that_lose_the_label_by_which_they_are_watched_are_repaired(ns):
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
