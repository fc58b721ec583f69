"""Which nodes announce trouble, by the taints and labels that the configuration lists."""

from collections.abc import Iterable, Iterator, Sequence

from grove.api.config import NodeSignal
from grove.api.core import Node, Pod
from grove.plan.placement.requirements import Filter, admits, node_info
from grove.runtime.objects import Key
from grove.runtime.store import Change, Store


class NodeSignals:
    def __init__(self, nodes: Store[Node], signals: Sequence[NodeSignal]) -> None:
        self._nodes, self._signals = nodes, signals
        self.by_node: dict[str, str] = {}
        """For each node that has a signal, a phrase such as `taint KEY`."""
        nodes.subscribe(self._on_node)

    def is_cordoned(self, name: str) -> bool:
        node = self._nodes.get(Key("", name))
        return node is not None and node.spec.unschedulable

    def keeps_out(self, name: str, pod: Pod) -> bool:
        """Whether a node's taints or its cordon would turn such a pod away."""
        node = self._nodes.get(Key("", name))
        return node is not None and not admits(
            node_info(node), Filter(tolerations=pod.spec.tolerations)
        )

    def open_to(self, pods: Sequence[Pod], names: Iterable[str]) -> Iterator[str]:
        """The nodes among `names` that a scheduler might still choose for pods like these.

        An affinity names only these, since Karpenter adds no node for a pod that names any.
        """
        distinct = {pod.spec.tolerations: pod for pod in pods}.values()
        return (name for name in names if not all(self.keeps_out(name, pod) for pod in distinct))

    def is_labelled(self, name: str) -> bool:
        node = self._nodes.get(Key("", name))
        return node is not None and any(_labels_on(node, self._signals))

    def differ(self, old: Node, new: Node) -> bool:
        """Whether a change of a node may begin or end a move."""
        return old.spec != new.spec or self._first_on(old) != self._first_on(new)

    def _first_on(self, node: Node) -> str | None:
        return next(_taints_on(node, self._signals), None) or next(
            _labels_on(node, self._signals), None
        )

    def _on_node(self, change: Change[Node]) -> None:
        name = change.objects[0].metadata.name
        if change.new and (signal := self._first_on(change.new)):
            self.by_node[name] = signal
        else:
            self.by_node.pop(name, None)


def _taints_on(node: Node, signals: Sequence[NodeSignal]) -> Iterator[str]:
    for taint in node.spec.taints:
        if any(
            s.taint == taint.key and taint.value in (s.values or [taint.value]) for s in signals
        ):
            yield f"taint {taint.key}"


def _labels_on(node: Node, signals: Sequence[NodeSignal]) -> Iterator[str]:
    for signal in signals:
        value = node.metadata.labels.get(signal.label)
        if value is not None and value in (signal.values or [value]):
            yield f"label {signal.label}={value}"
