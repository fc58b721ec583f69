"""Groups the cliques of a gang that get room together, and builds their requests for the queue."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import IntEnum
from typing import NamedTuple

from grove.api import labels, names
from grove.api.core import Pod, by_index
from grove.api.podgang import Shortfall
from grove.plan.core.conditions import GANG_SCHEDULED
from grove.plan.core.writes import earliest
from grove.plan.model.gang import GangMember, by_location
from grove.plan.placement.layout import ConstraintScope, GangLayout
from grove.plan.placement.narrowing import IdleRoom
from grove.plan.placement.nodes import Reservation
from grove.plan.placement.pod_tree import Assignment, PodTree, id_for, pod_id
from grove.plan.placement.preemption import Preemptor
from grove.plan.placement.requirements import (
    PodRequirements,
    requirements_of,
    template_requirements,
)
from grove.runtime.objects import key_of

_MAX_FUTURE_PODS = 1024
"""How many pods of scaled gangs count in the choice of their set replica's domain."""

_MAX_MINIMUMS = 16

_Pods = dict[str, PodRequirements]


class Tier(IntEnum):
    REPLACEMENT = 0
    BLOCKED = 1
    """Replacements that cannot be released yet. They get no answer, and only keep room."""
    MOVE = 2
    NEW = 3


class SortKey(NamedTuple):
    """A request's place in the queue. The least goes first."""

    negated_priority: int
    tier: Tier
    negated_confinement: int
    """A replacement that must stay in its rack goes before one that could take any rack."""
    since: datetime


class Departure(NamedTuple):
    """What a move would leave behind."""

    stuck: PodTree
    """The pods that found no node. If they fit where they are, nothing moves."""
    vacated: Sequence[Reservation]
    """The room of the bound pods."""


@dataclass(frozen=True)
class PlacementRequest:
    name: str
    """Unique within the gang."""
    options: Sequence[PodTree]
    """From all the pods that would be good to have room for, down to the minimum."""
    ready: frozenset[str]
    """The pods that can be released now."""
    sort_key: SortKey
    level_names: Mapping[str, str]
    optional: bool = False
    """Whether its pods are released without room, unless room is about to come free."""
    chooses_for_set: bool = False
    """Whether it chooses a domain that the other gangs of its set replica must share."""
    move: Departure | None = None
    """Set if the pods have yet to leave another place, and will do so only if they get room."""
    gang_name: str = ""
    preemptor: Preemptor | None = None
    """Set if the pods of its minimum may preempt."""
    waiting_since: datetime | None = None
    gives_way: bool = False
    """Whether it must leave the room that is kept for a gang ahead. Nothing that serves, or takes
    over from what serves, does."""
    minimums: int = 1
    """How many of the last `options` are just the minimum, each with other pods."""

    @property
    def priority(self) -> int:
        return -self.sort_key.negated_priority

    @property
    def pods(self) -> list[str]:
        return [pod for pod, _ in self.options[0].all_pods()]


class Answer(NamedTuple):
    assignments: Mapping[str, Assignment] | None
    """None keeps the pods gated. Empty releases them without room."""
    shortfall: Shortfall | None = None
    """What is missing. For a move, what is missing in the place that it would leave."""
    victims: Mapping[str, list[str]] | None = None
    """Set if the pods preempt: for each of their nodes, the UIDs of the pods that must go."""
    grace: timedelta = timedelta(0)
    """The longest grace period of those."""
    idle: IdleRoom | None = None
    """Set if more nodes would help."""


class PlacementGroup(NamedTuple):
    name: str
    members: Sequence[GangMember]


def groups_of(layout: GangLayout) -> list[PlacementGroup]:
    """Divides a gang into placement groups, the most urgent first.

    A gang is one group until it has been placed. From then on each group replica and each
    standalone clique is its own, unless all have lost their nodes and must choose a new required
    domain together. Cliques that are released even without room are always apart, so that they
    hold up nothing.
    """
    scope = layout.set_scope
    is_together = bool(scope.required) and scope.undecided
    groups: dict[tuple[bool, bool, str], list[GangMember]] = {}
    for unit in layout.subgang.units.values():
        group, replica = unit[0].location.group, unit[0].location.group_replica
        name = f"{group.name}-{replica}" if group else unit[0].name
        returning = layout.was_placed and not all(member.established for member in unit)
        if not layout.was_placed or (is_together and not (returning or layout.subgang.holds_nodes)):
            name = "gang"
        for member in unit:
            groups.setdefault((not layout.must_fit(member), returning, name), []).append(member)
    return [
        PlacementGroup(f"{name}, optional" if optional else name, groups[optional, returning, name])
        for optional, returning, name in sorted(groups)
    ]


def lacking(member: GangMember) -> int:
    """How many more pods must be released for the member to have its minimum."""
    return max(0, member.quorum - sum(not pod.gated for pod in member.pods))


def for_group(
    layout: GangLayout,
    group: PlacementGroup,
    ready: Collection[Pod],
    later: Sequence[GangMember] = (),
) -> PlacementRequest:
    """`later` are cliques that will have to join the group in the domains that it gets."""
    members, with_later = group.members, [*group.members, *later]
    waiting = {member.name: _waiting(member) for member in with_later}
    minimums = _minimums(layout, members, waiting, frozenset(map(pod_id, ready)))
    options = [tree_of(layout, members, pods) for pods in (waiting, *reversed(minimums))]
    if (scaled := list(_scaled_replicas(layout, with_later, waiting))) or later:
        future = tree_of(layout, with_later, waiting)
        future = replace(future, parts=[*future.parts, *scaled])
        options = [future, *(replace(option, grows=True) for option in options)]

    pod_gang, pods = layout.pod_gang, layout.subgang.pods
    replaces = pod_gang.status.last_scheduled is not None or not all(pod.gated for pod in pods)
    tier = Tier.BLOCKED if not ready else Tier.REPLACEMENT if replaces else Tier.NEW
    priority = max(pod.spec.priority for member in members for pod in member.pods)
    confinement = options[-1].confinement if replaces else 0
    return PlacementRequest(
        group.name,
        options,
        frozenset(map(pod_id, ready)),
        SortKey(-priority, tier, -confinement, pod_gang.metadata.creation_timestamp),
        layout.packing.domains,
        optional=not any(map(layout.must_fit, members)),
        chooses_for_set=bool(ready and layout.gang.location.scaled and layout.set_scope.undecided),
        gang_name=layout.subgang.name,
        preemptor=_preemptor(layout, options[-1], ready),
        waiting_since=_waiting_since(layout, ready),
        gives_way=tier is Tier.NEW and not _are_extra(ready),
        minimums=max(1, len(minimums)),
    )


def _minimums(
    layout: GangLayout, members: Sequence[GangMember], waiting: dict[str, _Pods], ready: Set[str]
) -> list[dict[str, _Pods]]:
    """Choices of pods that are just enough, unless all are needed. The first is the usual one.

    There are several only if volumes tie pods to different nodes, of which some may have no room.
    """

    def candidates_of(member: GangMember) -> list[str]:
        releasable = [pod for pod in waiting[member.name] if pod in ready]
        return releasable if len(releasable) >= lacking(member) else list(waiting[member.name])

    def chosen(member: GangMember, turn: int) -> _Pods:
        pods = candidates[member.name]
        first = turn * math.ceil(len(pods) / _MAX_MINIMUMS) % max(1, len(pods))
        rotated = [*pods[first:], *pods[:first]]
        return {pod: waiting[member.name][pod] for pod in rotated[: lacking(member)]}

    candidates = {member.name: candidates_of(member) for member in members}
    with_choice = (m for m in members if 0 < lacking(m) < len(candidates[m.name]))
    turns = (len(candidates[m.name]) for m in with_choice if _differ_in_volumes(layout, m))
    count = min(max(turns, default=1), _MAX_MINIMUMS)
    choices = [{m.name: chosen(m, turn) for m in members} for turn in range(count)]
    is_less = any(pods != waiting[name] for name, pods in choices[0].items())
    return choices if is_less and any(choices[0].values()) else []


def _differ_in_volumes(layout: GangLayout, member: GangMember) -> bool:
    volumes = layout.volumes
    return volumes is not None and len({volumes.of_pods([p]) for p in member.pods if p.gated}) > 1


def _waiting_since(layout: GangLayout, ready: Collection[Pod]) -> datetime | None:
    """The pods may be younger than the wait, since `autoscaling` recreates them."""
    since = layout.pod_gang.status.since(GANG_SCHEDULED, "False") if ready else None
    return earliest([since, *(pod.metadata.creation_timestamp for pod in ready)])


def _preemptor(layout: GangLayout, minimum: PodTree, ready: Collection[Pod]) -> Preemptor | None:
    needed = dict(minimum.all_pods())
    pods = [pod for pod in ready if pod_id(pod) in needed]
    if len(pods) < max(1, len(needed)) or any(p.spec.preemption_policy == "Never" for p in pods):
        return None
    priorities, own_set = [pod.spec.priority for pod in pods], key_of(layout.gang.location.resolved)
    in_pod_group = any(pod.scheduling_group for pod in pods)
    return Preemptor(min(priorities), max(priorities), own_set, in_pod_group)


def _are_extra(pods: Collection[Pod]) -> bool:
    return all(labels.SURGE in pod.metadata.labels for pod in pods)


def to_join(layout: GangLayout, member: GangMember, pods: Collection[Pod]) -> PlacementRequest:
    """Builds the request of pods whose domains are chosen, and which only need nodes in them."""
    ready = {pod_id(pod): requirements_of(pod.spec) for pod in pods}
    tree, name = tree_of(layout, [member], {member.name: ready}), f"{member.name}, joining"
    priority = max(pod.spec.priority for pod in pods)
    since, levels = layout.pod_gang.metadata.creation_timestamp, layout.packing.domains
    tier = Tier.NEW if _are_extra(pods) else Tier.REPLACEMENT
    key = SortKey(-priority, tier, -tree.confinement, since)
    return PlacementRequest(name, [tree], frozenset(ready), key, levels, optional=True)


def _waiting(member: GangMember) -> _Pods:
    """Returns the member's gated pods by rising index, then those that do not exist yet."""
    gated = by_index(pod for pod in member.pods if pod.gated)
    pods = {pod_id(pod): requirements_of(pod.spec) for pod in gated}
    if (missing := member.replicas - len(member.pods)) > 0:
        # A pod tells more than its template, since admission may add to it.
        usual = next(iter(pods.values()), None)
        usual = usual or template_requirements(member.template.spec.pod_spec)
        taken = {pod.index for pod in member.pods}
        free = (index for index in itertools.count() if index not in taken)
        pods |= {_id(member, member.name, i): usual for i in itertools.islice(free, missing)}
    return pods


def _id(member: GangMember, clique: str, index: int) -> str:
    return id_for(member.location.resolved.metadata.namespace, names.hostname(clique, index))


def tree_of(layout: GangLayout, members: Sequence[GangMember], pods: dict[str, _Pods]) -> PodTree:
    parts = []
    for here in by_location(members):
        cliques = [_clique(layout, m, pods[m.name]) for m in here if pods[m.name]]
        group, scope = here[0].location.group, layout.scopes_of(here[0])[1]
        parts += [_parent(f"group {group.name}", scope, cliques)] if group and cliques else cliques
    autoscaled = any(group.scale_config for group in layout.gang.location.resolved.groups)
    return _parent("it", layout.set_scope, parts, grows=autoscaled)


def _with_volumes(
    layout: GangLayout, member: GangMember, pods: _Pods, scopes: Sequence[ConstraintScope]
) -> _Pods:
    """Adds each pod's own volumes, and those of the pods that share its required domains."""
    peers = tuple((s.required[-1], found) for s in scopes if (found := layout.volumes_in(s)))
    with_claims = (pod for pod in member.pods if pod.spec.volumes and pod_id(pod) in pods)
    own = {pod_id(p): layout.volumes.of_pods([p]) for p in with_claims if layout.volumes}
    if not (peers or own):
        return pods

    def confined(pod: str, needs: PodRequirements) -> PodRequirements:
        filter_ = needs.filter._replace(volumes=own.get(pod, frozenset()), peer_volumes=peers)
        return needs._replace(filter=filter_)

    return {pod: confined(pod, needs) for pod, needs in pods.items()}


def _clique(
    layout: GangLayout, member: GangMember, pods: _Pods, *, is_copy: bool = False
) -> PodTree:
    """With `is_copy`, the pods are those of a like member of another group replica."""
    scopes = layout.scopes_of(member)
    scope, pods = scopes[-1], _with_volumes(layout, member, pods, scopes[:1] if is_copy else scopes)
    surplus = len(scope.released) + len(pods) < member.replicas
    grows = surplus or member.template.spec.auto_scaling_config is not None
    return _constrained(scope, PodTree(f"clique {member.template.name}", pods, grows=grows))


def _parent(
    title: str, scope: ConstraintScope, parts: list[PodTree], *, grows: bool = False
) -> PodTree:
    if len(parts) == 1 and parts[0].required and parts[0].anchor:
        return parts[0]  # Adopted pods may be outside the domain that most others are in.
    grows = grows or any(part.grows for part in parts)
    return _constrained(scope, PodTree(title, parts=parts, grows=grows))


def _constrained(scope: ConstraintScope, tree: PodTree) -> PodTree:
    if scope.released and not scope.anchor:
        return tree
    return replace(tree, required=scope.required, preferred=scope.preferred, anchor=scope.anchor)


def _scaled_replicas(
    layout: GangLayout, members: Sequence[GangMember], waiting: dict[str, _Pods]
) -> Iterator[PodTree]:
    """Yields the group replicas of scaled gangs, which will have to join the base gang's domain."""
    chooses_domain = layout.set_scope.undecided and not layout.gang.location.scaled
    budget = _MAX_FUTURE_PODS if chooses_domain else 0
    for here in by_location(members):
        first = here[0].location
        if first.group is None or first.group_replica:
            continue
        for index in range(first.first_scaled, layout.gang.group_sizes[first.group.name]):
            if (budget := budget - sum(member.replicas for member in here)) < 0:
                return
            location, cliques = replace(first, group_replica=index), []
            for member in here:
                name = location.clique_name(member.template.name)
                needs = waiting[member.name].values()
                pods = {_id(member, name, i): need for i, need in enumerate(needs)}
                cliques.append(_clique(layout, member, pods, is_copy=True))
            yield _parent(f"group {first.group.name}", layout.scopes_of(here[0])[1], cliques)
