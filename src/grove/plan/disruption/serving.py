"""Keeps which units serve, so that an admission rereads only the instances that have changed."""

from dataclasses import dataclass, field
from typing import Any

from grove.api import labels
from grove.api.core import Pod
from grove.api.podclique import PodClique
from grove.plan.core import incarnations
from grove.plan.core.keys import controller_uid, group_replica_of, orphans_clique
from grove.plan.core.surge import surge_of
from grove.plan.model.replicas import CliqueState, GroupState
from grove.plan.model.view import View
from grove.runtime.objects import Key, key_of
from grove.runtime.store import Change

_BATCH = 100
"""Instances that take a few milliseconds to read."""


@dataclass
class _Instances:
    basis: object
    """What all entries depend on, besides their own cliques and pods."""
    outdated: set[int]
    serving: dict[int, tuple[str, str | None]] = field(default_factory=dict)
    """The ID and routing revision of each instance that serves, by index."""


class ServingUnits:
    def __init__(self, view: View) -> None:
        self._groups: dict[Key, _Instances] = {}
        self._ready_pods = view.pods.index(_clique_if_standalone_and_ready)
        self.large_groups = view.groups.index(
            lambda g: key_of(g) if g.spec.replicas > _BATCH else None
        )
        """The groups that are worth keeping up to date between admissions."""
        view.pods.subscribe(self._on_member)
        view.cliques.subscribe(self._on_member)
        view.groups.subscribe(self._on_group)

    def of(self, state: CliqueState | GroupState) -> dict[str, str | None]:
        """By ID, the routing revision of each unit that serves and counts towards the size."""
        if isinstance(state, CliqueState):
            return self._pods(state.clique)
        while self.catch_up(state):
            pass
        serving = self._groups[key_of(state.group)].serving
        return dict(unit for index, unit in serving.items() if index in state.indices)

    def catch_up(self, state: GroupState) -> bool:
        """Rereads some of the instances that have changed. Returns whether more are left."""
        key, set_replica = key_of(state.group), state.set_replica
        basis = state.group.metadata.uid, set_replica.incarnation, state.template.clique_names
        if (known := self._groups.get(key)) is None or known.basis != basis:
            known = self._groups[key] = _Instances(basis, set(set_replica.indices_in(state.group)))
        for _ in range(min(_BATCH, len(known.outdated))):
            replica = state.replica_cliques(index := known.outdated.pop())
            if replica.serves:
                known.serving[index] = replica.unit_id, _revision_of(replica.cliques[0])
            else:
                known.serving.pop(index, None)
        return bool(known.outdated)

    def _pods(self, clique: PodClique) -> dict[str, str | None]:
        surge, incarnation = surge_of(clique), incarnations.of(clique)
        ready = self._ready_pods[clique.metadata.uid] + self._ready_pods[key_of(clique)]
        if incarnation > clique.status.incarnation:
            ready = incarnations.current(ready, incarnation)
        # A clique may have 10,000 pods, which is too many to parse the index of each.
        extras = tuple(f"-{index}" for index in surge.indices)
        counted = (pod for pod in ready if not pod.spec.hostname.endswith(extras))
        found = {pod.metadata.uid: _revision_of(pod) for pod in counted}
        for uid in surge.retired:
            found.pop(uid, None)
        return found

    def _on_member(self, change: Change[Any]) -> None:
        for replica in filter(None, map(group_replica_of, change.objects if self._groups else ())):
            if known := self._groups.get(replica.parent_key):
                known.outdated.add(replica.number)

    def _on_group(self, change: Change[Any]) -> None:
        if change.new is None:
            self._groups.pop(key_of(change.objects[0]), None)


def _revision_of(obj: Pod | PodClique) -> str | None:
    return obj.metadata.labels.get(labels.ROUTING_REVISION)


def _clique_if_standalone_and_ready(pod: Pod) -> str | Key | None:
    """The clique's UID, or its key if it has yet to adopt the pod."""
    if labels.GROUP in pod.metadata.labels or not (pod.live and pod.ready):
        return None
    return controller_uid(pod) or orphans_clique(pod)
