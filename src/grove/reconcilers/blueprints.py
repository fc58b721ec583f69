"""Hands each set's resolved set from the set's reconciler to those of its children.

Children never read the set's spec. So they cannot act on a template that is not accepted yet, nor
build a new replica from an old template when both change in one edit. This is derived state:
after a restart, children rest until their set has had its first pass.
"""

from collections.abc import Callable
from functools import partial

from grove.api import kinds, labels
from grove.api.meta import Object
from grove.api.podgang import PodGang
from grove.plan.core import limits
from grove.plan.core.keys import GangKey, Replica, set_replica_of
from grove.plan.gang.release import has_its_pods
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.slow_start import SlowStart
from grove.reconcilers.cache import Cache, parent_key, set_key_of
from grove.runtime.objects import Key
from grove.runtime.store import Change


class Blueprints:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._published: dict[Key, ResolvedSet] = {}
        self._subscribers: list[Callable[[list[Replica]], None]] = []
        self._observers: list[Callable[[Key], None]] = []
        self._starts: dict[Key, SlowStart] = {}
        cache.gangs.subscribe(self._on_gang)

    def subscribe(self, subscriber: Callable[[Replica], None]) -> None:
        """`subscriber` is told of each set replica that a new resolved set may affect, and of each
        new one when it is to be begun."""

        def tell_each(replicas: list[Replica]) -> None:
            for replica in replicas:
                subscriber(replica)

        self.subscribe_to_batches(tell_each)

    def subscribe_to_batches(self, subscriber: Callable[[list[Replica]], None]) -> None:
        self._subscribers.append(subscriber)

    def observe(self, observer: Callable[[Key], None]) -> None:
        """`observer` is told of each set whose templates in use may have changed."""
        self._observers.append(observer)

    def publish(self, key: Key, resolved: ResolvedSet) -> bool:
        """Returns whether more than the number of replicas and the turn changed."""
        old, self._published[key] = self._published.get(key), resolved
        alike = old is not None and old.builds_like(resolved)
        if not (old and alike and old.settled_hash == resolved.settled_hash):
            for observer in self._observers:
                observer(key)
        if old and alike:
            turns = (
                {old.updating_replica, resolved.updating_replica}
                if old.updating_replica != resolved.updating_replica
                else set()
            )
            numbers = {
                updating_replica for updating_replica in turns if updating_replica is not None
            }
            if resized := range(*sorted((old.replicas, resolved.replicas))):
                numbers |= {number for number in self._existing(resolved) if number in resized}
                numbers.update(self._starts[key].resize(_to_begin(resolved)))
            self._announce(key, numbers)
            return False
        waiting = self._starts[key].resize(0) if old else []
        cliques = limits.cliques_per_replica(resolved.template)
        self._starts[key] = start = SlowStart(cliques, partial(self._has_pods, key))
        begun = start.resize(_to_begin(resolved))
        self._announce(key, {*self._existing(resolved), *waiting, *begun})
        return True

    def withdraw(self, key: Key) -> None:
        self._published.pop(key, None)
        self._starts.pop(key, None)

    def get(self, key: Key) -> ResolvedSet | None:
        """None unless the set is there to be served."""
        resolved, pcs = self._published.get(key), self._cache.sets.get(key)
        if resolved is None or pcs is None or pcs.metadata.terminating:
            return None
        return resolved if resolved.metadata.uid == pcs.metadata.uid else None

    def governing(self, child: Object) -> ResolvedSet | None:
        """The resolved set of the set that controls a group or clique, directly or by a group."""
        metadata, controller = child.metadata, child.metadata.controller
        key = set_key_of(child)
        if key is None or controller is None or metadata.terminating:
            return None
        if metadata.labels.get(labels.MANAGED_BY) != labels.OPERATOR:
            return None
        if controller.kind == kinds.GROUP.kind and labels.GROUP in metadata.labels:
            group = self._cache.groups.get(Key(metadata.namespace, controller.name))
            if group is None or group.metadata.terminating or group.metadata.uid != controller.uid:
                return None
            metadata = group.metadata
        resolved = self.get(key)
        return resolved if resolved and metadata.controlled_by(resolved.metadata) else None

    def _existing(self, resolved: ResolvedSet) -> set[int]:
        """With the replicas whose cliques and groups are yet to be adopted."""
        children = map(set_replica_of, self._cache.children_of(resolved.metadata))
        labelled = self._cache.indices_in_set(Key(resolved.metadata.namespace, resolved.name))
        return labelled | {replica.number for replica in children if replica}

    def _has_pods(self, key: Key, number: int) -> bool:
        parts = self._cache.gangs_at[GangKey(Replica(*key, number))]
        return bool(parts) and all(map(has_its_pods, parts))

    def _on_gang(self, change: Change[PodGang]) -> None:
        replica = set_replica_of(change.objects[-1])
        start = self._starts.get(parent_key(replica)) if replica else None
        if replica and start and (begun := start.recheck(replica.number)):
            self._announce(parent_key(replica), set(begun))

    def _announce(self, key: Key, numbers: set[int]) -> None:
        replicas = [Replica(*key, number) for number in sorted(numbers)]
        for subscriber in self._subscribers:
            subscriber(replicas)


def _to_begin(resolved: ResolvedSet) -> int:
    """A set that an earlier release accepted past a limit is not taken further past it."""
    most = 0 if resolved.is_past_gang_limits else limits.most_set_replicas(resolved.template)
    return min(resolved.replicas, most)
