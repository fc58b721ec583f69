"""The step of a gang's reconcile that gets its pods their quota from Kueue, and its triggers."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from grove.api import kueue, labels
from grove.api.core import Pod
from grove.api.podgang import HoldReason, PodGang
from grove.plan.core.keys import GangKey, Replica, gang_key_of, set_key_of, set_replica_of
from grove.plan.core.writes import Ungate
from grove.plan.gang.holds import Hold
from grove.plan.model.gang import Gang
from grove.plan.model.resolved import ResolvedSet
from grove.plan.queueing.sync import QueueingInput, sync_queueing
from grove.plan.reconcile.context import Context
from grove.plan.reconcile.effects import Apply, Event, Steps
from grove.plan.reconcile.triggers import Trigger, by
from grove.plan.status.gang import hold_of
from grove.runtime.objects import Key
from grove.runtime.store import Change


class Admitted(NamedTuple):
    waiting: frozenset[str] = frozenset()
    """The names of the pods that still have one of Kueue's gates."""
    holds: Sequence[Hold] = ()
    requeue_at: datetime | None = None
    wrote: bool = False
    """The gang has changed, which triggers another reconcile."""


class Queueing:
    def __init__(self, context: Context) -> None:
        self._context, self._view = context, context.view
        self._workloads = self._view.stores[kueue.WORKLOAD]
        self._workloads_by_gang = self._workloads.index(gang_key_of)
        self._workloads_of = self._workloads.index(set_key_of)
        self._queued = self._view.pods.index(_gang_if_queued)
        self._waiting_in = self._view.pods.index(_replica_if_waiting)

    def admit(
        self,
        resolved: ResolvedSet,
        key: GangKey,
        gang: Gang | None,
        ungates: Sequence[Ungate] = (),
        holds: Sequence[Hold] = (),
    ) -> Steps[Admitted]:
        """Asks for quota for the pods of `ungates`. `holds` keep the others gated.

        Workloads outlive their gang until its pods have stopped, so `gang` may be None.
        """
        if key not in self._queued and key not in self._workloads_by_gang:
            return Admitted()
        stores, pods = self._view.stores, self._queued[key]
        result = sync_queueing(
            QueueingInput(
                resolved,
                None if self._gives_way(key, holds) else gang,
                pods,
                self._workloads_by_gang[key],
                {ungate.target.uid for ungate in ungates},
                {flavor.metadata.name: flavor for flavor in stores[kueue.FLAVOR]},
                {each.metadata.name: each.value for each in stores[kueue.PRIORITY_CLASS]},
                lambda name: bool(self._workloads.get(Key(key.set_replica.namespace, name))),
                self._view.environment,
                self._context.now(),
            )
        )
        outcome = yield Apply(resolved.owner, result.writes)
        for message in result.evictions if outcome.applied else ():
            yield Event(resolved.owner, "EvictedByKueue", message)
        waiting = frozenset(p.metadata.name for p in pods if kueue.GATES & {*p.other_gates})
        return Admitted(waiting, result.holds, result.requeue_at, bool(outcome.applied))

    def triggers(self) -> list[Trigger[GangKey]]:
        stores, debounce = self._view.stores, self._context.backpressure.debounce
        return [
            Trigger("workload", self._workloads, by(gang_key_of), delay=debounce),
            Trigger("base of queued gang", self._view.pod_gangs, self._followers, delay=debounce),
            Trigger("set of workload", self._context.sets.templates_changed, self._former_gangs),
            Trigger("flavor", stores[kueue.FLAVOR], self._waiting_gangs, _never),
            Trigger("workload priority", stores[kueue.PRIORITY_CLASS], self._waiting_gangs, _never),
        ]

    def _gives_way(self, key: GangKey, holds: Sequence[Hold]) -> bool:
        """A scaled gang keeps no quota while it waits for a base gang that waits for quota."""
        follows = any(hold.reason is HoldReason.BASE_GANG and not hold.until for hold in holds)
        base = self._view.pod_gangs_by_gang[GangKey(key.set_replica)] if follows else ()
        return any(hold_of(pod_gang, HoldReason.QUOTA) for pod_gang in base)

    def _former_gangs(self, set_key: Key) -> Iterable[GangKey | None]:
        """Those that have only Workloads left. No other trigger wakes them after a restart."""
        gangs = map(gang_key_of, self._workloads_of[set_key])
        return (key for key in gangs if key and key not in self._view.pod_gangs_by_gang)

    def _waiting_gangs(self, _: object) -> Iterable[GangKey | None]:
        return (gang_key_of(pod) for key in self._waiting_in for pod in self._waiting_in[key])

    def _followers(self, change: Change[PodGang]) -> Iterable[GangKey | None]:
        key = gang_key_of(change.objects[0])
        pods = self._waiting_in[key.set_replica] if key and key.group_replica is None else ()
        return (gang_key_of(pod) for pod in pods if labels.BASE_GANG in pod.metadata.labels)


def _gang_if_queued(pod: Pod) -> GangKey | None:
    return gang_key_of(pod) if kueue.is_queued(pod) else None


def _replica_if_waiting(pod: Pod) -> Replica | None:
    return set_replica_of(pod) if kueue.awaits_admission(pod) else None


def _never(old: object, new: object) -> bool:
    return False
