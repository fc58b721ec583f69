"""Says what a move to another topology domain may take with it, and builds the writes of a move.

One write commits a move. For a group replica or a set replica, that write raises the incarnation.
A standalone clique's incarnation would spread to its siblings, so the write marks the clique as
leaving instead. Its gang then deletes the released pods, and releases none until they have stopped.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from pydantic import NonNegativeInt

from grove.api import kinds, labels, names
from grove.api.base import Model
from grove.api.core import Pod
from grove.api.meta import Object, is_open
from grove.api.podclique import PodClique
from grove.api.podgang import HoldReason
from grove.api.scalars import StrictTime
from grove.plan.core import incarnations
from grove.plan.core.keys import kind_of
from grove.plan.core.writes import Delete, Notice, Plan, Update, annotating
from grove.plan.gang.holds import Hold
from grove.plan.model.gang import GangMember
from grove.plan.model.health import evicted_pods, has_stopped, is_healthy, stops_at
from grove.plan.model.replicas import CliqueState, ReplicaCliques, SetReplicaState
from grove.plan.workload import startup


class _LastMove(Model):
    """The record in the annotation `labels.LAST_MOVE`."""

    at: StrictTime
    repeats: NonNegativeInt = 0
    """How many moves in a row came before this one."""
    leaving: bool = False
    """The standalone clique still has pods in its old domain."""


@dataclass(frozen=True)
class Move:
    """The move of a standalone clique, a group replica or a set replica."""

    subject: str
    parts: Sequence[tuple[ReplicaCliques, CliqueState]]
    carriers: Sequence[Object]
    """The objects that may have a record of the last move. The first gets the next."""
    incarnation: int | None = None
    """The incarnation that it begins. None for a standalone clique."""

    @cached_property
    def cliques(self) -> set[str]:
        return {state.clique.metadata.name for _, state in self.parts}

    @property
    def bound_pods(self) -> list[Pod]:
        return [pod for part in self.parts for pod in _bound_pods(*part)]

    @property
    def keeps_templates(self) -> bool:
        """Whether each pod that has a node would come back on its own template."""
        for replica, state in self.parts:
            revision_with, name = replica.location.resolved.revision_with, state.template.name
            own = revision_with(name, state.clique.metadata.labels.get(labels.TEMPLATE_HASH))
            hashes = {pod.template_hash for pod in _bound_pods(replica, state)}
            if any(revision_with(name, hash_) is not own for hash_ in hashes):
                return False
        return True

    def backoff_until(self, now: datetime) -> datetime | None:
        if (last := self._last) is None:
            return None
        due = last.at + incarnations.backoff_after(last.repeats)
        return due if now < due else None

    def write(self, cause: str, now: datetime) -> Update:
        last, first = self._last, self.carriers[0]
        repeats = (
            last.repeats + 1 if last and now - last.at < incarnations.BACKOFF_RESETS_AFTER else 0
        )
        record = _LastMove(at=now, repeats=repeats, leaving=self.incarnation is None)
        patch = annotating(_annotation(record) | incarnations.annotation(self.incarnation or 0))
        notice = Notice("Move", f"Moving {self.subject}: {cause}", "topology")
        return Update(kind_of(first), first.metadata, patch, notice=notice)

    @property
    def _last(self) -> _LastMove | None:
        return max(filter(None, map(_last_move, self.carriers)), key=lambda m: m.at, default=None)


def of_member(set_replica: SetReplicaState, member: GangMember) -> Move | None:
    """The move of a standalone clique, or of the group replica that a member is in."""
    location, replica = member.location, set_replica.standalone
    if location.group is None:
        state = next(
            (s for s in replica.clique_states if s.clique.metadata.name == member.name), None
        )
        if state is None or _lacks_only_evicted(replica, state):
            return None
        return Move(f"PodClique {member.name}", [(replica, state)], [state.clique])
    for group in (g for g in set_replica.group_states if g.template.name == location.group.name):
        replica = group.replica_cliques(location.group_replica)
        if parts := [(replica, state) for state in replica.clique_states]:
            return Move(location.subject, parts, replica.cliques, replica.next_incarnation)
    return None


def of_set_replica(set_replica: SetReplicaState, now: datetime) -> Move | None:
    """The move of a whole set replica. None while any part of it serves or is starting.

    Also None while a group is being updated, since a recreation would roll that group back.
    """
    if any(is_open(group.group.status.update_progress) for group in set_replica.group_states):
        return None
    replicas = []
    for replica in set_replica.all_replica_cliques():
        up = [_is_up(replica, s, now) for s in replica.clique_states if s.clique.spec.quorum]
        if any(up) and (all(up) or replica.location.group is None):
            return None
        replicas.append(replica)
    subject = f"set replica {names.replica(set_replica.resolved.name, set_replica.replica)}"
    parts = [(replica, state) for replica in replicas for state in replica.clique_states]
    incarnation = max(replica.next_incarnation for replica in replicas)
    return Move(subject, parts, set_replica.children, incarnation) if parts else None


def is_leaving(clique: PodClique) -> bool:
    last = _last_move(clique)
    return last is not None and last.leaving


def leaving_hold(cliques: Iterable[PodClique]) -> Hold | None:
    """Holds the new pods of leaving cliques, which would join the old ones or meet them."""
    leaving = [clique.metadata.name for clique in filter(is_leaving, cliques)]
    message = "the pods from before the move have stopped"
    return Hold(HoldReason.PREDECESSOR, message, leaving) if leaving else None


def departure(clique: PodClique, pods: Sequence[Pod], now: datetime) -> Plan:
    """Deletes a leaving clique's released pods, and takes the mark off once they have stopped."""
    # Unbound pods go first, or the scheduler would give them the nodes of the others.
    if released := sorted((p for p in pods if p.live and not p.gated), key=lambda p: p.scheduled):
        return Plan([Delete(kinds.POD, pod.metadata) for pod in released])
    ends = (stops_at(pod) for pod in pods if pod.scheduled and not has_stopped(pod, now))
    if last_end := max(filter(None, ends), default=None):
        return Plan(requeue_at=last_end)
    record = (_last_move(clique) or _LastMove(at=now)).model_copy(update={"leaving": False})
    return Plan([Update(kinds.CLIQUE, clique.metadata, annotating(_annotation(record)))])


def _bound_pods(replica: ReplicaCliques, state: CliqueState) -> list[Pod]:
    return [pod for pod in replica.pods_of(state) if pod.live and pod.scheduled]


def _is_up(replica: ReplicaCliques, state: CliqueState, now: datetime) -> bool:
    """Whether a clique has its minimum of pods that are ready, or start without waiting."""
    pods = _bound_pods(replica, state)
    up = sum(is_healthy(pod, now) and not startup.is_waiting(pod) for pod in pods)
    return up >= state.clique.spec.quorum or _lacks_only_evicted(replica, state)


def _lacks_only_evicted(replica: ReplicaCliques, state: CliqueState) -> bool:
    pods = _bound_pods(replica, state)
    lacking = state.clique.spec.quorum - sum(pod.ready for pod in pods)
    return 0 < lacking <= evicted_pods(state.clique, pods)


def _last_move(obj: Object) -> _LastMove | None:
    return incarnations.stored(_LastMove, obj, labels.LAST_MOVE)


def _annotation(record: _LastMove) -> dict[str, str]:
    return {labels.LAST_MOVE: record.model_dump_json(exclude_defaults=True)}
