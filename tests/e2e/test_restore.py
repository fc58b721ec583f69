"""A restore from a backup, which gives new UIDs and leaves out owners and statuses."""

import pytest

from grove.api import kinds
from tests.support.manifests import clique, group, pcs
from tests.support.namespace import GENERATED, tags, uids
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("operator")

SET_LAST = (*reversed(GENERATED), kinds.SET)
SET_FIRST = SET_LAST[::-1]
_KEPT = ("name", "labels", "annotations", "finalizers")


def served(tag="good", *, paused=False, instances=2):
    cliques = clique("router", 3, minAvailable=1, image=f"m:{tag}"), clique("leader")
    ranks = group("g", "leader", "worker", replicas=instances)
    return pcs(
        *cliques,
        clique("worker", image=f"m:{tag}"),
        groups=[ranks | {"recoveryPolicy": "RecreateOnPodFailure"}],
        strategy={"paused": paused},
    )


async def with_rosters(ns, instances):
    async def check():
        cliques = (await ns.list(kinds.CLIQUE)).values()
        recorded = ["grove.io/roster" in each["metadata"]["annotations"] for each in cliques]
        assert sum(recorded) == instances

    await eventually(check)


async def restore(source, target, order):
    """Returns the restored pods."""
    backup = [obj for kind in order for obj in (await source.list(kind)).values()]
    await source.clear()
    for obj in backup:
        metadata = {key: value for key, value in obj["metadata"].items() if key in _KEPT}
        await target.apply({k: v for k, v in obj.items() if k != "status"} | {"metadata": metadata})
    restored = {obj["metadata"]["name"] for obj in backup if obj["kind"] == "Pod"}
    pods = await target.pods()
    assert {pod["metadata"]["name"] for pod in pods.values()} == restored
    return pods


@pytest.mark.parametrize("order", [SET_LAST, SET_FIRST], ids=["set last", "set first"])
async def test_a_set_at_rest_keeps_its_pods_counts_and_history(ns, new_namespace, order):
    await ns.deploy(served("old"))
    await ns.deploy(served())
    await ns.kubectl("scale", "pclq/app-0-router", "pcsg/app-0-g", "--replicas=4")
    await with_rosters(ns, 4)
    await ns.progress("app", "Complete")
    target = await new_namespace()

    pods = await restore(ns, target, order)

    await target.progress("app", "Complete")
    assert len(pods) == 12
    assert uids(await target.ready_pods(pods)) == uids(pods)
    history = await target.ask("rollout", "history", "app")
    assert [each["revision"] for each in history["revisions"]] == [1, 2]


async def test_a_paused_update_stays_paused_and_can_be_undone(ns, new_namespace):
    await ns.deploy(served())
    await ns.apply(served("broken"))
    await eventually(lambda: has_tags(ns, broken=2))
    await ns.apply(served("broken", paused=True))
    await ns.says(kinds.SET, "app", "UpdateInProgress", "True", "Paused")
    await eventually(lambda: is_recorded(ns))
    target = await new_namespace()

    pods = await restore(ns, target, SET_LAST)

    await target.progress("app", "PodsFailing")
    await target.kubectl("scale", "pclq/app-0-router", "pcsg/app-0-g", "--replicas=4")
    await eventually(lambda: has_tags(target, good=6, broken=2))
    assert uids(pods).items() <= uids(await target.pods()).items()

    assert (await target.grove("rollout", "undo", "app")).code == 0
    await target.patch(kinds.SET, "app", {"spec": {"updateStrategy": {"paused": False}}})
    await eventually(lambda: has_tags(target, good=8, broken=0))


async def test_a_pause_holds_for_a_group_that_was_at_zero(ns, new_namespace):
    def idle(tag, paused):
        worker = clique("worker", image=f"m:{tag}")
        groups = [group("g", "worker", replicas=0)]
        return pcs(worker, groups=groups, strategy={"paused": paused})

    await ns.deploy(idle("good", False))
    await ns.deploy(idle("broken", True))
    target = await new_namespace()

    await restore(ns, target, SET_LAST)

    await target.progress("app", "Complete")
    await target.kubectl("scale", "pcsg/app-0-g", "--replicas=1")
    await eventually(lambda: has_tags(target, good=1, broken=0))


async def has_tags(ns, **counts):
    found = tags(await ns.pods())
    assert {tag: found.count(tag) for tag in counts} == counts


async def is_recorded(ns):
    """Whether the standalone clique has gone back to the template that its pods run."""
    router = await ns.get(kinds.CLIQUE, "app-0-router")
    return router["spec"]["podSpec"]["containers"][0]["image"] == "m:good"


@pytest.mark.parametrize("member", ["leader", "worker"])
async def test_an_instance_keeps_its_pods_when_a_member_is_deleted_with_orphaning(ns, member):
    await ns.deploy(served())
    await with_rosters(ns, 2)
    name, before = f"app-0-g-0-{member}", await ns.pods()
    old = await ns.get(kinds.CLIQUE, name)

    await ns.kubectl("delete", f"pclq/{name}", "--cascade=orphan", "--wait=false")

    async def returned():
        new = await ns.progress(name, "Complete", kind=kinds.CLIQUE)
        assert new["metadata"]["uid"] != old["metadata"]["uid"]

    await eventually(returned)
    await ns.progress("app", "Complete")
    assert uids(await ns.pods()) == uids(before)


async def test_a_set_that_was_orphaned_can_come_back_with_another_role(ns):
    await ns.deploy(pcs(clique("a")))
    before = uids(await ns.pods())

    await ns.kubectl("delete", "pcs/app", "--cascade=orphan", "--timeout=60s")
    await ns.deploy(pcs(clique("a"), clique("b")))

    assert before.items() < uids(await ns.pods()).items()


async def test_what_was_held_at_a_limit_keeps_its_pods(ns, new_namespace):
    await ns.deploy(served())
    await ns.kubectl("scale", "pcs/app", "pclq/app-0-router", "pcsg/app-0-g", "--replicas=999999")
    for kind, name in (kinds.CLIQUE, "app-0-router"), (kinds.GROUP, "app-0-g"):
        await ns.progress(name, "LimitExceeded", kind=kind)
    target = await new_namespace()

    pods = await restore(ns, target, SET_LAST)

    await target.progress("app", "InvalidSpec", "999999 replicas")
    await target.says(kinds.SET, "app", "Available", "True")
    assert uids(await target.ready_pods(pods)) == uids(pods)
