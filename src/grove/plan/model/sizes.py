"""The sizes of groups and cliques that Grove acts on, and the indices of a group's replicas.

Sizes are capped: an object that is scaled past Grove's limits is treated as if it still had its
last size."""

from typing import TypeVar

from grove.api import labels
from grove.api.meta import Owner
from grove.api.podclique import PodClique
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core import incarnations, limits
from grove.plan.core.conditions import Blocker, Reason
from grove.plan.core.indices import Indices, parse_indices
from grove.plan.core.keys import set_replica_of
from grove.plan.core.surge import surge_of
from grove.plan.core.writes import Update, Write, annotating
from grove.plan.model.resolved import ResolvedSet

T = TypeVar("T", PodClique, PodCliqueScalingGroup)


def group_indices(resolved: ResolvedSet, group: PodCliqueScalingGroup) -> Indices:
    """The indices of all replicas that a group is to have, with the extra ones of an update."""
    counted, extras = counted_indices(resolved, group), surge_of(group).indices
    return counted.including(extras) if extras else counted


def counted_indices(resolved: ResolvedSet, group: PodCliqueScalingGroup) -> Indices:
    """The indices that count towards a group's size. They exceed it until a scale-in is recorded.

    A record holds for one incarnation, so a recreated set replica has a whole base gang again.
    With volume claims it holds for good, since other indices would have other claims.
    """
    size = capped_group(resolved, group).spec.replicas
    recorded = recorded_indices(group, for_good=_has_volume_claims(resolved, group)) or Indices()
    if not (extras := set(surge_of(group).indices)):
        return recorded.resized(max(size, len(recorded)))
    taken = recorded.including(extras)
    return taken.resized(max(size + len(extras), len(taken))).without(extras)


def recorded_indices(group: PodCliqueScalingGroup, *, for_good: bool = False) -> Indices | None:
    """None if the group has no record that can be read. One of an earlier incarnation is empty."""
    text, _, incarnation = group.metadata.annotations.get(labels.INDICES, "").partition("@")
    if labels.parse_index(incarnation) is None:
        return None
    holds = for_good or incarnation == str(incarnations.of(group))
    return parse_indices(text) if holds else Indices()


def _has_volume_claims(resolved: ResolvedSet, group: PodCliqueScalingGroup) -> bool:
    replica = set_replica_of(group) if resolved.has_volume_claims else None
    template = replica and resolved.group_named(replica.number, group.metadata.name)
    return template is not None and template.name in resolved.groups_with_claims


def indices_record(indices: Indices, incarnation: int) -> dict[str, str]:
    return {labels.INDICES: f"{indices}@{incarnation}"}


def may_differ_in_indices(old: PodCliqueScalingGroup, new: PodCliqueScalingGroup) -> bool:
    def inputs(group: PodCliqueScalingGroup) -> object:
        record = group.metadata.annotations.get(labels.INDICES)
        return group.spec.replicas, record, incarnations.of(group), surge_of(group)

    return inputs(old) != inputs(new)


def may_differ_in_gangs(old: PodCliqueScalingGroup, new: PodCliqueScalingGroup) -> bool:
    """Whether another number of the group's replicas may be in the base gang."""
    before, after = old.metadata.annotations, new.metadata.annotations
    return any(before.get(key) != after.get(key) for key in (labels.BASE_REPLICAS, labels.LAYOUT))


def capped_group(resolved: ResolvedSet, group: PodCliqueScalingGroup) -> PodCliqueScalingGroup:
    return _capped(resolved, group, group.status.replicas)


def capped_clique(resolved: ResolvedSet, clique: PodClique) -> PodClique:
    status = clique.status
    last = status.replicas if status.accepted_replicas is None else status.accepted_replicas
    return _capped(resolved, clique, last)


def record_capped_size(owner: Owner, wanted: int, capped: int) -> list[Write]:
    """Annotates an object with its capped size. The status has it too, but backups omit that."""
    value = None if capped == wanted else str(capped)
    if owner.metadata.annotations.get(labels.HELD_REPLICAS) == value:
        return []
    return [Update(owner.kind, owner.metadata, annotating({labels.HELD_REPLICAS: value}))]


def _capped(resolved: ResolvedSet, scaled: T, last: int) -> T:
    most = _size_limit(resolved, scaled)
    if not (last or scaled.status.observed_generation):  # Perhaps restored from a backup.
        recorded = labels.parse_index(scaled.metadata.annotations.get(labels.HELD_REPLICAS))
        last = most if recorded is None else recorded
    replicas = limits.capped(scaled.spec.replicas, most, last)
    if replicas == scaled.spec.replicas:
        return scaled
    return scaled.model_copy(update={"spec": scaled.spec.model_copy(update={"replicas": replicas})})


def excess(resolved: ResolvedSet, scaled: PodClique | PodCliqueScalingGroup) -> Blocker | None:
    most = _size_limit(resolved, scaled)
    if scaled.spec.replicas <= most:
        return None
    return Blocker(
        Reason.LIMIT_EXCEEDED,
        f"{type(scaled).__name__} {scaled.metadata.name} was scaled to {scaled.spec.replicas} and "
        f"stays as it is, since a gang may have {limits.MAX_GANG_PODS} pods and a set "
        f"{limits.MAX_SET_PODS}; scale it to at most {most}",
    )


def _size_limit(resolved: ResolvedSet, scaled: PodClique | PodCliqueScalingGroup) -> int:
    """The largest size that is allowed, or 0 for an object that the set does not call for."""
    if isinstance(scaled, PodClique):
        clique = resolved.template_of(scaled)
        return resolved.most_pods(clique) if clique else 0
    replica = set_replica_of(scaled)
    group = replica and resolved.group_named(replica.number, scaled.metadata.name)
    return resolved.most_replicas(group) if group else 0
