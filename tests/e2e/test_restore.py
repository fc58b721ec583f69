"""A restore from a backup, which gives new UIDs and leaves out owners and statuses."""

import pytest

from grove.api import kinds
from tests.support.manifests import clique, group, pcs
from tests.support.namespace import GENERATED, uids
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("operator")

_KEPT = ("name", "labels", "annotations", "finalizers")


def served(tag="good"):
    cliques = clique("router", 3, minAvailable=1, image=f"m:{tag}"), clique("leader")
    ranks = group("g", "leader", "worker", replicas=2)
    return pcs(
        *cliques,
        clique("worker", image=f"m:{tag}"),
        groups=[ranks | {"recoveryPolicy": "RecreateOnPodFailure"}],
    )


async def with_rosters(ns, instances):
    async def check():
        cliques = (await ns.list(kinds.CLIQUE)).values()
        recorded = ["grove.io/roster" in each["metadata"]["annotations"] for each in cliques]
        assert sum(recorded) == instances

    await eventually(check)


async def restore(source, target):
    """Returns the restored pods. The set comes first, so the operator has to wait for the rest."""
    order = kinds.SET, *GENERATED
    backup = [obj for kind in order for obj in (await source.list(kind)).values()]
    await source.clear()
    for obj in backup:
        metadata = {key: value for key, value in obj["metadata"].items() if key in _KEPT}
        await target.apply({k: v for k, v in obj.items() if k != "status"} | {"metadata": metadata})
    restored = {obj["metadata"]["name"] for obj in backup if obj["kind"] == "Pod"}
    pods = await target.pods()
    assert {pod["metadata"]["name"] for pod in pods.values()} == restored
    return pods


async def test_a_set_at_rest_keeps_its_pods_counts_and_history(ns, new_namespace):
    await ns.deploy(served("old"))
    await ns.deploy(served())
    await ns.kubectl("scale", "pclq/app-0-router", "pcsg/app-0-g", "--replicas=4")
    await with_rosters(ns, 4)
    await ns.progress("app", "Complete")
    target = await new_namespace()

    pods = await restore(ns, target)

    await target.progress("app", "Complete")
    assert len(pods) == 12
    assert uids(await target.ready_pods(pods)) == uids(pods)
    history = await target.ask("rollout", "history", "app")
    assert [each["revision"] for each in history["revisions"]] == [1, 2]


async def test_an_instance_keeps_its_pods_when_a_member_is_deleted_with_orphaning(ns):
    await ns.deploy(served())
    await with_rosters(ns, 2)
    name, before = "app-0-g-0-leader", await ns.pods()
    old = await ns.get(kinds.CLIQUE, name)

    await ns.kubectl("delete", f"pclq/{name}", "--cascade=orphan", "--wait=false")

    async def returned():
        new = await ns.progress(name, "Complete", kind=kinds.CLIQUE)
        assert new["metadata"]["uid"] != old["metadata"]["uid"]

    await eventually(returned)
    await ns.progress("app", "Complete")
    assert uids(await ns.pods()) == uids(before)
