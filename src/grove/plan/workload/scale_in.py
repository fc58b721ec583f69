"""Chooses the replicas that a group or a set keeps when it is scaled in.

The choice is made from pods, since statuses lag. A group records it in an annotation before any
clique is deleted. A set needs no record, because its replicas wait for the published `ResolvedSet`.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

from grove.api import kinds, names
from grove.api.meta import Object, ObjectMeta
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core import incarnations
from grove.plan.core.indices import Indices
from grove.plan.core.keys import direct_replica_of
from grove.plan.core.surge import surge_of
from grove.plan.core.writes import Update, Write, annotating
from grove.plan.model.location import location_in
from grove.plan.model.pod_choice import Worth, in_order_of_removal
from grove.plan.model.replicas import ReplicaCliques, SetReplicaState
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.sizes import capped_group, counted_indices, indices_record, recorded_indices


def record_group_indices(
    resolved: ResolvedSet,
    group: PodCliqueScalingGroup,
    existing: Callable[[], Collection[int]],
    replica_at: Callable[[int], ReplicaCliques | None],
) -> list[Write]:
    """Annotates a group with the indices that it is to have at its present size."""

    def worths(indices: Iterable[int]) -> dict[int, Worth]:
        return {index: _worth(replica_at(index)) for index in indices}

    size = capped_group(resolved, group).spec.replicas
    location, indices = location_in(resolved, group, 0), counted_indices(resolved, group)
    if recorded_indices(group) is None:
        indices = Indices.of(existing()).without(surge_of(group).indices)
    template = location.group if location else None
    partition = resolved.rolling_update_params(template, group).partition if template else 0
    indices = _resized(indices, size, existing, worths, partition, surge_of(group).indices)
    record = indices_record(indices, incarnations.of(group))
    if record.items() <= group.metadata.annotations.items():
        return []
    return [Update(kinds.GROUP, group.metadata, annotating(record))]


def with_chosen_replicas(
    resolved: ResolvedSet,
    before: Indices | None,
    children: Callable[[], Iterable[Object]],
    replica_at: Callable[[int], SetReplicaState],
) -> ResolvedSet:
    """Gives a set its indices. `before` are the last published, or None to go by its `children`."""

    def existing() -> set[int]:
        return _replicas_with_children(resolved.metadata, children())

    def worths(indices: Iterable[int]) -> dict[int, Worth]:
        return _set_worths({index: replica_at(index) for index in indices})

    present = Indices.of(existing()) if before is None else before
    indices = _resized(present, resolved.replicas, existing, worths)
    return replace(resolved, indices=indices)


def _resized(
    present: Indices,
    size: int,
    existing: Callable[[], Collection[int]],
    worths: Callable[[Iterable[int]], Mapping[int, Worth]],
    partition: int = 0,
    extras: Collection[int] = (),
) -> Indices:
    if not 0 < size < len(present):
        return (
            present.including(extras).resized(size + len(extras)).without(extras)
            if extras and size
            else present.resized(size)
        )
    worth = worths(index for index in existing() if index in present)
    # A replica without nodes is no better than one that does not exist, so it leaves no hole.
    placed = {index: value for index, value in worth.items() if value.scheduled}
    kept = Indices.of([*in_order_of_removal(placed, partition)[-size:], *extras])
    return kept.resized(size + len(set(extras))).without(extras)


def _replicas_with_children(owner: ObjectMeta, children: Iterable[Object]) -> set[int]:
    """Orphans count, since the set adopts them. A label counts only if the name agrees with it."""
    return {
        replica.number
        for child in children
        if (replica := direct_replica_of(child)) and not child.metadata.terminating
        if child.metadata.controller is None or child.metadata.controlled_by(owner)
        if child.metadata.name.startswith(names.child(owner.name, replica.number, ""))
    }


def _worth(replica: ReplicaCliques | None) -> Worth:
    if replica is None or not replica.complete:
        return Worth()
    resolved, pods, updated = replica.location.resolved, [], True
    scheduled = replica.has_minimum(lambda pod: pod.live and pod.scheduled)
    for state in replica.clique_states:
        own = replica.pods_of(state)
        updated &= all(resolved.is_newest(state.template.name, pod) for pod in own)
        pods += own
    return Worth.of(pods, serves=replica.serves, scheduled=scheduled, updated=updated)


def _set_worths(replicas: Mapping[int, SetReplicaState]) -> dict[int, Worth]:
    """Set replicas that serve rank by how many of their units do, unless all are whole.

    Clients expect a healthy set to keep its lowest indices, even if autoscalers have sized its
    replicas differently.
    """
    found = {index: _health(replica) for index, replica in replicas.items()}
    all_whole = all(0 < serving == wanted for _, serving, wanted in found.values())
    return {
        index: worth._replace(updated=False, deletion_cost=0 if all_whole else serving)
        for index, (worth, serving, _) in found.items()
    }


def _health(replica: SetReplicaState) -> tuple[Worth, int, int]:
    """The worth of a set replica's minimum, and the numbers of its serving and wanted units."""
    if len(replica.group_states) < len(replica.resolved.groups):
        return Worth(), 0, 0
    standalone = replica.standalone
    needed, states = [_worth(standalone)], standalone.clique_states
    serving = sum(pod.live and pod.ready for state in states for pod in standalone.pods_of(state))
    wanted = sum(state.clique.spec.replicas for state in states)
    for group in replica.group_states:
        instances = sorted((_worth(group.replica_cliques(i)) for i in group.existing), reverse=True)
        needed += [*instances, Worth()][: group.quorum]
        serving, wanted = serving + sum(worth.serves for worth in instances), wanted + group.size
    return min(needed), serving, wanted
