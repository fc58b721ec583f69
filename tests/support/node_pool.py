"""A node autoscaler that, like the real ones, sees only unschedulable pods, each by itself."""

import itertools

from grove.api import kinds
from grove.api.core import Node
from grove.runtime.codec import Codec, encode
from grove.sandbox import nodes
from tests.support.datacenter import GPU, Datacenter
from tests.support.simulation import admits

UNNEEDED_FOR = 10
"""Minutes after which a node that no pod runs or would fit on is removed."""


def plan(pods, present, spare):
    """Returns the names of the nodes that pods need, of those `present` and then of the `spare`.

    Both are manifests. Each pod with GPUs takes a whole node.
    """
    taken = {pod.spec.node_name for pod in pods if pod.scheduled}
    for pod in pods:
        verdict = pod.condition("PodScheduled")
        is_pending = not pod.scheduled and verdict and verdict.reason == "Unschedulable"
        if is_pending and GPU in (pod.spec.containers[0].resources.limits or {}):
            free = (each for each in (*present, *spare) if each["metadata"]["name"] not in taken)
            fitting = (each for each in free if admits(Codec(Node).object(encode(each)), pod))
            taken.update(each["metadata"]["name"] for each in itertools.islice(fitting, 1))
    return taken


class Autoscaled(Datacenter):
    """`fixed` nodes are there for good. Those of the `pool` are added in its order. Both are
    numbers of the sandbox's nodes."""

    def __init__(self, pool, fixed=(), **datacenter):
        super().__init__(count=0, **datacenter)
        self.pool = list(pool)
        self.paid_minutes = 0
        self._fixed, self._unneeded = set(), {}
        for number in fixed:
            self._fixed.add(self._add(nodes.node(number)))

    @property
    def added(self):
        return sorted(self.nodes.keys() - self._fixed)

    def run(self, minutes):
        for _ in range(minutes):
            self.settle()
            spare = [
                n for n in map(nodes.node, self.pool) if n["metadata"]["name"] not in self.nodes
            ]
            needed = plan(list(self.harness.view.pods), list(self.nodes.values()), spare)
            for manifest in (each for each in spare if each["metadata"]["name"] in needed):
                self._add(manifest)
            self._unneeded = {
                n: self._unneeded.get(n, 0) + 1 for n in self.added if n not in needed
            }
            for name in (n for n, count in self._unneeded.items() if count > UNNEEDED_FOR):
                self.sets[0].remove(kinds.NODE, self.nodes.pop(name)["metadata"]["name"])
            self.paid_minutes += len(self.added)
            self.settle().wait(60)
        return self.settle()

    def _add(self, manifest):
        self.nodes[manifest["metadata"]["name"]] = manifest
        self.harness.cluster.create(kinds.NODE, manifest)
        return manifest["metadata"]["name"]
