"""Divides a gang's pods that await admission into those that Kueue must admit together."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

from grove.api import kueue, labels
from grove.api.core import Pod, by_index
from grove.plan.model.gang import Gang, GangMember
from grove.plan.queueing.pod_sets import Role, queue_labels, role_of


@dataclass(frozen=True, eq=False)
class Unit:
    """The waiting pods of a group replica, or one pod of a standalone clique."""

    name: str
    """Unique within the gang."""
    pods: Sequence[tuple[Role, Pod]]
    batch: str
    """Units of one batch are admitted together. That of a gang's first placement has no name."""
    cliques: Collection[str]
    to_come: Sequence[tuple[Role, Pod]] = ()
    """For an instance without peers, stands for each pod that has not been created yet."""
    peers: Sequence[Pod] = ()
    """Its other pods, which have been admitted."""

    @property
    def whole(self) -> list[tuple[Role, Pod]]:
        """All that it needs quota for."""
        return [*self.pods, *self.to_come]

    @cached_property
    def joins(self) -> set[str]:
        """The Workloads of its peers."""
        return set(filter(None, map(kueue.workload_of, self.peers)))

    @property
    def is_extra(self) -> bool:
        return all(labels.SURGE in pod.metadata.labels for _, pod in self.pods)


def component_of(member: GangMember) -> str:
    return (member.location.group or member.template).name


def missing_pods(gang: Gang) -> Counter[str]:
    """By component, how many pods have yet to be created. An extra pod stands in for none."""
    missing = Counter[str]()
    for member in gang.members.values():
        is_member = member.location.group is not None
        present = sum(is_member or labels.SURGE not in pod.metadata.labels for pod in member.pods)
        missing[component_of(member)] += max(0, member.replicas - present)
    return missing


def units_of(gang: Gang, signal_labels: Collection[str]) -> Iterator[Unit]:
    """Until a gang has been placed, its whole minimum is one batch.

    Two gangs could otherwise each hold the quota of one component, and wait for each other.
    """
    is_first = gang.is_first_placement
    members_of: dict[str, list[GangMember]] = {}
    for subgang in gang.subgangs:
        for name, members in subgang.units.items():
            members_of.setdefault(name, []).extend(members)
    for name, members in members_of.items():
        is_whole_gang = is_first or gang.location.scaled
        if members[0].location.group is None:
            yield from _pods_as_units(members[0], signal_labels, is_first=is_first)
        elif unit := _instance(name, "" if is_whole_gang else name, members, signal_labels):
            yield unit


def _instance(
    name: str, batch: str, members: Sequence[GangMember], signal_labels: Collection[str]
) -> Unit | None:
    pods, to_come = [], []
    for member in members:
        own = _waiting(member, signal_labels)
        pods += own
        to_come += own[-1:] * (member.replicas - len(member.pods))
    peers = [pod for member in members for pod in member.pods if kueue.workload_of(pod)]
    cliques = [member.name for member in members]
    return Unit(name, pods, batch, cliques, () if peers else to_come, peers) if pods else None


def _pods_as_units(
    member: GangMember, signal_labels: Collection[str], *, is_first: bool
) -> Iterator[Unit]:
    """A clique that has no pod on a node needs its quorum together, as its release does."""
    admitted = sum(not kueue.awaits_admission(pod) for pod in member.pods)
    together = 0 if member.bound_pods else member.quorum - admitted
    for position, (role, pod) in enumerate(_waiting(member, signal_labels)):
        name = batch = f"{member.template.name}-{pod.index}"
        if position < together:
            batch = "" if is_first else member.template.name
        yield Unit(name, [(role, pod)], batch, [member.name])


def _waiting(member: GangMember, signal_labels: Collection[str]) -> list[tuple[Role, Pod]]:
    """Leaves out surplus pods, with which an instance would not fit the quota that it has."""
    surplus = {pod.metadata.uid for pod in member.surplus}
    staying = (pod for pod in member.pods if pod.metadata.uid not in surplus)
    pods, found = by_index(filter(kueue.awaits_admission, staying)), []
    # Most pods of a clique are alike, and to compare them costs less than to hash them.
    for _, run in groupby(pods, lambda pod: (replace(pod.spec, hostname=""), queue_labels(pod))):
        alike = list(run)
        role = role_of(component_of(member), alike[0], signal_labels)
        found += [(role, pod) for pod in alike]
    return found
