"""Which version of its pod template a clique builds pods from."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from grove.api import labels
from grove.api.base import Manifest
from grove.api.podclique import PodClique
from grove.api.revision import RevisionData
from grove.plan.blueprint import Blueprint
from grove.plan.children import without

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
    annotations = without(clique.annotations, [labels.TOPOLOGY_NAME])
    hash_ = revision.pod_template_hashes[template]
    return Version(hash_, clique.labels, annotations, clique.spec.pod_spec)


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


def choose(blueprint: Blueprint, replica: int, template: str, live: PodClique | None) -> Version:
    """For a clique that no update is replacing just now."""
    withheld = blueprint.withholds(replica)
    if live is None:
        return in_revision(blueprint.settled if withheld else blueprint.revision, template)
    member, found = labels.GROUP in live.metadata.labels, as_found(live)
    # A member waits for its group replica, so that a replacement matches the other ranks.
    if not (found.hash and (withheld or (member and blueprint.rolls))):
        return in_revision(blueprint.revision, template)
    # A standalone clique may have got a newer template already, which most of its pods never ran.
    last_reached = None if member else live.status.current_pod_template_hash
    for hash_ in filter(None, (last_reached, found.hash)):
        if revision := blueprint.revision_with(template, hash_):
            return in_revision(revision, template)
    return found
