"""Finds gangs that kube-scheduler has placed in part, and that wait for each other's nodes.

The first that can be completed gets what it lacks. The gangs that give their nodes back are then
held until their minimum fits, so they cannot take the nodes again."""

from collections.abc import Hashable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from grove.api import labels
from grove.api.core import Pod, by_index
from grove.plan.core.keys import GangKey
from grove.plan.core.writes import earliest
from grove.plan.model.gang import GangMember
from grove.plan.placement.cycle import reservations_for
from grove.plan.placement.layout import GangLayout
from grove.plan.placement.moves import is_refused
from grove.plan.placement.nodes import BoundPod, NodeSnapshot
from grove.plan.placement.pod_tree import PodTree, pod_id
from grove.plan.placement.requests import tree_of
from grove.plan.placement.requirements import requirements_of, usage_of
from grove.plan.placement.search import place
from grove.plan.placement.victims import Victim, choose, cost_of, demands_of, pods_in_the_way

_STUCK_AFTER = timedelta(minutes=1)
_IN_USE_AFTER = timedelta(minutes=5)
"""A standalone pod that has been ready for longer has clients, although its clique is short."""
_MAX_SEARCHES = 32


class IdleUnit(NamedTuple):
    """An instance or a standalone clique that has yet to serve."""

    pods: Sequence[Pod]
    """Those that are released."""
    is_starting: bool
    """Whether it has its minimum on nodes."""


class PartlyPlaced(NamedTuple):
    key: GangKey
    name: str
    priority: int
    created: datetime
    stuck_at: datetime
    pods: Sequence[Pod]
    lacking: Sequence[PodTree]
    """The pods that the scheduler has refused, in groups that are each of use only whole."""
    idle: Sequence[IdleUnit]
    in_use_at: datetime | None
    """From when it gives nothing back, since a clique serves below its minimum."""


class Handover(NamedTuple):
    giver: PartlyPlaced
    taker: PartlyPlaced
    pods: Sequence[Pod]
    """The giver's bound pods that go."""


def partly_placed(key: GangKey, layout: GangLayout) -> PartlyPlaced | None:
    """Describes a gang that has some of its nodes, and finds no others."""
    subgang, is_held = layout.subgang, layout.gave_way
    short = (member for member in subgang.members if member.bound_pods < member.quorum)
    waiting = [p for member in short for p in member.pods if is_refused(p) or (is_held and p.gated)]
    if not (waiting and subgang.holds_nodes):
        return None
    units = list(subgang.units.values())
    trees = (_lacking(layout, part) for part in (units if subgang.placed else [subgang.members]))
    idle = (
        IdleUnit(
            [pod for member in unit for pod in member.pods if not pod.gated],
            all(member.bound_pods >= member.quorum for member in unit),
        )
        for unit in units
        if not all(member.has_served for member in unit)
        if not (subgang.placed and all(member.established for member in unit))
    )
    below_minimum = (m for m in subgang.members if not (m.location.group or m.has_served))
    ready_since = earliest(pod.ready_since for member in below_minimum for pod in member.pods)
    return PartlyPlaced(
        key,
        subgang.name,
        max(pod.spec.priority for pod in waiting),
        layout.pod_gang.metadata.creation_timestamp,
        max(map(_waiting_since, waiting)) + _STUCK_AFTER,
        list(subgang.pods),
        list(filter(None, trees)),
        list(idle),
        ready_since and ready_since + _IN_USE_AFTER,
    )


def _lacking(layout: GangLayout, members: Sequence[GangMember]) -> PodTree | None:
    pods = {}
    for member in members:
        count = max(0, member.quorum - member.bound_pods)
        if len(refused := by_index(filter(is_refused, member.pods))[:count]) < count:
            return None
        pods[member.name] = {pod_id(pod): requirements_of(pod.spec) for pod in refused}
    return tree_of(layout, members, pods) if any(pods.values()) else None


def _waiting_since(pod: Pod) -> datetime:
    verdict = pod.condition("PodScheduled")
    return (verdict and verdict.last_transition_time) or pod.metadata.creation_timestamp


def handovers(
    gangs: Sequence[PartlyPlaced], now: NodeSnapshot, later: NodeSnapshot, time: datetime
) -> list[Handover]:
    """`later` is the room once terminating pods are gone. This takes from it."""
    order = sorted(gangs, key=lambda gang: (-gang.priority, gang.created, str(gang.key)))
    fitting: dict[Hashable, bool] = {}

    def fits(tree: PodTree) -> bool:
        """If so, the scheduler has a reason that no other gang can remove."""
        if tree.signature not in fitting:
            fitting[tree.signature] = bool(place(tree, now))
        return fitting[tree.signature]

    # A gang that lacks no room would be released again at once, and give way without end.
    owners = {
        victim: gang
        for lateness, gang in enumerate(reversed(order))
        if not ((gang.in_use_at and gang.in_use_at <= time) or any(map(fits, gang.lacking)))
        for victim in _victims(gang, lateness)
    }
    found: list[Handover] = []
    failed: set[Hashable] = set()
    wanted = ((gang, tree) for gang in order for tree in gang.lacking)
    for gang, tree in wanted:
        shape = tree.signature, gang.priority, sum(pod.scheduled for pod in gang.pods)
        if len(failed) + len(found) >= _MAX_SEARCHES:
            break
        if shape in failed or any(handover.giver is gang for handover in found):
            continue
        others = [
            v for v, own in owners.items() if own is not gang and own.priority <= gang.priority
        ]
        if fits(tree) or (choice := choose(tree, later, others)) is None:
            failed.add(shape)
            continue
        demands = demands_of(tree, choice.assignments)
        needed = pods_in_the_way(demands, later, [p for v in choice.victims for p in v.pods])
        for victim in choice.victims:
            going = [pod for pod in victim.pods if pod in needed or not _may_be_of_use(pod)]
            later.vacate(going)
            found.append(Handover(owners.pop(victim), gang, [p.own for p in going if p.own]))
        later.vacate(reservations_for(tree, choice.assignments).values(), -1)
        owners = {victim: own for victim, own in owners.items() if own is not gang}
    return found


def _victims(gang: PartlyPlaced, lateness: int) -> Iterator[Victim]:
    for unit in gang.idle:
        if bound := [pod for pod in unit.pods if pod.scheduled]:
            cost = cost_of(lateness, serves=unit.is_starting)
            yield Victim([BoundPod(p.spec.node_name, usage_of(p), None, p, p) for p in bound], cost)


def _may_be_of_use(pod: BoundPod) -> bool:
    """A standalone clique below its minimum is unavailable, but a Service may select its pods."""
    return pod.own is not None and pod.own.ready and labels.GROUP not in pod.own.metadata.labels
