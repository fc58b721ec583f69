"""Standalone cliques and groups as an update sees them, and how many units each can spare."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from grove.api.podclique import PodCliqueStatus
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate
from grove.api.scalinggroup import ScalingGroupStatus
from grove.plan.core.conditions import UPDATING
from grove.plan.core.pace import RollingUpdateParams
from grove.plan.core.writes import earliest
from grove.plan.rollout.units import Unit

LONGEST_GATED = timedelta(minutes=2)
"""After this long, an update stops waiting for a gated unit that has never had nodes."""

_REPAIR_PRECEDENCE = timedelta(minutes=5)
"""How long a repair that lacks room keeps extra units from being added."""
_SOONEST_RETRY, _LATEST_RETRY = timedelta(minutes=10), timedelta(hours=1)
"""An extra unit that has given way is tried again after as long as the repair had waited."""
LONGEST_WITHOUT_ROOM = timedelta(seconds=30)
"""How long a unit may lack room before an update acts on that. Schedulers refuse pods briefly."""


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
    good_version: tuple[str, ...] | None = None
    """The version that units outside the trial are built from, if the newest is yet to serve."""
    awaits_other_roles: bool = False
    """Under AllComponents, the newest revision has yet to serve in every component."""
    held_version: tuple[str, ...] | None = None
    """The version that `partition` keeps units on."""
    is_retiring: bool = False
    spared: Collection[int | None] = ()
    """The indices of outdated units that must stay for now, since other components need them."""
    extras: Sequence[Unit] = ()
    """The update's units beyond the component's size. They are not among `units`."""
    substitutes: Sequence[Unit] = ()
    """The extra units of moves. They are among neither `units` nor `extras`."""
    drain_substitutes: Sequence[Unit] = ()
    """Those of them that an eviction waits for, and that have no nodes yet."""
    evicting: int = 0
    """How many units still serve, although an eviction of one of their pods has been granted."""
    leaving: Mapping[int, datetime | None] = field(default_factory=dict)
    """By index, the units that have been given up and still run, and until when at most."""
    waiting_for_room: Collection[str] = ()
    """The names of the cliques whose pods Grove keeps gated for lack of room."""
    repairs: Sequence[datetime | None] = ()
    """For each unit that has lost its nodes, and whose room an extra unit could take, from when it
    counts as lacking room. None while it has neither pods nor a refusal."""
    gave_way_at: datetime | None = None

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
    def outdated(self) -> list[Unit]:
        return [unit for unit in self.units if unit.replacement]

    @cached_property
    def held(self) -> int:
        """How many outdated units the update leaves alone."""
        if self.is_retiring:
            return len(self.outdated)
        old = (unit for unit in self.outdated if unit.version == self.held_version)
        return min(self.params.partition, sum(1 for _ in old)) if self.params.partition else 0

    @property
    def due(self) -> int:
        """How many units the update has yet to replace."""
        return len(self.outdated) - self.held

    @cached_property
    def replaceable(self) -> list[Unit]:
        """The outdated units that are neither held back nor spared."""
        units = [unit for unit in self.outdated if unit.index not in self.spared]
        if self.due >= len(units):
            return units
        units.sort(key=lambda unit: (unit.version == self.held_version, bool(unit.ready_since)))
        return units[: self.due]

    @cached_property
    def serving_to_replace(self) -> list[Unit]:
        return [unit for unit in self.replaceable if unit.ready_since]

    @cached_property
    def _still_serving(self) -> list[Unit]:
        return [unit for unit in self.outdated if unit.ready_since]

    def is_available(self, unit: Unit) -> bool:
        since = unit.ready_since if unit.is_selectable else None
        return since is not None and self.params.available_at(since) <= self.now

    @cached_property
    def updated_available(self) -> int:
        """The number of updated units that have been ready for `minReadySeconds`."""
        return sum(map(self.is_available, self.updated))

    @cached_property
    def new_available(self) -> int:
        """The same, with the extra units."""
        return self.updated_available + sum(map(self.is_available, self.successors))

    @cached_property
    def successors(self) -> list[Unit]:
        """The extra units that are going to take the place of outdated ones."""
        return [u for u in self.extras if not (u.replacement or self.is_stuck(u))]

    def lacks_room_since(self, unit: Unit) -> datetime | None:
        is_kept_out = unit.gated_since and any(c in self.waiting_for_room for c in unit.cliques)
        refused = unit.unschedulable or is_kept_out
        return unit.refused_since or (unit.pending_since if refused else None)

    def is_stuck(self, extra: Unit) -> bool:
        """Whether the update has stopped counting on an extra unit to get nodes."""
        time = self._stuck_at(extra)
        return time is not None and time <= self.now

    def _stuck_at(self, extra: Unit) -> datetime | None:
        if extra.scheduled:
            return None
        if since := self.lacks_room_since(extra):
            return since + LONGEST_WITHOUT_ROOM
        return extra.pending_since and extra.pending_since + LONGEST_GATED

    @property
    def repair_lacks_room(self) -> bool:
        return any(time and time <= self.now for time in self.repairs)

    @property
    def repair_may_need_room(self) -> bool:
        """Whether a repair has lately run out of room, and might fit in that of the extra units."""
        return any(time and time <= self.now < time + _REPAIR_PRECEDENCE for time in self.repairs)

    @property
    def repairs_go_first(self) -> bool:
        """Whether a repair has a claim on the room that is free.

        One that has left it unused for long cannot use it.
        """
        return not all(time and time + _REPAIR_PRECEDENCE <= self.now for time in self.repairs)

    @property
    def may_add(self) -> bool:
        """Whether the update may take free room. It may fix a repair that fits nowhere."""
        is_due = all(time and time <= self.now for time in self._adding_times)
        return is_due and not self.drain_substitutes

    @property
    def drain_lacks_room(self) -> bool:
        return any(map(self.is_stuck, self.drain_substitutes))

    @cached_property
    def _adding_times(self) -> list[datetime | None]:
        times = [time and time + _REPAIR_PRECEDENCE for time in self.repairs]
        if self.gave_way_at and (since := earliest(self.repairs)):
            waited = self.gave_way_at - since
            times.append(self.gave_way_at + min(max(waited, _SOONEST_RETRY), _LATEST_RETRY))
        return times

    @cached_property
    def usable_surge(self) -> int:
        """`maxSurge`, or as much of it as has found room."""
        is_full = (self.repair_lacks_room and not self.may_add) or self.drain_lacks_room
        is_full |= any(map(self.is_stuck, self.extras))
        return len(self.successors) if is_full else self.params.max_surge

    @property
    def pace(self) -> int:
        """How many new units may be starting at once."""
        return max(1, self.params.max_unavailable + self.usable_surge)

    @property
    def budget(self) -> int:
        """How many more units may be unavailable. Negative if too many are."""
        counted = len(self._counted(self.units)) + self._counted_absent
        unavailable = counted - self.updated_available - len(self._still_serving)
        return self.params.max_unavailable - unavailable - self.evicting

    @property
    def requeue_at(self) -> datetime | None:
        gated = (u.gated_since for u in self.units if u.never_placed)
        ready = (unit.ready_since for unit in (*self.updated, *self.extras, *self.substitutes))
        times = (
            *(self.params.available_at(time) for time in ready if time),
            *(time + LONGEST_GATED for time in gated if time),
            *map(self._stuck_at, (*self.extras, *self.substitutes)),
            *self.leaving.values(),
            *self.repairs,
            *self._adding_times,
        )
        return earliest(time for time in times if time and time > self.now)

    @cached_property
    def down_to_replace(self) -> list[Unit]:
        """The outdated units that are down, and so can be replaced at no cost.

        A unit whose version is known to work may well come back. While the newest version is in
        doubt, such units go only as part of the trial: a bad template must not make each brief
        failure a lasting one.
        """
        down = [unit for unit in self.replaceable if not unit.ready_since]
        # An extra unit that has its nodes is nearer to serving than a replacement would be.
        most = max(0, self.due - sum(u.scheduled and not u.in_trouble for u in self.successors))
        if not self.is_in_doubt:
            return down[:most]
        working = {self.good_version, *(unit.version for unit in self._still_serving)}
        going: list[Unit] = []
        known_good: list[Unit] = []
        for unit in down:
            # An old unit that waits for nodes would take those that the trial's unit leaves.
            in_the_way = self._is_unplaceable(unit) and not self.has_trial
            works = (unit.has_served or unit.version in working) and not in_the_way
            (known_good if works else going).append(unit)
        known_good.sort(key=lambda unit: not unit.in_trouble)
        spent = len(self._counted([*self.updated, *going])) + self._counted_absent
        return [*going, *known_good[: max(0, self.params.max_unavailable - spent)]][:most]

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
        if self.new_available:
            return self.awaits_other_roles
        trials = self._counted([unit for unit in self.updated if unit.has_its_pods])
        failing = self.status.says(UPDATING, "Unknown") or any(unit.in_trouble for unit in trials)
        if failing:
            return True
        if not trials:  # If all crash, as before a revert, there is nothing to lose.
            return not all(unit.in_trouble and unit.scheduled for unit in self.units)
        # New units may need the others replaced: as their parents, or as ranks of one engine.
        independent = self._still_serving or len(self.units) - len(self.updated) >= self.quorum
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
        gated = unit.gated_since is not None and unit.gated_since + LONGEST_GATED <= self.now
        return unit.unschedulable or gated
