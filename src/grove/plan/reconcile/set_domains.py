"""Pins the pods that a backend names to the domain of their set replica's bound pods.

While no pod is bound, the first gang is released without a pin. Its scheduler then chooses the
domain, and the other gangs wait for that."""

from collections.abc import Iterator, Sequence
from itertools import chain

from grove.api import kinds
from grove.api.core import Node, Pod
from grove.api.meta import Owner
from grove.api.podgang import HoldReason, PodGang
from grove.plan.core.keys import GangKey, Replica, gang_key_of, set_replica_of
from grove.plan.core.writes import Delete, Ungate
from grove.plan.gang.holds import Hold
from grove.plan.gang.podgangs import BackendResult
from grove.plan.model.gang import SubGang
from grove.plan.model.view import View
from grove.plan.placement.pod_tree import Affinity, PlacementRecord, pinned, record_of
from grove.plan.reconcile.context import Context
from grove.plan.reconcile.effects import Apply, StartWatch, Steps
from grove.plan.reconcile.triggers import DEBOUNCE, Trigger, edited
from grove.runtime.objects import Key
from grove.runtime.store import Change

_RECORD = PlacementRecord(may_queue=True)


class SetDomains:
    def __init__(self, context: Context) -> None:
        self._view = context.view
        self._pinned_in = self._view.pods.index(_replica_if_pinned_and_unbound)
        self._undecided: dict[Replica, set[GangKey]] = {}  # Gangs that have found no domain.

    def pin(
        self, key: GangKey, results: Sequence[BackendResult], ungates: list[Ungate]
    ) -> Steps[tuple[list[Ungate], list[Hold]]]:
        """Adds node affinity to `ungates`, and deletes the released pods that have a wrong one."""
        result = next((result for result in results if result.pods_to_pin), None)
        if not (result and result.pod_gang and (label := result.packing.of_set.required)):
            return ungates, []
        replica, subgang, pods = key.set_replica, result.subgang, result.pods_to_pin
        if not ungates and all(pod.gated for pod in pods):
            return [], []
        yield StartWatch(kinds.NODE)
        domain = next(bound_domains(self._view, replica, subgang, label), None)
        if domain is None:
            self._undecided.setdefault(replica, set()).add(key)
        chooses = domain is None and self._first_gang(replica) == key

        def is_misplaced(pod: Pod) -> bool:
            if pin := record_of(pod).required.get(label):
                return pin not in bound_domains(self._view, replica, subgang, label)
            return not (chooses or subgang.holds_nodes)  # Its gang's first pods may just be bound.

        misplaced = (pod for pod in pods if not pod.gated and is_misplaced(pod))
        deletions = [Delete(kinds.POD, pod.metadata, if_unchanged=True) for pod in misplaced]
        yield Apply(Owner(kinds.GANG, result.pod_gang.metadata), deletions)
        if domain is not None:
            affinity = Affinity({label: domain}, {})
            pins = {pod.metadata.uid: pinned(pod, affinity, _RECORD) for pod in pods if pod.gated}
            return [pins.get(ungate.target.uid, ungate) for ungate in ungates], []
        if chooses or not ungates:
            return ungates, []
        message = f"a pod of the set replica is on a node with the label {label}"
        return [], [Hold(HoldReason.BASE_GANG, message, [m.name for m in subgang.members])]

    def forget(self, key: GangKey) -> None:
        gangs = self._undecided.get(key.set_replica, set())
        gangs.discard(key)
        if not gangs:
            self._undecided.pop(key.set_replica, None)

    def triggers(self) -> list[Trigger[GangKey]]:
        view = self._view
        return [
            Trigger("bound peer", view.pods, self._with_peer, _came_or_went, delay=DEBOUNCE),
            Trigger("first gang", view.pod_gangs, self._undecided_beside, edited, delay=DEBOUNCE),
            Trigger("node of a peer", view.nodes, self._all_undecided, edited, delay=DEBOUNCE),
        ]

    def _first_gang(self, replica: Replica) -> GangKey | None:
        """The base gang, unless it has no cliques."""
        keys = (gang_key_of(g) for g in self._view.pod_gangs_in[replica] if g.spec.podgroups)
        return min(filter(None, keys), key=lambda key: key.group_replica or (), default=None)

    # The keys of the triggers.

    def _with_peer(self, change: Change[Pod]) -> Iterator[GangKey | None]:
        if any(map(_is_bound, change.objects)):
            yield from self._undecided_beside(change)
        if change.old and _is_bound(change.old) and (replica := set_replica_of(change.old)):
            yield from map(gang_key_of, self._pinned_in[replica])

    def _undecided_beside(self, change: Change[Pod] | Change[PodGang]) -> set[GangKey]:
        replica = set_replica_of(change.objects[-1]) if self._undecided else None
        return self._undecided.get(replica, set()) if replica else set()

    def _all_undecided(self, _: Change[Node]) -> Iterator[GangKey]:
        return (key for gangs in self._undecided.values() for key in gangs)


def bound_domains(view: View, replica: Replica, subgang: SubGang, label: str) -> Iterator[str]:
    """The domain of each bound pod. The gang's own come first."""
    others = (pod for clique in view.cliques_in[replica] for pod in view.pods_of(clique))
    for pod in filter(_is_bound, chain(subgang.pods, others)):
        node = view.nodes.get(Key("", pod.spec.node_name))
        if node and label in node.metadata.labels:
            yield node.metadata.labels[label]


def _is_bound(pod: Pod) -> bool:
    return pod.live and pod.scheduled


def _came_or_went(old: Pod, new: Pod) -> bool:
    return _is_bound(old) != _is_bound(new)


def _replica_if_pinned_and_unbound(pod: Pod) -> Replica | None:
    return set_replica_of(pod) if not pod.scheduled and record_of(pod).may_queue else None
