"""Volume claims on every real scheduler: it has them bound, and keeps to their volumes' zones."""

from grove.api import kinds
from tests.support.maintenance import role
from tests.support.manifests import ZONE, cached, clique, group
from tests.support.namespace import tags, uids
from tests.support.placing import domains
from tests.support.volumes import CLAIM, DELETE
from tests.support.waiting import eventually

PODS = ["app-0-g-0-l-0", "app-0-g-0-w-0", "app-0-g-1-l-0", "app-0-g-1-w-0", "app-0-web-0"]


def model(scheduler, tag):
    cliques = [clique("web", image=f"m:{tag}"), role("l", 1, tag), role("w", 1, tag)]
    for each in cliques:
        each["spec"] |= cached(**DELETE)
    return scheduler.on(*cliques, groups=[group("g", "l", "w", replicas=2)])


async def test_pods_keep_their_claims_and_zones_until_they_are_scaled_in(ns, scheduler):
    def zones(pods):
        return {name: domains(pods, ZONE, name) for name in PODS}

    async def is_updated():
        assert set(tags(await ns.pods())) == {"2"}

    await ns.deploy(model(scheduler, "1"))
    pods, claims = await ns.ready_pods(PODS), await ns.list(CLAIM)
    assert [claim["status"]["phase"] for claim in claims.values()] == ["Bound"] * len(PODS)

    await ns.delete(kinds.POD, pods["app-0-g-1-w-0"]["metadata"]["name"])
    await ns.replaced(pods, ["app-0-g-1-w-0"])
    await ns.deploy(model(scheduler, "2"))
    await eventually(is_updated)

    assert zones(await ns.ready_pods(PODS)) == zones(pods)
    assert uids(await ns.list(CLAIM)) == uids(claims)
    await ns.kubectl("scale", "pcsg/app-0-g", "--replicas=1")
    await ns.has_exactly(CLAIM, [f"cache-{name}" for name in PODS if "-g-1-" not in name])
    await ns.delete(kinds.SET, "app")
    await ns.has_exactly(CLAIM, [])
