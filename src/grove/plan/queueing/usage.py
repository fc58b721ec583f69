"""Counts what a gang's Workloads have quota for, and assigns the unused part to waiting pods."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial
from itertools import chain

from grove.api import kueue
from grove.api.base import entries_of
from grove.api.core import Pod
from grove.api.kueue import Workload
from grove.plan.model.health import has_stopped
from grove.plan.queueing.pod_sets import Role, without_queue
from grove.plan.queueing.units import Unit


@dataclass(eq=False)
class WorkloadQuota:
    """One Workload. All counters are of pods, by pod set."""

    workload: Workload
    size: Counter[str]
    """Without what has been given back."""
    live: list[Pod] = field(default_factory=list)
    stopping: list[Pod] = field(default_factory=list)
    needed: Counter[str] = field(default_factory=Counter)
    """The live pods, and those that are to use the quota next."""
    starting: Counter[str] = field(default_factory=Counter)
    """Those of the latter that are being admitted now."""

    @cached_property
    def running(self) -> Counter[str]:
        return Counter(map(pod_set_of, (*self.live, *self.stopping)))

    @property
    def unused(self) -> Counter[str]:
        return self.size - self.needed

    @property
    def kept(self) -> Counter[str]:
        """What may not be given back. A pod uses its quota until it has stopped."""
        return (self.needed | self.running) & self.size

    def pod_set_for(self, role: Role) -> str:
        """The role's own, or else one from before its queue or priority class changed."""
        own = (name for name in role.pod_sets if name in self.size)
        stems = set(map(without_queue, role.pod_sets))
        earlier = (name for name in self.size if without_queue(name) in stems)
        return next(chain(own, earlier), role.pod_set)

    def wanted_by(self, pods: Iterable[tuple[Role, Pod]]) -> Counter[str]:
        return Counter(self.pod_set_for(role) for role, _ in pods)


def pod_set_of(pod: Pod) -> str:
    return pod.metadata.labels.get(kueue.POD_SET_KEY, "")


class GangUsage:
    def __init__(self, workloads: Iterable[Workload], pods: Iterable[Pod], now: datetime) -> None:
        ordered = sorted(workloads, key=_seniority)
        self.quotas = {w.metadata.name: WorkloadQuota(w, _size_of(w)) for w in ordered}
        self.assigned: dict[Unit, WorkloadQuota] = {}
        self.without_workload: dict[str, list[Pod]] = {}
        """The live pods that name a Workload which does not exist, by that name."""
        for pod in pods:
            if (name := kueue.workload_of(pod)) is None:
                continue
            quota = self.quotas.get(name)
            if pod.live and quota:
                quota.live.append(pod)
                quota.needed[pod_set_of(pod)] += 1
            elif pod.live:
                self.without_workload.setdefault(name, []).append(pod)
            elif quota and pod.scheduled and not has_stopped(pod, now):
                quota.stopping.append(pod)
        self._unused: defaultdict[str, dict[WorkloadQuota, None]] = defaultdict(dict)  # By pod set.
        for quota in self.quotas.values():
            for name in () if quota.workload.says("Finished") else quota.unused:
                self._unused[name][quota] = None

    def assign(self, batch: Sequence[Unit]) -> None:
        """Gives each unit unused quota of one Workload, or else gives none of them any.

        If the first that fit are not admitted together, one Workload may yet fit the whole batch.
        """
        if not self._assign(batch, self._open_to) and len(batch) > 1:
            for quota in list(self._open_to(batch[0])):
                if self._assign(batch, partial(_only, quota)):
                    return

    def _assign(
        self, batch: Sequence[Unit], open_to: Callable[[Unit], Iterable[WorkloadQuota]]
    ) -> bool:
        found: dict[Unit, WorkloadQuota] = {}
        for unit in batch:
            fitting = (a for a in open_to(unit) if a.wanted_by(unit.whole) <= a.unused)
            if (quota := next(fitting, None)) is None:
                break
            quota.needed += quota.wanted_by(unit.whole)
            found[unit] = quota
        quotas = set(found.values())
        if len(found) < len(batch) or not _may_share_a_batch(quotas):
            for unit, quota in found.items():
                quota.needed -= quota.wanted_by(unit.whole)
            return False
        self.assigned |= found
        for quota in quotas:
            for name in quota.size.keys() - quota.unused.keys():
                self._unused[name].pop(quota, None)
        return True

    def keep_for(self, missing: Mapping[str, int]) -> None:
        """Keeps unused quota for the pods that each component is about to create."""
        for name, quotas in self._unused.items():
            left = sum(count for component, count in missing.items() if _may_be_of(name, component))
            for quota in quotas:
                quota.needed[name] += (count := min(left, quota.unused[name]))
                left -= count

    def _open_to(self, unit: Unit) -> Iterator[WorkloadQuota]:
        """A rank joins its peers, whatever its queue is now, or else has a Workload to itself."""
        joined = (self.quotas[name] for name in sorted(unit.joins) if name in self.quotas)
        yield from (quota for quota in joined if not quota.workload.says("Finished"))
        alike = (a for name in unit.pods[0][0].pod_sets for a in self._unused[name])
        yield from (quota for quota in alike if not (unit.joins and quota.live))


def _only(quota: WorkloadQuota, _: Unit) -> list[WorkloadQuota]:
    return [quota]


def _may_share_a_batch(quotas: Collection[WorkloadQuota]) -> bool:
    """Units that must be admitted together cannot wait in one Workload and have quota in another.

    But no new Workload takes the place of a deactivated one, since that would start its pods.
    """
    workloads = [quota.workload for quota in quotas]
    is_together = len(workloads) == 1 or all(workload.admitted for workload in workloads)
    return is_together or not all(workload.spec.active for workload in workloads)


def _may_be_of(pod_set: str, component: str) -> bool:
    return pod_set in Role(component, pod_set.rpartition("-")[2]).pod_sets


def _seniority(workload: Workload) -> tuple[bool, datetime, str]:
    return not workload.admitted, workload.metadata.creation_timestamp, workload.metadata.name


def _size_of(workload: Workload) -> Counter[str]:
    returned = {e["name"]: e["count"] for e in entries_of(workload.status, "reclaimablePods")}
    return Counter({s.name: s.count - returned.get(s.name, 0) for s in workload.spec.pod_sets})
