"""Finds the tightest domains in which a pod tree fits, or says why it does not fit.

Packing is NP-hard, so this is greedy: it never reports a placement that does not fit, but it may
miss one that needs pods of several sizes to interlock."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, compress, islice, pairwise

from grove.api.podgang import Shortfall, ShortfallReason
from grove.plan.core import conditions
from grove.plan.placement import pod_tree
from grove.plan.placement.nodes import NodeSnapshot
from grove.plan.placement.pod_tree import Affinity, Assignment, DomainValues, Labels, PodTree
from grove.plan.placement.requirements import (
    UNIT,
    Amounts,
    PodRequirements,
    is_device,
    is_exclusive,
)

FailedDomains = Mapping[tuple[str, str | None], int]
"""By label and value, how often the scheduler has failed to bind the pods in a domain."""

_MAX_ORDERS = 3
_BYTES = ("memory", "ephemeral-storage", "hugepages-")


def place(
    tree: PodTree, snapshot: NodeSnapshot, failed: FailedDomains | None = None
) -> dict[str, Assignment] | None:
    """Returns an assignment for every pod, or None. The snapshot is left as it was."""
    snapshot = reachable(tree, snapshot)
    search = Search(tree, snapshot, failed or {})
    everywhere = SearchScope(range(len(snapshot.index.all)))
    # Preferences first count as requirements, or a tight zone would cost a rack within it.
    for search.relaxed in (False, True) if tree.has_preferences else (True,):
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


def levels_to_try(tree: PodTree) -> list[pod_tree.LevelKeys]:
    """An unmet preference gives way to the next broader level."""
    depths = range(len(tree.preferred), len(tree.required), -1)
    return [*(tree.preferred[:depth] for depth in depths), tree.required]


@dataclass
class SearchScope:
    """The nodes of the domain that has been chosen so far."""

    nodes: Sequence[int]
    affinity: Affinity = pod_tree.NO_AFFINITY
    rankings: dict[Hashable, list[tuple[DomainValues, list[int]]]] = field(default_factory=dict)
    ruled_out: Counter[Hashable] = field(default_factory=Counter)
    """How far down each ranking a like part has failed, when there was at least as much room."""
    orders: dict[PodRequirements, list[int]] = field(default_factory=dict)


class Search:
    """One search for a tree. Domains are ranked once, by the room at the start, so the many like
    parts of a gang share one ranking, and fill a domain before they open the next."""

    def __init__(
        self, tree: PodTree, snapshot: NodeSnapshot, failed_domains: FailedDomains
    ) -> None:
        self.snapshot, self.relaxed = snapshot, True
        self._failed = failed_domains
        self._slots = {requirements: snapshot.slots(requirements) for requirements in tree.needs}
        self._supply = {need: max(1, sum(slots)) for need, slots in self._slots.items()}
        self._free = {r: [n if n > 0 else 0 for n in snapshot.free(r)] for r in tree.totals}
        self._taken: list[tuple[str, int, Amounts, Affinity]] = []

    def assignments(self) -> dict[str, Assignment]:
        nodes = self.snapshot.index.all
        return {pod: Assignment(nodes[i].name, affinity) for pod, i, _, affinity in self._taken}

    def undo(self, keeping: int = 0) -> None:
        while len(self._taken) > keeping:
            _, node, requests, _ = self._taken.pop()
            self.snapshot.take(node, requests, -1)

    def fit(self, tree: PodTree, scope: SearchScope) -> bool:
        """Takes the room for all of the tree's pods, or for none."""
        if tree.is_uniform:
            return self._fit_pods(tree, scope)
        return any(self._fill(tree, domain) for domain in self._candidates(tree, scope))

    def in_order(self, tree: PodTree) -> list[PodTree]:
        """Returns the tree's contents, with the hardest to place first."""

        def ease(piece: PodTree) -> tuple[bool, bool, float]:
            share = sum(count / self._supply[need] for need, count in piece.needs.items())
            return not piece.required, not piece.preferred, -share

        return sorted(tree.contents, key=ease)

    def _fill(self, tree: PodTree, scope: SearchScope) -> bool:
        pieces, before = self.in_order(tree), len(self._taken)
        for _ in range(_MAX_ORDERS):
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
        """Puts like pods on the fullest nodes, so that empty ones stay whole."""
        (requirements,), pods, before = tree.needs, iter(tree.pods), len(self._taken)
        if requirements not in scope.orders:
            slots = self._slots[requirements].__getitem__
            scope.orders[requirements] = sorted(filter(slots, scope.nodes), key=slots)
        for node in scope.orders[requirements]:
            fitting = self.snapshot.fitting(node, requirements.requests)
            for pod in islice(pods, min(len(tree.pods), fitting)):
                self.snapshot.take(node, requirements.requests)
                self._taken.append((pod, node, requirements.requests, scope.affinity))
            if len(self._taken) - before == len(tree.pods):
                return True
        self.undo(before)
        return False

    def _candidates(self, tree: PodTree, scope: SearchScope) -> Iterator[SearchScope]:
        """Yields the domains to try."""
        levels = levels_to_try(tree)
        for level in levels if self.relaxed else levels[:1]:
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
        self, tree: PodTree, scope: SearchScope, level: pod_tree.LevelKeys
    ) -> list[tuple[DomainValues, list[int]]]:
        """Sorts domains tightest first, or roomiest first if the tree's full needs are unknown."""
        columns = (map(self._slots[need].__getitem__, scope.nodes) for need in tree.needs)
        useful = list(compress(scope.nodes, map(any, zip(*columns, strict=True))))
        domains = list(self.snapshot.index.domains(useful, level).items())
        if tree.anchor or level != tree.required:
            domains = [entry for entry in domains if tree.may_use(entry[0])]
        copies = self.copies(tree, [nodes for _, nodes in domains])
        order = [i for i, count in enumerate(copies) if count >= 1]
        # Among equal domains, prefer one in a tighter parent, so that empty racks stay empty.
        parents = [domains[i][0][:-1] for i in order]
        siblings = dict(zip(order, map(Counter(parents).__getitem__, parents), strict=True))
        roomy = tree.grows or any(requirements.has_unknowns for requirements in tree.needs)
        for measure in (siblings.__getitem__, copies.__getitem__):
            order.sort(key=measure, reverse=roomy)
        if self._failed:
            order.sort(key=lambda i: self._failed.get((level[-1], domains[i][0][-1]), 0))
        return [domains[i] for i in order]

    def copies(self, tree: PodTree, domains: Sequence[Sequence[int]]) -> list[float]:
        """For each domain, a bound on how many times the tree would have fitted at the start."""
        measures = [(self._slots[need], count) for need, count in tree.needs.items()]
        if len(measures) > 1:  # Unlike pods that each fit may still want the same GPUs.
            measures += [(self._free[name], total) for name, total in tree.totals.items()]
        nodes = list(chain.from_iterable(domains))
        bounds = list(pairwise(accumulate(map(len, domains), initial=0)))
        copies = [math.inf] * len(domains)
        for column, need in measures:
            sums = list(accumulate(map(column.__getitem__, nodes), initial=0))
            copies = list(map(min, copies, [(sums[b] - sums[a]) / need for a, b in bounds]))
        return copies


def shortfall(
    tree: PodTree, snapshot: NodeSnapshot, names: Labels, bound_only: NodeSnapshot | None = None
) -> Shortfall:
    """Says what a tree that does not fit needs. `names` are those of the levels, by node label."""
    before = reachable(tree, snapshot)
    diagnosis = _Diagnosis(tree, before, reachable(tree, bound_only or snapshot), names)
    found = diagnosis.of(tree, range(len(before.index.all)), "")
    if any(need.filter.volumes or need.filter.peer_volumes for need in tree.needs):
        message = f"{found.message}; its volumes can be attached only on some nodes"
        return found.model_copy(update={"message": message})
    return found


class _Diagnosis:
    """Follows the roomiest domains down to the part that does not fit."""

    def __init__(
        self, tree: PodTree, before: NodeSnapshot, bound: NodeSnapshot, names: Labels
    ) -> None:
        self._before, self._bound_only, self._names = before, bound, names
        self._snapshot = before.copy()
        self._search = Search(tree, self._snapshot, {})

    def of(
        self, tree: PodTree, nodes: Sequence[int], around: str, *, crowded: bool = False
    ) -> Shortfall:
        """`around` names the enclosing domain. If `crowded`, other parts took room there first."""
        admitting = [self._snapshot.index.admitting(need.filter) for need in tree.needs]
        usable = [node for node in nodes if any(admits[node] for admits in admitting)]
        barred = sorted({*nodes} - {*usable})
        found = self._snapshot.index.domains(usable, tree.required).items()
        domains = [(domain, within) for domain, within in found if within and tree.may_use(domain)]
        pods, where = conditions.count(tree.needs.total(), "pod"), self._where(tree, around)
        if not domains:
            label = f" has the label {tree.required[-1]} and" if tree.required else ""
            lack = f"no node there{label} suits their selectors and tolerations"
            message = f"{tree.title} needs room for {pods} {where}, and {lack}"
            return Shortfall(reason=ShortfallReason.NO_MATCHING_NODE, message=message)

        members = [within for _, within in domains]
        copies = Search(tree, self._snapshot, {}).copies(tree, members)
        best = max(range(len(domains)), key=lambda i: (copies[i], self._supply(tree, members[i])))
        domain, nodes = domains[best]
        if copies[best] >= 1 and (tree.required or tree.parts):
            for position, piece in enumerate(self._search.in_order(tree)):
                if not self._search.fit(piece, SearchScope(nodes)):
                    inside = self._name(tree, domain) or around
                    return self.of(piece, nodes, inside, crowded=crowded or position > 0)

        resource = min(tree.totals, key=lambda name: self._scarcity(tree, nodes, name))
        need, free = tree.totals[resource], _free(self._snapshot, nodes, resource)
        reserved = _free(self._bound_only, nodes, resource) - _free(self._before, nodes, resource)
        holder = "which"
        if tree.required:
            holder = "and that" if tree.anchor else f"and the best, {domain[-1]},"
        rest = " beside the rest of the gang" if crowded else ""
        spread = ", but not on nodes where these pods fit" if free >= need else ""
        kept = f"; {_show(resource, reserved)} more are kept for other pods" if reserved > 0 else ""
        if is_device(resource) and (idle := _free(self._snapshot, barred, resource)):
            kept += f"; {_show(resource, idle)} more are on nodes that these pods may not use"
        message = (
            f"{tree.title} needs {_show(resource, need)} {resource} for {pods} {where}, "
            f"{holder} has {_show(resource, free)} free{rest}{spread}{kept}"
        )
        confined = tree.required or around
        reason = ShortfallReason.NO_DOMAIN_FITS if confined else ShortfallReason.NO_CAPACITY
        return Shortfall(reason=reason, message=message)

    def _where(self, tree: PodTree, around: str) -> str:
        if not tree.required:
            return f"in {around}" if around else "in the cluster"
        if tree.anchor:
            return f"in {self._name(tree, tree.anchor)}, where its other pods are"
        return f"in one {self._names[tree.required[-1]]}" + (around and f" of {around}")

    def _name(self, tree: PodTree, domain: DomainValues) -> str:
        depth = len(tree.required)
        return f"{self._names[tree.required[-1]]} {domain[depth - 1]}" if depth else ""

    def _supply(self, tree: PodTree, nodes: Sequence[int]) -> float:
        return min(_free(self._snapshot, nodes, r) / total for r, total in tree.totals.items())

    def _scarcity(self, tree: PodTree, nodes: Sequence[int], resource: str) -> tuple[float, bool]:
        """Ranks a resource by the pods that it would admit, since a sum hides fragmentation."""
        free = self._snapshot.free(resource)
        least = _free(self._snapshot, nodes, resource) / tree.totals[resource]
        for requirements, wanted in tree.needs.items():
            if need := dict(requirements.requests).get(resource):
                least = min(least, sum(max(0, free[node] // need) for node in nodes) / wanted)
        return least, not is_device(resource)


def _free(snapshot: NodeSnapshot, nodes: Sequence[int], resource: str) -> int:
    free = snapshot.free(resource)
    return sum(max(0, free[node]) for node in nodes)


def _show(resource: str, amount: int) -> str:
    if resource.startswith(_BYTES):
        return f"{round(amount / UNIT / 2**30, 2):g}Gi"
    return f"{math.ceil(amount / UNIT) if is_exclusive(resource) else amount / UNIT:.10g}"
