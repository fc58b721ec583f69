"""Decides which PodGroups a gang has on KAI and Volcano, and each clique's minimum in them.

These schedulers bind no pod of a PodGroup while one of its minimums cannot be met. That suits a
first placement. Later it would make a frontend wait for the nodes of its workers, so only one group
replica or standalone clique at a time waits in the gang's main PodGroup. Each other one moves to a
PodGroup of its own, and returns once all its pods are bound. An annotation names a pod's PodGroup,
so a move restarts no pod."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from grove.api.core import Pod
from grove.api.kinds import Kind
from grove.plan.core.writes import earliest
from grove.plan.model.backend import SyncInput
from grove.plan.model.gang import GangMember

_SEPARATED_AFTER = timedelta(seconds=5)
"""How long pods wait together. Most are bound by then, and a move takes two writes for each pod."""

_Unit = Sequence[GangMember]


def is_past_first_placement(sync_input: SyncInput) -> bool:
    """Whether a gang has been placed. One that serves has, even if a takeover left no record.

    A gang without nodes that must share a domain starts afresh, to choose one for all of it.
    """
    subgang = sync_input.subgang
    if sync_input.packing.of_set.required and not subgang.holds_nodes:
        return False
    return subgang.placed or subgang.scheduled or any(m.ready_pods for m in subgang.members)


@dataclass(frozen=True)
class PodGroups:
    sync_input: SyncInput
    kind: Kind
    key: str
    """The annotation that names a pod's PodGroup."""
    main: str
    now: datetime | None = None
    """None for pods that are yet to be created. They join their peers."""
    evicts: bool = False
    """Whether the scheduler evicts a PodGroup that has nodes and stays below a minimum."""
    least_minimum: int = 0
    """The lowest minimum that the scheduler takes for a clique."""
    separable: bool = True
    """Whether the waiting pods would keep to the gang's domain in any PodGroup."""

    @cached_property
    def homes(self) -> dict[str, str]:
        """The PodGroup that each clique belongs in."""
        apart = self._waiting.keys() - self._together.keys()
        if self._separation_at and not self.requeue_at:
            bound = {own: _bound_pods(unit) for own, unit in self._together.items()}
            apart = self._waiting.keys() - {max(bound, key=lambda own: bound[own])}
        units = self._units.items()
        return {m.name: own if own in apart else self.main for own, unit in units for m in unit}

    @cached_property
    def destinations(self) -> dict[str, str]:
        """The PodGroup that each clique's pods are to name now. It exists before they move."""
        return {clique: home for clique, home in self.homes.items() if self._exists(home)}

    @cached_property
    def minimums(self) -> dict[str, dict[str, int]]:
        """Each PodGroup's cliques with their minimums. A clique that moves is listed in both."""
        minimums: dict[str, dict[str, int]] = {}
        for own, unit in self._units.items():
            home = self.homes[unit[0].name]
            sources = ({self.main, own} - {home}).intersection(self._named_by(unit))
            # While released pods move, neither PodGroup may be placed without the others: bound
            # pods fix the domain of their peers.
            frozen = sources and self._exists(home) and any(not p.gated for p in _unbound(unit))
            needs = {member.name: self._minimum(member, unit) for member in unit}
            if frozen:
                needs = {m.name: max(needs[m.name], len(m.pods)) for m in unit}
            for name in (home, *sources):
                minimums.setdefault(name, {}).update(needs)
        return minimums

    @property
    def requeue_at(self) -> datetime | None:
        due = self._separation_at
        return due if due and not (self.now and due <= self.now) else None

    def _minimum(self, member: GangMember, unit: _Unit) -> int:
        """The quorum, or less for a clique that has had it. Never less than what is bound of it, or
        the scheduler could preempt the difference as surplus."""
        had_quorum = member.established or any(peer.ready_pods for peer in unit)
        if not (self._placed and had_quorum):
            return member.quorum
        standalone = member.location.group is None
        if self.evicts and _bound_pods(unit):
            return min(member.quorum, max(member.bound_pods, self.least_minimum))
        # A standalone clique's pods are replaced one at a time, and a group replica's together.
        return min(member.quorum, member.bound_pods + 1) if standalone else member.quorum

    @cached_property
    def _placed(self) -> bool:
        return is_past_first_placement(self.sync_input)

    @cached_property
    def _units(self) -> dict[str, _Unit]:
        """By the name of the PodGroup that each would have alone."""
        units = self.sync_input.subgang.units.items()
        return {f"{self.main}.{name}": unit for name, unit in units}

    @cached_property
    def _waiting(self) -> dict[str, _Unit]:
        if not self._placed or len(self._units) == 1:
            return {}
        return {
            own: unit
            for own, unit in self._units.items()
            if any(m.bound_pods < max(m.replicas, len(m.pods)) for m in unit)
        }

    @cached_property
    def _together(self) -> dict[str, _Unit]:
        """The waiting units that have not moved, and that need not move at once."""
        return {
            own: unit
            for own, unit in self._waiting.items()
            if not (own in self._named_by(unit) or self._endangers_the_gang(unit))
        }

    def _endangers_the_gang(self, unit: _Unit) -> bool:
        """A unit without nodes needs its minimum, and would get the main PodGroup evicted."""
        may_move = self.separable or not any(member.established for member in unit)
        return self.evicts and may_move and not _bound_pods(unit)

    @cached_property
    def _separation_at(self) -> datetime | None:
        if len(self._together) < 2 or not self.separable:
            return None
        pods = (pod for unit in self._together.values() for pod in _unbound(unit))
        return earliest(pod.metadata.creation_timestamp + _SEPARATED_AFTER for pod in pods)

    def _named_by(self, unit: _Unit) -> set[str]:
        return {pod.metadata.annotations.get(self.key, "") for m in unit for pod in m.pods}

    def _exists(self, name: str) -> bool:
        return self.sync_input.find(self.kind, name) is not None


def _bound_pods(unit: _Unit) -> int:
    return sum(member.bound_pods for member in unit)


def _unbound(unit: _Unit) -> Iterator[Pod]:
    return (pod for member in unit for pod in member.pods if not pod.scheduled)
