"""Works out which cliques and pods form a gang, and how the gang divides among schedulers."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from grove.api import labels, names
from grove.api.core import Pod
from grove.api.meta import Object, ObjectMeta
from grove.api.podclique import PodClique
from grove.api.podgang import PodGang
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core import incarnations, limits
from grove.plan.core.children import owned
from grove.plan.core.incarnations import Recovery, last_recovery
from grove.plan.core.indices import Indices
from grove.plan.core.keys import GangKey, Replica, group_replica_of
from grove.plan.model.accepted import SchedulerSubset
from grove.plan.model.gang import Gang, GangMember, SubGang
from grove.plan.model.location import Location, base_replicas
from grove.plan.model.pod_choice import choose_pods
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.sizes import capped_clique, group_indices


@dataclass(frozen=True)
class GangObjects:
    """The objects that are labelled as part of one gang, whoever controls them."""

    groups: Sequence[PodCliqueScalingGroup] = ()
    """All groups of the set replica."""
    cliques: Sequence[PodClique] = ()
    pods: Sequence[Pod] = ()
    pod_gangs: Sequence[PodGang] = ()
    standalone: Callable[[], Iterable[tuple[PodClique, Sequence[Pod]]]] = tuple
    """Gives all standalone cliques of the set replica, with their pods."""


def build_gang(resolved: ResolvedSet, key: GangKey, live: GangObjects) -> Gang | None:
    """Assembles a gang. None if the set has no such gang, or it is too large ever to be whole."""
    resolved, groups = resolved.at(key.set_replica.number), owned(resolved.metadata, live.groups)
    indices = _group_indices(resolved, key.set_replica.number, groups)
    sizes = {name: len(found) for name, found in indices.items()}
    if key.group_replica is None and _lacks_too_many(resolved, sizes, live):
        return None
    owners = {"": resolved.metadata} | {name: group.metadata for name, group in groups.items()}
    observed = _ObservedGang(live, owners)
    locations = list(map(observed.as_found, _locations(resolved, key, groups, indices)))
    if not locations:
        return None
    # These objects carry the incarnation of the whole gang.
    carriers: list[Object] = [*groups.values(), *observed.cliques_at(locations[0]).values()]
    incarnation = incarnations.highest(carriers)
    members: dict[str, list[GangMember]] = {}
    recoveries = []
    for location in locations:
        here = list(observed.members(location, incarnation))
        if location.group and not location.scaled:
            own = _current_recovery([*groups.values(), *observed.cliques_at(location).values()])
            recoveries += [(own, here)] if own and own.incarnation > incarnation else []
        for member in here:
            members.setdefault(resolved.accepted.scheduler_of(member.template), []).append(member)
    if key.group_replica is None:
        # A group at zero has no members, but its scheduler's subgang of the base gang stays.
        members = {scheduler: [] for scheduler in resolved.accepted.by_scheduler} | members
    stored = owned(resolved.metadata, live.pod_gangs).values()
    placed = any(pod_gang.status.placed_incarnation == incarnation for pod_gang in stored)
    subgangs = [
        observed.subgang(
            locations[0].gang_name, subset, members[scheduler], incarnation, placed=placed
        )
        for scheduler, subset in resolved.accepted.by_scheduler.items()
        if scheduler in members
    ]
    if recovery := _current_recovery(carriers):
        recoveries.append((recovery, [m for subgang in subgangs for m in subgang.members]))
    # A scaled gang may have been recreated alone.
    shared = incarnation if key.group_replica is None else incarnations.highest(groups.values())
    available = [
        key.set_replica.template_name(name)
        for name, group in groups.items()
        if group.status.incarnation >= shared and group.available
    ]
    ready = [
        key.set_replica.template_name(clique.metadata.name)
        for clique, pods in (live.standalone() if locations[0].stands_in_for_base else ())
        if sum(p.live and p.ready for p in incarnations.current(pods, shared)) >= clique.spec.quorum
    ]
    return Gang(locations[0], subgangs, recoveries, available, ready, sizes, placed)


def _lacks_too_many(resolved: ResolvedSet, sizes: Mapping[str, int], live: GangObjects) -> bool:
    """Whether a base gang lacks more cliques than a gang may have."""
    members = (min(sizes[g.name], g.min_available) * len(g.clique_names) for g in resolved.groups)
    return sum(members) > len(live.cliques) + limits.MAX_GANG_CLIQUES


def _current_recovery(objects: Sequence[Object]) -> Recovery | None:
    recovery = last_recovery(objects)
    return recovery if recovery and recovery.incarnation == incarnations.highest(objects) else None


def _group_indices(
    resolved: ResolvedSet, replica: int, groups: Mapping[str, PodCliqueScalingGroup]
) -> dict[str, Indices]:
    found = ((t, groups.get(names.child(resolved.name, replica, t.name))) for t in resolved.groups)
    return {
        t.name: group_indices(resolved, g)
        if g
        else Indices.below(0 if resolved.is_retiring(t) else t.replicas)
        for t, g in found
    }


def _locations(
    resolved: ResolvedSet,
    key: GangKey,
    groups: Mapping[str, PodCliqueScalingGroup],
    indices: Mapping[str, Indices],
) -> Iterator[Location]:
    replica = key.set_replica.number
    if replica not in resolved.indices:
        return
    if key.group_replica is None:
        yield Location(resolved, replica)
    for template in resolved.groups:
        name, wanted = names.child(resolved.name, replica, template.name), indices[template.name]
        first = (name in groups and base_replicas(resolved, groups[name])) or template.min_available
        if key.group_replica is None:
            for index in itertools.takewhile(first.__gt__, wanted):
                yield Location(resolved, replica, template, index, first)
        else:
            _, group, index = key.group_replica
            if group == name and index >= first and index in wanted:
                yield Location(resolved, replica, template, index, first)


class _ObservedGang:
    def __init__(self, live: GangObjects, owners: dict[str, ObjectMeta]) -> None:
        self._owners = owners
        self._cliques = {clique.metadata.name: clique for clique in live.cliques}
        self._pods = live.pods
        self._pods_of: dict[str, list[Pod]] = {}
        for pod in live.pods:
            if controller := pod.metadata.controller:
                self._pods_of.setdefault(controller.uid, []).append(pod)

    def as_found(self, location: Location) -> Location:
        owner = self._owners.get(location.group_name)
        if not (owner and location.group and location.resolved.has_other_layouts):
            return location
        here = self._members[Replica(owner.namespace, owner.name, location.group_replica)]
        return location.as_found(owned(owner, here).values())

    @cached_property
    def _members(self) -> defaultdict[Replica | None, list[PodClique]]:
        members = defaultdict(list)
        for clique in self._cliques.values():
            members[group_replica_of(clique)].append(clique)
        return members

    def cliques_at(self, location: Location) -> dict[str, PodClique]:
        owner = self._owners.get(location.group_name)
        found = (self._cliques.get(location.clique_name(t.name)) for t in location.templates)
        return owned(owner, filter(None, found)) if owner else {}

    def members(self, location: Location, least_incarnation: int) -> Iterator[GangMember]:
        cliques = self.cliques_at(location)
        incarnation = max(least_incarnation, incarnations.highest(cliques.values()))
        for template in location.templates:
            name = location.clique_name(template.name)
            if (clique := cliques.get(name)) is None:
                spec = template.spec
                if not location.resolved.is_retiring(location.group or template):
                    yield GangMember(location, template, name, spec.replicas, spec.quorum, ())
                continue
            pods = incarnations.current(self._pods_of.get(clique.metadata.uid, ()), incarnation)
            gang = location.pod_gang_name(template)
            capped = capped_clique(location.resolved, clique)
            spec, surplus = capped.spec, list[Pod]()
            if len(pods) > spec.replicas and any(pod.gated for pod in pods):
                choice = choose_pods(location.resolved, capped, pods)
                surplus = [*choice.surplus, *choice.duplicates]
            live = [p for p in pods if p.live and p.metadata.labels.get(labels.GANG) == gang]
            established = clique.status.established and clique.status.incarnation >= incarnation
            recreated = clique.status.fitted_at is not None and not established
            past = established, recreated, established and clique.status.was_available
            yield GangMember(
                location, template, name, spec.replicas, spec.quorum, live, *past, surplus
            )

    def subgang(
        self,
        gang: str,
        subset: SchedulerSubset,
        members: list[GangMember],
        incarnation: int,
        *,
        placed: bool,
    ) -> SubGang:
        name = subset.gang_name(gang)
        members = [member for member in members if member.replicas]
        staying = {pod.metadata.uid for member in members for pod in member.pods}
        others = (p for p in self._pods if not (p.metadata.uid in staying or p.gated or p.finished))
        leaving = [pod for pod in others if pod.metadata.labels.get(labels.GANG) == name]
        return SubGang(name, subset, members, leaving, incarnation, placed)
