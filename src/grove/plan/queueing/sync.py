"""Decides a gang's writes to its Workloads and queued pods, and which pods wait for quota."""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial

from grove.api import kinds, kueue, labels
from grove.api.core import Builtin, Pod
from grove.api.kueue import Workload
from grove.api.podgang import HoldReason
from grove.plan.core.children import adoption, delete_stale, is_leftover, owned
from grove.plan.core.grouping import grouped
from grove.plan.core.keys import controlling_clique
from grove.plan.core.writes import Create, Delete, Write, earliest
from grove.plan.gang.holds import Hold
from grove.plan.model.environment import Environment
from grove.plan.model.gang import Gang
from grove.plan.model.health import stops_at
from grove.plan.model.queue import queue_of
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.topology import binding_of
from grove.plan.queueing import admission, pod_sets, workloads
from grove.plan.queueing.units import Unit, missing_pods, units_of
from grove.plan.queueing.usage import GangUsage, WorkloadQuota, pod_set_of


@dataclass(frozen=True)
class QueueingInput:
    resolved: ResolvedSet
    gang: Gang | None
    """None if the gang is to have no quota beyond that of its admitted pods."""
    pods: Sequence[Pod]
    """All that are labelled for the gang, terminating ones too."""
    workloads: Sequence[Workload]
    releasable: Collection[str]
    """The UIDs of the pods that nothing else holds back. Only those ask for quota."""
    flavors: Mapping[str, Builtin]
    priorities: Mapping[str, int]
    is_taken: Callable[[str], bool]
    """Whether Grove has a Workload of this name in the namespace."""
    environment: Environment
    now: datetime


@dataclass
class QueueingResult:
    writes: list[Write] = field(default_factory=list)
    holds: list[Hold] = field(default_factory=list)
    evictions: list[str] = field(default_factory=list)
    """What to say of each Workload whose pods the writes delete."""
    requeue_at: datetime | None = None


def sync_queueing(given: QueueingInput) -> QueueingResult:
    cluster_info = given.environment.cluster_info
    if cluster_info.offline or kueue.WORKLOAD in cluster_info.unanswered:
        return QueueingResult()
    if stale := list(_in_other_queue(given)):
        return QueueingResult([Delete(kinds.POD, pod.metadata, if_unchanged=True) for pod in stale])
    if kueue.WORKLOAD not in cluster_info.served:
        return QueueingResult()
    if writes := list(_of_earlier_set(given)):
        return QueueingResult(writes)
    return _Sync(given).run()


def _of_earlier_set(given: QueueingInput) -> Iterator[Write]:
    """Adopts the Workloads that a set of the same name orphaned, and deletes its other ones."""
    owner = given.resolved.owner
    for metadata in (workload.metadata for workload in given.workloads):
        if is_leftover(metadata, owner):
            yield delete_stale(owner, kueue.WORKLOAD, metadata)
        elif not (metadata.controller or metadata.terminating):
            yield adoption(owner, kueue.WORKLOAD, metadata)


def _in_other_queue(given: QueueingInput) -> Iterator[Pod]:
    """The waiting pods whose clique has another queue by now, or none."""
    for subgang in given.gang.subgangs if given.gang else ():
        for member in subgang.members:
            queue = queue_of(subgang.subset, member.template, given.environment.cluster_info)
            for pod in filter(kueue.awaits_admission, member.pods):
                if pod.metadata.annotations[labels.QUEUE] != (queue and queue.record):
                    yield pod


class _Sync:
    def __init__(self, given: QueueingInput) -> None:
        self._given, self._result = given, QueueingResult()
        own = owned(given.resolved.metadata, given.workloads).values()
        self._usage = GangUsage(own, given.pods, given.now)
        self._names = set(filter(None, map(kueue.workload_of, given.pods)))

    def run(self) -> QueueingResult:
        usage, result = self._usage, self._result
        batches = self._assign()
        for quota in usage.quotas.values():
            self._settle(quota)
        # The deletion of a Workload stops no pod, or uninstalling Kueue would stop them all.
        for name, pods in usage.without_workload.items():
            if not self._given.is_taken(name):
                self._create(name, [(pod_set_of(pod), pod) for pod in pods], ())
        # Pods beyond the minimum of a first placement could take the quota that it waits for.
        first = next((batch for batch in batches if not batch[0].batch), None)
        is_waiting = first is not None and not self._proceed(first)
        for batch in (batch for batch in batches if batch is not first):
            if batch[0] in usage.assigned or not is_waiting:
                self._proceed(batch)
        stopping = (pod for quota in usage.quotas.values() for pod in quota.stopping)
        result.requeue_at = earliest(map(stops_at, stopping))
        return result

    def _assign(self) -> list[list[Unit]]:
        """Unused quota goes to ranks, then other units, pods yet to be created, and extra units."""
        gang, usage = self._given.gang, self._usage
        if gang is None:
            return []
        signals = {signal.label for signal in self._given.environment.disruption.node_signals}
        by_batch = grouped(units_of(gang, signals), lambda unit: unit.batch)
        batches = sorted(by_batch.values(), key=lambda batch: not batch[0].joins)
        extras = [c for c in batches if c[0].is_extra and not gang.location.scaled]
        for batch in (batch for batch in batches if batch not in extras):
            usage.assign(batch)
        counted = Counter(role.component for c in batches for u in c for role, _ in u.to_come)
        usage.keep_for(missing_pods(gang) - counted)
        for batch in extras:
            usage.assign(batch)
        return batches

    def _settle(self, quota: WorkloadQuota) -> None:
        workload, result = quota.workload, self._result
        if workload.must_stop and quota.live:
            result.writes += (Delete(kinds.POD, pod.metadata) for pod in quota.live)
            cause = workloads.eviction_of(workload)
            result.evictions.append(f"Kueue evicted Workload {workload.metadata.name}: {cause}")
        elif unpinning := admission.unpin(workload, quota.live):
            result.writes += unpinning
        else:
            serving = [pod.metadata.uid in self._serving for pod in quota.live]
            result.writes += workloads.quota_writes(quota, serving, self._given.now)

    @cached_property
    def _serving(self) -> set[str]:
        """The UIDs of the pods of serving units, ready or not."""
        members = self._given.gang.members.values() if self._given.gang else ()
        down = {id(m.location) for m in members if m.ready_pods < m.quorum}
        return {
            pod.metadata.uid
            for member in members
            for pod in member.pods
            if (id(member.location) not in down if member.location.group else pod.ready)
        }

    def _proceed(self, batch: Sequence[Unit]) -> bool:
        """Admits a batch's pods, or queues them, or says why they wait. Returns if it admits."""
        assigned, releasable = self._usage.assigned, self._given.releasable
        if not any(pod.metadata.uid in releasable for unit in batch for _, pod in unit.pods):
            return False
        if batch[0] not in assigned:
            self._request(batch)
            return False
        wanted: dict[WorkloadQuota, Counter[str]] = {}
        for unit in batch:
            quota = assigned[unit]
            wanted.setdefault(quota, Counter()).update(quota.wanted_by(unit.pods))
        cliques = {name for unit in batch for name in unit.cliques}
        holds = (self._hold(quota, counts, cliques) for quota, counts in wanted.items())
        if hold := next(filter(None, holds), None):
            self._result.holds.append(hold)
            return False
        admit = partial(
            admission.admit,
            flavors=self._given.flavors,
            constrained=binding_of(self._given.resolved.template) is not None,
        )
        for unit in batch:
            quota = assigned[unit]
            quota.starting += quota.wanted_by(unit.pods)
            own = (admit(pod, quota.workload, quota.pod_set_for(r)) for r, pod in unit.pods)
            self._result.writes += own
        return True

    def _hold(
        self, quota: WorkloadQuota, wanted: Counter[str], cliques: Collection[str]
    ) -> Hold | None:
        workload = quota.workload
        if not workload.admitted:
            where = f"Workload {workload.metadata.name} in LocalQueue {workload.spec.queue_name}"
            message = f"Kueue admits {where}: {workloads.why_pending(workload)}"
            return Hold(HoldReason.QUOTA, message, cliques)
        if missing := admission.flavors_of(workload) - self._given.flavors.keys():
            return Hold(HoldReason.QUOTA, f"ResourceFlavor {min(missing)} can be read", cliques)
        if short := quota.running + quota.starting + wanted - quota.size:
            pod = next(pod for pod in quota.stopping if pod_set_of(pod) in short)
            message = f"pod {pod.metadata.name}, whose quota they get, has stopped"
            return Hold(HoldReason.PREDECESSOR, message, cliques, stops_at(pod))
        return None

    def _request(self, batch: Sequence[Unit]) -> None:
        assert self._given.gang, "only a gang has units"
        stem = ".".join(filter(None, (self._given.gang.location.gang_name, batch[0].batch)))
        names = itertools.chain([stem], (f"{stem}.{number}" for number in itertools.count(1)))
        name = next(n for n in names if n not in self._names and not self._given.is_taken(n))
        pods = [
            (role, self._on_flavors_of(unit.peers, pod))
            for unit in batch
            for role, pod in unit.whole
        ]
        self._create(name, pod_sets.named_for_roles(pods), {c for u in batch for c in u.cliques})

    def _on_flavors_of(self, peers: Sequence[Pod], pod: Pod) -> Pod:
        """A rank that is queued by itself asks for the flavors of its clique's other pods."""
        peer = next((p for p in peers if controlling_clique(p) == controlling_clique(pod)), None)
        quota = self._usage.quotas.get(kueue.workload_of(peer) or "") if peer else None
        if not (peer and quota):
            return pod
        theirs = admission.node_labels(quota.workload, pod_set_of(peer), self._given.flavors)
        return pod_sets.selecting(pod, theirs | (pod.spec.node_selector or {}))

    def _create(self, name: str, pods: Sequence[tuple[str, Pod]], cliques: Collection[str]) -> None:
        given, (_, priority_class) = self._given, pod_sets.queue_labels(pods[0][1])
        if priority_class and priority_class not in given.priorities:
            message = f"WorkloadPriorityClass {priority_class} exists"
            self._result.holds.append(Hold(HoldReason.QUOTA, message, cliques))
        else:
            self._names.add(name)
            manifest = pod_sets.new_workload(given.resolved.owner, name, pods, given.priorities)
            self._result.writes.append(Create(kueue.WORKLOAD, manifest))
