"""Which cliques of a gang get room together, what they ask of the queue, and what they are told."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from enum import IntEnum
from typing import NamedTuple

from pydantic import TypeAdapter

from grove.api import names
from grove.api.core import Demands, Pod, by_index
from grove.api.podgang import Shortfall
from grove.plan.model.gang import GangMember
from grove.plan.placement.layout import ConstraintScope, GangLayout, by_location
from grove.plan.placement.pod_tree import Assignment, PodTree, id_for, pod_id
from grove.plan.placement.requirements import PodRequirements, requirements_of

_MOST_FORESEEN = 1024
"""Pods of scaled gangs that count in the choice of their set replica's domain."""
_DEMANDS = TypeAdapter(Demands)


class Tier(IntEnum):
    REPAIR = 0
    DISPLACED = 1
    """Its pods cannot be released yet. It gets no answer, and only keeps room from newcomers."""
    NEWCOMER = 2


class Rank(NamedTuple):
    """The least goes first."""

    tier: Tier
    negated_priority: int
    negated_confinement: int
    """A repair that must stay in its rack goes before one that could take any rack."""
    since: datetime


@dataclass(frozen=True)
class Request:
    placement_group: str
    """Names the pods within their gang."""
    options: Sequence[PodTree]
    """From all that would be good to have room for, down to the least that is of use."""
    ready: frozenset[str]
    """The pods that can be released now."""
    rank: Rank
    level_names: Mapping[str, str]
    optional: bool = False
    """Unless room is about to come free, its pods are released without."""
    chooses_for_set: bool = False
    """It settles a domain that the other gangs of its set replica must share."""

    @property
    def pods(self) -> list[str]:
        return [pod for pod, _ in self.options[0].everything()]


class Answer(NamedTuple):
    assignments: Mapping[str, Assignment] | None
    shortfall: Shortfall | None = None


class PlacementGroup(NamedTuple):
    name: str
    members: Sequence[GangMember]


def placement_groups_of(layout: GangLayout) -> list[PlacementGroup]:
    """The most urgent first.

    A gang is one squad until it has been whole. From then on each group replica and each standalone
    clique is repaired on its own, unless all that had been placed have lost their nodes. What would
    be released even without room is always apart, so that it holds up nothing.
    """
    placement_groups: dict[tuple[bool, bool, str], list[GangMember]] = {}
    for here in by_location(layout.subgang.members):
        location = here[0].location
        for unit in [here] if location.group else ([member] for member in here):
            name = (
                f"{location.group.name}-{location.group_replica}"
                if location.group
                else unit[0].name
            )
            returning = layout.was_placed and not all(member.established for member in unit)
            if not (layout.was_placed and (returning or layout.subgang.holds_nodes)):
                name = "gang"
            for member in unit:
                placement_groups.setdefault(
                    (not layout.insists(member), returning, name), []
                ).append(member)
    return [
        PlacementGroup(f"{name}, optional" if optional else name, members)
        for (optional, _, name), members in sorted(
            placement_groups.items(), key=lambda entry: entry[0]
        )
    ]


def lacking(member: GangMember) -> int:
    """How many more pods must be released for it to have its minimum."""
    return max(0, member.quorum - sum(not pod.gated for pod in member.pods))


def request_for(
    layout: GangLayout,
    placement_group: PlacementGroup,
    ready: Collection[Pod],
    later: Sequence[GangMember] = (),
) -> Request:
    """`later` are cliques that will have to follow the placement group into its domains."""
    members, everyone = placement_group.members, [*placement_group.members, *later]
    waiting = {member.name: _waiting(member) for member in everyone}
    least = {m.name: dict(itertools.islice(waiting[m.name].items(), lacking(m))) for m in members}
    options = [_tree(layout, members, waiting)]
    if any(least.values()) and any(least[name] != waiting[name] for name in least):
        options.append(_tree(layout, members, least))
    if (scaled := list(_scaled_replicas(layout, everyone, waiting))) or later:
        foreseen = _tree(layout, everyone, waiting)
        foreseen = replace(foreseen, parts=[*foreseen.parts, *scaled])
        options = [foreseen, *(replace(each, grows=True) for each in options)]

    pod_gang = layout.pod_gang
    repairs = pod_gang.status.last_scheduled is not None or not all(
        p.gated for p in layout.subgang.pods
    )
    tier = Tier.DISPLACED if not ready else Tier.REPAIR if repairs else Tier.NEWCOMER
    priority = max(pod.spec.priority for member in members for pod in member.pods)
    confinement = options[-1].confinement if repairs else 0
    return Request(
        placement_group.name,
        options,
        frozenset(map(pod_id, ready)),
        Rank(tier, -priority, -confinement, pod_gang.metadata.creation_timestamp),
        layout.packing.domains,
        optional=not any(map(layout.insists, members)),
        chooses_for_set=bool(ready and layout.gang.location.scaled and layout.whole.undecided),
    )


def request_to_follow(layout: GangLayout, member: GangMember, pods: Collection[Pod]) -> Request:
    """For pods whose domains are settled. They only ask which room is theirs to take."""
    tree = _tree(
        layout, [member], {member.name: {pod_id(p): requirements_of(p.spec) for p in pods}}
    )
    priority = max(pod.spec.priority for pod in pods)
    rank = Rank(
        Tier.REPAIR, -priority, -tree.confinement, layout.pod_gang.metadata.creation_timestamp
    )
    ready = frozenset(map(pod_id, pods))
    return Request(
        f"{member.name}, following", [tree], ready, rank, layout.packing.domains, optional=True
    )


def _waiting(member: GangMember) -> dict[str, PodRequirements]:
    """Its gated pods by rising index, then those that do not exist yet."""
    gated = by_index(pod for pod in member.pods if pod.gated)
    shapes = {pod_id(pod): requirements_of(pod.spec) for pod in gated}
    if (missing := member.replicas - len(member.pods)) > 0:
        usual, taken = (
            _usual_requirements(member, shapes.values()),
            {pod.index for pod in member.pods},
        )
        vacant = (index for index in itertools.count() if index not in taken)
        shapes |= {_id(member, member.name, i): usual for i in itertools.islice(vacant, missing)}
    return shapes


def _usual_requirements(member: GangMember, known: Collection[PodRequirements]) -> PodRequirements:
    """A pod tells more than its template, since admission may add to it."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):  # A template is unchecked.
        return next(iter(known), None) or requirements_of(
            _DEMANDS.validate_python(member.template.spec.pod_spec)
        )
    return requirements_of(Demands())


def _id(member: GangMember, clique: str, index: int) -> str:
    return id_for(member.location.resolved.metadata.namespace, names.hostname(clique, index))


def _tree(
    layout: GangLayout, members: Sequence[GangMember], pods: dict[str, dict[str, PodRequirements]]
) -> PodTree:
    subtrees = []
    for here in by_location(members):
        cliques = [
            _clique(member, layout.scopes_of(member)[-1], pods[member.name])
            for member in here
            if pods[member.name]
        ]
        group, scope = here[0].location.group, layout.scopes_of(here[0])[1]
        subtrees += (
            [_around(f"group {group.name}", scope, cliques)] if group and cliques else cliques
        )
    autoscaled = any(group.scale_config for group in layout.gang.location.resolved.groups)
    return _around("it", layout.whole, subtrees, grows=autoscaled)


def _clique(
    member: GangMember, scope: ConstraintScope, pods: dict[str, PodRequirements]
) -> PodTree:
    surplus = len(scope.released) + len(pods) < member.replicas
    grows = surplus or member.template.spec.auto_scaling_config is not None
    return _in(scope, PodTree(f"clique {member.template.name}", pods, grows=grows))


def _around(
    title: str, scope: ConstraintScope, parts: Sequence[PodTree], *, grows: bool = False
) -> PodTree:
    if len(parts) == 1 and parts[0].required and parts[0].anchor:
        return parts[0]  # Adopted pods may be outside the domain that most others are in.
    return _in(scope, PodTree(title, parts=parts, grows=grows or any(part.grows for part in parts)))


def _in(scope: ConstraintScope, tree: PodTree) -> PodTree:
    if scope.released and not scope.anchor:
        return tree
    return replace(tree, required=scope.required, preferred=scope.preferred, anchor=scope.anchor)


def _scaled_replicas(
    layout: GangLayout,
    members: Sequence[GangMember],
    waiting: dict[str, dict[str, PodRequirements]],
) -> Iterator[PodTree]:
    """They will have to follow the base gang into its domain."""
    budget = _MOST_FORESEEN if layout.whole.undecided and not layout.gang.location.scaled else 0
    for here in by_location(members):
        first = here[0].location
        if first.group is None or first.group_replica:
            continue
        for index in range(first.group.min_available, layout.gang.group_sizes[first.group.name]):
            if (budget := budget - sum(member.replicas for member in here)) < 0:
                return
            location, cliques = replace(first, group_replica=index), []
            for member in here:
                name = location.clique_name(member.template.name)
                shapes = enumerate(waiting[member.name].values())
                pods = {_id(member, name, i): requirements for i, requirements in shapes}
                cliques.append(_clique(member, layout.scopes_of(member)[-1], pods))
            yield _around(f"group {first.group.name}", layout.scopes_of(here[0])[1], cliques)
