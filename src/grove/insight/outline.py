"""Builds the tree of `grove status`. It counts pods itself, so it is right without an operator."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, StrEnum

from grove.api import labels, names
from grove.api.core import Pod, by_index
from grove.api.podclique import PodClique
from grove.api.podgang import PodGang
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.insight.snapshot import Snapshot, grouped, replica_number
from grove.insight.topology import Address, common
from grove.plan.core.conditions import WAITING_FOR_ROOM
from grove.plan.core.indices import Indices
from grove.plan.core.keys import group_replica_of
from grove.plan.core.limits import MAX_SET_PODS
from grove.plan.model.health import is_in_trouble, stuck_container
from grove.plan.workload import startup


class EntryKind(StrEnum):
    SET = "PodCliqueSet"
    REPLICA = "Replica"
    GANG = "PodGang"
    GROUP = "PodCliqueScalingGroup"
    CLIQUE = "PodClique"
    POD = "Pod"


class Health(IntEnum):
    HEALTHY = 0
    OUTDATED = 1
    WAITING = 2
    FAILING = 3


@dataclass(slots=True)
class Entry:
    kind: EntryKind
    name: str
    state: str
    health: Health
    ready: int = 0
    desired: int = 0
    """`ready` and `desired` count the pods at or below the entry."""
    revisions: frozenset[int] = frozenset()
    addresses: frozenset[Address] = frozenset()
    index: int | None = None
    """Set for a set replica, a group replica or a pod."""
    scheduler: str | None = None
    scaled: bool = False
    node: str | None = None
    children: Sequence["Entry"] = ()

    @property
    def address(self) -> Address:
        return common(self.addresses)


AVAILABLE, UNAVAILABLE = "Available", "Unavailable"
_EMPTY = "ScaledToZero"


def outline(snapshot: Snapshot, addresses: Mapping[str, Address]) -> Entry:
    root = _Outliner(snapshot, addresses).root()
    note_gangs(root, snapshot.pod_gangs)
    return root


def note_gangs(root: Entry, pod_gangs: Iterable[PodGang]) -> None:
    """Adds each gang's phase and scheduler, which only its PodGang has."""
    by_name = {pod_gang.metadata.name: pod_gang for pod_gang in pod_gangs}
    for entry in (child for replica in root.children for child in replica.children):
        if entry.kind is EntryKind.GANG and (pod_gang := by_name.get(entry.name)):
            status = pod_gang.status
            state = WAITING_FOR_ROOM if status.says(WAITING_FOR_ROOM) else status.phase
            entry.state = state if entry.desired else _EMPTY
            entry.scheduler = pod_gang.metadata.labels.get(labels.SCHEDULER)


class _Outliner:
    def __init__(self, snapshot: Snapshot, addresses: Mapping[str, Address]) -> None:
        self._snapshot, self._addresses = snapshot, addresses
        self._newest = snapshot.history[0].revision if snapshot.history else None
        uids = {clique.metadata.uid for clique in snapshot.own_cliques.values()}
        orphans = (
            p for p in snapshot.pods if not (c := p.metadata.controller) or c.uid not in uids
        )
        self._orphans_in = grouped(orphans, replica_number)
        resolved, spec = snapshot.resolved, snapshot.pcs.spec
        unaccepted = Indices.below(min(spec.replicas, MAX_SET_PODS))
        self._indices = resolved.indices if resolved else unaccepted
        template = resolved.template if resolved else spec.template
        members = template.groups_by_member()
        standalone = [clique for clique in template.cliques if clique.name not in members]
        self._components = len(template.pod_clique_scaling_groups) + len(standalone)

    def root(self) -> Entry:
        snapshot = self._snapshot
        occupied = {n for n, cliques in snapshot.cliques_in.items() if cliques}
        numbers = sorted({*self._indices, *occupied, *self._orphans_in})
        replicas = [self._replica(number) for number in numbers]
        serving = all(r.state == AVAILABLE for r in replicas if (r.index or 0) in self._indices)
        state = AVAILABLE if serving else UNAVAILABLE
        state = "Terminating" if snapshot.pcs.metadata.terminating else state
        return _parent(EntryKind.SET, snapshot.name, state, replicas)

    def _replica(self, number: int) -> Entry:
        snapshot = self._snapshot
        cliques = sorted(snapshot.cliques_in[number], key=_position)
        groups = sorted(snapshot.groups_in[number], key=lambda group: group.metadata.name)
        by_gang = grouped(cliques, lambda clique: clique.metadata.labels.get(labels.GANG, ""))
        gangs = [self._gang(name, members) for name, members in by_gang.items()]
        gangs.sort(key=lambda gang: gang.scaled)
        empty = [g.metadata.name for g in groups if not g.spec.replicas]
        children = [
            *gangs,
            *(Entry(EntryKind.GROUP, name, _EMPTY, Health.HEALTHY) for name in empty),
            *(self._pod(None, pod) for pod in self._orphans_in[number]),
        ]
        state = AVAILABLE if self._serves(gangs, groups) else UNAVAILABLE
        if number not in self._indices:
            state = "Terminating"
        elif not children:
            state = "NotCreated"
        entry = _parent(EntryKind.REPLICA, names.replica(snapshot.name, number), state, children)
        entry.index = number
        if state != AVAILABLE:
            entry.health = max(entry.health, Health.WAITING)
        return entry

    def _serves(self, gangs: Sequence[Entry], groups: Sequence[PodCliqueScalingGroup]) -> bool:
        parts = [part for gang in gangs for part in gang.children]
        standalone = [part for part in parts if part.kind is EntryKind.CLIQUE]
        if len(standalone) + len(groups) < self._components:
            return False
        # With several schedulers, the members of one group replica are in several gangs.
        available = Counter[tuple[str, int | None]]()
        for part in (part for part in parts if part.kind is EntryKind.GROUP):
            available[part.name, part.index] += sum(c.state != UNAVAILABLE for c in part.children)
        replicas = Counter((name, cliques) for (name, _), cliques in available.items() if cliques)
        return all(clique.state != UNAVAILABLE for clique in standalone) and all(
            replicas[g.metadata.name, len(g.spec.clique_names)] >= g.spec.quorum for g in groups
        )

    def _gang(self, name: str, cliques: Sequence[PodClique]) -> Entry:
        children = [self._clique(clique) for clique in cliques if group_replica_of(clique) is None]
        for replica, members in grouped(cliques, group_replica_of).items():
            entries = [self._clique(member) for member in members]
            broken = any(member.state == UNAVAILABLE for member in entries)
            state = UNAVAILABLE if broken else AVAILABLE
            children.append(_parent(EntryKind.GROUP, replica.parent, state, entries))
            children[-1].index = replica.number
        entry = _parent(EntryKind.GANG, name, _EMPTY, children)
        entry.state = "NotCreated" if entry.desired else _EMPTY
        entry.scaled = labels.BASE_GANG in cliques[0].metadata.labels
        return entry

    def _clique(self, clique: PodClique) -> Entry:
        pods = [self._pod(clique, pod) for pod in by_index(self._snapshot.pods_of(clique))]
        entry = _parent(EntryKind.CLIQUE, clique.metadata.name, _EMPTY, pods)
        entry.desired = clique.spec.replicas
        if entry.desired:
            entry.state = AVAILABLE if entry.ready >= clique.spec.quorum else UNAVAILABLE
        if entry.ready != entry.desired:
            entry.health = max(entry.health, Health.WAITING)
        return entry

    def _pod(self, clique: PodClique | None, pod: Pod) -> Entry:
        """`clique` is None for a pod whose clique is gone."""
        revision = self._snapshot.revision_of(clique, pod) if clique else None
        ready, node = pod.live and pod.ready, pod.spec.node_name
        health = Health.HEALTHY if revision == self._newest else Health.OUTDATED
        if not (ready and clique):
            failing = is_in_trouble(pod) and not pod.metadata.terminating
            health = Health.FAILING if failing else Health.WAITING
        return Entry(
            EntryKind.POD,
            pod.metadata.name,
            "Ready" if ready else _state_of(pod),
            health,
            ready=int(ready and clique is not None),
            desired=int(pod.live and clique is not None),
            revisions=frozenset([revision] if revision and pod.live else ()),
            addresses=frozenset([self._addresses.get(node, ())] if node and pod.live else ()),
            index=pod.index,
            node=node or None,
        )


def _state_of(pod: Pod) -> str:
    if pod.metadata.terminating:
        return "Terminating"
    if pod.finished:
        return pod.status.reason or pod.status.phase
    if not pod.scheduled:
        verdict = "Unschedulable" if pod.unschedulable else "Pending"
        return "Gated" if pod.spec.scheduling_gates else verdict
    if (stuck := stuck_container(pod)) and stuck.state.waiting:
        return stuck.state.waiting.reason
    if startup.is_waiting(pod):
        return "WaitingForParents"
    return "NotReady" if pod.status.phase == "Running" else "Starting"


def _position(clique: PodClique) -> tuple[str, int, int, str]:
    """Standalone cliques come first, and members in the order of their ranks."""
    metadata, replica = clique.metadata, group_replica_of(clique)
    offset = labels.parse_index(metadata.annotations.get(labels.POD_INDEX_OFFSET)) or 0
    group, number = (replica.parent, replica.number) if replica else ("", 0)
    return group, number, offset, metadata.name


def _parent(kind: EntryKind, name: str, state: str, children: Iterable[Entry]) -> Entry:
    entry = Entry(kind, name, state, Health.HEALTHY, children=list(children))
    for child in entry.children:
        entry.health = max(entry.health, child.health)
        entry.ready += child.ready
        entry.desired += child.desired
        entry.revisions |= child.revisions
        entry.addresses |= child.addresses
    return entry
