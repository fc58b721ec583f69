"""Which PersistentVolumeClaims come from `volumeClaimTemplates`, and whose they are."""

from collections.abc import Iterator
from typing import NamedTuple

from grove.api import kinds, labels, names
from grove.api.core import Pod
from grove.api.meta import ObjectMeta
from grove.api.volumes import VolumeClaim
from grove.plan.core.fields import Place
from grove.plan.core.keys import group_replica_of, set_replica_of
from grove.runtime.objects import Key


class TemplatedClaim(NamedTuple):
    template: str
    key: Key


def templated_claims(pod: Pod) -> Iterator[TemplatedClaim]:
    """The claims that a pod has to itself. They are known by their names."""
    for volume in pod.spec.volumes:
        if volume.claim_name == names.volume_claim(volume.name, pod.spec.hostname):
            yield TemplatedClaim(volume.name, Key(pod.metadata.namespace, volume.claim_name))


def made_for(claim: VolumeClaim) -> Key | None:
    """The clique that Grove made a claim for. None for a user's claim, even with copied labels."""
    metadata, found = claim.metadata, claim.metadata.labels
    template, clique = found.get(labels.CLAIM_TEMPLATE), found.get(labels.CLIQUE)
    index = labels.parse_index(found.get(labels.POD_INDEX))
    if template is None or clique is None or index is None:
        return None
    is_named_so = metadata.name == names.volume_claim(template, names.hostname(clique, index))
    return Key(metadata.namespace, clique) if is_named_so else None


def place_of(claim: VolumeClaim) -> Place | None:
    """The names in the template of a claim's group, if it has one, and of its clique."""
    replica, member = set_replica_of(claim), group_replica_of(claim)
    if replica is None:
        return None
    in_set = names.child(replica.parent, replica.number, "")
    prefix = names.child(member.parent, member.number, "") if member else in_set
    clique = claim.metadata.labels[labels.CLIQUE]
    if not (clique.startswith(prefix) and prefix.startswith(in_set)):
        return None
    return Place(
        member.parent.removeprefix(in_set) if member else None, clique.removeprefix(prefix)
    )


def is_of_earlier_set(claim: VolumeClaim, pcs: ObjectMeta) -> bool:
    """Whether the garbage collector is about to delete a claim, with a set of the same name."""
    owner = claim.metadata.controller
    is_namesake = owner is not None and (owner.kind, owner.name) == (kinds.SET.kind, pcs.name)
    return is_namesake and not claim.metadata.controlled_by(pcs)


def is_for_another(claim: VolumeClaim, pod: Pod) -> bool:
    """Whether Grove made a claim for another set or clique, whose names join to the same name."""
    own, theirs = pod.metadata.labels, claim.metadata.labels
    differs = any(own.get(key) != theirs.get(key) for key in (labels.PART_OF, labels.CLIQUE))
    return differs and made_for(claim) is not None
