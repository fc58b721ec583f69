"""Decides which Workload of Kubernetes' own gang scheduling API a gang's unbound pods join.

Neither a pod's reference nor the count that it refers to can be changed. So a Workload serves for
one placement: that of the whole gang, or of cliques that return from zero into a gang that has
nodes. Each further Workload of a gang has a numbered suffix. Replacement pods join no Workload, and
so never wait for a count that cannot be reached."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from grove.api import labels
from grove.api.core import Pod
from grove.backends.workload.api import WorkloadAPI, WorkloadSpec
from grove.plan.core.canonical import as_text
from grove.plan.model.backend import SchedulerObject, SyncInput
from grove.plan.model.gang import GangMember


def suffix_of(name: str | None) -> str | None:
    """The suffix of an object's or a reference's name. Gangs and cliques have no dots in theirs."""
    return None if name is None else "".join(name.partition(".")[1:])


@dataclass(frozen=True)
class WorkloadState:
    """A gang's pods in relation to its Workload with one suffix."""

    sync_input: SyncInput
    workload_api: WorkloadAPI
    priority_class: str | None
    suffix: str
    needs_no_workload: bool = False
    """The gang has nodes and at most one pod is yet to be placed, which needs no Workload."""

    def group_of(self, member: GangMember) -> str:
        return self.workload_api.group_name(self.sync_input.subgang.name, member) + self.suffix

    def awaits(self, member: GangMember) -> bool:
        """Whether the member is yet to be placed, so that its pods must be in the Workload."""
        if self.sync_input.subgang.holds_nodes:
            return not (self.needs_no_workload or member.bound_pods or member.established)
        return True

    @cached_property
    def workload_spec(self) -> WorkloadSpec:
        """What the Workload needs. Pods bind one by one, so a placed member's pods in it count."""
        subgang = self.sync_input.subgang
        needs = [
            (m, m.quorum if self.awaits(m) else min(m.quorum, len(self._pods_of(m))))
            for m in subgang.members
        ]
        needs, packing = [(m, need) for m, need in needs if need], self.sync_input.packing
        return WorkloadSpec(subgang.name, self.suffix, needs, self.priority_class, packing)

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
        return any(p.scheduled for m in self.sync_input.subgang.members for p in self._pods_of(m))

    def surplus(self) -> Iterator[Pod]:
        """The pods that could be counted in place of another clique's, or take its nodes."""
        needs = {member.name: need for member, need in self.workload_spec.needs}
        members = self.sync_input.subgang.members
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
        return [pod for pod in member.pods if pod.scheduling_group == group]


def choose_workload_spec(
    sync_input: SyncInput, workload_api: WorkloadAPI, priority_class: str | None
) -> WorkloadState:
    subgang = sync_input.subgang
    in_use = {(pod.scheduled, suffix_of(pod.scheduling_group)) for pod in subgang.pods}
    suffixes = itertools.chain(
        # First the suffixes that pods wait in, then others in use, so that few pods must move.
        (suffix for _, suffix in sorted((b, s) for b, s in in_use if s is not None)),
        [""],
        (f".{number}" for number in itertools.count(1)),
    )
    candidates = (WorkloadState(sync_input, workload_api, priority_class, s) for s in suffixes)
    chosen = next(filter(WorkloadState.is_usable, candidates))
    if subgang.holds_nodes and not chosen.has_nodes and chosen.workload_spec.size <= 1:
        return replace(chosen, needs_no_workload=True)
    return chosen


def _furthest_along(pods: Iterable[Pod], count: int) -> set[str]:
    ranked = sorted(pods, key=lambda pod: (not pod.scheduled, pod.gated, pod.index or 0))
    return {pod.metadata.uid for pod in ranked[:count]}
