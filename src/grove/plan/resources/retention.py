"""Applies `persistentVolumeClaimRetentionPolicy` to the claims that Grove made for one clique.

Under `whenDeleted: Delete` the set owns a claim, and the garbage collector does the rest. Under
`whenScaled: Delete` a claim is annotated with the set's UID while its index is in use, and is
deleted once it is not. So no claim goes that a scale-in left under Retain, or that an earlier set
left."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from grove.api import kinds, labels
from grove.api.core import Pod
from grove.api.podclique import PodClique, Retention, RetentionPolicy
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.api.volumes import VolumeClaim
from grove.plan.core.children import adoption, disowning
from grove.plan.core.indices import Indices
from grove.plan.core.keys import group_replica_of, set_replica_of
from grove.plan.core.writes import Delete, Update, Write, annotating
from grove.plan.model.pod_choice import pod_indices
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.sizes import capped_clique, group_indices, recorded_indices


def indices_in_use(
    resolved: ResolvedSet,
    claim: VolumeClaim,
    group: PodCliqueScalingGroup | None,
    clique: PodClique | None,
    pods: list[Pod],
) -> Indices | None:
    """The pod indices of a claim's clique. None while a group or a clique is yet to say."""
    replica, member = set_replica_of(claim), group_replica_of(claim)
    assert replica is not None, "a claim without one has no policy"
    if replica.number not in resolved.indices:
        return Indices()
    if member:
        if group is None or recorded_indices(group) is None:
            return None
        if member.number not in group_indices(resolved, group):
            return Indices()
    own = resolved.at(replica.number)
    return pod_indices(own, capped_clique(own, clique), pods) if clique else None


@dataclass(frozen=True)
class CliqueClaims:
    resolved: ResolvedSet
    policy: RetentionPolicy
    indices: Indices | None
    has_pod: Callable[[VolumeClaim], bool]

    def writes(self, claims: Iterable[VolumeClaim]) -> Iterator[Write]:
        """At most one for each claim. One that something else controls is left alone."""
        for claim in claims:
            metadata = claim.metadata
            is_ours = metadata.controller is None or metadata.controlled_by(self.resolved.metadata)
            if is_ours and not metadata.terminating:
                yield from filter(None, [self._when_deleted(claim) or self._when_scaled(claim)])

    def _when_deleted(self, claim: VolumeClaim) -> Write | None:
        is_owned = claim.metadata.controller is not None
        if is_owned == (self.policy.when_deleted is Retention.DELETE):
            return None
        change = disowning if is_owned else adoption
        return change(self.resolved.owner, kinds.VOLUME_CLAIM, claim.metadata)

    def _when_scaled(self, claim: VolumeClaim) -> Write | None:
        metadata, uid = claim.metadata, self.resolved.metadata.uid
        mark = metadata.annotations.get(labels.DELETE_WHEN_SCALED)
        if self.policy.when_scaled is Retention.RETAIN:
            return _marking(claim, None) if mark else None
        if self.indices is None:
            return None
        if int(metadata.labels[labels.POD_INDEX]) in self.indices or self.has_pod(claim):
            return None if mark == uid else _marking(claim, uid)
        return Delete(kinds.VOLUME_CLAIM, metadata, if_unchanged=True) if mark == uid else None


def _marking(claim: VolumeClaim, value: str | None) -> Write:
    patch = annotating({labels.DELETE_WHEN_SCALED: value})
    return Update(kinds.VOLUME_CLAIM, claim.metadata, patch)
