"""A `Datacenter` whose sets share one GPU quota, under the rules of Kueue v0.19.

tests/schedulers checks the same stories against that program.
"""

from collections import Counter

from grove.api import kinds, kueue
from tests.support.datacenter import GPU, Datacenter
from tests.support.maintenance import role
from tests.support.manifests import group, on_kueue
from tests.support.views import environment

CONFIG = {"profiles": [{"name": "kueue"}]}


def instances(size, tag="1", *, pace=None, spec=None, fields=None, others=(), **template):
    """A group `g` whose instances take two whole nodes."""
    members = role("l", 1, tag, spec), role("w", 1, tag, spec)
    own = group("g", "l", "w", replicas=size, rollingUpdate=pace or {}) | (fields or {})
    return on_kueue(*others, *members, groups=[own], **template)


def local_queue(name, cluster_queue="default"):
    head = {"apiVersion": kueue.LOCAL_QUEUE.api_version, "kind": kueue.LOCAL_QUEUE.kind}
    return head | {"metadata": {"name": name}, "spec": {"clusterQueue": cluster_queue}}


def _gpus_of(containers):
    return sum(int(c.get("resources", {}).get("limits", {}).get(GPU, 0)) for c in containers)


class QueuedDatacenter(Datacenter):
    """After every write, the pods that are past Kueue's gate must be within the quota."""

    def __init__(self, quota, *, queues=("team",), flavor=None, scheduler=CONFIG, **datacenter):
        super().__init__(config=scheduler, **datacenter)
        self.environment = environment(scheduler, served=kueue.MODELS)
        self.quota, self.cluster = quota, self.harness.cluster
        self.admits = lambda workload: True
        self.assigns = {}
        """What else each pod set's assignment has."""
        self.refuses = self._is_not_selected
        self.cluster.create(kueue.FLAVOR, {"metadata": {"name": "gpu"}, "spec": flavor or {}})
        for name in queues:
            self.add_queue(name)

    def add_queue(self, name):
        self.cluster.create(kueue.LOCAL_QUEUE, {"metadata": {"name": name, "namespace": "demo"}})
        return self

    def add(self, manifest):
        tenant = super().add(manifest)
        tenant.after_write = lambda write: self.check_quota()
        return tenant

    @property
    def workloads(self):
        return {w.metadata.name: w for w in self.cluster.stores[kueue.WORKLOAD]}

    def spec_of(self, name):
        return self.cluster.manifest(kueue.WORKLOAD, self.workloads[name])["spec"]

    def demand(self, name):
        returned = self.workloads[name].status.get("reclaimablePods", ())
        returned = Counter({each["name"]: each["count"] for each in returned})
        return sum(
            (s["count"] - returned[s["name"]]) * _gpus_of(s["template"]["spec"]["containers"])
            for s in self.spec_of(name)["podSets"]
        )

    @property
    def usage(self):
        return sum(self.demand(n) for n, w in self.workloads.items() if w.says("QuotaReserved"))

    @property
    def pending(self):
        return sorted(name for name, w in self.workloads.items() if not w.admitted)

    def settle(self, chance=None, *, without=()):
        super().settle(chance, without=without)
        while self.schedule():
            super().settle(chance, without=without)
        return self

    def evict(self, name, reason="Preempted"):
        return self.set_conditions(name, Evicted=(True, reason, "to make room"))

    def set_conditions(self, name, status=None, **conditions):
        workload = self.workloads[name]
        found = {c["type"]: c for c in workload.status.get("conditions", ())}
        for type_, (holds, reason, message) in conditions.items():
            found[type_] = {
                "type": type_,
                "status": str(holds),
                "reason": reason,
                "message": message,
            }
        status = {"conditions": list(found.values()), **(status or {})}
        self.cluster.patch(kueue.WORKLOAD, workload, {"status": status})
        return self

    def schedule(self):
        """One cycle, in which a Workload that does not fit holds up none behind it."""
        before, queues = self.cluster.version, self.cluster.stores[kueue.LOCAL_QUEUE]
        known = {queue.metadata.name for queue in queues}
        by_age = sorted(self.workloads.values(), key=lambda w: int(w.metadata.uid[4:]))
        for workload in by_age:
            name, is_held = workload.metadata.name, workload.condition("Requeued").get("status")
            if workload.says("QuotaReserved") or is_held == "False" or not self.admits(workload):
                continue
            lack = self.usage + self.demand(name) - self.quota
            message = lack > 0 and f"insufficient unused quota for {GPU}, {lack} more needed"
            if workload.spec.queue_name not in known:
                message = f"LocalQueue {workload.spec.queue_name} doesn't exist"
            if not message:
                self._admit(workload)
            elif workload.condition("QuotaReserved").get("message") != message:
                self.set_conditions(name, QuotaReserved=(False, "Pending", message))
        return self.cluster.version > before

    def _admit(self, workload):
        assigned = [{"name": s.name, "flavors": {GPU: "gpu"}} for s in workload.spec.pod_sets]
        assigned = [each | self.assigns for each in assigned]
        self.set_conditions(
            workload.metadata.name,
            {"admission": {"podSetAssignments": assigned}},
            QuotaReserved=(True, "QuotaReserved", ""),
            Admitted=(True, "Admitted", ""),
            Evicted=(False, "QuotaReserved", ""),
        )

    def _is_not_selected(self, pod, node):
        found = self.nodes[node]["metadata"]["labels"]
        return not (pod.spec.node_selector or {}).items() <= found.items()

    def _is_overdue(self, pod):
        return pod.metadata.terminating and pod.metadata.deletion_timestamp < self.now

    def check_quota(self):
        pods = (pod for pod in self.cluster.stores[kinds.POD] if kueue.workload_of(pod))
        running = (pod for pod in pods if not (pod.finished or self._is_overdue(pod)))
        specs = (self.cluster.manifest(kinds.POD, pod)["spec"] for pod in running)
        assert sum(_gpus_of(spec["containers"]) for spec in specs) <= self.quota
