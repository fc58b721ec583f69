"""Roles that come and go take their ComputeDomains and claims with them."""

import pytest

from grove.api import kinds
from grove.features.mnnvl import COMPUTE_DOMAIN as DOMAIN
from tests.support.manifests import EACH, claim_template, clique, gpus, group, nvlink, pcs, sharing
from tests.support.namespace import uids
from tests.support.placing import CONFIG
from tests.support.waiting import eventually

pytestmark = [
    pytest.mark.usefixtures("operator", "_free_nodes"),
    pytest.mark.operator(config=CONFIG, webhooks=True),
]


def app(standalone, group_name, member):
    """`web` is in every layout. Each other clique has a ComputeDomain and a claim for its pod."""
    linked = {"podSpec": gpus(1), "annotations": nvlink("x", "clique")}
    roles = (clique(name, **linked) | sharing(("t", EACH)) for name in (standalone, member))
    return pcs(
        clique("web"),
        *roles,
        groups=[group(group_name, member)],
        resourceClaimTemplates=[claim_template("t")],
    )


async def has_just(ns, *cliques):
    """Waits until these cliques have their objects, and no other clique but `web` has any."""
    pods = await ns.ready_pods(["app-0-web-0", *(f"{name}-0" for name in cliques)])
    await ns.has_exactly(kinds.CLIQUE, ["app-0-web", *cliques])
    for kind in DOMAIN, kinds.CLAIM_TEMPLATE:
        await ns.has_exactly(kind, [f"{name}-x" for name in cliques])

    async def each_pod_has_its_claims():
        """Kubernetes makes the second claim of each pod, for its ComputeDomain."""
        claims = await ns.list(kinds.CLAIM)
        assert len(claims) == 2 * len(cliques)
        for name in cliques:
            (user,) = claims[f"{name}-0-t"]["status"]["reservedFor"]
            assert user["uid"] == uids(pods)[f"{name}-0"]

    await eventually(each_pod_has_its_claims)
    return uids(pods)


async def test_domains_and_claims_follow_cliques_members_and_groups(ns):
    await ns.deploy(app("a", "g", "w"))
    first = await has_just(ns, "app-0-a", "app-0-g-0-w")

    await ns.deploy(app("b", "g", "v"))
    second = await has_just(ns, "app-0-b", "app-0-g-0-v")

    await ns.deploy(app("b", "h", "v"))
    third = await has_just(ns, "app-0-b", "app-0-h-0-v")

    await ns.has_exactly(kinds.GROUP, ["app-0-h"])
    assert third["app-0-web-0"] == first["app-0-web-0"]
    assert third["app-0-b-0"] == second["app-0-b-0"]
