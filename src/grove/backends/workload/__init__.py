"""Decides which Workload of Kubernetes' own gang scheduling API a gang's unbound pods join.

Neither a pod's reference nor the count that it refers to can be changed. So a Workload serves for
one placement: the gang's first, or later that of one group replica or of one clique that returns
from zero. A suffix tells a gang's Workloads apart. Replacement pods join no Workload, and so never
wait for a count that cannot be reached."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from grove.api import labels
from grove.api.core import Pod
from grove.backends.workload.api import WorkloadAPI, WorkloadSpec
from grove.plan.core.canonical import as_text
from grove.plan.model.backend import SchedulerObject, SyncInput
from grove.plan.model.gang import GangMember, SubGang


def suffix_of(name: str | None) -> str | None:
    """The suffix of an object's or a reference's name. Gangs and cliques have no dots in theirs."""
    return None if name is None else "".join(name.partition(".")[1:])


@dataclass(frozen=True)
class Cohort:
    """Members of a gang that are placed together."""

    members: Sequence[GangMember]
    stem: str = ""
    """Begins the suffixes of a unit's own Workloads."""
    settled: bool = False
    """The members have been placed, so none of their pods waits for another."""

    @cached_property
    def pods(self) -> list[Pod]:
        return [pod for member in self.members for pod in member.pods]

    @cached_property
    def starts_afresh(self) -> bool:
        """Whether every member must be placed, even one that has had nodes before."""
        return not (self.settled or any(member.bound_pods for member in self.members))

    def may_use(self, suffix: str | None) -> bool:
        return suffix is not None and f"{suffix}.".startswith(f"{self.stem}.")


@dataclass(frozen=True)
class WorkloadState:
    """A cohort's pods in relation to its Workload with one suffix."""

    sync_input: SyncInput
    cohort: Cohort
    workload_api: WorkloadAPI
    priority_class: str | None
    suffix: str
    needs_no_workload: bool = False
    """The gang has been placed and at most one pod is awaited, which needs no Workload."""

    def group_of(self, member: GangMember) -> str:
        return self.workload_api.group_name(self.sync_input.subgang.name, member) + self.suffix

    def awaits(self, member: GangMember) -> bool:
        """Whether the member is yet to be placed, so that its pods must be in the Workload."""
        if self.needs_no_workload or self.cohort.settled:
            return False
        return self.cohort.starts_afresh or _is_new(member)

    @cached_property
    def workload_spec(self) -> WorkloadSpec:
        """What the Workload needs. Pods bind one by one, so a placed member's pods in it count."""
        needs = [
            (m, m.quorum if self.awaits(m) else min(m.quorum, len(self._pods_of(m))))
            for m in self.cohort.members
        ]
        needs, packing = [(m, need) for m, need in needs if need], self.sync_input.packing
        gang = self.sync_input.subgang.name
        return WorkloadSpec(gang, self.suffix, needs, self.priority_class, packing)

    @cached_property
    def objects(self) -> list[SchedulerObject]:
        """The Workload and its groups, each annotated with a hash of what it was created for.

        A spec cannot show that: servers add and drop fields, and a sum hides which cliques supply
        it.
        """
        if self.needs_no_workload:
            return []
        needs = sorted((member.name, need) for member, need in self.workload_spec.needs)
        keys = self.workload_spec.required_keys
        purpose = as_text([self.workload_api.composite, self.priority_class, needs, *keys])
        record = {labels.FORMATION: hashlib.sha256(purpose.encode()).hexdigest()[:16]}
        objects = self.workload_api.objects(self.workload_spec)
        return [replace(obj, annotations=record) for obj in objects]

    @cached_property
    def has_nodes(self) -> bool:
        return any(p.scheduled for m in self.cohort.members for p in self._pods_of(m))

    def surplus(self) -> Iterator[Pod]:
        """The pods that could be counted in place of another clique's, or take its nodes."""
        needs = {member.name: need for member, need in self.workload_spec.needs}
        members = self.cohort.members
        placed = all(
            sum(p.scheduled for p in self._pods_of(m)) >= needs.get(m.name, 0) for m in members
        )
        for member in members:
            if member.name in needs and not placed:
                first = _furthest_along(self._pods_of(member), needs[member.name])
                pods = member.pods if needs[member.name] == member.quorum else self._pods_of(member)
            elif member.bound_pods < member.quorum:
                first, pods = _furthest_along(member.pods, member.quorum), member.pods
            else:
                continue
            yield from (pod for pod in pods if pod.metadata.uid not in first)

    def is_usable(self) -> bool:
        # The scheduler counts bound and departing pods too, so new pods would bind too soon.
        if self.has_nodes:
            too_soon = any(len(self._pods_of(m)) < need for m, need in self.workload_spec.needs)
        else:
            leaving = self.sync_input.subgang.leaving
            too_soon = any(suffix_of(pod.scheduling_group) == self.suffix for pod in leaving)
        return not too_soon and all(map(self._is_absent_or_same, self.objects))

    def _is_absent_or_same(self, desired: SchedulerObject) -> bool:
        live = self.sync_input.find(desired.kind, desired.name)
        if live is None:
            return True
        purpose = desired.annotations[labels.FORMATION]
        recorded = live.metadata.annotations.get(labels.FORMATION, purpose)
        return recorded == purpose and not live.metadata.terminating

    def _pods_of(self, member: GangMember) -> list[Pod]:
        if self.needs_no_workload:
            return []
        group = self.group_of(member)
        inside = (pod for pod in member.pods if pod.scheduling_group == group)
        return [pod for pod in inside if pod.scheduled or not self.cohort.settled]


def choose_workloads(
    sync_input: SyncInput, workload_api: WorkloadAPI, priority_class: str | None
) -> list[WorkloadState]:
    """One state for each cohort of the gang."""
    cohorts = _cohorts(sync_input.subgang)
    return [
        _choose(WorkloadState(sync_input, c, workload_api, priority_class, "")) for c in cohorts
    ]


def _cohorts(subgang: SubGang) -> Iterator[Cohort]:
    """A gang is one cohort at first. Later each unit that is being placed is one of its own."""
    if not subgang.placed or subgang.members[0].location.scaled:
        yield Cohort(subgang.members)
        return
    settled = []
    for name, members in subgang.units.items():
        unit = Cohort(members, f".{name}")
        lost_whole = unit.starts_afresh and members[0].location.group is not None
        binding = any(
            not p.scheduled and unit.may_use(suffix_of(p.scheduling_group)) for p in unit.pods
        )
        if lost_whole or binding or any(map(_is_new, members)):
            yield unit
        else:
            settled += members
    yield Cohort(settled, settled=True)


def _is_new(member: GangMember) -> bool:
    return not (member.bound_pods or member.established)


def _choose(state: WorkloadState) -> WorkloadState:
    cohort = state.cohort
    in_use = {(pod.scheduled, suffix_of(pod.scheduling_group)) for pod in cohort.pods}
    suffixes = itertools.chain(
        # First the suffixes that pods wait in, then others in use, so that few pods must move.
        (s for _, s in sorted((b, s) for b, s in in_use if s is not None) if cohort.may_use(s)),
        [cohort.stem],
        (f"{cohort.stem}.{number}" for number in itertools.count(1)),
    )
    chosen = next(filter(WorkloadState.is_usable, (replace(state, suffix=s) for s in suffixes)))
    is_whole_gang = cohort.starts_afresh and not cohort.stem
    if not (is_whole_gang or chosen.has_nodes) and chosen.workload_spec.size <= 1:
        return replace(chosen, needs_no_workload=True)
    return chosen


def _furthest_along(pods: Iterable[Pod], count: int) -> set[str]:
    ranked = sorted(pods, key=lambda pod: (not pod.scheduled, pod.gated, pod.index or 0))
    return {pod.metadata.uid for pod in ranked[:count]}
