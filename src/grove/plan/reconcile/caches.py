"""State that reconciles derive from the view and keep, each with the events that outdate it."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

from grove.api import kinds, labels
from grove.api.core import Pod
from grove.api.meta import Object
from grove.api.podclique import PodClique
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core import incarnations
from grove.plan.core.children import without
from grove.plan.core.indices import Indices
from grove.plan.core.keys import (
    GangKey,
    Replica,
    direct_replica_of,
    gang_key_of,
    group_replica_of,
    set_key_of,
    set_replica_of,
)
from grove.plan.gang.podgangs import pod_mutations
from grove.plan.model.backend import PodMutation
from grove.plan.model.gang import Gang
from grove.plan.model.layout import RecordedLayouts, recorded_layout
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.view import View
from grove.plan.reconcile.effects import Get, Steps
from grove.plan.reconcile.resolved_sets import ResolvedSets
from grove.plan.reconcile.triggers import edited, ownership_changed
from grove.plan.rollout.observe import Memo
from grove.plan.rollout.repairs import RestOfSet, has_lost_nodes
from grove.plan.status.aggregate import AggregateStatus, ReplicaSummary, StatusAggregator
from grove.plan.status.gang import kept_out
from grove.runtime.objects import Key, key_of
from grove.runtime.store import Change

K = TypeVar("K", bound=Hashable)

_LARGE_GANG = 16
"""Cliques. A smaller gang is quick to build, and a set may have thousands of them."""
_MOST_REPAIRS = 100
"""Cliques. A lost rack may leave thousands of a set short, and any of them will do."""


@dataclass
class _CachedGang:
    gang: Gang
    mutations: Mapping[str, PodMutation] | None = None

    @cached_property
    def pod_uids(self) -> set[str]:
        return {pod.metadata.uid for pod in self.gang.pods}


class GangCache:
    """Builds gangs, and keeps large base gangs, which many cliques and scaled gangs read.

    A cached gang may lack pods that are new or newly ready. That delays a reader only until the
    gang's own reconcile, which every such change triggers. A loss drops the entry at once.
    """

    def __init__(self, view: View, sets: ResolvedSets) -> None:
        self._view = view
        self._entries: dict[GangKey | None, _CachedGang] = {}
        view.pods.subscribe(self._on_pod)
        view.cliques.subscribe(self._on_clique)
        view.groups.subscribe(lambda change: self.forget(map(set_replica_of, change.objects)))
        sets.replicas_changed.subscribe(self.forget)
        view.cluster_changed.subscribe(lambda _: self._entries.clear())

    def base_gang(self, resolved: ResolvedSet, replica: Replica) -> Gang | None:
        entry = self._entry(resolved, GangKey(replica))
        return entry.gang if entry else None

    def pod_mutation(self, resolved: ResolvedSet, clique: PodClique) -> PodMutation | None:
        """What the scheduler's backend adds to a new pod. None if the clique is in no gang."""
        key = gang_key_of(clique)
        if key is None or (entry := self._entry(resolved, key)) is None:
            return None
        if entry.mutations is None:
            view = self._view
            entry.mutations = pod_mutations(entry.gang, view.scheduler_objects, view.environment)
        return entry.mutations.get(clique.metadata.name)

    def forget(self, replicas: Iterable[Replica | None]) -> None:
        for replica in filter(None, replicas):
            self._entries.pop(GangKey(replica), None)

    def _entry(self, resolved: ResolvedSet, key: GangKey) -> _CachedGang | None:
        if key in self._entries:
            return self._entries[key]
        if (gang := self._view.gang(resolved, key)) is None:
            return None
        entry = _CachedGang(gang)
        if key.group_replica is None and len(gang.members) > _LARGE_GANG:
            self._entries[key] = entry
        return entry

    def _on_pod(self, change: Change[Pod]) -> None:
        old, new = change.old, change.new
        if old and self._entries and (entry := self._entries.get(key := gang_key_of(old))):
            lost = not (new and new.live) or old.ready > new.ready or ownership_changed(old, new)
            if lost and old.metadata.uid in entry.pod_uids:
                del self._entries[key]

    def _on_clique(self, change: Change[PodClique]) -> None:
        old, new = change.old, change.new
        if old is None or (entry := self._entries.get(key := gang_key_of(old))) is None:
            return
        # A recreation of the whole gang reaches its cliques one by one, and is known already.
        known = max(incarnations.highest([old]), entry.gang.subgangs[0].incarnation)
        same = new and old.spec.replicas == new.spec.replicas and not ownership_changed(old, new)
        if not same or incarnations.highest(change.objects) > known:
            del self._entries[key]


class UnitCache:
    """Keeps the group replicas of each running update or move as units, until one changes."""

    def __init__(self, view: View, sets: ResolvedSets) -> None:
        self._memos: dict[Replica | None, Memo] = {}
        self._short_cliques_of = view.cliques.index(
            lambda clique: set_key_of(clique) if has_lost_nodes(clique) else None
        )
        self._gangs_without_room_in = view.pod_gangs.index(
            lambda pod_gang: set_replica_of(pod_gang) if kept_out(pod_gang) else None
        )
        view.pods.subscribe(self._on_member)
        view.cliques.subscribe(self._on_member)
        view.groups.subscribe(self._on_group)
        sets.replicas_changed.subscribe(self._forget)

    def of(self, replica: Replica) -> Memo:
        return self._memos.setdefault(replica, {})

    def rest_of_set(self, resolved: ResolvedSet, replica: Replica) -> RestOfSet:
        if not resolved.at(replica.number).surges:
            return RestOfSet()
        short = self._short_cliques_of[replica.parent_key][:_MOST_REPAIRS]
        replicas = filter(None, {replica, *map(set_replica_of, short)})
        return RestOfSet.of(short, (g for r in replicas for g in self._gangs_without_room_in[r]))

    def _on_member(self, change: Change[Any]) -> None:
        for obj in change.objects if self._memos else ():
            memo, group_replica = self._memos.get(set_replica_of(obj)), group_replica_of(obj)
            if memo and group_replica:
                memo.pop(group_replica, None)

    def _on_group(self, change: Change[Any]) -> None:
        """The records of indices and evictions change often, and reach only pending writes."""
        old, new = change.old, change.new
        if not (old and new) or edited(_without_records(old), _without_records(new)):
            self._forget(map(set_replica_of, change.objects))
        elif edited(old, new) and (memo := self._memos.get(set_replica_of(new))):
            for replica in [replica for replica, unit in memo.items() if unit.in_place_updates]:
                del memo[replica]

    def _forget(self, replicas: Iterable[Replica | None]) -> None:
        for replica in replicas:
            self._memos.pop(replica, None)


def _without_records(group: PodCliqueScalingGroup) -> PodCliqueScalingGroup:
    annotations = without(group.metadata.annotations, labels.RECORDS)
    return group.model_copy(update={"metadata": replace(group.metadata, annotations=annotations)})


class LayoutCache:
    """Keeps the layouts that a set's children record, until one of the records changes."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._entries: dict[Key | None, tuple[list[str | None], RecordedLayouts]] = {}
        view.cliques.subscribe(self._on_child)
        view.groups.subscribe(self._on_child)

    def with_layouts(self, resolved: ResolvedSet) -> ResolvedSet:
        key = key_of(resolved)
        hashes = [r.layout_hash for r in resolved.history]
        if (entry := self._entries.pop(key, None)) and entry[0] == hashes:
            resolved = replace(resolved, layouts=entry[1])
        else:
            resolved = resolved.with_layouts(partial(self._view.children_on, key))
        if resolved.layouts and resolved.layouts.behind:
            self._entries[key] = hashes, resolved.layouts
        return resolved

    def forget(self, key: Key) -> None:
        self._entries.pop(key, None)

    def _on_child(self, change: Change[Any]) -> None:
        old, new = change.old, change.new
        if (
            old
            and new
            and recorded_layout(old) == recorded_layout(new)
            and not ownership_changed(old, new)
        ):
            return
        for child in filter(direct_replica_of, change.objects):
            self._entries.pop(set_key_of(child), None)


class Aggregators:
    """The `StatusAggregator` of each set, or of each group."""

    def __init__(self, replica_of: Callable[[Object], Replica | None]) -> None:
        self._replica_of = replica_of
        self._aggregators: dict[Key, StatusAggregator] = {}

    def aggregate(
        self,
        parent: Key,
        indices: Indices,
        existing: Callable[[], Iterable[int]],
        summarise: Callable[[int], ReplicaSummary],
    ) -> AggregateStatus:
        if parent not in self._aggregators:
            self._aggregators[parent] = StatusAggregator(existing())
        return self._aggregators[parent].total(indices, summarise)

    def invalidate(self, change: Change[Any]) -> Iterator[Key]:
        """Has a child's replica summarised again, and yields the parent to reconcile."""
        for replica in filter(None, map(self._replica_of, change.objects)):
            if aggregator := self._aggregators.get(replica.parent_key):
                aggregator.invalidate(replica.number)
                yield replica.parent_key

    def invalidate_replicas(self, replicas: Iterable[Replica]) -> None:
        for replica in replicas:
            if aggregator := self._aggregators.get(replica.parent_key):
                aggregator.invalidate(replica.number)

    def forget(self, parent: Key) -> None:
        """Drops the total of a parent that is gone, or whose replicas may all have changed."""
        self._aggregators.pop(parent, None)


class VanishedPods(Generic[K]):
    """Remembers live pods that left the view, until a reconcile has asked whether they still exist.

    A pod that loses the label `managed-by` leaves one watch before it enters the other. In between
    it would count as lost, and get a duplicate or have its group replica recreated.
    """

    def __init__(self, view: View, key_for: Callable[[Pod], K | None]) -> None:
        self._key_for = key_for
        self._unconfirmed: dict[K, list[Key]] = {}
        view.pods.subscribe(self._on_pod)

    def __contains__(self, key: K) -> bool:
        return key in self._unconfirmed

    def confirm(self, key: K) -> Steps[None]:
        """Afterwards, the view has each of the key's vanished pods that still exists."""
        pods = self._unconfirmed.get(key, [])
        while pods:
            yield Get(kinds.POD, pods[0])
            del pods[0]
        self._unconfirmed.pop(key, None)

    def _on_pod(self, change: Change[Pod]) -> None:
        old = change.old
        if old and old.live and change.new is None and (key := self._key_for(old)) is not None:
            self._unconfirmed.setdefault(key, []).append(key_of(old))
