"""Simulated sets that share nodes, with a scheduler that honours only what it must.

It preempts as kube-scheduler does, for one pod at a time and with no knowledge of instances.
"""

import itertools
from collections import Counter

from grove.api import kinds, labels
from grove.api.core import ForeignPod, Node
from grove.plan.core.grouping import grouped
from grove.plan.core.pod_specs import PREFERRED
from grove.plan.placement.requirements import node_info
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
        self.sets, self.taken, self.preempted = [], Counter(), []
        self.protected = set()
        """The names of other workloads' pods whose PodDisruptionBudgets allow nothing."""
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
        """With pods that nothing preempts, and that have run for a day."""
        for node, count in taken.items():
            self.run_other(node, node, count, priority=2 * 10**9, age=86400)
            self.taken[node] = count
        return self

    def run_other(self, name, node, count, *, priority=0, age=0):
        """Runs another workload's pod, labelled `app=<name>`, or ends it if `count` is 0."""
        metadata = {"name": name, "namespace": "other", "uid": name, "labels": {"app": name}}
        pod = {
            "metadata": metadata | {"resourceVersion": str(next(self._versions))},
            "spec": gpus(count) | {"nodeName": node, "priority": priority},
            "status": {"phase": "Running", "startTime": (self.now - seconds(age)).isoformat()},
        }
        self.harness.foreign_pods.watched(Codec(ForeignPod).object(encode(pod)), deleted=not count)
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

    def protect(self, name):
        spec = {"selector": {"matchLabels": {"app": name}}}
        budget = {"metadata": {"name": name, "namespace": "other"}, "spec": spec}
        self.harness.cluster.create(kinds.POD_BUDGET, budget)
        self.protected.add(name)
        return self

    def _pods_on(self, node):
        pods = (*self.harness.view.pods, *self.harness.foreign_pods)
        return [pod for pod in pods if pod.spec.node_name == node]

    def free(self, node, pod=None):
        """For a pod, less what other pods of at least its priority are nominated for."""
        nominated = (
            other
            for other in (self.harness.view.pods if pod and self.preempted else ())
            if other.status.nominated_node_name == node and other.metadata.uid != pod.metadata.uid
            if other.spec.priority >= pod.spec.priority
        )
        return 8 - sum(map(_gpus_of, (*self._pods_on(node), *nominated)))

    def preempt_for(self, pod):
        """Evicts the victims on the node where they have the lowest priority, and returns it."""
        lower = (
            other
            for other in (*self.harness.view.pods, *self.harness.foreign_pods)
            if other.spec.node_name and other.spec.priority < pod.spec.priority
        )
        on = grouped(lower, lambda other: other.spec.node_name)
        awaited = on.get(pod.status.nominated_node_name, ())
        is_waiting = any(other.metadata.deletion_timestamp for other in awaited)
        if is_waiting or pod.spec.preemption_policy == "Never":
            return None
        options = [
            (max(v.spec.priority for v in victims), len(victims), name, victims)
            for node in self.harness.view.nodes
            if (name := node.metadata.name) in on and admits(node, pod)
            if not self.refuses(pod, name) and (victims := self._victims(pod, name, on[name]))
        ]
        *_, node, victims = min(options, default=(None, ()))
        for victim in victims:
            self.preempted.append(victim)
            if isinstance(victim, ForeignPod):
                self.run_other(victim.metadata.name, node, 0)
            else:
                self.harness.cluster.delete(kinds.POD, victim)
        return node

    def _victims(self, pod, node, lower):
        left, victims = self.free(node, pod) + sum(map(_gpus_of, lower)) - _gpus_of(pod), []

        def order(other):
            started = other.status.start_time or self.now
            return other.metadata.name not in self.protected, -other.spec.priority, started

        for other in sorted(lower, key=order) if left >= 0 else ():
            if _gpus_of(other) <= left:
                left -= _gpus_of(other)
            else:
                victims.append(other)
        return victims

    def node_for(self, pod):
        affinity = (pod.spec.affinity or {}).get("nodeAffinity", {})
        wishes = [each["preference"] for each in affinity.get(PREFERRED, ())]
        stored = {node.metadata.name: node for node in self.harness.view.nodes}
        feasible = [
            name
            for name, node in stored.items()
            if admits(node, pod) and not self.refuses(pod, name)
            if self.free(name, pod) >= _gpus_of(pod)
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
        is_pending = not (pod.gated or pod.scheduled)
        if is_pending and (node := self._datacenter.node_for(pod)):
            status = dict.fromkeys(("conditions", "nominatedNodeName"))
            status["startTime"] = self.now.isoformat()
            self.patch(kinds.POD, pod.metadata.name, {"spec": {"nodeName": node}, "status": status})
        elif is_pending and (node := self._datacenter.preempt_for(pod)):
            self.patch(kinds.POD, pod.metadata.name, {"status": {"nominatedNodeName": node}})
        else:
            super().node_step(pod)


def each_with_a_part(*manifests, share=3):
    """Each set gets `share` nodes, and is a second older than the next."""
    site = Datacenter(share * len(manifests), config={})
    names = list(site.nodes)
    for number, manifest in enumerate(manifests):
        own = names[number * share : (number + 1) * share]
        site.refuses = lambda pod, node, own=own: (
            node not in own or site.sets[-1].name != (pod.metadata.labels[labels.PART_OF])
        )
        site.add(manifest).settle().wait(1)
    site.refuses = lambda pod, node: False
    return site.settle()
