"""`grove rollout restart` for chosen units, against a server that can see two requests at once."""

import asyncio

import pytest

from grove.api import kinds, labels
from grove.cli.cluster import Session
from grove.cli.flags import Target
from grove.cli.lookup import find_one_set
from grove.cli.rollout_restart import _request, units_to_move
from grove.plan.core.writes import annotating
from tests.support.manifests import clique, group, pcs
from tests.support.namespace import QUOTA

pytestmark = [pytest.mark.usefixtures("operator"), pytest.mark.operator(webhooks=True)]


async def asked(ns):
    annotations = (await ns.get(kinds.SET, "app"))["metadata"]["annotations"]
    return annotations[labels.MOVE].split(",")


async def test_requests_at_the_same_time_are_all_carried_out_also_on_a_paused_set(ns):
    cliques = clique("web", 3), clique("leader"), clique("worker")
    groups = [group("g", "leader", "worker", replicas=2)]
    await ns.deploy(pcs(*cliques, groups=groups, strategy={"type": "OnDelete", "paused": True}))
    before = await ns.pods()
    name_of = {hostname: pod["metadata"]["name"] for hostname, pod in before.items()}
    webs = [name_of["app-0-web-0"], name_of["app-0-web-2"]]
    await ns.limit(pods="7")  # No move can end yet.

    answers = await asyncio.gather(
        *(ns.ask("rollout", "restart", "app", name) for name in ("app-0-g[1]", *webs))
    )

    assert [each["message"] for each in answers] == [
        f"will move {name}" for name in ("app-0-g[1]", *webs)
    ]
    assert await asked(ns) == sorted([name_of["app-0-g-1-leader-0"], *webs])
    again = await ns.ask("rollout", "restart", "app", name_of["app-0-g-1-worker-0"])
    assert again["changed"] is False
    assert (await ns.ask("rollout", "status", "app", "--no-watch"))["state"] == "Progressing"

    await ns.delete(QUOTA, "cap")
    await ns.grove("rollout", "status", "app", "--timeout=2m")

    after = await ns.pods()
    names = {pod["metadata"]["name"] for pod in after.values()}
    stayed = [hostname for hostname in sorted(before) if name_of[hostname] in names]
    assert (stayed, len(after)) == (["app-0-g-0-leader-0", "app-0-g-0-worker-0", "app-0-web-1"], 7)
    await ns.ask("rollout", "restart", "app", name_of["app-0-web-1"])
    assert await asked(ns) == [name_of["app-0-web-1"]]


@pytest.mark.parametrize("annotations", [None, {"a": "b"}, {labels.MOVE: "gone"}], ids=str)
async def test_a_request_that_comes_between_the_read_and_the_write_is_kept(ns, annotations):
    await ns.deploy(pcs(clique("web", 2)))
    mine, theirs = (pod["metadata"]["name"] for pod in (await ns.pods()).values())
    await ns.limit(pods="2")
    await ns.patch(kinds.SET, "app", {"metadata": {"annotations": annotations}})

    class Overtaken(Session):
        async def stored_set(self, name):
            stored = await super().stored_set(name)
            await ns.patch(kinds.SET, name, annotating({labels.MOVE: theirs}))
            return stored

    session = Overtaken(ns.sandbox.client, Target(None, None, ns.name, False), ns.name)
    (snapshot,) = (await find_one_set(session, "app")).snapshots()

    assert await _request(session, snapshot, units_to_move([mine], snapshot))
    assert await asked(ns) == sorted([mine, theirs])
