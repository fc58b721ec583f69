"""Says why a pod tree does not fit: what it needs, and what the best domain has free."""

from collections.abc import Mapping, Sequence

from grove.api.podgang import Shortfall, ShortfallReason
from grove.plan.core.conditions import count
from grove.plan.placement.pod_tree import PodTree
from grove.plan.placement.requirements import UNIT, is_device
from grove.plan.placement.search import Search, SearchScope, reachable
from grove.plan.placement.snapshot import Domain, NodeSnapshot

_BYTES = ("memory", "ephemeral-storage", "hugepages-")


def shortfall(
    tree: PodTree,
    snapshot: NodeSnapshot,
    names: Mapping[str, str],
    unpromised: NodeSnapshot | None = None,
) -> Shortfall:
    """`names` are those of the levels, by node label. `unpromised` counts only bound pods."""
    before = reachable(tree, snapshot)
    inquiry = _Inquiry(tree, before, reachable(tree, unpromised or snapshot), names)
    return inquiry.into(tree, range(len(before.node_index.all)), "")


class _Inquiry:
    """Follows the roomiest domains down to the part that finds no place."""

    def __init__(
        self,
        tree: PodTree,
        snapshot: NodeSnapshot,
        unpromised: NodeSnapshot,
        names: Mapping[str, str],
    ) -> None:
        self._before, self._unpromised, self._names = snapshot, unpromised, names
        self._snapshot = snapshot.copy()
        self._search = Search(tree, self._snapshot, {})

    def into(
        self, tree: PodTree, nodes: Sequence[int], around: str, *, crowded: bool = False
    ) -> Shortfall:
        """`around` names the enclosing domain. If `crowded`, other parts took room there first."""
        admitting = [
            self._snapshot.node_index.admitting(requirements.filter) for requirements in tree.needs
        ]
        usable = [node for node in nodes if any(each[node] for each in admitting)]
        barred = sorted({*nodes} - {*usable})
        found = self._snapshot.node_index.domains(usable, tree.required).items()
        domains = [(domain, each) for domain, each in found if each and tree.may_use(domain)]
        pods, where = count(tree.needs.total(), "pod"), self._where(tree, around)
        if not domains:
            label = f" has the label {tree.required[-1]} and" if tree.required else ""
            lack = f"no node there{label} suits their selectors and tolerations"
            message = f"{tree.title} needs room for {pods} {where}, and {lack}"
            return Shortfall(reason=ShortfallReason.NO_MATCHING_NODE, message=message)

        now = Search(tree, self._snapshot, {})
        copies = now.copies(tree, [each for _, each in domains])
        best = max(
            range(len(domains)), key=lambda i: (copies[i], self._plenty(tree, domains[i][1]))
        )
        domain, nodes = domains[best]
        if copies[best] >= 1 and (tree.required or tree.parts):
            for position, piece in enumerate(self._search.in_order(tree)):
                if not self._search.fit(piece, SearchScope(nodes)):
                    inside = self._name(tree, domain) or around
                    return self.into(piece, nodes, inside, crowded=crowded or position > 0)

        resource = min(tree.totals, key=lambda name: self._scarcity(tree, nodes, name))
        need, free = tree.totals[resource], _free(self._snapshot, nodes, resource)
        promised = _free(self._unpromised, nodes, resource) - _free(self._before, nodes, resource)
        holder = "which"
        if tree.required:
            holder = "and that" if tree.anchor else f"and the best, {domain[-1]},"
        rest = " beside the rest of the gang" if crowded else ""
        spread = ", but not on nodes where these pods fit" if free >= need else ""
        kept = f"; {_show(resource, promised)} more are kept for other pods" if promised > 0 else ""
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

    def _name(self, tree: PodTree, domain: Domain) -> str:
        depth = len(tree.required)
        return f"{self._names[tree.required[-1]]} {domain[depth - 1]}" if depth else ""

    def _plenty(self, tree: PodTree, nodes: Sequence[int]) -> float:
        return min(
            _free(self._snapshot, nodes, name) / total for name, total in tree.totals.items()
        )

    def _scarcity(self, tree: PodTree, nodes: Sequence[int], resource: str) -> tuple[float, bool]:
        """By the pods that it alone would let in, since a sum hides that it is scattered."""
        free, least = (
            self._snapshot.free(resource),
            _free(self._snapshot, nodes, resource) / tree.totals[resource],
        )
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
    return f"{amount / UNIT:.10g}"
