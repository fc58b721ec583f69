"""A simulated set with no scheduler and no kubelet, so that the test decides which pods bind."""

from grove.api import kinds
from grove.plan.core.keys import GangKey, Replica
from grove.plan.gang.podgangs import sync_backends
from tests.support.harness import RECONCILERS
from tests.support.simulation import Simulation

BASE_GANG = GangKey(Replica("demo", "app", 0))
SETTLING = 3
"""Seconds for which a replacement stays gated in a gang that has a Workload."""
PARENTS = ("set", "replica", "rollout", "termination")
"""Reconciles that property tests leave out to save time, once the set's children exist."""


class Manual(Simulation):
    """No pod binds or starts by itself, and a bound pod that is deleted stays until removed."""

    def node_step(self, pod):
        pass

    def bind(self, *hostnames):
        pods = self.pods()
        for pod in (pods[hostname] for hostname in hostnames):
            assert not pod.gated
            self.patch(kinds.POD, pod.metadata.name, {"spec": {"nodeName": "node"}})
        return self

    def bind_all(self, *, without=()):
        """Binds pods as they are released, as a scheduler would that has room for all."""
        for _ in range(100):
            if not self.round(without=without):
                if all(pod.scheduled for pod in self.pods().values()):
                    return self.settle(without=without)
                self.wait(SETTLING)
            self.bind(*(name for name, p in self.pods().items() if not (p.gated or p.scheduled)))
        raise AssertionError(f"not all pods are released: {self.gated()}")

    def settle_past_delay(self):
        """Afterwards no pod is gated merely because it is new."""
        return self.settle().wait(SETTLING).settle()

    def create_children(self):
        """Creates the cliques and groups of the first replica, and reconciles none of them."""
        return self.run("set").run("replica", 0)

    def gang_deadline(self):
        """When the base gang is reconciled again if nothing triggers it."""
        return self.harness.queues[RECONCILERS["gang"]].timers.get(BASE_GANG)

    def backend_results(self):
        """What the backends would answer if the base gang were reconciled now."""
        view = self.harness.view
        gang, stored = self.gang(BASE_GANG), view.pod_gangs_by_gang[BASE_GANG]
        return sync_backends(gang, stored, view.scheduler_objects, view.environment, self.now)
