"""Standalone cliques and groups as an update sees them, and how many units each can spare."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property

from grove.api.core import Pod
from grove.api.meta import is_open
from grove.api.podclique import PodCliqueStatus
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, RevisionData
from grove.api.scalinggroup import ScalingGroupStatus
from grove.plan.core.conditions import UPDATING
from grove.plan.core.keys import Replica
from grove.plan.core.writes import earliest
from grove.plan.model.replicas import CliqueState, GroupState, SetReplicaState
from grove.plan.model.resolved import ResolvedSet, RollingUpdateParams
from grove.plan.model.sizes import capped_group
from grove.plan.rollout.units import Unit, clique_units, group_replica_unit
from grove.plan.status.update import is_withheld

_LONGEST_GATED = timedelta(minutes=2)
"""After this long, an update stops waiting for a gated unit that has never had nodes."""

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
    good_version: Hashable = None
    """The version that units outside the trial are built from, if the newest is yet to serve."""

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
        counted = len(self._counted(self.units)) + self._counted_absent
        unavailable = counted - self.updated_available - len(self.still_serving)
        return self.params.max_unavailable - unavailable

    @property
    def requeue_at(self) -> datetime | None:
        gated = (u.gated_since for u in self.units if u.never_placed)
        times = *self._available_times, *(time + _LONGEST_GATED for time in gated if time)
        return earliest(time for time in times if time > self.now)

    @cached_property
    def down_to_replace(self) -> list[Unit]:
        """The outdated units that are down, and so can be replaced at no cost.

        A unit whose version is known to work may well come back. While the newest version is in
        doubt, such units go only as part of the trial: a bad template must not make each brief
        failure a lasting one.
        """
        down = [unit for unit in self.units if unit.replacement and not unit.ready_since]
        if not self.is_in_doubt:
            return down
        working = {self.good_version, *(unit.version for unit in self.still_serving)}
        going: list[Unit] = []
        known_good: list[Unit] = []
        for unit in down:
            # An old unit that waits for nodes would take those that the trial's unit leaves.
            in_the_way = self._is_unplaceable(unit) and not self.has_trial
            works = (unit.has_served or unit.version in working) and not in_the_way
            (known_good if works else going).append(unit)
        known_good.sort(key=lambda unit: not unit.in_trouble)
        spent = len(self._counted([*self.updated, *going])) + self._counted_absent
        return going + known_good[: max(0, self.params.max_unavailable - spent)]

    @property
    def trial_vacancies(self) -> int:
        """How many more units the trial may have, beside those that have their pods."""
        begun = self._counted([unit for unit in self.updated if unit.has_its_pods])
        return max(0, self.params.max_unavailable - len(begun))

    @cached_property
    def has_trial(self) -> bool:
        """Whether an updated unit has nodes, or has taken the place of one that had."""
        return any(unit.scheduled or unit.had_nodes for unit in self.updated)

    @cached_property
    def is_in_doubt(self) -> bool:
        """Whether the newest version has yet to serve, and can prove itself in a trial."""
        if self.updated_available:
            return False
        trials = self._counted([unit for unit in self.updated if unit.has_its_pods])
        failing = self.status.says(UPDATING, "Unknown") or any(unit.in_trouble for unit in trials)
        if failing:
            return True
        if not trials:  # If all crash, as before a revert, there is nothing to lose.
            return not all(unit.in_trouble and unit.scheduled for unit in self.units)
        # New units may need the others replaced: as their parents, or as ranks of one engine.
        independent = self.still_serving or len(self.units) - len(self.updated) >= self.quorum
        return bool(independent) and not any(unit.awaits_parents for unit in trials)

    def _counted(self, units: Sequence[Unit]) -> list[Unit]:
        return [unit for unit in units if not self._is_unplaceable(unit)]

    @property
    def _counted_absent(self) -> int:
        return 0 if self.status.last_errors else self.absent

    def _is_unplaceable(self, unit: Unit) -> bool:
        """Whether a unit has never had nodes and is not about to get any."""
        is_trial = unit.had_nodes and unit.replacement is None and not self.updated_available
        if not unit.never_placed or is_trial:
            return False
        if not unit.has_its_pods:
            # While the trial fails, the pod that is refused may be the trial's.
            progress = self.status.update_progress
            return bool(self.status.last_errors) and not (progress and progress.failed_at_replicas)
        gated = unit.gated_since is not None and unit.gated_since + _LONGEST_GATED <= self.now
        return unit.unschedulable or gated

    @cached_property
    def _available_times(self) -> list[datetime]:
        return [self.params.available_at(u.ready_since) for u in self.updated if u.ready_since]


def components(set_replica: SetReplicaState, memo: Memo, now: datetime) -> Iterator[Component]:
    resolved, replica = set_replica.resolved, set_replica.standalone
    for state in replica.clique_states:
        good = set_replica.last_good(state.template)
        yield clique_component(resolved, state, replica.pods_of(state), good, now)
    for group in set_replica.group_states:
        template, status = group.template, group.group.status
        # As many missing replicas may count as placed as the group has ever had on nodes.
        existing = set(group.existing)
        vacant = (index for index in group.indices if index not in existing)
        indices = sorted([*existing, *itertools.islice(vacant, status.most_scheduled_replicas)])
        good = set_replica.last_good(template)
        yield Component(
            template,
            _with_unplaced([_cached_unit(group, index, memo) for index in indices], status),
            group.quorum,
            resolved.rolling_update_params(template),
            status,
            _shows_update(resolved, status, capped_group(resolved, group.group).spec.replicas),
            now,
            group.size - len(indices),
            good and tuple(good.pod_template_hashes[name] for name in template.clique_names),
        )


def clique_component(
    resolved: ResolvedSet,
    state: CliqueState,
    pods: Iterable[Pod],
    good: RevisionData | None,
    now: datetime,
) -> Component:
    template, clique = state
    return Component(
        template,
        _with_unplaced(clique_units(resolved, state, pods), clique.status),
        clique.spec.quorum,
        resolved.rolling_update_params(template),
        clique.status,
        # Unless the clique has the newest template, a deleted pod would come back outdated.
        _shows_update(resolved, clique.status, clique.spec.replicas)
        and resolved.is_newest(template.name, clique),
        now,
        good_version=good and good.pod_template_hashes[template.name],
    )


def _shows_update(
    resolved: ResolvedSet, status: PodCliqueStatus | ScalingGroupStatus, size: int
) -> bool:
    progress = status.update_progress
    target = progress.pod_clique_set_generation_hash if progress else None
    is_current = is_open(progress) and target == resolved.revision.generation_hash
    return is_current and not is_withheld(progress, size)


def _with_unplaced(units: list[Unit], status: PodCliqueStatus | ScalingGroupStatus) -> list[Unit]:
    """Sets `never_placed`, by count: any waiting unit may take the nodes of a replaced one."""
    waiting = [index for index, unit in enumerate(units) if not unit.scheduled]
    waiting.sort(key=lambda i: (units[i].had_nodes, not units[i].has_its_pods, units[i].has_served))
    for index in waiting[: max(0, len(units) - status.most_scheduled_replicas)]:
        units[index] = replace(units[index], never_placed=True)
    return units


def _cached_unit(group: GroupState, index: int, memo: Memo) -> Unit:
    key = group.replica(index)
    if key not in memo:
        memo[key] = group_replica_unit(group, index)
    return memo[key]
