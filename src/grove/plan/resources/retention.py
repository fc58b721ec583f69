"""Applies `persistentVolumeClaimRetentionPolicy` to the claims that Grove made for one clique.

A claim is deleted only if an annotation says so. Under `whenScaled: Delete` it gets one while its
index is in use, with the UIDs of its set and its component. So no claim goes that a scale-in left
under Retain, or that an earlier set, group or clique of the same name left."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from grove.api import kinds, labels
from grove.api.core import Pod
from grove.api.podclique import PodClique, Retention, RetentionPolicy
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.api.volumes import VolumeClaim
from grove.plan.core.indices import Indices
from grove.plan.core.keys import group_replica_of, set_replica_of
from grove.plan.core.writes import Delete, Update, Write, annotating
from grove.plan.model.pod_choice import pod_indices
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.sizes import capped_clique, group_indices, recorded_indices
from grove.plan.model.volume_claims import is_managed, retention_marks, scaling_mark


class InUse(NamedTuple):
    indices: Indices
    component_uid: str = ""
    """The UID of the group or standalone clique that has chosen them. Empty if the set has."""


def indices_in_use(
    resolved: ResolvedSet,
    claim: VolumeClaim,
    group: PodCliqueScalingGroup | None,
    clique: PodClique | None,
    pods: list[Pod],
) -> InUse | None:
    """The pod indices of a claim's clique. None while a group or a clique is yet to say."""
    replica, member = set_replica_of(claim), group_replica_of(claim)
    assert replica is not None, "a claim without one has no policy"
    if replica.number not in resolved.indices:
        return InUse(Indices())
    if member:
        if group is None or recorded_indices(group) is None:
            return None
        if member.number not in group_indices(resolved, group):
            return InUse(Indices(), group.metadata.uid)
    if clique is None:
        return None
    own = resolved.at(replica.number)
    return InUse(pod_indices(own, capped_clique(own, clique), pods), (group or clique).metadata.uid)


@dataclass(frozen=True)
class CliqueClaims:
    resolved: ResolvedSet
    policy: RetentionPolicy
    in_use: InUse | None
    has_pod: Callable[[VolumeClaim], bool]

    def writes(self, claims: Iterable[VolumeClaim]) -> Iterator[Write]:
        """Yields at most one write for each claim."""
        return filter(None, map(self._write, filter(is_managed, claims)))

    def _write(self, claim: VolumeClaim) -> Write | None:
        metadata, uid, in_use = claim.metadata, self.resolved.metadata.uid, self.in_use
        component = in_use.component_uid if in_use else ""
        marks = retention_marks(self.policy, uid, component)
        is_used = in_use and int(metadata.labels[labels.POD_INDEX]) in in_use.indices
        if self.policy.when_scaled is Retention.DELETE and not is_used:
            mark = metadata.annotations.get(labels.DELETE_WHEN_SCALED, "")
            is_stopping = self.has_pod(claim)
            if in_use and not is_stopping and mark.startswith(scaling_mark(uid, component)):
                return Delete(kinds.VOLUME_CLAIM, metadata, if_unchanged=True)
            # One edit may both change the policy and scale in, and then a claim has no mark yet.
            if mark.startswith(uid) or not (in_use and is_stopping):
                del marks[labels.DELETE_WHEN_SCALED]
        if all(metadata.annotations.get(key) == value for key, value in marks.items()):
            return None
        return Update(kinds.VOLUME_CLAIM, metadata, annotating(marks))
