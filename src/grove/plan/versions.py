"""Which version of its pod template a clique builds pods from."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from grove.api import labels
from grove.api.base import Manifest
from grove.api.podclique import PodClique
from grove.api.revision import RevisionData
from grove.plan.blueprint import Blueprint, set_replica_of
from grove.plan.children import without
from grove.plan.recovery.record import Recovery, last_recovery

_GROVES_LABELS = {
    *labels.of_set(""),
    labels.COMPONENT,
    labels.NAME,
    labels.SET_REPLICA,
    labels.GANG,
    labels.TEMPLATE_HASH,
    *labels.PLACING,
}


class Version(NamedTuple):
    hash: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    pod_spec: Manifest


def in_revision(revision: RevisionData, template: str) -> Version:
    clique = next(each for each in revision.template.cliques if each.name == template)
    hash_ = revision.pod_template_hashes[template]
    return Version(hash_, clique.labels, clique.annotations, clique.spec.pod_spec)


def as_found(clique: PodClique) -> Version:
    metadata = clique.metadata
    return Version(
        metadata.labels.get(labels.TEMPLATE_HASH, ""),
        without(metadata.labels, _GROVES_LABELS),
        metadata.annotations,
        clique.spec.pod_spec,
    )


def differences(wanted: Version, found: Version) -> Iterator[str]:
    """The keys of labels and annotations that `found` lacks, or has with another value."""
    for own, theirs in (
        (without(wanted.labels, _GROVES_LABELS), found.labels),
        (without(wanted.annotations, labels.BOOKKEEPING), found.annotations),
    ):
        yield from (key for key, value in own.items() if theirs.get(key) != value)


def for_new(
    blueprint: Blueprint, replica: int, template: str, siblings: Mapping[str, PodClique]
) -> Version:
    """`siblings` are the other members of its group replica, by template. It must match them."""
    hashes = {name: as_found(clique).hash for name, clique in siblings.items()}
    usual = blueprint.settled if blueprint.withholds(replica) else blueprint.revision
    candidates = (usual, blueprint.revision, *blueprint.earlier)
    matching = (each for each in candidates if hashes.items() <= each.pod_template_hashes.items())
    return in_revision(next(matching, usual), template)


def for_existing(
    blueprint: Blueprint, replica: int, template: str, live: PodClique, recovery: Recovery | None
) -> Version:
    """For a clique that no update is replacing just now. `recovery` is its set replica's last."""
    member, found = labels.GROUP in live.metadata.labels, as_found(live)
    # A member waits for its group replica, so that a replacement matches the other ranks.
    stays = blueprint.withholds(replica) or (blueprint.rolls and member)
    if not (found.hash and (stays or is_suspended(blueprint, recovery))):
        return in_revision(blueprint.revision, template)
    # A standalone clique may have got a newer template already, which most of its pods never ran.
    last_reached = None if member else live.status.current_pod_template_hash
    for hash_ in filter(None, (last_reached, found.hash)):
        if revision := blueprint.revision_with(template, hash_):
            return in_revision(revision, template)
    return found


def must_step_back(blueprint: Blueprint, clique: PodClique) -> bool:
    """Whether the write that recreated a clique has left it on a template that it is to give up."""
    recovery, replica = last_recovery([clique]), set_replica_of(clique)
    template = blueprint.template_of(clique) if is_suspended(blueprint, recovery) else None
    if template is None or replica is None:
        return False
    wanted = for_existing(blueprint, replica.number, template.name, clique, recovery)
    return wanted.hash != as_found(clique).hash


def is_suspended(blueprint: Blueprint, recovery: Recovery | None) -> bool:
    """Recreation must not finish an update that has stalled. A later edit may be the cure."""
    return blueprint.rolls and recovery is not None and recovery.holds_back(blueprint.revision)
