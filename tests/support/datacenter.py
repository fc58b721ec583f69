"""Simulated sets that share nodes, with a scheduler that honours only what it must."""

from collections import Counter

from grove.api import kinds, labels
from grove.api.capacity import ForeignPod, Node
from grove.plan.core.keys import GangKey
from grove.plan.placement.layout import Peers, layout_of
from grove.plan.placement.nodes import NodeCache, node_info
from grove.plan.placement.place import PlacementResult, place_gang
from grove.plan.placement.queue import PlacementQueue
from grove.plan.placement.requirements import PREFERRED, REQUIRED
from grove.runtime.codec import Codec, encode
from grove.sandbox import nodes
from tests.support.manifests import GANG_SCHEDULING, gpus
from tests.support.simulation import Simulation
from tests.support.views import NOW, environment, seconds

GPU = "nvidia.com/gpu"


def host(manifest):
    return node_info(Codec(Node).object(encode(manifest)))


class Datacenter:
    """The sandbox's nodes. `taken` are GPUs that others use, by node."""

    def __init__(self, count=16, taken=None, config=GANG_SCHEDULING):
        self.nodes = {each["metadata"]["name"]: each for each in map(nodes.node, range(count))}
        self.environment, self.now = environment(config), NOW
        self.node_cache, self.queue = NodeCache(), PlacementQueue(NOW)
        self.sets, self.taken = [], Counter()
        self.refuses = lambda pod, node: False
        """Stands for all that the scheduler minds and Grove does not know."""
        self.lingering = False
        """Whether terminating pods stay."""
        for name, manifest in self.nodes.items():
            self.node_cache.set_node(name, host(manifest))
        self.occupy(taken or {})

    def occupy(self, taken):
        for node, count in taken.items():
            metadata = {"name": node, "uid": node, "resourceVersion": "1"}
            pod = {"metadata": metadata, "spec": gpus(count) | {"nodeName": node}}
            self.count(Codec(ForeignPod).object(encode(pod)), gone=not count)
            self.taken[node] = count
        return self

    def count(self, pod, *, gone=False):
        if self.node_cache.set_pod(pod, gone=gone):
            self.queue.note_room()

    def add(self, manifest):
        self.sets.append(Tenant(manifest, self))
        return self.sets[-1]

    def restart(self):
        self.queue = PlacementQueue(self.now)
        return self

    def wait(self, count):
        self.now += seconds(count)
        return self

    def settle(self, chance=None):
        for _ in range(200):
            changed = False
            for each in self.sets:
                each.now, each.environment = self.now, self.environment
                changed |= each.round(chance=chance)
            changed |= any(list(self.queue.cycle(self.node_cache, self.now)))
            if not changed and chance is None:
                return self
            chance = chance if changed else None
        raise AssertionError("the operator does not come to rest")

    def free(self, node):
        bound = (p for s in self.sets for p in s.all(kinds.POD) if p.spec.node_name == node)
        return 8 - self.taken[node] - sum(map(_gpus_of, bound))

    def node_for(self, pod):
        affinity = (pod.spec.affinity or {}).get("nodeAffinity", {})
        terms = affinity.get(REQUIRED, {}).get("nodeSelectorTerms", [{}])
        wishes = [each["preference"] for each in affinity.get(PREFERRED, ())]
        feasible = [
            node
            for node in self.nodes
            if self.free(node) >= _gpus_of(pod) and not self.refuses(pod, node)
            if any(self._matches(node, term) for term in terms)
        ]

        def score(node):
            return sum(self._matches(node, wish) for wish in wishes), self.free(node), node

        return max(feasible, key=score, default=None)

    def _matches(self, node, term):
        found = self.nodes[node]["metadata"]["labels"] | {"metadata.name": node}
        requirements = (*term.get("matchExpressions", ()), *term.get("matchFields", ()))
        return all(found.get(each["key"]) in each["values"] for each in requirements)


def _gpus_of(pod):
    return int((pod.spec.containers[0].resources.limits or {}).get(GPU, 0))


class Tenant(Simulation):
    def __init__(self, manifest, datacenter):
        self._datacenter = datacenter
        self.timeouts = []
        super().__init__(manifest, datacenter.environment)
        self.fits = lambda pod: False

    def nodes(self, prefix=""):
        return [pod.spec.node_name for pod in self.pods(prefix).values()]

    def domains(self, key, prefix=""):
        """Of the pods, which must all be bound."""
        return {self._datacenter.nodes[n]["metadata"]["labels"][key] for n in self.nodes(prefix)}

    def gated(self):
        return [name for name, pod in self.pods().items() if pod.gated]

    def progress(self):
        condition = self.pcs.status.condition("Progressing")
        return f"{condition.reason}: {condition.message}"

    def place_gang(self, key, gang, results, ungates):
        def of_scaled_gangs():
            home = {labels.SET_REPLICA: str(key.set_replica.number)}.items()
            pods = (p for p in self.all(kinds.POD) if home <= p.metadata.labels.items())
            return [pod for pod in pods if labels.BASE_GANG in pod.metadata.labels]

        peers = Peers(lambda: self.gang(GangKey(key.set_replica)), of_scaled_gangs)
        site = self._datacenter
        layout = layout_of(gang, results, site.node_cache.labels_of, peers)
        placement = (
            place_gang(key, layout, ungates, site.queue, self.now)
            if layout
            else PlacementResult(ungates)
        )
        self.timeouts += filter(None, [placement.timed_out])
        return placement

    def node_pass(self, name, limit=None):
        pod = self.get(kinds.POD, name)
        if pod.metadata.terminating and self._datacenter.lingering:
            return
        if not (pod.gated or pod.scheduled) and (node := self._datacenter.node_for(pod)):
            self.patch(kinds.POD, name, {"spec": {"nodeName": node}, "status": None})
        else:
            super().node_pass(name)

    def remove(self, kind, name):
        if kind == kinds.POD:
            self._note_loss(pod := self.get(kind, name), pod)
            self._datacenter.count(pod, gone=True)
        super().remove(kind, name)

    def _note_loss(self, old, new):
        cliques = {each.metadata.name: each for each in self.all(kinds.CLIQUE)}
        clique = cliques.get(old.metadata.labels[labels.CLIQUE])
        if old.live and old.scheduled and clique and old.index < clique.spec.replicas:
            self._datacenter.queue.note_loss(new, self.now)

    def _store(self, kind, manifest):
        name = manifest["metadata"]["name"]
        _, old = self._objects.get(kind, {}).get(name, (None, None))
        super()._store(kind, manifest)
        if kind == kinds.POD:
            self._datacenter.count(pod := self.get(kind, name))
            if old and old.gated and not pod.gated:
                self._datacenter.queue.note_release(pod)
            if old and not pod.live:
                self._note_loss(old, pod)
