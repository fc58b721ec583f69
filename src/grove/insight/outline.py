"""A set as a tree. Readiness is counted from pods, so it is true even with no operator running."""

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
from grove.plan.core.keys import group_replica_of
from grove.plan.core.limits import MAX_SET_PODS
from grove.plan.model.health import is_in_trouble, stuck_container
from grove.plan.workload import startup


class Level(StrEnum):
    SET = "PodCliqueSet"
    REPLICA = "Replica"
    GANG = "PodGang"
    GROUP = "PodCliqueScalingGroup"
    CLIQUE = "PodClique"
    POD = "Pod"


class Health(IntEnum):
    WELL = 0
    OUTDATED = 1
    WAITING = 2
    FAILING = 3


@dataclass(slots=True)
class Entry:
    level: Level
    name: str
    state: str
    health: Health
    ready: int = 0
    desired: int = 0
    """Like `ready`, it counts the pods at or below the entry."""
    revisions: frozenset[int] = frozenset()
    places: frozenset[Address] = frozenset()
    index: int | None = None
    """Of a set replica, a group replica or a pod."""
    scheduler: str | None = None
    scaled: bool = False
    node: str | None = None
    children: Sequence["Entry"] = ()

    @property
    def address(self) -> Address:
        return common(self.places)


AVAILABLE, UNAVAILABLE = "Available", "Unavailable"
_EMPTY = "ScaledToZero"


def outline(snapshot: Snapshot, addresses: Mapping[str, Address]) -> Entry:
    whole = _Outliner(snapshot, addresses).whole()
    note_gangs(whole, snapshot.pod_gangs)
    return whole


def note_gangs(whole: Entry, pod_gangs: Iterable[PodGang]) -> None:
    """Adds what only the PodGangs themselves say."""
    by_name = {pod_gang.metadata.name: pod_gang for pod_gang in pod_gangs}
    for entry in (each for replica in whole.children for each in replica.children):
        if entry.level is Level.GANG and (pod_gang := by_name.get(entry.name)):
            state = (
                WAITING_FOR_ROOM
                if pod_gang.status.says(WAITING_FOR_ROOM)
                else pod_gang.status.phase
            )
            entry.state = state if entry.desired else _EMPTY
            entry.scheduler = pod_gang.metadata.labels.get(labels.SCHEDULER)


class _Outliner:
    def __init__(self, snapshot: Snapshot, addresses: Mapping[str, Address]) -> None:
        self._snapshot, self._addresses = snapshot, addresses
        self._newest = snapshot.history[0].revision if snapshot.history else None
        uids = {clique.metadata.uid for clique in snapshot.own_cliques.values()}
        strays = (p for p in snapshot.pods if not (c := p.metadata.controller) or c.uid not in uids)
        self._strays_in = grouped(strays, replica_number)
        resolved, spec = snapshot.resolved, snapshot.pcs.spec
        self._size = resolved.replicas if resolved else min(spec.replicas, MAX_SET_PODS)
        template = resolved.template if resolved else spec.template
        members = template.groups_by_member()
        self._components = len(template.pod_clique_scaling_groups) + sum(
            each.name not in members for each in template.cliques
        )

    def whole(self) -> Entry:
        snapshot = self._snapshot
        occupied = {n for n, cliques in snapshot.cliques_in.items() if cliques}
        numbers = sorted({*range(self._size), *occupied, *self._strays_in})
        replicas = [self._replica(number) for number in numbers]
        serving = all(each.state == AVAILABLE for each in replicas[: self._size])
        state = AVAILABLE if serving else UNAVAILABLE
        return _parent(
            Level.SET,
            snapshot.name,
            "Terminating" if snapshot.pcs.metadata.terminating else state,
            replicas,
        )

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
            *(Entry(Level.GROUP, name, _EMPTY, Health.WELL) for name in empty),
            *(self._pod(None, pod) for pod in self._strays_in[number]),
        ]
        state = AVAILABLE if self._serves(gangs, groups) else UNAVAILABLE
        if number >= self._size:
            state = "Terminating"
        elif not children:
            state = "NotCreated"
        entry = _parent(Level.REPLICA, names.replica(snapshot.name, number), state, children)
        entry.index = number
        if state != AVAILABLE:
            entry.health = max(entry.health, Health.WAITING)
        return entry

    def _serves(self, gangs: Sequence[Entry], groups: Sequence[PodCliqueScalingGroup]) -> bool:
        parts = [part for gang in gangs for part in gang.children]
        standalone = [part for part in parts if part.level is Level.CLIQUE]
        if len(standalone) + len(groups) < self._components:
            return False
        # With several schedulers, the members of one group replica are in several gangs.
        members = grouped(
            ((part, each) for part in parts if part.level is Level.GROUP for each in part.children),
            lambda pair: (pair[0].name, pair[0].index) if pair[1].state != UNAVAILABLE else None,
        )
        return all(each.state != UNAVAILABLE for each in standalone) and all(
            group.spec.quorum
            <= sum(
                name == group.metadata.name and len(well) == len(group.spec.clique_names)
                for (name, _), well in members.items()
            )
            for group in groups
        )

    def _gang(self, name: str, cliques: Sequence[PodClique]) -> Entry:
        children = [self._clique(each) for each in cliques if group_replica_of(each) is None]
        for replica, members in grouped(cliques, group_replica_of).items():
            entries = [self._clique(each) for each in members]
            broken = any(each.state == UNAVAILABLE for each in entries)
            state = UNAVAILABLE if broken else AVAILABLE
            children.append(_parent(Level.GROUP, replica.parent, state, entries))
            children[-1].index = replica.number
        entry = _parent(Level.GANG, name, _EMPTY, children)
        entry.state = "NotCreated" if entry.desired else _EMPTY
        entry.scaled = labels.BASE_GANG in cliques[0].metadata.labels
        return entry

    def _clique(self, clique: PodClique) -> Entry:
        pods = [self._pod(clique, pod) for pod in by_index(self._snapshot.pods_of(clique))]
        entry = _parent(Level.CLIQUE, clique.metadata.name, _EMPTY, pods)
        entry.desired = clique.spec.replicas
        if entry.desired:
            entry.state = AVAILABLE if entry.ready >= clique.spec.quorum else UNAVAILABLE
        if entry.ready != entry.desired:
            entry.health = max(entry.health, Health.WAITING)
        return entry

    def _pod(self, clique: PodClique | None, pod: Pod) -> Entry:
        """With no clique, it is left over from one that is gone."""
        revision = self._snapshot.revision_of(clique, pod) if clique else None
        ready, node = pod.live and pod.ready, pod.spec.node_name
        health = Health.WELL if revision == self._newest else Health.OUTDATED
        if not (ready and clique):
            failing = is_in_trouble(pod) and not pod.metadata.terminating
            health = Health.FAILING if failing else Health.WAITING
        return Entry(
            Level.POD,
            pod.metadata.name,
            "Ready" if ready else _state_of(pod),
            health,
            ready=int(ready and clique is not None),
            desired=int(pod.live and clique is not None),
            revisions=frozenset([revision] if revision and pod.live else ()),
            places=frozenset([self._addresses.get(node, ())] if node and pod.live else ()),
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


def _parent(level: Level, name: str, state: str, children: Iterable[Entry]) -> Entry:
    entry = Entry(level, name, state, Health.WELL, children=list(children))
    for child in entry.children:
        entry.health = max(entry.health, child.health)
        entry.ready += child.ready
        entry.desired += child.desired
        entry.revisions |= child.revisions
        entry.places |= child.places
    return entry
