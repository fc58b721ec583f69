"""Plays one set replica's update on rollout units, with new pods that are ready as late as can be.

The rollout's own functions choose every step. This module stands in for the rest: the cliques that
replace pods, the nodes that start and stop them, and the statuses that report it.
"""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from grove.api import labels, names
from grove.api.core import Pod, by_index
from grove.api.meta import ObjectMeta
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, UpdateType
from grove.api.scalars import EPOCH
from grove.offline.pod_changes import NewPod, PodChange
from grove.plan import rollout
from grove.plan.core.children import replicas_for
from grove.plan.core.indices import Indices
from grove.plan.core.layouts import Role
from grove.plan.model.location import Location
from grove.plan.model.replicas import SetReplicaState
from grove.plan.model.revisions import routing_revision_of
from grove.plan.rollout.coherent import blocking_components, changed_components
from grove.plan.rollout.components import Component
from grove.plan.rollout.observe import components
from grove.plan.rollout.records import free_indices
from grove.plan.rollout.retirement import may_retire
from grove.plan.rollout.steps import Step
from grove.plan.rollout.units import Unit

Serving = frozenset[tuple[str | None, Role]]
"""Each routing revision with each component that has a serving unit of it."""


class Low(NamedTuple):
    """The fewest units that a component has available, in any one set replica."""

    component: str
    unit: str
    available: int
    size: int
    minimum: int

    @classmethod
    def of(cls, c: Component) -> "Low":
        return cls(c.template.name, c.noun, _available(c), len(c.units), c.quorum)


class PlayedStep(NamedTuple):
    """A step, and the set replica just after it, while its new units are starting."""

    changes: list[PodChange]
    lows: list[Low]
    """Of the components that the update changes."""
    serves: bool
    serving: Serving


class UnitForecast:
    def __init__(self, state: SetReplicaState, created: Collection[str], now: datetime) -> None:
        """`created` are the hostnames of the pods that only the forecast has made."""
        self._resolved, self._number, self._created = state.resolved, state.replica, created
        self._bases = {Role.of(group.template): group.base for group in state.group_states}
        self._newest = routing_revision_of(self._resolved.revision)
        self._sizes: dict[str, tuple[ObjectMeta, int]] = {}
        self._pods: dict[tuple[Role, int | None], list[str]] = {}
        self._tokens: dict[Role, dict[int | None, str | None]] = {}
        for place in state.all_replica_cliques():
            location = place.location
            for own in place.clique_states:
                self._sizes[own.clique.metadata.name] = (
                    own.clique.metadata,
                    own.clique.spec.replicas,
                )
                choice = place.choice_of(own)
                for pod in by_index([*choice.kept.values(), *choice.extras.values()]):
                    index = location.group_replica if location.group else pod.index
                    self._note(Role.of(location.group or own.template), index, pod)
        self.components = [_with_update(c, is_open=c.opened) for c in components(state, {}, now)]
        self._changed = {Role.of(c.template) for c in self.components if c.opened}

    def _note(self, role: Role, index: int | None, pod: Pod) -> None:
        self._pods.setdefault((role, index), []).append(pod.spec.hostname)
        token = pod.metadata.labels.get(labels.ROUTING_REVISION)
        self._tokens.setdefault(role, {}).setdefault(index, token)

    @property
    def staying(self) -> list[Component]:
        return [c for c in self.components if not self._resolved.is_retiring(c.template)]

    @property
    def retiring(self) -> list[Component]:
        return [c for c in self.components if self._resolved.is_retiring(c.template)]

    @property
    def serves(self) -> bool:
        return all(_available(c) >= c.quorum for c in self.staying)

    @property
    def serving(self) -> Serving:
        found = set[tuple[str | None, Role]]()
        for c in self.components:
            role = Role.of(c.template)
            token_of = self._tokens.get(role, {}).get
            ready = [unit.index for unit in (*c.units, *c.extras) if unit.ready_since]
            found.update((token, role) for token in set(map(token_of, ready)))
        return frozenset(found)

    def pod_count(self, c: Component, units: Sequence[Unit]) -> int:
        return sum(len(self._pods.get((Role.of(c.template), unit.index), ())) for unit in units)

    def extras_without_nodes(self) -> Iterator[PodChange]:
        for c in self.components:
            for unit in (u for u in c.extras if not (u.scheduled or u.replacement)):
                new = self._new_pods(c.template, unit.index or 0)
                yield PodChange((), new, True, c.params.max_unavailable)

    def withdraw_extras(self) -> list[PodChange]:
        """Does what the rollout does in a set replica whose update is not running."""
        return self._take(rollout.withdrawals(self._resolved, self._number, self.components))

    @property
    def may_begin(self) -> bool:
        return any(self._due())

    def steps(self) -> Iterator[PlayedStep]:
        while True:
            due, retiring = self._due()
            if due or retiring:
                changes = [*self._take(due), *map(self._retire, retiring)]
                lows = [Low.of(c) for c in self.components if Role.of(c.template) in self._changed]
                yield PlayedStep(changes, lows, self.serves, self.serving)
            elif not (self._stop_pods() or self._start_pods()):
                return

    def _due(self) -> tuple[list[Step], list[Component]]:
        resolved, found = self._resolved, self.components
        steps = rollout.next_steps(resolved, found) if resolved.rolls else []
        return steps, list(may_retire(resolved, found)) if resolved.layout.retiring else []

    # What the other reconciles make of a step.

    def _take(self, steps: Sequence[Step]) -> list[PodChange]:
        step_of, changes = {id(s.component.template): s for s in steps if s.acts}, list[PodChange]()
        for position, c in enumerate(self.components):
            if step := step_of.get(id(c.template)):
                self.components[position] = self._after(c, step, changes)
        return changes

    def _after(self, c: Component, step: Step, changes: list[PodChange]) -> Component:
        role, added = Role.of(c.template), list[int]()
        if step.added:
            counted = {unit.index for unit in c.units if unit.index is not None}
            free = free_indices(step, counted, self._bases.get(role, 0))
            added += itertools.islice(free, step.added)
        instead = {id(promotion.retired): promotion.extra for promotion in step.promotions}
        going = [*step.withdrawn, *(promotion.retired for promotion in step.promotions)]
        changes += (PodChange(self._pods.pop((role, unit.index), ())) for unit in going)
        no_longer_extra = set(map(id, (*step.withdrawn, *instead.values())))
        extras = [unit for unit in c.extras if id(unit) not in no_longer_extra]
        extras += (self._new_unit(c, index) for index in added)
        units = [instead.get(id(unit), unit) for unit in c.units] if instead else c.units

        old = [self._pods.pop((role, unit.index), []) for unit in step.replaced]
        indices = _successor_indices(role, step.replaced, [*units, *extras, *c.substitutes])
        instead = {}
        for unit, gone, index in zip(step.replaced, old, indices, strict=True):
            changes.append(PodChange(gone, self._create(c, index, in_place=True)))
            instead[id(unit)] = self._new_unit(c, index)
        budget = c.params.max_unavailable
        changes += (PodChange((), self._create(c, index), True, budget) for index in added)
        units = [instead.get(id(unit), unit) for unit in units] if instead else units
        stopping = dict.fromkeys(u.index for u in going if u.scheduled and u.index is not None)
        return replace(c, units=units, extras=extras, leaving={**c.leaving, **stopping})

    def _retire(self, c: Component) -> PodChange:
        self.components = [other for other in self.components if other.template is not c.template]
        keys = ((Role.of(c.template), unit.index) for unit in (*c.units, *c.extras))
        return PodChange([hostname for key in keys for hostname in self._pods.pop(key, ())])

    def _new_unit(self, c: Component, index: int) -> Unit:
        hashes = self._resolved.revision.pod_template_hashes
        version = tuple(hashes.get(t.name) for t in self._resolved.layout.cliques_of(c.template))
        return Unit((), index, version=version, has_its_pods=True, scheduled=True)

    def _create(self, c: Component, index: int, *, in_place: bool = False) -> list[NewPod]:
        role, pods = Role.of(c.template), self._new_pods(c.template, index, in_place=in_place)
        self._pods[role, index] = [pod.hostname for pod in pods]
        self._tokens.setdefault(role, {})[index] = self._newest
        return pods

    def _new_pods(
        self, component: CliqueTemplate | GroupTemplate, index: int, *, in_place: bool = False
    ) -> list[NewPod]:
        """A group replica that is replaced `in_place` keeps the sizes of scaled members."""
        role, hashes = Role.of(component), self._resolved.revision.pod_template_hashes
        if isinstance(component, CliqueTemplate):
            name = names.hostname(names.child(self._resolved.name, self._number, role.name), index)
            return [NewPod(name, role, None, role.name, hashes.get(role.name))]
        location, pods = Location(self._resolved, self._number, component, index), list[NewPod]()
        for member in location.templates:
            name, spec = location.clique_name(member.name), member.spec
            found = self._sizes.get(name) if in_place else None
            size = replicas_for(spec.replicas, found, autoscaled=bool(spec.auto_scaling_config))
            hostnames = (names.hostname(name, rank) for rank in range(size))
            pods += (
                NewPod(h, role, index, member.name, hashes.get(member.name)) for h in hostnames
            )
        return pods

    # What nodes do, once the rollout waits for them.

    def _stop_pods(self) -> bool:
        if not any(c.leaving for c in self.components):
            return False
        self.components = [replace(c, leaving={}) if c.leaving else c for c in self.components]
        return True

    def _start_pods(self) -> bool:
        """Coherent steps may overlap, so no more becomes ready than the next step needs."""
        resolved, blocking = self._resolved, list[Component]()
        if resolved.strategy is UpdateType.COHERENT and not resolved.replaces_all:
            blocking = blocking_components(changed_components(self.components))
        starting = [unit for c in blocking for unit in self._starting(c)[:1]]
        if not (starting := starting or [u for c in self.components for u in self._starting(c)]):
            return False
        ready = {id(unit): _as_ready(unit) for unit in starting}
        found = [
            replace(
                c,
                units=[ready.get(id(unit), unit) for unit in c.units],
                extras=[ready.get(id(unit), unit) for unit in c.extras],
            )
            for c in self.components
        ]
        self.components = list(_as_reported(found))
        return True

    def _starting(self, c: Component) -> list[Unit]:
        """The units that are going to be available: updated ones first, then those just made."""
        role = Role.of(c.template)
        waiting = [unit for unit in (*c.units, *c.extras) if unit.ready_since != EPOCH]
        updated = [unit for unit in waiting if not unit.replacement]
        if role not in self._changed:
            updated = [unit for unit in updated if not (unit.in_trouble or unit.unschedulable)]
        down = (unit for unit in waiting if unit.replacement and not unit.ready_since)
        pods_of = self._pods.get
        made = (u for u in down if any(h in self._created for h in pods_of((role, u.index), ())))
        return [*updated, *made]


def _available(c: Component) -> int:
    """An extra unit that is ready stands in for one that is not."""
    return min(len(c.units), c.available + sum(bool(unit.ready_since) for unit in c.extras))


def _successor_indices(role: Role, replaced: Sequence[Unit], units: Sequence[Unit]) -> list[int]:
    """A group replica keeps its index. A clique gives its new pods the lowest free ones."""
    own = [unit.index or 0 for unit in replaced]
    if role.is_group or not own:
        return own
    taken = {unit.index for unit in units if unit.index is not None}
    if max(taken) < len(taken):
        return own
    kept = Indices.of(taken.difference(own))
    filled = [index for index in kept.resized(len(kept) + len(own)) if index not in kept]
    holes = (index for index in filled if index not in own)
    return [index if index in filled else next(holes) for index in own]


def _as_ready(unit: Unit) -> Unit:
    return Unit(
        unit.cliques,
        unit.index,
        replacement=unit.replacement,
        version=unit.version,
        has_its_pods=True,
        scheduled=True,
        ready_since=EPOCH,
    )


def _with_update(c: Component, *, is_open: bool) -> Component:
    """A status shows an update from when units are due until all their successors are available."""
    opened = bool(c.due or c.extras or (is_open and c.updated_available < len(c.updated)))
    return c if opened == c.opened else replace(c, opened=opened)


def _as_reported(found: Sequence[Component]) -> Iterator[Component]:
    """With what the components' statuses say once they have seen their units."""
    awaited = any(c.awaits_other_roles for c in found)
    have_served = awaited and all(c.new_available for c in found if c.opened)
    for c in found:
        own = replace(c, awaits_other_roles=False) if have_served else c
        yield _with_update(own, is_open=c.opened)
