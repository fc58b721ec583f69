"""Simulated sets with volume claims."""

from grove.api import kinds
from tests.support.manifests import cached, clique, group, pcs, volume_claim
from tests.support.simulation import GRACE

CLAIM = kinds.VOLUME_CLAIM
DELETE = {"whenDeleted": "Delete", "whenScaled": "Delete"}
_SHAPE = ("l", 1), ("w", 2)


def web(replicas=3, tag="1", *, claim=None, extra=None, strategy=None, **policy):
    fields = cached(claim or volume_claim(), **policy) | {"minAvailable": 1}
    web = clique("web", replicas, image=f"m:{tag}", **fields)
    return pcs(web | (extra or {}), strategy=strategy)


def model(tag="1", *, fields=None, policy=None, **others):
    members = (clique(n, size, image=f"m:{tag}", **cached(**policy or {})) for n, size in _SHAPE)
    return pcs(*members, groups=[group("g", "l", "w", replicas=2, **fields or {})], **others)


def rest(sim):
    for _ in range(6):
        sim.settle().wait(GRACE + 10)
    assert sim.settle().progress().startswith("Complete")
    return sim


def claims(sim):
    """The UID of each claim, by its name."""
    return {claim.metadata.name: claim.metadata.uid for claim in sim.all(CLAIM)}


def mounted(sim):
    """By hostname, the UIDs of the claims that each pod has. All of them must exist."""
    uids, pods = claims(sim), sim.pods().items()
    return {
        name: [uids[v.claim_name] for v in p.spec.volumes] for name, p in pods if p.spec.volumes
    }
