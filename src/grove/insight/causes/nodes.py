"""Finds the pods whose nodes are down, and the topology domain that those nodes share."""

from collections import Counter
from collections.abc import Iterator, Sequence

from grove.api import labels
from grove.api.core import UNREACHABLE_TAINT, Pod
from grove.insight.causes.cause import Advice, Cause, Evidence, Why
from grove.insight.snapshot import Snapshot
from grove.insight.topology import Address, addresses, common
from grove.plan.core.conditions import abridged, count
from grove.plan.core.grouping import grouped
from grove.plan.core.keys import controller_uid
from grove.plan.model.health import has_lost_its_node
from grove.plan.model.topology import binding_of

_NOT_READY = "node.kubernetes.io/not-ready"
_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
_MOST_NODES_NAMED, _MOST_PODS_NAMED = 3, 100


class LostNodes:
    """A node's taints say whether it is down. If it was not read, a pod that was ready may."""

    def __init__(self, snapshot: Snapshot, evidence: Evidence) -> None:
        self._snapshot = snapshot
        taints = [(t.key, node.metadata.name) for node in evidence.nodes for t in node.spec.taints]
        self._not_ready = {name for key, name in taints if key == _NOT_READY}
        self._down = self._not_ready | {name for key, name in taints if key == UNREACHABLE_TAINT}
        suspected = {p.spec.node_name for p in snapshot.pods if p.live and has_lost_its_node(p)}
        self._down |= suspected - {node.metadata.name for node in evidence.nodes}
        binding = binding_of(snapshot.pcs.spec.template)
        self._addresses = addresses(evidence.nodes, evidence.bindings, binding)
        self._sizes = Counter(d for node in self._addresses for d in self._around(node))
        self._losses = Counter(d for node in self._down for d in self._around(node))

    def has(self, pod: Pod) -> bool:
        return pod.spec.node_name in self._down and not (pod.ready or pod.finished)

    def causes(self, present: Sequence[Pod]) -> Iterator[Cause]:
        """Yields a cause for each pod. Pods whose nodes went down together get the same one."""
        # A deleted pod stays until its node is back, and matters while its replacement has none.
        short = {controller_uid(pod) for pod in present if not pod.scheduled}
        deleted = (pod for pod in self._snapshot.pods if pod.metadata.terminating)
        lost = filter(self.has, (*present, *(p for p in deleted if controller_uid(p) in short)))
        for outage, pods in grouped(lost, lambda pod: self._outage(pod.spec.node_name)).items():
            nodes = sorted({pod.spec.node_name for pod in pods})
            sentence = self._sentence(outage, nodes, pods)
            cause = Cause(Why.NODE_LOST, sentence, _advice(nodes, pods), dedup_key=str(outage))
            for pod in pods:
                yield cause._replace(cliques=[pod.metadata.labels.get(labels.CLIQUE, "")])

    def _around(self, node: str) -> list[Address]:
        """The domains of a node, broadest first. Racks in two zones may have the same name."""
        address = self._addresses.get(node, ())
        return [address[: depth + 1] for depth in range(len(address))]

    def _outage(self, node: str) -> Address:
        """The broadest domain around a node that has several nodes, all of them down."""
        return next((d for d in self._around(node) if 1 < self._sizes[d] == self._losses[d]), ())

    def _sentence(self, outage: Address, nodes: Sequence[str], pods: Sequence[Pod]) -> str:
        subject = f"Pod {pods[0].metadata.name} is" if len(pods) == 1 else f"{len(pods)} pods are"
        named = abridged(nodes, _MOST_NODES_NAMED)
        state = "stopped reporting" if self._not_ready.isdisjoint(nodes) else "stopped being ready"
        if len(nodes) == 1:
            shared, sentence = outage, f"{subject} on node {named}, which has {state}"
        else:
            shared = common(self._addresses.get(node, ()) for node in nodes)
            sentence = f"{subject} on nodes that have {state}: {named}"
        if not shared:
            return sentence
        size, where = self._sizes[shared], " ".join(shared[-1])
        if not outage:
            return f"In {where}, {self._losses[shared]} of {size} nodes are down. {sentence}"
        rest = f", as is the rest of {' '.join(outage[-1])}" if self._sizes[outage] > size else ""
        return f"All of {where} is down ({count(size, 'node')}){rest}. {sentence}"


def _advice(nodes: Sequence[str], pods: Sequence[Pod]) -> list[Advice]:
    text = "Their replacements have no nodes yet. Bring these back, or make room on others."
    advice = [Advice(text)]
    if names := [pod.metadata.name for pod in pods if pod.live]:
        which = f"the first {_MOST_PODS_NAMED}" if len(names) > _MOST_PODS_NAMED else "them"
        text = (
            "Grove replaces the pods once Kubernetes evicts them, which takes 5 minutes by default "
            f"and longer if many nodes are down. To replace {which} now:"
        )
        delete = ("kubectl", "delete", "pod", *names[:_MOST_PODS_NAMED], "--wait=false")
        advice = [Advice(text, delete)]
    if with_volumes := sorted({pod.spec.node_name for pod in pods if pod.spec.volumes}):
        text = (
            "A ReadWriteOnce volume stays with its node, and the new pod waits for it. Only if you "
            "know that the nodes are shut down, free their volumes:"
        )
        advice.append(Advice(text, ("kubectl", "taint", "node", *with_volumes, _OUT_OF_SERVICE)))
    return [*advice, Advice("See what has happened:", ("kubectl", "describe", "node", nodes[0]))]
