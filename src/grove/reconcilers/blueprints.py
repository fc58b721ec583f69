"""Hands each set's blueprint from the set's reconciler to those of its children.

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
from grove.plan.model.resolved import Blueprint
from grove.plan.model.slow_start import SlowStart
from grove.reconcilers.cache import Cache, parent_key, set_key_of
from grove.runtime.objects import Key
from grove.runtime.store import Change


class Blueprints:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._published: dict[Key, Blueprint] = {}
        self._subscribers: list[Callable[[list[Replica]], None]] = []
        self._observers: list[Callable[[Key], None]] = []
        self._starts: dict[Key, SlowStart] = {}
        cache.gangs.subscribe(self._on_gang)

    def subscribe(self, subscriber: Callable[[Replica], None]) -> None:
        """`subscriber` is told of each set replica that a new blueprint may affect, and of each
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

    def publish(self, key: Key, blueprint: Blueprint) -> bool:
        """Returns whether more than the number of replicas and the turn changed."""
        old, self._published[key] = self._published.get(key), blueprint
        alike = old is not None and old.builds_like(blueprint)
        if not (old and alike and old.settled_hash == blueprint.settled_hash):
            for observer in self._observers:
                observer(key)
        if old and alike:
            turns = {old.turn, blueprint.turn} if old.turn != blueprint.turn else set()
            numbers = {turn for turn in turns if turn is not None}
            if resized := range(*sorted((old.replicas, blueprint.replicas))):
                numbers |= {number for number in self._existing(blueprint) if number in resized}
                numbers.update(self._starts[key].resize(_to_begin(blueprint)))
            self._announce(key, numbers)
            return False
        waiting = self._starts[key].resize(0) if old else []
        cliques = limits.cliques_per_replica(blueprint.template)
        self._starts[key] = start = SlowStart(cliques, partial(self._has_pods, key))
        begun = start.resize(_to_begin(blueprint))
        self._announce(key, {*self._existing(blueprint), *waiting, *begun})
        return True

    def withdraw(self, key: Key) -> None:
        self._published.pop(key, None)
        self._starts.pop(key, None)

    def get(self, key: Key) -> Blueprint | None:
        """None unless the set is there to be served."""
        blueprint, pcs = self._published.get(key), self._cache.sets.get(key)
        if blueprint is None or pcs is None or pcs.metadata.terminating:
            return None
        return blueprint if blueprint.metadata.uid == pcs.metadata.uid else None

    def governing(self, child: Object) -> Blueprint | None:
        """The blueprint of the set that controls a group or clique, directly or by a group."""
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
        blueprint = self.get(key)
        return blueprint if blueprint and metadata.controlled_by(blueprint.metadata) else None

    def _existing(self, blueprint: Blueprint) -> set[int]:
        """With the replicas whose cliques and groups are yet to be adopted."""
        children = map(set_replica_of, self._cache.children_of(blueprint.metadata))
        labelled = self._cache.indices_in_set(Key(blueprint.metadata.namespace, blueprint.name))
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


def _to_begin(blueprint: Blueprint) -> int:
    """A set that an earlier release accepted past a limit is not taken further past it."""
    most = 0 if blueprint.is_past_gang_limits else limits.most_set_replicas(blueprint.template)
    return min(blueprint.replicas, most)
