"""Reads a Workload's status, and writes the part that Kueue leaves to a job's controller."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from grove.api import kueue
from grove.api.base import Manifest, entries_of
from grove.api.kueue import Workload
from grove.plan.core.conditions import ConditionUpdate
from grove.plan.core.writes import Delete, Update, Write
from grove.plan.queueing.usage import WorkloadQuota

_REQUEUED_AT_ONCE = ("Preempted", "NodeFailures")
"""After other evictions Kueue requeues a Workload itself, once the backoff or the cause ends."""
_STARTING, _RECOVERING = "WaitForStart", "WaitForRecovery"


def quota_writes(quota: WorkloadQuota, serving: Sequence[bool], now: datetime) -> Iterator[Write]:
    """Gives back the quota that is not kept. `serving` has an entry for each live pod."""
    workload, kept = quota.workload, quota.kept
    if not kept:
        yield Delete(kueue.WORKLOAD, workload.metadata)
        return
    status: Manifest = {}
    if kept != quota.size:
        returned = ((s.name, s.count - kept[s.name]) for s in workload.spec.pod_sets)
        status["reclaimablePods"] = [{"name": n, "count": count} for n, count in returned if count]
    updates = list(_pods_ready(workload, serving))
    if workload.says("Evicted") and workload.says("QuotaReserved") and not quota.running:
        status["admission"] = None
        updates += _requeued(workload.condition("Evicted"))
    if updates:
        status["conditions"] = _revised(workload, updates, now)
    if status:
        yield Update(kueue.WORKLOAD, workload.metadata, {"status": status}, subresource="status")


def _pods_ready(workload: Workload, serving: Sequence[bool]) -> Iterator[ConditionUpdate]:
    """Kueue evicts a Workload that stays unready. After its start, one serving unit is enough."""
    old = workload.condition("PodsReady").get("reason", _STARTING)
    if not workload.says("Admitted") or workload.says("Evicted"):
        reason = _STARTING
    elif old == _STARTING:
        reason = "Started" if serving and all(serving) else _STARTING
    elif any(serving):
        reason = "Recovered" if old == _RECOVERING else old
    else:
        reason = _RECOVERING
    if reason != old:
        ready = reason not in (_STARTING, _RECOVERING)
        yield ConditionUpdate(
            "PodsReady", ready, reason, "It serves" if ready else "It does not serve"
        )


def _requeued(eviction: Manifest) -> Iterator[ConditionUpdate]:
    reason, message = eviction["reason"], eviction["message"]
    yield ConditionUpdate("QuotaReserved", False, "Pending", message)
    yield ConditionUpdate("Admitted", False, "NoReservation", "Its pods have stopped")
    yield ConditionUpdate("Requeued", reason in _REQUEUED_AT_ONCE, reason, message)


def _revised(
    workload: Workload, updates: Sequence[ConditionUpdate], now: datetime
) -> list[Manifest]:
    found = {c["type"]: c for c in entries_of(workload.status, "conditions")}
    for type_, holds, reason, message in updates:
        found[type_] = {
            "type": type_,
            "status": str(holds),
            "reason": reason,
            "message": message,
            "lastTransitionTime": f"{now:%Y-%m-%dT%H:%M:%SZ}",
            "observedGeneration": workload.metadata.generation,
        }
    return list(found.values())


def why_pending(workload: Workload) -> str:
    """Kueue's own words, where it has any."""
    name = workload.metadata.name
    if not workload.spec.active:
        return f"it is deactivated; set spec.active, or delete Workload {name}"
    if workload.must_stop and workload.says("QuotaReserved"):
        return f"it was evicted, and its pods are stopping: {eviction_of(workload)}"
    if workload.says("QuotaReserved"):
        checks = entries_of(workload.status, "admissionChecks")
        waiting = (c for c in checks if c.get("state") != "Ready")
        said = (": ".join(filter(None, (f"check {c['name']}", c.get("message")))) for c in waiting)
        return f"it has quota, and waits for {'; '.join(said) or 'its nodes to be assigned'}"
    return str(workload.condition("QuotaReserved").get("message") or "it waits for its turn")


def eviction_of(workload: Workload) -> str:
    return str(workload.condition("Evicted" if workload.says("Evicted") else "Finished")["message"])
