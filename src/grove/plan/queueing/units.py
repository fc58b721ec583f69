"""Divides a gang's pods that await admission into those that Kueue must admit together."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from grove.api import kueue, labels
from grove.api.core import Pod, by_index
from grove.plan.model.gang import Gang, GangMember
from grove.plan.queueing.pod_sets import Role, role_of


@dataclass(frozen=True, eq=False)
class Unit:
    """The waiting pods of a group replica, or one pod of a standalone clique."""

    name: str
    """Unique within the gang."""
    pods: Sequence[tuple[Role, Pod]]
    cohort: str
    """Units of one cohort are admitted together. That of a gang's first placement has no name."""
    cliques: Collection[str]
    to_come: Sequence[tuple[Role, Pod]] = ()
    """Stands for each pod that has not been created yet, with a pod of its clique."""
    joins: Collection[str] = field(default_factory=frozenset)
    """The Workloads of its other pods."""

    @cached_property
    def needs(self) -> Counter[Role]:
        return Counter(role for role, _ in self.pods)

    @property
    def is_extra(self) -> bool:
        return all(labels.SURGE in pod.metadata.labels for _, pod in self.pods)


def component_of(member: GangMember) -> str:
    return (member.location.group or member.template).name


def units_of(gang: Gang, signal_labels: Collection[str]) -> Iterator[Unit]:
    """Until a gang has been placed, its whole minimum is one cohort.

    Two gangs could otherwise each hold the quota of one component, and wait for each other.
    """
    is_first = not (gang.placed or any(pod.scheduled for pod in gang.pods))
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
    name: str, cohort: str, members: Sequence[GangMember], signal_labels: Collection[str]
) -> Unit | None:
    pods, to_come = [], []
    for member in members:
        own = _waiting(member, signal_labels)
        pods += own
        to_come += own[-1:] * (member.replicas - len(member.pods))
    peers = filter(None, (kueue.workload_of(pod) for member in members for pod in member.pods))
    cliques = [member.name for member in members]
    return Unit(name, pods, cohort, cliques, to_come, frozenset(peers)) if pods else None


def _pods_as_units(
    member: GangMember, signal_labels: Collection[str], *, is_first: bool
) -> Iterator[Unit]:
    """A clique that is new or returns from zero needs its quorum together."""
    admitted = sum(not kueue.awaits_admission(pod) for pod in member.pods)
    together = 0 if member.established or member.bound_pods else member.quorum - admitted
    for position, (role, pod) in enumerate(_waiting(member, signal_labels)):
        name = cohort = f"{member.template.name}-{pod.index}"
        if position < together:
            cohort = "" if is_first else member.template.name
        yield Unit(name, [(role, pod)], cohort, [member.name])


def _waiting(member: GangMember, signal_labels: Collection[str]) -> list[tuple[Role, Pod]]:
    pods = by_index(filter(kueue.awaits_admission, member.pods))
    return [(role_of(component_of(member), pod, signal_labels), pod) for pod in pods]
