"""Finds the tightest domains in which a unit fits.

Packing is NP-hard, so this is greedy: it never reports a placement that does not fit, but it may
miss one that needs pods of several sizes to interlock."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, compress, islice, pairwise

from grove.plan.placement.pod_tree import NO_AFFINITY, Affinity, Assignment, PodTree
from grove.plan.placement.requirements import Amounts, PodRequirements
from grove.plan.placement.snapshot import Domain, Level, NodeSnapshot

Tried = Mapping[tuple[str, str | None], int]
"""By label and value, how often the scheduler has failed to bind the unit in a domain."""

_MOST_ORDERS = 3


def place(
    tree: PodTree, snapshot: NodeSnapshot, tried: Tried | None = None
) -> dict[str, Assignment] | None:
    """A spot for every pod, or None. The room is left as it was."""
    snapshot = reachable(tree, snapshot)
    search = Search(tree, snapshot, tried or {})
    everywhere = SearchScope(range(len(snapshot.node_index.all)))
    # Preferences first count as requirements, or a tight zone would cost a rack within it.
    for search.lenient in (False, True) if tree.has_preferences else (True,):
        if search.fit(tree, everywhere):
            assignments = search.assignments()
            search.undo()
            return assignments
        everywhere.ruled_out.clear()
    return None


def reachable(tree: PodTree, snapshot: NodeSnapshot) -> NodeSnapshot:
    if tree.required and tree.anchor:
        return snapshot.within(tree.required[-1], tree.anchor[len(tree.required) - 1])
    return snapshot


@dataclass
class SearchScope:
    """The nodes of the domain that has been chosen so far."""

    nodes: Sequence[int]
    affinity: Affinity = NO_AFFINITY
    rankings: dict[Hashable, list[tuple[Domain, list[int]]]] = field(default_factory=dict)
    ruled_out: Counter[Hashable] = field(default_factory=Counter)
    """How far down each ranking a like part has failed, with at least the room there is now."""
    orders: dict[PodRequirements, list[int]] = field(default_factory=dict)


class Search:
    """Candidates are ranked once, by the room at the start. So the many like parts of a gang share
    one ranking, and fill a domain before they open the next."""

    def __init__(self, tree: PodTree, snapshot: NodeSnapshot, tried: Tried) -> None:
        self.snapshot, self.lenient = snapshot, True
        self._tried = tried
        self._slots = {requirements: snapshot.slots(requirements) for requirements in tree.needs}
        self._supply = {
            requirements: max(1, sum(slots)) for requirements, slots in self._slots.items()
        }
        self._free = {
            name: [n if n > 0 else 0 for n in snapshot.free(name)] for name in tree.totals
        }
        self._taken: list[tuple[str, int, Amounts, Affinity]] = []

    def assignments(self) -> dict[str, Assignment]:
        node_index = self.snapshot.node_index.all
        return {
            pod: Assignment(node_index[node].name, affinity)
            for pod, node, _, affinity in self._taken
        }

    def undo(self, keeping: int = 0) -> None:
        while len(self._taken) > keeping:
            _, node, requests, _ = self._taken.pop()
            self.snapshot.take(node, requests, -1)

    def fit(self, tree: PodTree, scope: SearchScope) -> bool:
        """Takes the room for all of its pods, or for none."""
        if not (tree.required or tree.preferred or tree.parts) and len(tree.needs) == 1:
            return self._fit_pods(tree, scope)
        return any(self._fill(tree, each) for each in self._candidates(tree, scope))

    def in_order(self, tree: PodTree) -> list[PodTree]:
        """Its contents, with the hardest to place first."""

        def ease(piece: PodTree) -> tuple[bool, bool, float]:
            share = sum(
                count / self._supply[requirements] for requirements, count in piece.needs.items()
            )
            return not piece.required, not piece.preferred, -share

        return sorted(tree.contents, key=ease)

    def _fill(self, tree: PodTree, scope: SearchScope) -> bool:
        pieces, before = self.in_order(tree), len(self._taken)
        for _ in range(_MOST_ORDERS):
            failed = next((i for i, piece in enumerate(pieces) if not self.fit(piece, scope)), None)
            if failed is None:
                return True
            self.undo(before)
            scope.ruled_out.clear()
            if pieces[failed].signature == pieces[0].signature:
                break
            pieces.insert(0, pieces.pop(failed))
        return False

    def _fit_pods(self, tree: PodTree, scope: SearchScope) -> bool:
        """On the fullest nodes, so that empty ones stay whole."""
        (requirements,), pods, before = tree.needs, iter(tree.pods), len(self._taken)
        if requirements not in scope.orders:
            slots = self._slots[requirements].__getitem__
            scope.orders[requirements] = sorted(filter(slots, scope.nodes), key=slots)
        for node in scope.orders[requirements]:
            for pod in islice(
                pods, min(len(tree.pods), self.snapshot.fitting(node, requirements.requests))
            ):
                self.snapshot.take(node, requirements.requests)
                self._taken.append((pod, node, requirements.requests, scope.affinity))
            if len(self._taken) - before == len(tree.pods):
                return True
        self.undo(before)
        return False

    def _candidates(self, tree: PodTree, scope: SearchScope) -> Iterator[SearchScope]:
        """A preference that cannot be met gives way to the next broader level."""
        depths = range(len(tree.preferred), len(tree.required), -1)
        levels = [*(tree.preferred[:depth] for depth in depths), tree.required]
        for level in levels if self.lenient else levels[:1]:
            if not level:
                yield scope
                continue
            key = level, tree.signature
            if key not in scope.rankings:
                scope.rankings[key] = self._ranking(tree, scope, level)
            for domain, nodes in islice(scope.rankings[key], scope.ruled_out[key], None):
                yield SearchScope(nodes, scope.affinity.within(tree.required, level, domain))
                scope.ruled_out[key] += 1

    def _ranking(
        self, tree: PodTree, scope: SearchScope, level: Level
    ) -> list[tuple[Domain, list[int]]]:
        """The tightest first. But the roomiest, where we cannot tell all that it will need."""
        columns = (
            map(self._slots[requirements].__getitem__, scope.nodes) for requirements in tree.needs
        )
        useful = list(compress(scope.nodes, map(any, zip(*columns, strict=True))))
        domains = list(self.snapshot.node_index.domains(useful, level).items())
        if tree.anchor or level != tree.required:
            domains = [entry for entry in domains if tree.may_use(entry[0])]
        copies = self.copies(tree, [nodes for _, nodes in domains])
        order = [i for i, count in enumerate(copies) if count >= 1]
        # Among equals, one in a tighter parent, so that empty racks stay empty.
        parents = [domains[i][0][:-1] for i in order]
        siblings = dict(zip(order, map(Counter(parents).__getitem__, parents), strict=True))
        roomy = tree.grows or any(requirements.opaque for requirements in tree.needs)
        for measure in (siblings.__getitem__, copies.__getitem__):
            order.sort(key=measure, reverse=roomy)
        if self._tried:
            order.sort(key=lambda i: self._tried.get((level[-1], domains[i][0][-1]), 0))
        return [domains[i] for i in order]

    def copies(self, tree: PodTree, domains: Sequence[Sequence[int]]) -> list[float]:
        """For each domain, a bound on how many times the unit would have fitted at the start."""
        measures = [
            (self._slots[requirements], count) for requirements, count in tree.needs.items()
        ]
        if len(measures) > 1:  # Shapes that each fit may still want the same GPUs.
            measures += [(self._free[name], total) for name, total in tree.totals.items()]
        nodes = list(chain.from_iterable(domains))
        bounds = list(pairwise(accumulate(map(len, domains), initial=0)))
        copies = [math.inf] * len(domains)
        for column, need in measures:
            sums = list(accumulate(map(column.__getitem__, nodes), initial=0))
            copies = list(map(min, copies, [(sums[b] - sums[a]) / need for a, b in bounds]))
        return copies
