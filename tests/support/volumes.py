"""The volume claims of a simulated set."""

from grove.api import kinds

CLAIM = kinds.VOLUME_CLAIM


def claims(sim):
    """The UID of each claim, by its name."""
    return {claim.metadata.name: claim.metadata.uid for claim in sim.all(CLAIM)}


def mounted(sim):
    """By hostname, the UIDs of the claims that each pod has. All of them must exist."""
    uids, pods = claims(sim), sim.pods().items()
    return {
        name: [uids[v.claim_name] for v in p.spec.volumes] for name, p in pods if p.spec.volumes
    }
