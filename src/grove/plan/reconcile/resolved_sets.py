"""Hands each `ResolvedSet` from the set's reconcile to the reconciles of its children.

Children never read the set's spec. So they cannot act on a template that is not accepted yet, nor
build a new replica from an old template when both change in one edit. After a restart, children
wait until their set has been reconciled once.
"""

from grove.api import kinds, labels
from grove.api.meta import Object
from grove.api.podclique import PodClique
from grove.api.podgang import PodGang
from grove.plan.core import limits
from grove.plan.core.indices import Indices
from grove.plan.core.keys import GangKey, Replica, set_key_of, set_replica_of
from grove.plan.gang.release import lists_quorum
from grove.plan.model.cluster_view import Signal
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.slow_start import SlowStarts
from grove.plan.model.view import View
from grove.runtime.objects import Key
from grove.runtime.store import Change


class ResolvedSets:
    def __init__(self, view: View) -> None:
        self.replicas_changed = Signal[list[Replica]]()
        """The set replicas that a newly published set may affect, and new ones as they are due."""
        self.templates_changed = Signal[Key]()
        """A set whose templates in use may have changed."""
        self.repairs_found = Signal[list[PodClique]]()
        """The cliques that await a repair when their set is first published. They lost pods while
        nothing could act on that, and must not wait until all others have been reconciled."""
        self._view = view
        self._published: dict[Key, ResolvedSet] = {}
        self._slow_starts = SlowStarts(self._has_pods)
        view.pod_gangs.subscribe(self._on_pod_gang)

    def get(self, key: Key) -> ResolvedSet | None:
        """None unless the set has been published, and is neither being deleted nor replaced."""
        resolved, pcs = self._published.get(key), self._view.sets.get(key)
        if resolved is None or pcs is None or pcs.metadata.terminating:
            return None
        return resolved if resolved.metadata.uid == pcs.metadata.uid else None

    def controlling(self, child: Object) -> ResolvedSet | None:
        """The set that controls a group or a clique, as the child's set replica has it."""
        metadata, controller = child.metadata, child.metadata.controller
        key = set_key_of(child)
        if key is None or controller is None or metadata.terminating:
            return None
        if metadata.labels.get(labels.MANAGED_BY) != labels.OPERATOR:
            return None
        if controller.kind == kinds.GROUP.kind and labels.GROUP in metadata.labels:
            group = self._view.groups.get(Key(metadata.namespace, controller.name))
            if group is None or group.metadata.terminating or group.metadata.uid != controller.uid:
                return None
            metadata = group.metadata
        resolved, replica = self.get(key), set_replica_of(child)
        if not (resolved and metadata.controlled_by(resolved.metadata)):
            return None
        return resolved.at(replica.number) if replica else resolved

    def publish(self, key: Key, new: ResolvedSet) -> bool:
        """Returns whether more changed than the number of replicas and the one being updated."""
        old, self._published[key] = self._published.get(key), new
        alike = old is not None and old.builds_like(new)
        if not (old and alike and _templates_in_use(old) == _templates_in_use(new)):
            self.templates_changed.send(key)
        if not (old and alike):
            cliques = limits.cliques_per_replica(new.template)
            due = self._slow_starts.restart(key, _creatable_replicas(new), cliques)
            self._announce(key, {*self._existing(key, new), *due})
            if old is None:
                cliques_of_set = self._view.cliques_of[key]
                self.repairs_found.send(list(filter(self.awaits_repair, cliques_of_set)))
            return True
        affected = set()
        if old.updating_replica != new.updating_replica:
            affected = {n for n in (old.updating_replica, new.updating_replica) if n is not None}
        if old.layouts != new.layouts:
            before, after = (r.layouts.behind if r.layouts else {} for r in (old, new))
            affected |= {number for number, _ in before.items() ^ after.items()}
        if old.indices != new.indices:
            existing = self._existing(key, new)
            affected |= {n for n in existing if (n in old.indices) != (n in new.indices)}
            affected.update(self._slow_starts.resize(key, _creatable_replicas(new)))
        self._announce(key, affected)
        return False

    def awaits_repair(self, clique: PodClique) -> bool:
        """Whether a clique has fewer released pods than it has had on nodes, and no error."""
        released = sum(pod.live and not pod.gated for pod in self._view.pods_of(clique))
        return released < clique.status.most_scheduled_replicas and not clique.status.last_errors

    def withdraw(self, key: Key) -> None:
        self._published.pop(key, None)
        self._slow_starts.forget(key)

    def _existing(self, key: Key, resolved: ResolvedSet) -> set[int]:
        """The replicas that have an object, even one that is yet to be adopted."""
        owned = map(set_replica_of, self._view.children_of(resolved.metadata))
        return self._view.indices_in_set(key) | {replica.number for replica in owned if replica}

    def _has_pods(self, replica: Replica) -> bool:
        pod_gangs = self._view.pod_gangs_by_gang[GangKey(replica)]
        return bool(pod_gangs) and all(map(lists_quorum, pod_gangs))

    def _on_pod_gang(self, change: Change[PodGang]) -> None:
        replica = set_replica_of(change.objects[-1])
        if replica and (due := self._slow_starts.recheck(replica)):
            self._announce(replica.parent_key, set(due))

    def _announce(self, key: Key, numbers: set[int]) -> None:
        self.replicas_changed.send([Replica(*key, number) for number in sorted(numbers)])


def _templates_in_use(resolved: ResolvedSet) -> object:
    return resolved.settled_hash, resolved.layouts is None


def _creatable_replicas(resolved: ResolvedSet) -> Indices:
    """A set that an earlier release accepted past a limit is not taken further past it."""
    most = 0 if resolved.is_past_gang_limits else limits.most_set_replicas(resolved.template)
    return resolved.indices.resized(min(resolved.replicas, most))
