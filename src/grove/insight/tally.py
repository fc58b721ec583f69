"""Counts the pods that an update is to reach, those that it has, and what holds the others back."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from grove.api import names
from grove.api.podclique import PodClique
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate
from grove.api.scalars import EPOCH
from grove.insight.snapshot import Snapshot
from grove.plan.core import incarnations
from grove.plan.core.conditions import count
from grove.plan.core.keys import group_replica_of
from grove.plan.core.layouts import Role, components_of
from grove.plan.core.surge import surge_of
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.sizes import counted_indices, group_indices
from grove.plan.rollout.observe import components


class Held(NamedTuple):
    """What one component's `rollingUpdate.partition` holds back, in all set replicas."""

    units: int = 0
    size: int = 0
    pods: int = 0


@dataclass
class Tally:
    desired: int = 0
    """The pods of the newest template, without extra ones and those that are held back."""
    updated: int = 0
    ready: int = 0
    """How many of the updated pods are ready."""
    below_partition: int = 0
    """The outdated pods of the set replicas that `updateStrategy.partition` holds back."""
    layouts_below_partition: int = 0
    """How many of those set replicas have an earlier layout."""
    held: dict[Role, Held] = field(default_factory=dict)
    held_retiring: dict[str, None] = field(default_factory=dict)
    """The removed components that stay for units which are held back."""
    changing_layouts: int = 0
    """The other set replicas that have an earlier layout, or a component that is to go."""
    extra_units: int = 0

    @property
    def held_pods(self) -> int:
        return self.below_partition + sum(held.pods for held in self.held.values())

    def held_by_components(self) -> Iterator[str]:
        for role, (units, size, _) in self.held.items():
            share = f"{units} of {count(size, 'replica' if role.is_group else 'pod')}"
            yield f"rollingUpdate.partition keeps {share} of {role.name} on an earlier revision"
        for name in self.held_retiring:
            yield f"{name} is no longer in the template, and stays as long as those do"


def tally_of(snapshot: Snapshot, resolved: ResolvedSet) -> Tally:
    tally = Tally()
    for replica in (n for n in resolved.indices if n < resolved.partition):
        tally.below_partition += sum(1 for _ in snapshot.outdated_pods(replica))
        tally.layouts_below_partition += resolved.at(replica).layout.is_behind
    # A partition that covers the whole set and holds nothing back would leave nothing to count.
    is_held = tally.below_partition or tally.layouts_below_partition
    reached = list(resolved.indices.starting_at(resolved.partition))
    newest = components_of(resolved.revision.template)
    for replica in reached if reached or is_held else resolved.indices:
        held = _note_held(tally, snapshot, resolved, replica)
        for role, component in newest.items():
            _count(tally, snapshot, resolved, replica, component, held.get(role, set()))
        layout = resolved.at(replica).layout
        if layout.retiring and held and not layout.is_behind:
            tally.held_retiring |= dict.fromkeys(role.name for role in layout.retiring)
        elif layout.retiring or layout.is_behind:
            tally.changing_layouts += 1
    tally.extra_units = sum(len(surge_of(each).of_update) for each in snapshot.components)
    # An instance that an extra one has replaced stays until its leader has stopped.
    for instance in set(filter(None, map(group_replica_of, snapshot.own_cliques.values()))):
        group = snapshot.own_groups.get(instance.parent)
        tally.extra_units += bool(group and instance.number not in group_indices(resolved, group))
    return tally


def _note_held(
    tally: Tally, snapshot: Snapshot, resolved: ResolvedSet, replica: int
) -> dict[Role, set[int | None]]:
    """Returns the indices of the units that each component's partition holds back."""
    own = resolved.at(replica)
    if not any(c.rolling_update and c.rolling_update.partition for c in own.components):
        return {}
    found = {}
    for c in components(snapshot.set_replica(resolved, replica), {}, EPOCH):
        if c.held and not own.is_retiring(c.template):
            role, due = Role.of(c.template), set(map(id, c.replaceable))
            held = [unit for unit in c.outdated if id(unit) not in due]
            cliques = (snapshot.own_cliques[name] for unit in held for name in unit.cliques)
            pods = sum(clique.spec.replicas if role.is_group else 1 for clique in cliques)
            units, size, before = tally.held.get(role, Held())
            tally.held[role] = Held(units + len(held), size + len(c.units), before + pods)
            found[role] = {unit.index for unit in held}
    return found


def _count(
    tally: Tally,
    snapshot: Snapshot,
    resolved: ResolvedSet,
    replica: int,
    component: CliqueTemplate | GroupTemplate,
    held: set[int | None],
) -> None:
    """A child that does not exist has its template's size."""
    name = names.child(resolved.name, replica, component.name)
    if isinstance(component, CliqueTemplate):
        clique = snapshot.own_cliques.get(name)
        tally.desired += (clique or component).spec.replicas - len(held)
        _count_updated(tally, snapshot, resolved, component, clique)
        return
    group = snapshot.own_groups.get(name)
    indices = counted_indices(resolved, group) if group else range(component.replicas)
    members = resolved.layout.cliques_of(component)
    for index in (index for index in indices if index not in held):
        for member in members:
            clique = snapshot.own_cliques.get(names.child(name, index, member.name))
            # A member takes its template's size only with its group replica's update.
            is_sized = clique and resolved.is_newest(member.name, clique)
            tally.desired += (clique if clique and is_sized else member).spec.replicas
            _count_updated(tally, snapshot, resolved, member, clique)


def _count_updated(
    tally: Tally,
    snapshot: Snapshot,
    resolved: ResolvedSet,
    template: CliqueTemplate,
    clique: PodClique | None,
) -> None:
    if clique is None:
        return
    extras = surge_of(clique).indices
    for pod in incarnations.current(snapshot.pods_of(clique), incarnations.of(clique)):
        if pod.live and resolved.is_newest(template.name, pod) and pod.index not in extras:
            tally.updated += 1
            tally.ready += pod.ready
