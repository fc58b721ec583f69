"""Plays one set replica's update through, with new pods that start as late as they can."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from grove.api.podcliqueset import UpdateType
from grove.api.scalars import EPOCH
from grove.plan.rollout import blocking_components, due_units
from grove.plan.rollout.components import Component, Unit


class Turn:
    def __init__(self, strategy: UpdateType, components: Sequence[Component]) -> None:
        self._strategy = strategy
        self._untouched = [each for each in components if len(each.updated) == len(each.units)]
        self.scope = [replace(c, opened=True) for c in components if len(c.updated) < len(c.units)]
        """The components that have outdated units, as they are at the present step."""

    @property
    def components(self) -> list[Component]:
        return [*self.scope, *self._untouched]

    @property
    def outdated(self) -> list[Unit]:
        return [unit for each in self.scope for unit in each.units if unit.replacement]

    @property
    def serves(self) -> bool:
        return all(each.available >= each.quorum for each in self.components)

    @property
    def may_begin(self) -> bool:
        return bool(due_units(self._strategy, self.scope))

    @property
    def racing(self) -> list[Component]:
        """Coherent sizes its steps by the units that have nodes, which new ones get at any time."""
        if self._strategy is not UpdateType.COHERENT:
            return []
        return [c for c in self.scope if len(c.units) > c.status.most_scheduled_replicas]

    def steps(self) -> Iterator[list[Unit]]:
        """The units that go at once. When it yields them, their successors are starting."""
        while True:
            if due := due_units(self._strategy, self.scope):
                self._change(due, ready_since=None)
                yield due
            elif starting := self._awaited():
                self._change(starting, ready_since=EPOCH)
            else:
                return

    def _awaited(self) -> list[Unit]:
        """Under Coherent no more than the next step needs, since steps may overlap."""
        stepping = self._strategy is UpdateType.COHERENT
        holding_up = blocking_components(self.scope) if stepping else ()
        least = [unit for each in holding_up for unit in _unproven(each)[:1]]
        return least or [unit for each in self.scope for unit in _unproven(each)]

    def _change(self, units: Sequence[Unit], ready_since: datetime | None) -> None:
        """Into updated ones that have their nodes."""
        new = {
            id(unit): Unit(unit.cliques, has_its_pods=True, scheduled=True, ready_since=ready_since)
            for unit in units
        }
        self.scope = [
            replace(each, units=[new.get(id(unit), unit) for unit in each.units])
            for each in self.scope
        ]


def _unproven(component: Component) -> list[Unit]:
    return [unit for unit in component.updated if unit.ready_since != EPOCH]
