"""The clusters on which stories are told: their nodes, schedulers and quotas."""

from types import MappingProxyType

from grove.backends.kai.objects import POD_GROUP
from tests.support.datacenter import Datacenter, each_with_a_part
from tests.support.gang_schedulers import Kai, WorkloadApi
from tests.support.manifests import EVERY_SCHEDULER, GANG_SCHEDULING, RACK, clique, gpus, group, pcs
from tests.support.queues import QueuedDatacenter
from tests.support.simulation import Simulation
from tests.support.views import environment
from tests.support.workload_api import V137

DRAINED = "spare-0"
_WITH_KAI = environment(EVERY_SCHEDULER, served=[POD_GROUP])
_WITH_WORKLOADS = environment(GANG_SCHEDULING, served=V137.kinds)


class Roomy:
    """There is room for every pod. The scheduler prefers the node that stories drain."""

    controllers = MappingProxyType({})
    """By name, the steps of other controllers than the scheduler."""

    def __init__(self, manifest):
        self.sim = Simulation(manifest)
        self.sim.node_names = lambda pod: [DRAINED, "node"]

    def settle(self, story):
        """Brings the first set to rest, without faults."""
        on_it = story.on_drained_node
        self.sim.node_names = lambda pod: [DRAINED if pod.spec.hostname in on_it else "node"]
        self.sim.settle()

    def violations(self, change):
        """What a change of a pod has broken, beyond the invariants of the sandbox."""
        pod = change.new
        if pod and pod.scheduled and self.sim.published().count(pod.spec.hostname) > 1:
            yield f"{pod.spec.hostname} resolves to two pods"


class OnKai(Roomy):
    def __init__(self, manifest):
        self.sim = Kai(manifest, _WITH_KAI)


class OnWorkloadApi(Roomy):
    def __init__(self, manifest):
        self.sim = WorkloadApi(manifest, _WITH_WORKLOADS)


class Racks(Roomy):
    """Racks of four nodes, on kube-scheduler."""

    def __init__(self, manifest, datacenter):
        self.datacenter, self.sim = datacenter, datacenter.add(manifest)

    def settle(self, story):
        self.datacenter.settle()


class Packed(Racks):
    """For sets whose instances must each be in one rack."""

    def __init__(self, manifest, nodes=8):
        super().__init__(manifest, Datacenter(nodes))

    def violations(self, change):
        yield from super().violations(change)
        if (pod := change.new) and pod.scheduled and pod.live:
            instance = pod.spec.hostname.rsplit("-", 2)[0]
            nodes = (
                p.spec.node_name for p in self.sim.pods(f"{instance}-").values() if p.scheduled
            )
            if len({self.datacenter.nodes[n]["metadata"]["labels"][RACK] for n in nodes}) > 1:
                yield f"{instance} is in several racks"


class Deadlocked(Racks):
    """The set holds three of six nodes. An earlier one holds the others, and needs all six."""

    def __init__(self, manifest):
        earlier = pcs(clique("w", 6, podSpec=gpus(8)), name="earlier", groups=[group("g", "w")])
        self.datacenter = each_with_a_part(earlier, manifest)
        self.sim = self.datacenter.sets[-1]


class Queued(Racks):
    """Kueue has a quota of GPUs for four nodes."""

    def __init__(self, manifest):
        super().__init__(manifest, QueuedDatacenter(32, count=8))
        self.controllers = {"Kueue": self.datacenter.schedule}

    def violations(self, change):
        yield from super().violations(change)
        try:
            self.datacenter.check_quota()
        except AssertionError:
            yield "the pods that Kueue's gate no longer holds exceed the quota"
