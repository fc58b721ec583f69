"""Builds the tree of `grove status`. It counts pods itself, so it is right without an operator."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, StrEnum

from grove.api import labels, names
from grove.api.core import Pod, by_index
from grove.api.meta import Object
from grove.api.podclique import PodClique
from grove.api.podgang import HoldReason, PodGang
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.insight.snapshot import Snapshot, replica_number
from grove.insight.topology import Address, common
from grove.insight.units import instance_name, moving_units
from grove.plan.core.conditions import WAITING_FOR_ROOM, Reason
from grove.plan.core.grouping import grouped
from grove.plan.core.indices import Indices
from grove.plan.core.keys import Replica, group_replica_of
from grove.plan.core.layouts import Role, components_of
from grove.plan.core.limits import MAX_SET_PODS
from grove.plan.core.surge import MoveCause, surge_of
from grove.plan.model.health import is_in_trouble, stuck_container
from grove.plan.model.location import location_in
from grove.plan.status.gang import hold_of
from grove.plan.workload import startup
from grove.runtime.objects import key_of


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


class Mark(StrEnum):
    EXTRA = "extra"
    """A unit beyond its component's size, or its gang. Its parents do not count its pods."""
    SUBSTITUTE = "substitute"
    """An extra unit that is to take the place of one that moves, or its gang."""
    RETIRING = "retiring"
    """Of a component that an edit has removed."""
    EARLIER_LAYOUT = "earlier layout"
    """A set replica that an edit of the layout has not reached."""


EXTRA_MARKS = (Mark.EXTRA, Mark.SUBSTITUTE)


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
    mark: Mark | None = None
    moving: MoveCause | None = None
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
            if hold_of(pod_gang, HoldReason.QUOTA):
                state = Reason.WAITING_FOR_QUOTA.value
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
        self._moving = {each.name: cause for each, cause in moving_units(snapshot)}
        resolved, spec = snapshot.resolved, snapshot.pcs.spec
        unaccepted = Indices.below(min(spec.replicas, MAX_SET_PODS))
        self._indices = resolved.indices if resolved else unaccepted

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
        state = AVAILABLE if self._serves(number, gangs, groups) else UNAVAILABLE
        if number not in self._indices:
            state = "Terminating"
        elif not children:
            state = "NotCreated"
        entry = _parent(EntryKind.REPLICA, names.replica(snapshot.name, number), state, children)
        entry.index = number
        resolved = snapshot.resolved
        if resolved and number in self._indices and resolved.at(number).layout.is_behind:
            entry.mark, entry.health = Mark.EARLIER_LAYOUT, max(entry.health, Health.OUTDATED)
        if state != AVAILABLE:
            entry.health = max(entry.health, Health.WAITING)
        return entry

    def _serves(
        self, number: int, gangs: Sequence[Entry], groups: Sequence[PodCliqueScalingGroup]
    ) -> bool:
        """As in the set's status, extra units and retiring components do not count."""
        resolved = self._snapshot.resolved
        template = (
            resolved.at(number).layout.staying if resolved else self._snapshot.pcs.spec.template
        )
        parts = [part for gang in gangs for part in gang.children if not part.mark]
        standalone = [part for part in parts if part.kind is EntryKind.CLIQUE]
        staying = {g.metadata.name: g for g in groups if not self._is_retiring(g, is_group=True)}
        if len(standalone) + len(staying) < len(components_of(template)):
            return False
        # With several schedulers, the members of one group replica are in several gangs.
        available = Counter[tuple[str, int]]()
        for part in (part for part in parts if part.name in staying and part.index is not None):
            available[part.name, part.index or 0] += sum(
                c.state != UNAVAILABLE for c in part.children
            )
        whole = Counter(
            name
            for (name, i), cliques in available.items()
            if cliques >= self._size(staying[name], i)
        )
        return all(clique.state != UNAVAILABLE for clique in standalone) and all(
            whole[name] >= group.spec.quorum for name, group in staying.items()
        )

    def _size(self, group: PodCliqueScalingGroup, index: int) -> int:
        """The number of a group replica's members, which may be those of an earlier revision."""
        resolved = self._snapshot.resolved
        location = resolved and resolved.has_other_layouts and location_in(resolved, group, index)
        if not location:
            return len(group.spec.clique_names)
        members = self._snapshot.members_in[Replica(*key_of(group), index)]
        return len(location.as_found(members).templates)

    def _is_retiring(self, child: Object, *, is_group: bool) -> bool:
        resolved, number = self._snapshot.resolved, replica_number(child)
        if resolved is None or resolved.layouts is None or number is None:
            return False
        name = child.metadata.name.removeprefix(names.child(resolved.name, number, ""))
        return Role(is_group, name) in resolved.at(number).layout.retiring

    def _mark_of(self, replica: Replica) -> Mark | None:
        group = self._snapshot.own_groups.get(replica.parent)
        if group and (mark := _extra_mark(group, replica.number)):
            return mark
        return Mark.RETIRING if group and self._is_retiring(group, is_group=True) else None

    def _note_move(self, entry: Entry, unit_name: str) -> None:
        """A unit that moves does not count as healthy, so that it is not folded away."""
        if cause := self._moving.get(unit_name):
            entry.moving, entry.health = cause, max(entry.health, Health.WAITING)

    def _gang(self, name: str, cliques: Sequence[PodClique]) -> Entry:
        children = [self._clique(clique) for clique in cliques if group_replica_of(clique) is None]
        for replica, members in grouped(cliques, group_replica_of).items():
            entries = [self._clique(member) for member in members]
            broken = any(member.state == UNAVAILABLE for member in entries)
            state = UNAVAILABLE if broken else AVAILABLE
            children.append(_parent(EntryKind.GROUP, replica.parent, state, entries))
            children[-1].index, children[-1].mark = replica.number, self._mark_of(replica)
            self._note_move(children[-1], instance_name(replica.parent, replica.number))
        is_extra = all(child.mark in EXTRA_MARKS for child in children)
        mark = children[0].mark if is_extra else None
        entry = _parent(EntryKind.GANG, name, _EMPTY, children, mark)
        entry.state = "NotCreated" if entry.desired else _EMPTY
        entry.scaled = labels.BASE_GANG in cliques[0].metadata.labels
        return entry

    def _clique(self, clique: PodClique) -> Entry:
        pods = [self._pod(clique, pod) for pod in by_index(self._snapshot.pods_of(clique))]
        for pod in pods:
            pod.mark = _extra_mark(clique, pod.index)
            self._note_move(pod, pod.name)
        mark = Mark.RETIRING if self._is_retiring(clique, is_group=False) else None
        entry = _parent(EntryKind.CLIQUE, clique.metadata.name, _EMPTY, pods, mark)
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


def _extra_mark(component: Object, index: int | None) -> Mark | None:
    surge = surge_of(component)
    if index not in surge.indices:
        return None
    return Mark.SUBSTITUTE if index in surge.substitutes else Mark.EXTRA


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


def _parent(
    kind: EntryKind, name: str, state: str, children: Iterable[Entry], mark: Mark | None = None
) -> Entry:
    entry = Entry(kind, name, state, Health.HEALTHY, mark=mark, children=list(children))
    for child in entry.children:
        entry.health = max(entry.health, child.health)
        if child.mark not in EXTRA_MARKS or mark in EXTRA_MARKS:
            entry.ready += child.ready
            entry.desired += child.desired
        entry.revisions |= child.revisions
        entry.addresses |= child.addresses
    return entry
