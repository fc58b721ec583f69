"""A set's units, by the names that `grove status` shows for them, and which of them move."""

from collections.abc import Iterator
from typing import NamedTuple

from grove.api.core import Pod
from grove.api.podclique import PodClique
from grove.api.scalars import EPOCH
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.insight.snapshot import Snapshot, replica_number
from grove.plan.core.disruptions import disruptions_of
from grove.plan.core.layouts import Role
from grove.plan.core.surge import MoveCause, surge_of
from grove.plan.rollout.observe import components
from grove.plan.rollout.units import Unit


class NamedUnit(NamedTuple):
    """An instance, or a pod of a standalone clique."""

    name: str
    component: PodClique | PodCliqueScalingGroup
    unit: Unit

    @property
    def is_extra(self) -> bool:
        return self.unit.index in surge_of(self.component).indices

    @property
    def bound_pods(self) -> list[Pod]:
        return [pod for pod in self.unit.pods if pod.live and pod.scheduled]


def instance_name(group: str, index: int) -> str:
    return f"{group}[{index}]"


def units_by_name(snapshot: Snapshot) -> dict[str, NamedUnit]:
    """Instances come first. The name of any of its pods stands for an instance too."""
    units = [each for number in sorted(snapshot.cliques_in) for each in _units_in(snapshot, number)]
    units.sort(key=lambda each: isinstance(each.component, PodClique))
    by_pod = {pod.metadata.name: each for each in units for pod in each.unit.pods}
    return {each.name: each for each in units} | by_pod


def _units_in(snapshot: Snapshot, number: int) -> Iterator[NamedUnit]:
    if snapshot.resolved is None:
        return
    set_replica = snapshot.set_replica(snapshot.resolved, number)
    stored = {Role.of(state.template): state.live for state in set_replica.component_states}
    for c in components(set_replica, {}, EPOCH):
        role = Role.of(c.template)
        present = (unit for unit in (*c.units, *c.extras, *c.substitutes) if unit.id)
        for unit in sorted(present, key=lambda unit: unit.index or 0):
            if role.is_group:
                name = instance_name(stored[role].metadata.name, unit.index or 0)
            else:
                name = unit.pods[0].metadata.name
            yield NamedUnit(name, stored[role], unit)


def requested_pods(snapshot: Snapshot) -> list[Pod]:
    """The live pods whose units a user has asked to move."""
    asked = snapshot.resolved.pods_to_move if snapshot.resolved else ()
    return [pod for pod in snapshot.pods if pod.metadata.name in asked and pod.live]


def moving_units(snapshot: Snapshot) -> Iterator[tuple[NamedUnit, MoveCause]]:
    """A unit on a node with a signal is known only once it has a substitute."""
    requested = {pod.metadata.name: pod for pod in requested_pods(snapshot)}
    recorded = (
        each
        for each in snapshot.components
        if disruptions_of(each).refused or surge_of(each).substitutes
    )
    numbers = {*map(replica_number, recorded), *map(replica_number, requested.values())}
    for number in sorted(n for n in numbers if n is not None):
        for each in _units_in(snapshot, number):
            moves = surge_of(each.component).substitutes.values()
            if each.unit.id in disruptions_of(each.component).refused:
                yield each, MoveCause.EVICTION
            elif any(pod.metadata.name in requested for pod in each.bound_pods):
                yield each, MoveCause.REQUEST
            else:
                yield from ((each, move.cause) for move in moves if move.unit == each.unit.id)
