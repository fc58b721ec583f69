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
    """What an update replaces at once: a pod of a standalone clique, or a replica of a group.

    A Unit does not depend on the time. The defaults describe a missing unit, which counts as
    updated.
    """

    cliques: Sequence[str]
    replacement: Write | None = None
    """The write that replaces the unit. It is set only if the unit is outdated."""
    in_place_updates: Sequence[Write] = ()
    """Updates the members that have an earlier template although none of their pods has."""
    version: Hashable = None
    has_served: bool = False
    """The unit's clique, or each of its members, was once available on this version."""
    never_placed: bool = False
    """The unit is beyond the most units that its component has ever had on nodes."""
    has_its_pods: bool = False
    scheduled: bool = False
    in_trouble: bool = False
    awaits_parents: bool = False
    gated_since: datetime | None = None
    ready_since: datetime | None = None


def clique_units(replica: ReplicaCliques, state: CliqueState) -> list[Unit]:
    """A standalone clique's units: its pods, oldest first, then those that are missing."""
    pods = sorted(replica.pods_of(state), key=lambda pod: pod.metadata.creation_timestamp)
    clique = state.clique
    missing = [Unit([clique.metadata.name])] * (clique.spec.replicas - len(pods))
    return [_pod_unit(replica, state, pod) for pod in pods] + missing


def _pod_unit(replica: ReplicaCliques, state: CliqueState, pod: Pod) -> Unit:
    since = pod.ready_since if pod.live else None
    # A pod that was chosen for being down may have come up meanwhile, hence the precondition.
    deletion = Delete(kinds.POD, pod.metadata, if_unchanged=since is None)
    return Unit(
        [state.clique.metadata.name],
        None if replica.location.resolved.is_newest(state.template.name, pod) else deletion,
        version=pod.template_hash,
        has_served=_has_served(state, pod),
        has_its_pods=True,
        scheduled=pod.scheduled,
        in_trouble=is_in_trouble(pod),
        awaits_parents=startup.is_waiting(pod),
        gated_since=pod.metadata.creation_timestamp if pod.gated else None,
        ready_since=since,
    )


def group_replica_unit(group: GroupState, index: int) -> Unit:
    replica = group.replica_cliques(index)
    names = [clique.metadata.name for clique in replica.cliques]
    last_update = incarnations.of_last_update(replica.cliques)
    if any(incarnations.of(clique) < last_update for clique in replica.cliques):
        return Unit(names)  # The update has yet to reach one of the members.

    resolved, outdated, all_pods = replica.location.resolved, False, []
    has_its_pods = scheduled = replica.complete
    times = [EPOCH if replica.complete else None]
    for state in replica.clique_states:
        (template, clique), pods = state, replica.pods_of(state)
        # A clique that lacks all its pods is judged by the template that they would get.
        evidence: Sequence[Object] = pods if pods or not clique.spec.replicas else [clique]
        outdated |= not all(resolved.is_newest(template.name, obj) for obj in evidence)
        live, quorum = [pod for pod in pods if pod.live], clique.spec.quorum
        has_its_pods &= len(live) >= quorum
        scheduled &= sum(pod.scheduled for pod in live) >= quorum
        times.append(ready_since(live, quorum))
        all_pods += pods
    sized = (state for state in replica.clique_states if state.clique.spec.replicas)
    return Unit(
        names,
        _replacement(replica) if outdated else None,
        () if outdated else _in_place_updates(group, replica),
        version=tuple(c.metadata.labels.get(labels.TEMPLATE_HASH) for c in replica.cliques),
        has_served=all(_has_served(state, state.clique) for state in sized),
        has_its_pods=has_its_pods,
        scheduled=scheduled,
        in_trouble=any(map(is_in_trouble, all_pods)),
        awaits_parents=any(map(startup.is_waiting, all_pods)),
        gated_since=earliest(pod.metadata.creation_timestamp for pod in all_pods if pod.gated),
        ready_since=max(filter(None, times)) if all(times) else None,
    )


def _has_served(state: CliqueState, obj: Object) -> bool:
    status, hash_ = state.clique.status, obj.metadata.labels.get(labels.TEMPLATE_HASH)
    return status.was_available and hash_ == status.current_pod_template_hash


def _replacement(replica: ReplicaCliques) -> Update:
    """Replaces a group replica, by raising its update incarnation."""
    patch = annotating({labels.UPDATE_INCARNATION: str(replica.next_incarnation)})
    notice = replica.notice("its template has changed")
    return Update(kinds.CLIQUE, replica.cliques[0].metadata, patch, notice=notice)


def _in_place_updates(group: GroupState, replica: ReplicaCliques) -> list[Write]:
    resolved, index = replica.location.resolved, replica.location.group_replica
    if all(resolved.is_newest(template.name, clique) for template, clique in replica.clique_states):
        return []
    writes = member_writes(resolved, group.group, index, replica.cliques, in_place=True)
    return [write for write in writes if isinstance(write, Update)]


Memo = MutableMapping[Replica, Unit]
"""Caches the units of group replicas that have not changed. Clearing it only costs time."""


@dataclass(frozen=True)
class Component:
    """A standalone clique or a group, with its units in the order of replacement."""

    template: CliqueTemplate | GroupTemplate
    units: Sequence[Unit]
    quorum: int
    params: RollingUpdateParams
    status: PodCliqueStatus | ScalingGroupStatus
    opened: bool
    """The component's status shows this update, so that readers know before a pod is deleted."""
    now: datetime
    absent: int = 0
    """Missing units that have never had nodes, and are not listed in `units`."""

    @property
    def noun(self) -> str:
        """The word for a unit in messages."""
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
    def updated_available(self) -> int:
        """The number of updated units that have been ready for `minReadySeconds`."""
        return sum(time <= self.now for time in self._available_times)

    @property
    def budget(self) -> int:
        """How many more units may be unavailable. Negative if too many are."""
        size = len(self.units) + self.absent
        unavailable = size - self.updated_available - len(self.still_serving)
        return self.params.max_unavailable - unavailable

    @property
    def requeue_at(self) -> datetime | None:
        return earliest(time for time in self._available_times if time > self.now)

    @cached_property
    def down_to_replace(self) -> list[Unit]:
        """The outdated units that are down, and so can be replaced at no cost.

        A unit whose version is known to work may well come back. While the newest version is in
        doubt, such units go only within the budget: a bad template must not make each brief failure
        a lasting one.
        """
        down = [unit for unit in self.units if unit.replacement and not unit.ready_since]
        if self.updated_available or not self._is_newest_in_doubt():
            return down
        serving = {unit.version for unit in self.still_serving}
        going: list[Unit] = []
        known_good: list[Unit] = []
        for unit in down:
            works = not unit.never_placed and (unit.has_served or unit.version in serving)
            (known_good if works else going).append(unit)
        spent = len(self.updated) + self.absent + len(going)
        return going + known_good[: max(0, self.params.max_unavailable - spent)]

    def _is_newest_in_doubt(self) -> bool:
        trials = [unit for unit in self.updated if not unit.never_placed or unit.scheduled]
        if self.status.says(UPDATING, "Unknown") or any(unit.in_trouble for unit in trials):
            return True
        # New units may need the others replaced: as their parents, or as ranks of one engine.
        independent = len(self.units) - len(self.updated) >= self.quorum
        return bool(trials) and independent and not any(unit.awaits_parents for unit in trials)

    @cached_property
    def _available_times(self) -> list[datetime]:
        return [self.params.available_at(u.ready_since) for u in self.updated if u.ready_since]


def components(set_replica: SetReplicaState, memo: Memo, now: datetime) -> Iterator[Component]:
    resolved, replica = set_replica.resolved, set_replica.standalone

    def shows_update(status: PodCliqueStatus | ScalingGroupStatus) -> bool:
        progress = status.update_progress
        target = progress.pod_clique_set_generation_hash if progress else None
        return is_open(progress) and target == resolved.revision.generation_hash

    for state in replica.clique_states:
        template, clique = state
        # Unless the clique has the newest template, a deleted pod would come back outdated.
        opened = shows_update(clique.status) and resolved.is_newest(template.name, clique)
        pods = _with_unplaced(clique_units(replica, state), clique.status)
        params = resolved.rolling_update_params(template)
        yield Component(template, pods, clique.spec.quorum, params, clique.status, opened, now)
    for group in set_replica.group_states:
        params, status = resolved.rolling_update_params(group.template), group.group.status
        # As many missing replicas may count as placed as the group has ever had on nodes.
        existing = set(group.existing)
        vacant = (index for index in range(group.size) if index not in existing)
        indices = sorted([*existing, *itertools.islice(vacant, status.most_scheduled_replicas)])
        units = _with_unplaced([_cached_unit(group, index, memo) for index in indices], status)
        opened, absent = shows_update(status), group.size - len(indices)
        yield Component(group.template, units, group.quorum, params, status, opened, now, absent)


def _with_unplaced(units: list[Unit], status: PodCliqueStatus | ScalingGroupStatus) -> list[Unit]:
    """Sets `never_placed`, by count: any waiting unit may take the nodes of a replaced one."""
    waiting = [index for index, unit in enumerate(units) if not unit.scheduled]
    waiting.sort(key=lambda index: units[index].has_served)
    for index in waiting[: max(0, len(units) - status.most_scheduled_replicas)]:
        units[index] = replace(units[index], never_placed=True)
    return units


def _cached_unit(group: GroupState, index: int, memo: Memo) -> Unit:
    key = group.replica(index)
    if key not in memo:
        memo[key] = group_replica_unit(group, index)
    return memo[key]
