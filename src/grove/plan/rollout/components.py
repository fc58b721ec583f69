"""Standalone cliques and groups as an update sees them, and the units that it replaces in them."""

import itertools
from collections.abc import Hashable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from grove.api import kinds, labels
from grove.api.core import Pod
from grove.api.meta import Object, is_open
from grove.api.podclique import PodCliqueStatus
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate
from grove.api.scalars import EPOCH
from grove.api.scalinggroup import ScalingGroupStatus
from grove.plan.core import incarnations
from grove.plan.core.conditions import UPDATING
from grove.plan.core.keys import Replica
from grove.plan.core.writes import Delete, Update, Write, annotating, earliest
from grove.plan.model.health import is_in_trouble, ready_since
from grove.plan.model.replicas import CliqueState, GroupState, ReplicaCliques, SetReplicaState
from grove.plan.model.resolved import RollingUpdateParams
from grove.plan.workload import startup
from grove.plan.workload.cliques import member_writes


@dataclass(frozen=True, slots=True)
class Unit:
    """It does not depend on the time. The defaults describe a vacancy, which counts as updated."""

    cliques: Sequence[str]
    replacement: Write | None = None
    """Set if it is outdated."""
    relabelling: Sequence[Write] = ()
    """For members that are on an earlier template although none of their pods is."""
    version: Hashable = None
    has_served: bool = False
    """Its clique, or all its members, once served on this version."""
    never_placed: bool = False
    """It is beyond the most that its component has ever had on nodes."""
    has_its_pods: bool = False
    scheduled: bool = False
    in_trouble: bool = False
    awaits_parents: bool = False
    gated_since: datetime | None = None
    ready_since: datetime | None = None


def clique_units(replica_cliques: ReplicaCliques, clique_state: CliqueState) -> list[Unit]:
    """Oldest first, then the vacancies."""
    pods = sorted(
        replica_cliques.pods_of(clique_state), key=lambda pod: pod.metadata.creation_timestamp
    )
    vacancies = [Unit([clique_state.clique.metadata.name])] * (
        clique_state.clique.spec.replicas - len(pods)
    )
    return [_pod(replica_cliques, clique_state, pod) for pod in pods] + vacancies


def _pod(replica_cliques: ReplicaCliques, clique_state: CliqueState, pod: Pod) -> Unit:
    since = pod.ready_since if pod.live else None
    # One that was chosen for being down may have come up meanwhile.
    deletion = Delete(kinds.POD, pod.metadata, if_unchanged=since is None)
    return Unit(
        [clique_state.clique.metadata.name],
        None
        if replica_cliques.location.resolved.is_newest(clique_state.template.name, pod)
        else deletion,
        version=pod.template_hash,
        has_served=_has_served(clique_state, pod),
        has_its_pods=True,
        scheduled=pod.scheduled,
        in_trouble=is_in_trouble(pod),
        awaits_parents=startup.is_waiting(pod),
        gated_since=pod.metadata.creation_timestamp if pod.gated else None,
        ready_since=since,
    )


def group_replica_unit(group_state: GroupState, index: int) -> Unit:
    replica_cliques = group_state.replica_cliques(index)
    names = [clique.metadata.name for clique in replica_cliques.cliques]
    last_update = incarnations.of_last_update(replica_cliques.cliques)
    if any(incarnations.of(clique) < last_update for clique in replica_cliques.cliques):
        return Unit(names)  # Its update has yet to reach a member.

    resolved, outdated, everyone = replica_cliques.location.resolved, False, []
    has_its_pods = scheduled = replica_cliques.complete
    times = [EPOCH if replica_cliques.complete else None]
    for clique_state in replica_cliques.clique_states:
        (template, clique), pods = clique_state, replica_cliques.pods_of(clique_state)
        # With no pods, what counts is what they would be built from.
        evidence: Sequence[Object] = pods if pods or not clique.spec.replicas else [clique]
        outdated |= not all(resolved.is_newest(template.name, each) for each in evidence)
        live, quorum = [pod for pod in pods if pod.live], clique.spec.quorum
        has_its_pods &= len(live) >= quorum
        scheduled &= sum(pod.scheduled for pod in live) >= quorum
        times.append(ready_since(live, quorum))
        everyone += pods
    return Unit(
        names,
        _order(replica_cliques) if outdated else None,
        () if outdated else _relabelling(group_state, replica_cliques),
        version=tuple(
            clique.metadata.labels.get(labels.TEMPLATE_HASH) for clique in replica_cliques.cliques
        ),
        has_served=all(
            _has_served(r, r.clique)
            for r in replica_cliques.clique_states
            if r.clique.spec.replicas
        ),
        has_its_pods=has_its_pods,
        scheduled=scheduled,
        in_trouble=any(map(is_in_trouble, everyone)),
        awaits_parents=any(map(startup.is_waiting, everyone)),
        gated_since=earliest(pod.metadata.creation_timestamp for pod in everyone if pod.gated),
        ready_since=max(filter(None, times)) if all(times) else None,
    )


def _has_served(clique_state: CliqueState, obj: Object) -> bool:
    status, hash_ = clique_state.clique.status, obj.metadata.labels.get(labels.TEMPLATE_HASH)
    return status.was_available and hash_ == status.current_pod_template_hash


def _order(replica_cliques: ReplicaCliques) -> Update:
    return Update(
        kinds.CLIQUE,
        replica_cliques.cliques[0].metadata,
        annotating({labels.UPDATE_INCARNATION: str(replica_cliques.next_incarnation)}),
        notice=replica_cliques.notice("its template has changed"),
    )


def _relabelling(group_state: GroupState, replica_cliques: ReplicaCliques) -> list[Write]:
    resolved, index = replica_cliques.location.resolved, replica_cliques.location.group_replica
    if all(
        resolved.is_newest(template.name, clique)
        for template, clique in replica_cliques.clique_states
    ):
        return []
    writes = member_writes(
        resolved, group_state.group, index, replica_cliques.cliques, in_place=True
    )
    return [write for write in writes if isinstance(write, Update)]


Memo = MutableMapping[Replica, Unit]
"""Group replicas that have not changed. Throwing it away costs time and nothing else."""


@dataclass(frozen=True)
class Component:
    template: CliqueTemplate | GroupTemplate
    units: Sequence[Unit]
    """In the order of replacement."""
    quorum: int
    params: RollingUpdateParams
    status: PodCliqueStatus | ScalingGroupStatus
    opened: bool
    """Its status shows this update, so that whoever reads it knows before a pod goes."""
    now: datetime
    absent: int = 0
    """Vacancies that have never had nodes, and are not listed among `units`."""

    @property
    def noun(self) -> str:
        """What its units are."""
        return "replica" if isinstance(self.template, GroupTemplate) else "pod"

    @property
    def available(self) -> int:
        return sum(unit.ready_since is not None for unit in self.units)

    @cached_property
    def updated(self) -> list[Unit]:
        return [unit for unit in self.units if unit.replacement is None]

    @cached_property
    def still_serving(self) -> list[Unit]:
        return [unit for unit in self.units if unit.replacement and unit.ready_since]

    @cached_property
    def proven(self) -> int:
        """Updated units that have been ready for long enough."""
        return sum(time <= self.now for time in self._proofs)

    @property
    def room(self) -> int:
        """How many more may be unavailable. Negative if too many are."""
        size = len(self.units) + self.absent
        return self.params.max_unavailable - (size - self.proven - len(self.still_serving))

    @property
    def requeue_at(self) -> datetime | None:
        return earliest(time for time in self._proofs if time > self.now)

    @cached_property
    def expendable(self) -> list[Unit]:
        """Outdated units that are down, so that replacing them costs nothing.

        But one whose version is known to work may well come back. While the newest is in doubt,
        those go only within the budget: a bad template must not turn each hiccup into a loss.
        """
        down = [unit for unit in self.units if unit.replacement and not unit.ready_since]
        if self.proven or not self._is_doubted():
            return down
        serving = {unit.version for unit in self.still_serving}
        going: list[Unit] = []
        spared: list[Unit] = []
        for unit in down:
            works = not unit.never_placed and (unit.has_served or unit.version in serving)
            (spared if works else going).append(unit)
        spent = len(self.updated) + self.absent + len(going)
        return going + spared[: max(0, self.params.max_unavailable - spent)]

    def _is_doubted(self) -> bool:
        trials = [unit for unit in self.updated if not unit.never_placed or unit.scheduled]
        if self.status.says(UPDATING, "Unknown") or any(unit.in_trouble for unit in trials):
            return True
        # New units may need the others replaced: as their parents, or as ranks of one engine.
        independent = len(self.units) - len(self.updated) >= self.quorum
        return bool(trials) and independent and not any(unit.awaits_parents for unit in trials)

    @cached_property
    def _proofs(self) -> list[datetime]:
        return [self.params.proven_at(u.ready_since) for u in self.updated if u.ready_since]


def components(set_replica: SetReplicaState, memo: Memo, now: datetime) -> Iterator[Component]:
    resolved, replica_cliques = set_replica.resolved, set_replica.standalone

    def shows_update(status: PodCliqueStatus | ScalingGroupStatus) -> bool:
        progress = status.update_progress
        target = progress.pod_clique_set_generation_hash if progress else None
        return is_open(progress) and target == resolved.revision.generation_hash

    for clique_state in replica_cliques.clique_states:
        template, clique = clique_state
        # Unless the clique has the newest template, a deleted pod would come back outdated.
        opened = shows_update(clique.status) and resolved.is_newest(template.name, clique)
        pods = _with_unplaced(clique_units(replica_cliques, clique_state), clique.status)
        params = resolved.rolling_update_params(template)
        yield Component(template, pods, clique.spec.quorum, params, clique.status, opened, now)
    for group_state in set_replica.group_states:
        params, status = (
            resolved.rolling_update_params(group_state.template),
            group_state.group.status,
        )
        # As many vacancies may count as placed as the group has ever had on nodes.
        existing = set(group_state.existing)
        vacant = (index for index in range(group_state.size) if index not in existing)
        indices = sorted([*existing, *itertools.islice(vacant, status.most_scheduled_replicas)])
        replicas = _with_unplaced(
            [_remembered(group_state, index, memo) for index in indices], status
        )
        opened, absent = shows_update(status), group_state.size - len(indices)
        yield Component(
            group_state.template, replicas, group_state.quorum, params, status, opened, now, absent
        )


def _with_unplaced(
    everything: list[Unit], status: PodCliqueStatus | ScalingGroupStatus
) -> list[Unit]:
    """Only their number counts: a waiting unit may take the room that a replaced one frees."""
    waiting = [index for index, unit in enumerate(everything) if not unit.scheduled]
    waiting.sort(key=lambda index: everything[index].has_served)
    for index in waiting[: max(0, len(everything) - status.most_scheduled_replicas)]:
        everything[index] = replace(everything[index], never_placed=True)
    return everything


def _remembered(group_state: GroupState, index: int, memo: Memo) -> Unit:
    key = group_state.replica(index)
    if key not in memo:
        memo[key] = group_replica_unit(group_state, index)
    return memo[key]
