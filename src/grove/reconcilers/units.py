"""Remembers the group replicas of each running update, and forgets one when it changes."""

from typing import Any

from grove.plan.core.keys import Replica, group_replica_of, set_replica_of
from grove.plan.rollout.components import Memo
from grove.reconcilers.blueprints import Blueprints
from grove.reconcilers.cache import Cache
from grove.reconcilers.changes import edited
from grove.runtime.store import Change


class UnitMemos:
    def __init__(self, cache: Cache, blueprints: Blueprints) -> None:
        self._memos: dict[Replica, Memo] = {}
        cache.pods.subscribe(self._on_member)
        cache.cliques.subscribe(self._on_member)
        cache.groups.subscribe(self._on_group)
        blueprints.subscribe(self._discard)

    def of(self, replica: Replica) -> Memo:
        return self._memos.setdefault(replica, {})

    def _on_member(self, change: Change[Any]) -> None:
        for obj in change.objects if self._memos else ():
            home, location = set_replica_of(obj), group_replica_of(obj)
            if home in self._memos and location:
                self._memos[home].pop(location, None)

    def _on_group(self, change: Change[Any]) -> None:
        if not (change.old and change.new) or edited(change.old, change.new):
            for replica in filter(None, map(set_replica_of, change.objects)):
                self._discard(replica)

    def _discard(self, replica: Replica) -> None:
        self._memos.pop(replica, None)
