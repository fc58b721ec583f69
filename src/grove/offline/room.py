"""The room on a cluster's nodes, as the pods of a forecast take it and give it back."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from grove.api.core import FINAL_PHASES, ForeignPod, Node, Pod
from grove.plan.placement import search
from grove.plan.placement.nodes import NodeIndex, NodeSnapshot
from grove.plan.placement.pod_tree import Assignment, DomainValues, LevelKeys, PodTree
from grove.plan.placement.requirements import (
    Amounts,
    PodRequirements,
    is_device,
    node_info,
    usage_of,
)

_RECENT_NODES = 16


class Piece(NamedTuple):
    """New pods of a set replica, a group replica or a clique."""

    title: str
    scope: str
    """Is the same for all pods that must share a domain of the level."""
    level: LevelKeys
    pods: Mapping[str, PodRequirements]
    parts: Sequence["Piece"] = ()

    def all_pods(self, around: Sequence[str] = ()) -> Iterator[tuple[str, Amounts, Sequence[str]]]:
        scopes = (*around, self.scope)
        yield from ((name, needs.requests, scopes) for name, needs in self.pods.items())
        for part in self.parts:
            yield from part.all_pods(scopes)


class _Placed(NamedTuple):
    node: str
    requests: Amounts
    scopes: Sequence[str]


class Room:
    def __init__(
        self, nodes: Iterable[Node], pods: Iterable[ForeignPod], level_names: Mapping[str, str]
    ) -> None:
        """`pods` are all that have nodes, the set's own included."""
        self._nodes = {info.name: info for info in map(node_info, nodes)}
        self._index, self._level_names = NodeIndex(self._nodes.values()), level_names
        self._used: dict[str, Counter[str]] = defaultdict(Counter)
        for pod in (pod for pod in pods if pod.status.phase not in FINAL_PHASES):
            self._count(pod.spec.node_name, usage_of(pod), 1)
        self._placed: dict[str, _Placed] = {}
        self._nodes_in: dict[str, dict[str, str]] = defaultdict(dict)  # By scope and hostname.
        self._vacated: dict[str, None] = {}

    @property
    def unlisted(self) -> set[str]:
        """The devices that pods have on nodes which do not list them, and so get by DRA."""
        return {
            name
            for node, used in self._used.items()
            for name in +used
            if is_device(name) and node in self._nodes and name not in self._nodes[node].allocatable
        }

    def adopt(self, pod: Pod, scopes: Sequence[str]) -> None:
        """Marks a pod that is counted already as one of the set's, which may be released."""
        self._note(pod.spec.hostname, _Placed(pod.spec.node_name, usage_of(pod), scopes))

    def release(self, hostnames: Iterable[str]) -> None:
        for hostname in hostnames:
            if placed := self._placed.pop(hostname, None):
                self._count(placed.node, placed.requests, -1)
                for scope in placed.scopes:
                    del self._nodes_in[scope][hostname]
                self._vacated.pop(placed.node, None)
                self._vacated[placed.node] = None

    def take(self, pieces: Sequence[Piece]) -> str | None:
        """Takes room for all of the pods, or says what is lacking."""
        trees = list(map(self._tree, pieces))
        tree = trees[0] if len(trees) == 1 else PodTree("the set", parts=trees)
        while len(tree.parts) == 1 and not tree.required:
            tree = tree.parts[0]
        found = self._where_others_left(tree)
        if found is None:
            snapshot = NodeSnapshot(self._index, self._used)
            if (found := search.place(tree, snapshot)) is None:
                return search.shortfall(tree, snapshot, self._level_names).message
        for hostname, requests, scopes in (pod for piece in pieces for pod in piece.all_pods()):
            self._note(hostname, _Placed(found[hostname].node, requests, scopes))
            self._count(found[hostname].node, requests, 1)
        return None

    def _where_others_left(self, tree: PodTree) -> dict[str, Assignment] | None:
        """Most units fit where the last ones were, which saves a search of the whole cluster."""
        recent = list(self._vacated)[-max(_RECENT_NODES, tree.needs.total()) :]
        self._vacated = dict.fromkeys(recent)
        index = NodeIndex(self._nodes[name] for name in recent if name in self._nodes)
        return search.place(tree, NodeSnapshot(index, self._used)) if index.all else None

    def _tree(self, piece: Piece) -> PodTree:
        parts = list(map(self._tree, piece.parts))
        return PodTree(piece.title, piece.pods, parts, piece.level, anchor=self._anchor(piece))

    def _anchor(self, piece: Piece) -> DomainValues:
        """The domain of the pods that the new ones must join."""
        for node in self._nodes_in[piece.scope].values() if piece.level else ():
            if (info := self._nodes.get(node)) and piece.level[-1] in info.labels:
                return tuple(map(info.labels.get, piece.level))
        return ()

    def _note(self, hostname: str, placed: _Placed) -> None:
        self._placed[hostname] = placed
        for scope in placed.scopes:
            self._nodes_in[scope][hostname] = placed.node

    def _count(self, node: str, requests: Amounts, sign: int) -> None:
        used = self._used[node]
        for name, amount in requests:
            used[name] += sign * amount
