"""Keeps the gang of a large base gang for its cliques and scaled gangs, which each read it.

A kept gang may lack what the gang has gained since, such as new or ready pods. That delays a
reader only until the gang's own pass, which every gain brings. It is dropped at once on a loss.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from grove.api.core import Pod
from grove.api.podclique import PodClique
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core import incarnations
from grove.plan.core.keys import GangKey, Replica, gang_key_of, set_replica_of
from grove.plan.gang.podgangs import ObjectsOf, pod_mutations
from grove.plan.model.backend import PodMutation
from grove.plan.model.environment import Environment
from grove.plan.model.gang import Gang, build_gang
from grove.plan.model.resolved import ResolvedSet
from grove.reconcilers.blueprints import Blueprints
from grove.reconcilers.cache import Cache
from grove.reconcilers.changes import relinked
from grove.runtime.store import Change

_LARGE = 16
"""Cliques. A smaller gang is quick to build, and a set may have thousands of them."""


@dataclass
class _Entry:
    gang: Gang
    mutations: Mapping[str, PodMutation] | None = None

    @cached_property
    def pod_uids(self) -> set[str]:
        return {pod.metadata.uid for subgang in self.gang.subgangs for pod in subgang.pods}


class BaseGangs:
    def __init__(self, cache: Cache, blueprints: Blueprints) -> None:
        self._cache = cache
        self._entries: dict[GangKey | None, _Entry] = {}
        cache.pods.subscribe(self._on_pod)
        cache.cliques.subscribe(self._on_clique)
        cache.groups.subscribe(self._on_group)
        blueprints.subscribe(self.forget)

    def gang(self, resolved: ResolvedSet, replica: Replica) -> Gang | None:
        entry = self._entry(resolved, GangKey(replica))
        return entry.gang if entry else None

    def pod_mutations(
        self, resolved: ResolvedSet, key: GangKey, objects_of: ObjectsOf, environment: Environment
    ) -> Mapping[str, PodMutation]:
        """By clique, those of a new pod. `key` may be a scaled gang's too."""
        if (entry := self._entry(resolved, key)) is None:
            return {}
        if entry.mutations is None:
            entry.mutations = pod_mutations(entry.gang, objects_of, environment)
        return entry.mutations

    def forget(self, replica: Replica) -> None:
        self._entries.pop(GangKey(replica), None)

    def _entry(self, resolved: ResolvedSet, key: GangKey) -> _Entry | None:
        if key in self._entries:
            return self._entries[key]
        if (gang := build_gang(resolved, key, self._cache.gang_objects(key))) is None:
            return None
        entry = _Entry(gang)
        if key.group_replica is None and len(gang.members) > _LARGE:
            self._entries[key] = entry
        return entry

    def _on_pod(self, change: Change[Pod]) -> None:
        old, new = change.old, change.new
        if old and self._entries and (entry := self._entries.get(key := gang_key_of(old))):
            lost = not (new and new.live) or old.ready > new.ready or relinked(old, new)
            if lost and old.metadata.uid in entry.pod_uids:
                del self._entries[key]

    def _on_clique(self, change: Change[PodClique]) -> None:
        old, new = change.old, change.new
        if old is None or (entry := self._entries.get(key := gang_key_of(old))) is None:
            return
        # A recreation of the whole gang reaches its cliques one by one, and is known already.
        known = max(incarnations.highest([old]), entry.gang.subgangs[0].incarnation)
        if (
            new is None
            or relinked(old, new)
            or old.spec.replicas != new.spec.replicas
            or incarnations.highest([new]) > known
        ):
            del self._entries[key]

    def _on_group(self, change: Change[PodCliqueScalingGroup]) -> None:
        for replica in filter(None, map(set_replica_of, change.objects)):
            self.forget(replica)
