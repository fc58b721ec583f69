"""One group or standalone clique as its moves and evictions see it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from grove.api.core import Pod
from grove.api.disruption import DisruptionBudget
from grove.plan.core import incarnations
from grove.plan.core.disruptions import Disruptions, disruptions_of
from grove.plan.core.keys import group_replica_of
from grove.plan.core.pace import fewest_serving
from grove.plan.core.surge import MoveCause, Substitute, surge_of
from grove.plan.disruption.admission import units_in_service
from grove.plan.disruption.nodes import NodeSignals
from grove.plan.disruption.requests import MoveRequest, move_requests
from grove.plan.model.lost_levels import lacks_level
from grove.plan.model.replicas import CliqueState, GroupState, SetReplicaState
from grove.plan.rollout.components import Component
from grove.plan.rollout.units import Unit

_EVICTION_TIME = timedelta(seconds=10)
"""How long after a grant its unit is expected to go down, and to need the room that is free."""


@dataclass(frozen=True, eq=False)
class Moves:
    set_replica: SetReplicaState
    state: CliqueState | GroupState
    component: Component
    signals: NodeSignals
    drain_needs_room: bool
    """An eviction in the set replica waits for a substitute that has no nodes yet."""
    siblings: Sequence["Moves"] = field(repr=False)
    """All components of the set replica, with this one."""
    lost_by: Callable[[Pod], str | None]
    """Names the ComputeDomain that a pod has lost."""
    replicas_with_grants: Collection[int]
    holds_up_a_peer: Callable[[Pod], bool]
    """Whether a pod keeps the old channel on a node where another needs the new one."""
    lost_channels: Callable[[Pod], Collection[str]]
    """Names a pod's old channels, if other pods may share them."""

    @property
    def budget(self) -> DisruptionBudget | None:
        return self.set_replica.resolved.budget_of(self.state.template)

    @cached_property
    def record(self) -> Disruptions:
        return disruptions_of(self.state.live)

    @cached_property
    def requests(self) -> dict[str, MoveRequest]:
        found = move_requests(self.set_replica.resolved, self.component, self.record, self.signals)
        for unit in self._serving_but_lost if self.fewest_available >= self.in_service else ():
            if self.sharing[unit.id].size == 1:  # Otherwise its substitute would share too.
                request = MoveRequest(unit, MoveCause.LOST_DOMAIN, (), self.lost[unit.id])
                found.setdefault(unit.id, request)
        return found

    @cached_property
    def lost(self) -> dict[str, str]:
        """By ID, why each unit that has lost its ComputeDomain is to be recreated."""
        resolved = self.set_replica.resolved
        if not resolved.features or lacks_level(resolved, self.state.template):
            return {}
        pods = ((unit.id, pod) for unit in self.by_id.values() for pod in unit.pods if pod.live)
        return {unit: f"it has lost {name}" for unit, pod in pods if (name := self.lost_by(pod))}

    @cached_property
    def sharing(self) -> dict[str, "Sharers"]:
        """By the ID of each lost unit in the set replica, the units that can only go with it."""
        first = self.siblings[0]
        return _sharing(self.siblings) if first is self else first.sharing

    @cached_property
    def awaiting_budget(self) -> list[Unit]:
        """The lost units that serve, and get no substitute that could start beside them."""
        return [
            unit
            for unit in self._serving_but_lost
            if unit.id not in self.requests or self.sharing[unit.id].is_shared
        ]

    @property
    def _serving_but_lost(self) -> list[Unit]:
        return [unit for unit in self.component.units if unit.ready_since and unit.id in self.lost]

    @cached_property
    def fewest_available(self) -> int:
        """By the disruption budget, or else by that of updates."""
        if self.budget:
            return fewest_serving(self.budget, self.in_service)
        return self.in_service - self.component.params.max_unavailable

    @cached_property
    def substitutes(self) -> list[tuple[Unit, Substitute]]:
        moves = surge_of(self.state.live).substitutes
        return [(unit, moves[unit.index or 0]) for unit in self.component.substitutes]

    @cached_property
    def queued(self) -> list[MoveRequest]:
        """The requests that have no substitute yet."""
        begun = {move.unit for _, move in self.substitutes}
        return [request for unit, request in self.requests.items() if unit not in begun]

    @cached_property
    def by_id(self) -> dict[str, Unit]:
        c = self.component
        return {unit.id: unit for unit in (*c.units, *c.extras, *c.substitutes) if unit.id}

    @cached_property
    def counted(self) -> set[str]:
        """The IDs of the units that are neither extra nor substitutes."""
        return {unit.id for unit in self.component.units}

    @cached_property
    def in_service(self) -> int:
        return units_in_service(self.state, self.component.available)

    @cached_property
    def is_short(self) -> bool:
        """Whether fewer units serve than the budget keeps. One with a grant counts as down."""
        serving = (
            u for u in self.component.units if u.ready_since and u.id not in self.record.granted
        )
        needed = fewest_serving(self.budget, self.in_service) if self.budget else self.in_service
        return sum(1 for _ in serving) < needed

    @cached_property
    def evictions_end_at(self) -> datetime | None:
        grants = (grant for unit, grant in self.record.granted.items() if unit in self.by_id)
        return max((grant.at + _EVICTION_TIME for grant in grants), default=None)

    def gives_way(self, request: MoveRequest) -> bool:
        return self.drain_needs_room and request.cause is not MoveCause.EVICTION

    def name(self, index: int | None) -> str:
        return f"{self.component.noun} {index} of {self.state.live.metadata.name}"

    def evicted_from(self, unit: Unit) -> str | None:
        """The name of a rank that an instance has lost to an eviction."""
        grant = self.record.granted.get(unit.id) if isinstance(self.state, GroupState) else None
        live = {pod.metadata.name for pod in unit.pods if pod.live} if grant else set()
        lost = next((name for name in grant.pods if name not in live), None) if grant else None
        return lost or (None if unit.ready_since else self._evicted_unasked.get(unit.id))

    @cached_property
    def _evicted_unasked(self) -> dict[str, str]:
        """By unit, a pod that says so itself. It has no grant if no webhook was called."""
        state, found = self.state, dict[str, str]()
        if isinstance(state, GroupState) and self.budget:
            for pod in (pod for pod in self.set_replica.pods_in(state.group) if pod.evicted):
                at = group_replica_of(pod)
                replica = state.replica_cliques(at.number if at else 0)
                is_own = any(pod.metadata.controlled_by(c.metadata) for c in replica.cliques)
                if is_own and incarnations.of(pod) >= replica.incarnation:
                    found[replica.unit_id] = pod.metadata.name
        return found


@dataclass(frozen=True, eq=False)
class Sharers:
    """A unit that has lost its ComputeDomain, with all that share an old channel with it."""

    units: dict[Moves, list[Unit]]

    @cached_property
    def size(self) -> int:
        return sum(map(len, self.units.values()))

    @cached_property
    def serving(self) -> dict[Moves, list[Unit]]:
        """The units that serve, and that a budget counts."""
        found = (
            (moves, [u for u in units if u.ready_since and u.id in moves.counted])
            for moves, units in self.units.items()
        )
        return {moves: units for moves, units in found if units}

    @cached_property
    def holds_up_a_peer(self) -> bool:
        pods = ((m, pod) for m, units in self.units.items() for u in units for pod in u.pods)
        return any(moves.holds_up_a_peer(pod) for moves, pod in pods)

    @property
    def is_shared(self) -> bool:
        return self.size > 1 or self.holds_up_a_peer


def _sharing(components: Sequence[Moves]) -> dict[str, Sharers]:
    """An instance may have several channels, and so ties the units of each to the others."""
    lost = {id_: (moves, moves.by_id[id_]) for moves in components for id_ in moves.lost}
    channels = {
        id_: [name for pod in unit.pods if pod.live for name in moves.lost_channels(pod)]
        for id_, (moves, unit) in lost.items()
    }
    users: dict[str, list[str]] = {}
    for id_, names in channels.items():
        for name in names:
            users.setdefault(name, []).append(id_)
    found: dict[str, Sharers] = {}
    for first in lost:
        sharers, pending = Sharers({}), [first]
        while pending:
            if (id_ := pending.pop()) not in found:
                found[id_], (moves, unit) = sharers, lost[id_]
                sharers.units.setdefault(moves, []).append(unit)
                pending += (user for name in channels[id_] for user in users.pop(name, ()))
    return found
