"""Which version of its pod template, and of its shape, each clique gets."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from grove.api import labels
from grove.api.base import Manifest
from grove.api.core import Pod
from grove.api.podclique import PodClique
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, RevisionData
from grove.plan.core.children import without
from grove.plan.core.incarnations import Recovery, last_recovery
from grove.plan.core.keys import set_replica_of
from grove.plan.core.layouts import unit_version
from grove.plan.model.location import component_of
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.revisions import routing_revision_of, shape_of

_GROVE_LABELS = {
    *labels.of_set(""),
    labels.COMPONENT,
    labels.NAME,
    labels.SET_REPLICA,
    labels.GANG,
    labels.TEMPLATE_HASH,
    labels.ROUTING_REVISION,
    *labels.PLACING,
}


class TemplateVersion(NamedTuple):
    hash: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    pod_spec: Manifest
    volume_claim_templates: list[Manifest]
    replicas: int
    min_available: int
    routing_revision: str | None
    group_size: int | None = None
    """For a member in a revision, the number of pods in one group replica."""


def version_in_revision(revision: RevisionData, template: str) -> TemplateVersion:
    clique = next(c for c in revision.template.cliques if c.name == template)
    hash_ = revision.pod_template_hashes[template]
    spec, shape = clique.spec, shape_of(revision.template, template)
    return TemplateVersion(
        hash_,
        clique.labels,
        clique.annotations,
        spec.pod_spec,
        spec.volume_claim_templates,
        spec.replicas,
        spec.min_available or max(1, spec.replicas),
        routing_revision_of(revision),
        sum(replicas for _, replicas, _ in shape) if shape else None,
    )


def version_as_found(clique: PodClique) -> TemplateVersion:
    metadata, spec = clique.metadata, clique.spec
    recorded = labels.parse_index(metadata.annotations.get(labels.TEMPLATE_REPLICAS))
    return TemplateVersion(
        metadata.labels.get(labels.TEMPLATE_HASH, ""),
        without(metadata.labels, _GROVE_LABELS),
        metadata.annotations,
        spec.pod_spec,
        spec.volume_claim_templates,
        spec.replicas if recorded is None else recorded,
        spec.min_available or max(1, spec.replicas),
        metadata.labels.get(labels.ROUTING_REVISION),
    )


def version_differences(wanted: TemplateVersion, found: TemplateVersion) -> Iterator[str]:
    """The keys of labels and annotations that `found` lacks, or has with another value."""
    for own, theirs in (
        (without(wanted.labels, _GROVE_LABELS), found.labels),
        (without(wanted.annotations, labels.BOOKKEEPING), found.annotations),
    ):
        yield from (key for key, value in own.items() if theirs.get(key) != value)


def revision_for_new(
    resolved: ResolvedSet,
    replica: int,
    component: CliqueTemplate | GroupTemplate,
    good: RevisionData | None = None,
) -> RevisionData:
    """The revision for a new standalone clique or group replica. `good` overrides the usual one."""
    is_held = resolved.keeps_old_template(replica) or resolved.is_retiring(component)
    return revision_having(resolved, component, good or (resolved.settled if is_held else None))


def revision_having(
    resolved: ResolvedSet, component: CliqueTemplate | GroupTemplate, wanted: RevisionData | None
) -> RevisionData:
    """`wanted` if it has the component, and otherwise the revision of the replica's layout."""
    if wanted and (not resolved.has_other_layouts or unit_version(wanted, component)):
        return wanted
    return resolved.layout.source_of(component)


def version_beside(
    resolved: ResolvedSet, template: str, siblings: Mapping[str, PodClique], usual: RevisionData
) -> TemplateVersion:
    """The version in the revision that `siblings` have, which is `usual` if that fits them."""
    hashes = {name: version_as_found(clique).hash for name, clique in siblings.items()}
    candidates = (usual, *resolved.history)
    known = [r for r in candidates if template in r.pod_template_hashes]
    matching = [r for r in known if hashes.items() <= r.pod_template_hashes.items()]
    routed = {version_as_found(clique).routing_revision for clique in siblings.values()}
    same = (revision for revision in matching if routing_revision_of(revision) in routed)
    return version_in_revision(next(same, [*matching, *known][0]), template)


def version_for_existing(
    resolved: ResolvedSet, replica: int, template: str, live: PodClique, recovery: Recovery | None
) -> TemplateVersion:
    """The version for a clique that is not being replaced. `recovery` is its set replica's last."""
    member, found = labels.GROUP in live.metadata.labels, version_as_found(live)
    # A member waits for its group replica, so that a replacement matches the other ranks.
    waits = member and (resolved.rolls or has_other_shape(resolved, template, live))
    stays = resolved.keeps_old_template(replica) or waits or _is_retiring(resolved, live)
    is_known = template in resolved.revision.pod_template_hashes
    if is_known and not (found.hash and (stays or is_suspended(resolved, recovery))):
        newest = version_in_revision(resolved.revision, template)
        return _routed_as(found, newest) if member else newest
    # A standalone clique may have got a newer template already, which most of its pods never ran.
    last_reached = None if member else live.status.current_pod_template_hash
    for hash_ in filter(None, (last_reached, found.hash)):
        if revision := resolved.revision_with(template, hash_):
            return _routed_as(found, version_in_revision(revision, template))
    return found


def _is_retiring(resolved: ResolvedSet, clique: PodClique) -> bool:
    component = component_of(resolved, clique) if resolved.layout.retiring else None
    return component is not None and resolved.is_retiring(component)


def _routed_as(found: TemplateVersion, version: TemplateVersion) -> TemplateVersion:
    """Several revisions may share a pod template. A clique stays with the one it was built from."""
    if found.hash != version.hash or found.routing_revision is None:
        return version
    return version._replace(routing_revision=found.routing_revision)


def last_good(
    resolved: ResolvedSet,
    component: CliqueTemplate | GroupTemplate,
    has_served: Callable[[str], bool],
) -> RevisionData | None:
    """The revision that new units are built from while none has served on the newest template.

    `has_served` says whether the component has last served on a generation hash somewhere.
    """
    if not (resolved.rolls and resolved.earlier):
        return None
    recorded = resolved.recorded_good.get(component.name)
    served = (r for r in resolved.history if has_served(r.generation_hash))
    restored = (r for r in resolved.history if r.generation_hash == recorded)
    good = next(itertools.chain(served, restored), resolved.revision)
    return resolved.if_outdated(component, good)


def has_other_shape(resolved: ResolvedSet, template: str, member: PodClique) -> bool:
    """Whether a member comes from a revision in which its group replica has another shape."""
    own = resolved.revision_with(template, member.metadata.labels.get(labels.TEMPLATE_HASH))
    if own is None or own is resolved.revision:
        return False
    return shape_of(own.template, template) != shape_of(resolved.revision.template, template)


def awaits_new_shape(resolved: ResolvedSet, clique: PodClique, pods: Iterable[Pod]) -> bool:
    """Under OnDelete, whether a member has lost pods that cannot be replaced on their own.

    Their replacements are due the newest template, which does not fit the other ranks.
    """
    replica = None if resolved.rolls else set_replica_of(clique)
    if replica is None or resolved.keeps_old_template(replica.number):
        return False
    if _is_retiring(resolved, clique):
        return False
    template = resolved.template_of(clique)
    if template is None or not has_other_shape(resolved, template.name, clique):
        return False
    return sum(pod.live for pod in pods) < clique.spec.quorum


def must_roll_back(resolved: ResolvedSet, clique: PodClique) -> bool:
    """Whether a recreated clique must return to its earlier template before it creates pods."""
    recovery, replica = last_recovery([clique]), set_replica_of(clique)
    template = resolved.template_of(clique) if is_suspended(resolved, recovery) else None
    if template is None or replica is None:
        return False
    wanted = version_for_existing(resolved, replica.number, template.name, clique, recovery)
    return wanted.hash != version_as_found(clique).hash


def is_suspended(resolved: ResolvedSet, recovery: Recovery | None) -> bool:
    """Whether a recovery suspends the update, which a recreation must not finish if it stalled.

    A later edit may be the fix, and is not suspended.
    """
    generation = resolved.revision.generation_hash
    return resolved.rolls and recovery is not None and recovery.suspends == generation
