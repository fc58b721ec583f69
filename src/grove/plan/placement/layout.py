"""The constraints around each clique of a gang, and the domains that its pods have settled."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from grove.api.core import Pod
from grove.api.podgang import PodGang
from grove.plan.core import incarnations
from grove.plan.gang.podgangs import Handover
from grove.plan.model.backend import Steering
from grove.plan.model.gang import Lineup, Member, Part
from grove.plan.model.topology import Keys, Packing
from grove.plan.placement.pod_tree import UNPINNED, Pins, record_of
from grove.plan.placement.snapshot import Domain, Level

NodeLabels = Callable[[str], Mapping[str, str] | None]


class Peers(NamedTuple):
    """The rest of a gang's set replica, which is looked up only if it matters."""

    base: Callable[[], Lineup | None]
    of_scaled_gangs: Callable[[], Iterable[Pod]]


@dataclass(frozen=True, eq=False)
class Cell:
    """A set replica, a group replica or a clique."""

    required: Level
    preferred: Level
    released: Sequence[Pod]
    labels_of: NodeLabels

    @property
    def level(self) -> Level:
        return self.preferred or self.required

    @property
    def undecided(self) -> bool:
        return bool(self.level) and not self.released

    @cached_property
    def bound(self) -> list[Pod]:
        return [pod for pod in self.released if pod.scheduled]

    @cached_property
    def anchor(self) -> Domain:
        """Where most of its pods are: those that were adopted may be anywhere.

        Empty if none is in a domain of the required level. There is then nothing to follow.
        """
        domains = Counter(filter(None, map(self._domain_of, self.bound or self.released)))
        return min(domains, key=lambda each: (-domains[each], str(each)), default=())

    def _domain_of(self, pod: Pod) -> Domain:
        found = self.labels_of(pod.spec.node_name)
        if found is None:
            record = record_of(pod)
            found = record.preferred | record.required
        if self.required and self.required[-1] not in found:
            return ()
        known = [depth for depth, key in enumerate(self.level, 1) if key in found]
        return tuple(map(found.get, self.level[: max(known, default=0)]))


@dataclass(frozen=True)
class Layout:
    """Of the part of a gang that Grove steers."""

    lineup: Lineup
    part: Part
    gang: PodGang
    steering: Steering
    packing: Packing
    labels_of: NodeLabels
    peers: Peers

    @cached_property
    def attempts(self) -> dict[str, tuple[datetime, str]]:
        """By UID, when and in which attempt room was found for each pod."""
        # A PodGang that was made anew has forgotten that earlier attempts succeeded.
        oldest = self.gang.metadata.creation_timestamp - self.steering.timeout
        records = ((pod.metadata.uid, record_of(pod)) for pod in self.part.pods)
        return {
            uid: (record.planned_at, record.attempt)
            for uid, record in records
            if record.attempt and record.planned_at and record.planned_at >= oldest
        }

    @cached_property
    def was_placed(self) -> bool:
        """Whether all that is held for room has had it, since the gang was created or recreated."""
        if self.gang.status.placed_incarnation == self.part.incarnation:
            return True
        held = list(filter(self.insists, self.part.members))
        # The others may never be placed, and then the gang's status would never say so.
        return len(held) < len(self.part.members) and all(each.established for each in held)

    @cached_property
    def whole(self) -> Cell:
        own, keys = list(self.part.pods), self.packing.of_set
        if not any(keys) or (self.part.holds_nodes and not self.lineup.place.scaled):
            return self.cell(keys, own)
        base = self.peers.base() if self.lineup.place.scaled else self.lineup
        pods = [pod for part in base.parts for pod in part.pods if pod.scheduled] if base else []
        if base and not pods:
            pods = incarnations.current(self.peers.of_scaled_gangs(), base.parts[0].incarnation)
        return self.cell(keys, {pod.metadata.uid: pod for pod in (*own, *pods)}.values())

    def cells_of(self, member: Member) -> Sequence[Cell]:
        """From the outside in. A standalone clique has an unconstrained one for its group."""
        return self._cells[member.name]

    def pins_of(self, member: Member, *, bound_only: bool = False) -> Pins:
        """For a pod that follows the others. Where cells disagree, the innermost wins."""
        pins = UNPINNED
        for cell in self.cells_of(member):
            if cell.bound or not bound_only:
                pins = pins.within(cell.required, cell.level, cell.anchor)
        return pins

    def insists(self, member: Member) -> bool:
        """Whether its pods stay gated for lack of room."""
        return self.steering.holds or any(cell.required for cell in self.cells_of(member))

    def is_unplaced(self, member: Member) -> bool:
        """Whether it lacks its minimum, and not for having lost pods while it served."""
        return member.scheduled < member.quorum and not (member.established and self.was_placed)

    def cell(self, keys: Keys, pods: Iterable[Pod] = ()) -> Cell:
        order = list(self.packing.domains)
        required, preferred = (tuple(order[: order.index(k) + 1]) if k else () for k in keys)
        released = [pod for pod in pods if pod.live and not pod.gated]
        return Cell(required, preferred if preferred != required else (), released, self.labels_of)

    @cached_property
    def _cells(self) -> dict[str, Sequence[Cell]]:
        cells: dict[str, Sequence[Cell]] = {}
        for members in by_place(self.part.members):
            pods = (pod for member in members for pod in member.pods)
            group = self.cell(self.packing.of_group(members[0].place), pods)
            for member in members:
                own = self.cell(self.packing.of_clique(member), member.pods)
                cells[member.name] = self.whole, group, own
        return cells


def layout_of(
    lineup: Lineup, handovers: Iterable[Handover], labels_of: NodeLabels, peers: Peers
) -> Layout | None:
    """None unless some scheduler asks to be steered."""
    for each in handovers:
        if each.steering and each.gang:
            return Layout(
                lineup, each.part, each.gang, each.steering, each.packing, labels_of, peers
            )
    return None


def by_place(members: Iterable[Member]) -> list[list[Member]]:
    """The standalone cliques together, and the members of each group replica."""
    places: dict[tuple[str, int], list[Member]] = {}
    for member in members:
        places.setdefault((member.place.group_name, member.place.group_replica), []).append(member)
    return list(places.values())
