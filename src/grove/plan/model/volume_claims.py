"""Which PersistentVolumeClaims come from `volumeClaimTemplates`, and whose they are."""

from collections.abc import Iterator
from typing import NamedTuple

from grove.api import labels, names
from grove.api.core import Pod
from grove.api.podclique import Retention, RetentionPolicy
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


def is_managed(claim: VolumeClaim) -> bool:
    """Whether a retention policy applies. A claim that something else controls is left alone."""
    metadata = claim.metadata
    return made_for(claim) is not None and not (metadata.controller or metadata.terminating)


def retention_marks(
    policy: RetentionPolicy, set_uid: str, component_uid: str
) -> dict[str, str | None]:
    """The annotations of a claim that is in use, with None for those that it must not have."""
    scaled = scaling_mark(set_uid, component_uid)
    return {
        labels.DELETE_WITH_SET: set_uid if policy.when_deleted is Retention.DELETE else None,
        labels.DELETE_WHEN_SCALED: scaled if policy.when_scaled is Retention.DELETE else None,
    }


def scaling_mark(set_uid: str, component_uid: str) -> str:
    """With no component, it is how the marks of all components of the set begin."""
    return f"{set_uid}/{component_uid}"


def is_for_another(claim: VolumeClaim, pod: Pod) -> bool:
    """Whether Grove made a claim for another set or clique, whose names join to the same name."""
    own, theirs = pod.metadata.labels, claim.metadata.labels
    differs = any(own.get(key) != theirs.get(key) for key in (labels.PART_OF, labels.CLIQUE))
    return differs and made_for(claim) is not None
