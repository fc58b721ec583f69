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
from grove.plan.gang.holds import KILL_TIME
from grove.plan.queueing.pod_sets import Role, without_queue
from grove.plan.queueing.units import Unit


@dataclass(eq=False)
class Account:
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


def stops_at(pod: Pod) -> datetime | None:
    """When a terminating pod counts as stopped, even if its node does not answer."""
    grace_ends = pod.metadata.deletion_timestamp
    return grace_ends and grace_ends + KILL_TIME


class Ledger:
    def __init__(self, workloads: Iterable[Workload], pods: Iterable[Pod], now: datetime) -> None:
        ordered = sorted(workloads, key=_seniority)
        self.accounts = {w.metadata.name: Account(w, _size_of(w)) for w in ordered}
        self.assigned: dict[Unit, Account] = {}
        self.unaccounted: dict[str, list[Pod]] = {}
        """The live pods that name a Workload which does not exist, by that name."""
        for pod in pods:
            if (name := kueue.workload_of(pod)) is None:
                continue
            account, until = self.accounts.get(name), stops_at(pod)
            if pod.live and account:
                account.live.append(pod)
                account.needed[pod_set_of(pod)] += 1
            elif pod.live:
                self.unaccounted.setdefault(name, []).append(pod)
            elif account and pod.scheduled and not pod.finished and until and now < until:
                account.stopping.append(pod)
        self._unused: defaultdict[str, dict[Account, None]] = defaultdict(dict)  # By pod set.
        for account in self.accounts.values():
            for name in () if account.workload.says("Finished") else account.unused:
                self._unused[name][account] = None

    def assign(self, cohort: Sequence[Unit]) -> None:
        """Gives each unit unused quota of one Workload, or else gives none of them any.

        If the first that fit are not admitted together, one Workload may yet fit the whole cohort.
        """
        if not self._assign(cohort, self._open_to) and len(cohort) > 1:
            for account in list(self._open_to(cohort[0])):
                if self._assign(cohort, partial(_only, account)):
                    return

    def _assign(self, cohort: Sequence[Unit], open_to: Callable[[Unit], Iterable[Account]]) -> bool:
        found: dict[Unit, Account] = {}
        for unit in cohort:
            fitting = (a for a in open_to(unit) if a.wanted_by(unit.whole) <= a.unused)
            if (account := next(fitting, None)) is None:
                break
            account.needed += account.wanted_by(unit.whole)
            found[unit] = account
        accounts = set(found.values())
        if len(found) < len(cohort) or not _may_share_a_cohort(accounts):
            for unit, account in found.items():
                account.needed -= account.wanted_by(unit.whole)
            return False
        self.assigned |= found
        for account in accounts:
            for name in account.size.keys() - account.unused.keys():
                self._unused[name].pop(account, None)
        return True

    def keep_for(self, missing: Mapping[str, int]) -> None:
        """Keeps unused quota for the pods that each component is about to create."""
        for name, accounts in self._unused.items():
            left = sum(count for component, count in missing.items() if _may_be_of(name, component))
            for account in accounts:
                account.needed[name] += (count := min(left, account.unused[name]))
                left -= count

    def _open_to(self, unit: Unit) -> Iterator[Account]:
        """A rank joins its peers, whatever its queue is now, or else has a Workload to itself."""
        joined = (self.accounts[name] for name in sorted(unit.joins) if name in self.accounts)
        yield from (account for account in joined if not account.workload.says("Finished"))
        alike = (a for name in unit.pods[0][0].pod_sets for a in self._unused[name])
        yield from (account for account in alike if not (unit.joins and account.live))


def _only(account: Account, _: Unit) -> list[Account]:
    return [account]


def _may_share_a_cohort(accounts: Collection[Account]) -> bool:
    """Units that must be admitted together cannot wait in one Workload and have quota in another.

    But no new Workload takes the place of a deactivated one, since that would start its pods.
    """
    workloads = [account.workload for account in accounts]
    is_together = len(workloads) == 1 or all(workload.admitted for workload in workloads)
    return is_together or not all(workload.spec.active for workload in workloads)


def _may_be_of(pod_set: str, component: str) -> bool:
    return pod_set in Role(component, pod_set.rpartition("-")[2]).pod_sets


def _seniority(workload: Workload) -> tuple[bool, datetime, str]:
    return not workload.admitted, workload.metadata.creation_timestamp, workload.metadata.name


def _size_of(workload: Workload) -> Counter[str]:
    returned = {e["name"]: e["count"] for e in entries_of(workload.status, "reclaimablePods")}
    return Counter({s.name: s.count - returned.get(s.name, 0) for s in workload.spec.pod_sets})
