"""Simulated sets that share nodes, with a scheduler that honours only what it must."""

import itertools
from collections import Counter

from grove.api import kinds, labels
from grove.api.core import ForeignPod, Node
from grove.plan.placement.requirements import PREFERRED, node_info
from grove.runtime.codec import Codec, encode
from grove.sandbox import nodes
from tests.support.harness import Harness
from tests.support.manifests import GANG_SCHEDULING, gpus
from tests.support.simulation import Simulation, admits, matches
from tests.support.views import environment, seconds

GPU = "nvidia.com/gpu"


def host(manifest):
    return node_info(Codec(Node).object(encode(manifest)))


class Datacenter:
    """The sandbox's nodes. `taken` are GPUs that others use, by node."""

    def __init__(self, count=16, taken=None, config=GANG_SCHEDULING, disruption=None):
        self.nodes = {each["metadata"]["name"]: each for each in map(nodes.node, range(count))}
        self.harness = Harness(environment(config, disruption=disruption))
        self.sets, self.taken = [], Counter()
        self.refuses = lambda pod, node: False
        """Stands for all that the scheduler minds and Grove does not know."""
        self.lingering = False
        """Whether terminating pods stay."""
        self._versions = itertools.count(1)
        for manifest in self.nodes.values():
            self.harness.cluster.create(kinds.NODE, manifest)
        self.occupy(taken or {})

    @property
    def now(self):
        return self.harness.now

    @property
    def environment(self):
        return self.harness.view.environment

    @environment.setter
    def environment(self, environment):
        self.harness.view.set_environment(environment)

    @property
    def cordoned(self):
        return {node.metadata.name for node in self.harness.view.nodes if node.spec.unschedulable}

    def occupy(self, taken):
        for node, count in taken.items():
            metadata = {"name": node, "uid": node, "resourceVersion": str(next(self._versions))}
            pod = {"metadata": metadata, "spec": gpus(count) | {"nodeName": node}}
            foreign = Codec(ForeignPod).object(encode(pod))
            self.harness.foreign_pods.watched(foreign, deleted=not count)
            self.taken[node] = count
        return self

    def drain(self, *names):
        for name in names:
            self.sets[0].cordon(name)
            for tenant in self.sets:
                for pod in (p for p in tenant.pods().values() if p.spec.node_name == name):
                    tenant.delete(kinds.POD, pod.metadata.name)
        return self

    def add(self, manifest):
        self.sets.append(Tenant(manifest, self))
        return self.sets[-1]

    def restart(self):
        self.harness.restart()
        return self

    def wait(self, count):
        self.harness.now += seconds(count)
        return self

    def settle(self, chance=None, *, without=()):
        while chance and self.harness.round(chance=chance):
            pass
        self.harness.settle(without=without)
        return self

    def free(self, node):
        bound = (p for s in self.sets for p in s.all(kinds.POD) if p.spec.node_name == node)
        return 8 - self.taken[node] - sum(map(_gpus_of, bound))

    def node_for(self, pod):
        affinity = (pod.spec.affinity or {}).get("nodeAffinity", {})
        wishes = [each["preference"] for each in affinity.get(PREFERRED, ())]
        stored = {node.metadata.name: node for node in self.harness.view.nodes}
        feasible = [
            name
            for name, node in stored.items()
            if self.free(name) >= _gpus_of(pod) and not self.refuses(pod, name)
            if admits(node, pod)
        ]

        def score(name):
            return sum(matches(stored[name], wish) for wish in wishes), self.free(name), name

        return max(feasible, key=score, default=None)


def _gpus_of(pod):
    return int((pod.spec.containers[0].resources.limits or {}).get(GPU, 0))


class Tenant(Simulation):
    def __init__(self, manifest, datacenter):
        self._datacenter = datacenter
        super().__init__(manifest, harness=datacenter.harness)
        self.fits = lambda pod: False

    def nodes(self, prefix=""):
        return [pod.spec.node_name for pod in self.pods(prefix).values()]

    def domains(self, key, prefix=""):
        """Of the pods, which must all be bound."""
        return {self._datacenter.nodes[n]["metadata"]["labels"][key] for n in self.nodes(prefix)}

    @property
    def timeouts(self):
        """Why its gangs gave their nodes back."""
        events = (e for e in self.harness.events if e.about.metadata.name == self.name)
        return [e.message.partition(": ")[2] for e in events if e.reason == "PlacementTimedOut"]

    @property
    def moves(self):
        """What the Events about its moves say."""
        own = (w for w in self.writes if getattr(w, "notice", None) and w.notice.action == "Move")
        return [w.notice.message for w in own if w.target.labels[labels.PART_OF] == self.name]

    def node_step(self, pod):
        if pod.metadata.terminating and self._datacenter.lingering:
            return
        if not (pod.gated or pod.scheduled) and (node := self._datacenter.node_for(pod)):
            self.patch(kinds.POD, pod.metadata.name, {"spec": {"nodeName": node}, "status": None})
        else:
            super().node_step(pod)
