"""A standalone clique or a group as an update sees it: what it may lose, and at what cost."""

import itertools
from collections.abc import Iterator, MutableMapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from grove.api.meta import is_open
from grove.api.podclique import PodCliqueStatus
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate
from grove.api.scalinggroup import ScalingGroupStatus
from grove.plan.blueprint import Pace, Replica
from grove.plan.inventory import Fleet, Inventory
from grove.plan.rollout import units
from grove.plan.rollout.units import Unit
from grove.plan.status.conditions import UPDATING
from grove.plan.writes import earliest

Memo = MutableMapping[Replica, Unit]
"""Group replicas that have not changed. Throwing it away costs time and nothing else."""


@dataclass(frozen=True)
class Component:
    template: CliqueTemplate | GroupTemplate
    units: Sequence[Unit]
    """In the order of replacement."""
    quorum: int
    pace: Pace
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
        return self.pace.max_unavailable - (size - self.proven - len(self.still_serving))

    @property
    def look_again(self) -> datetime | None:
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
        return going + spared[: max(0, self.pace.max_unavailable - spent)]

    def _is_doubted(self) -> bool:
        trials = [unit for unit in self.updated if not unit.never_placed or unit.scheduled]
        if self.status.says(UPDATING, "Unknown") or any(unit.in_trouble for unit in trials):
            return True
        # New units may need the others replaced: as their parents, or as ranks of one engine.
        independent = len(self.units) - len(self.updated) >= self.quorum
        return bool(trials) and independent and not any(unit.awaits_parents for unit in trials)

    @cached_property
    def _proofs(self) -> list[datetime]:
        return [self.pace.proven_at(u.ready_since) for u in self.updated if u.ready_since]


def components(inventory: Inventory, memo: Memo, now: datetime) -> Iterator[Component]:
    blueprint, crew = inventory.blueprint, inventory.standalone

    def shows_update(status: PodCliqueStatus | ScalingGroupStatus) -> bool:
        progress = status.update_progress
        target = progress.pod_clique_set_generation_hash if progress else None
        return is_open(progress) and target == blueprint.revision.generation_hash

    for role in crew.roles:
        template, clique = role
        # Unless the clique has the newest template, a deleted pod would come back outdated.
        opened = shows_update(clique.status) and blueprint.is_newest(template.name, clique)
        pods = _with_unplaced(units.of_clique(crew, role), clique.status)
        pace = blueprint.pace_of(template)
        yield Component(template, pods, clique.spec.quorum, pace, clique.status, opened, now)
    for fleet in inventory.fleets:
        pace, status = blueprint.pace_of(fleet.template), fleet.group.status
        # As many vacancies may count as placed as the group has ever had on nodes.
        existing = set(fleet.existing)
        vacant = (index for index in range(fleet.size) if index not in existing)
        indices = sorted([*existing, *itertools.islice(vacant, status.most_scheduled_replicas)])
        replicas = _with_unplaced([_remembered(fleet, index, memo) for index in indices], status)
        opened, absent = shows_update(status), fleet.size - len(indices)
        yield Component(fleet.template, replicas, fleet.quorum, pace, status, opened, now, absent)


def _with_unplaced(
    everything: list[Unit], status: PodCliqueStatus | ScalingGroupStatus
) -> list[Unit]:
    """Only their number counts: a waiting unit may take the room that a replaced one frees."""
    waiting = [index for index, unit in enumerate(everything) if not unit.scheduled]
    waiting.sort(key=lambda index: everything[index].has_served)
    for index in waiting[: max(0, len(everything) - status.most_scheduled_replicas)]:
        everything[index] = replace(everything[index], never_placed=True)
    return everything


def _remembered(fleet: Fleet, index: int, memo: Memo) -> Unit:
    key = fleet.replica(index)
    if key not in memo:
        memo[key] = units.of_group_replica(fleet, index)
    return memo[key]
