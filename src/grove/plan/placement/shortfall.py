"""Says why a unit does not fit: what it needs, and what the best domain has free."""

from collections.abc import Mapping, Sequence

from grove.plan.placement.hosts import Domain
from grove.plan.placement.room import Room
from grove.plan.placement.search import Scope, Search, reachable
from grove.plan.placement.shapes import UNIT, is_device
from grove.plan.placement.units import Unit
from grove.plan.status.conditions import count

_BYTES = ("memory", "ephemeral-storage", "hugepages-")
ANYWHERE, UNSUITABLE = "in the cluster", "suits their selectors and tolerations"
"""The words by which `grove explain` tells one kind of shortfall from another."""


def shortfall(
    unit: Unit, room: Room, names: Mapping[str, str], unpromised: Room | None = None
) -> str:
    """`names` are those of the levels, by node label. `unpromised` counts only bound pods."""
    before = reachable(unit, room)
    inquiry = _Inquiry(unit, before, reachable(unit, unpromised or room), names)
    return inquiry.into(unit, range(len(before.hosts.all)), "")


class _Inquiry:
    """Follows the roomiest domains down to the part that finds no place."""

    def __init__(self, unit: Unit, room: Room, unpromised: Room, names: Mapping[str, str]) -> None:
        self._before, self._unpromised, self._names = room, unpromised, names
        self._room = room.copy()
        self._search = Search(unit, self._room, {})

    def into(self, unit: Unit, nodes: Sequence[int], around: str, *, crowded: bool = False) -> str:
        """`around` names the enclosing domain. If `crowded`, other parts took room there first."""
        admitting = [self._room.hosts.admitting(shape.filter) for shape in unit.needs]
        usable = [node for node in nodes if any(each[node] for each in admitting)]
        barred = sorted({*nodes} - {*usable})
        found = self._room.hosts.domains(usable, unit.required).items()
        domains = [(domain, each) for domain, each in found if each and unit.may_use(domain)]
        pods, where = count(unit.needs.total(), "pod"), self._where(unit, around)
        if not domains:
            label = f" has the label {unit.required[-1]} and" if unit.required else ""
            lack = f"no node there{label} {UNSUITABLE}"
            return f"{unit.title} needs room for {pods} {where}, and {lack}"

        now = Search(unit, self._room, {})
        copies = now.copies(unit, [each for _, each in domains])
        best = max(
            range(len(domains)), key=lambda i: (copies[i], self._plenty(unit, domains[i][1]))
        )
        domain, nodes = domains[best]
        if copies[best] >= 1 and (unit.required or unit.parts):
            for position, piece in enumerate(self._search.in_order(unit)):
                if not self._search.fit(piece, Scope(nodes)):
                    inside = self._name(unit, domain) or around
                    return self.into(piece, nodes, inside, crowded=crowded or position > 0)

        resource = min(unit.totals, key=lambda name: self._scarcity(unit, nodes, name))
        need, free = unit.totals[resource], _free(self._room, nodes, resource)
        promised = _free(self._unpromised, nodes, resource) - _free(self._before, nodes, resource)
        holder = "which"
        if unit.required:
            holder = "and that" if unit.anchor else f"and the best, {domain[-1]},"
        rest = " beside the rest of the gang" if crowded else ""
        spread = ", but not on nodes where these pods fit" if free >= need else ""
        kept = f"; {_show(resource, promised)} more are kept for other pods" if promised > 0 else ""
        if is_device(resource) and (idle := _free(self._room, barred, resource)):
            kept += f"; {_show(resource, idle)} more are on nodes that these pods may not use"
        return (
            f"{unit.title} needs {_show(resource, need)} {resource} for {pods} {where}, "
            f"{holder} has {_show(resource, free)} free{rest}{spread}{kept}"
        )

    def _where(self, unit: Unit, around: str) -> str:
        if not unit.required:
            return f"in {around}" if around else ANYWHERE
        if unit.anchor:
            return f"in {self._name(unit, unit.anchor)}, where its other pods are"
        return f"in one {self._names[unit.required[-1]]}" + (around and f" of {around}")

    def _name(self, unit: Unit, domain: Domain) -> str:
        depth = len(unit.required)
        return f"{self._names[unit.required[-1]]} {domain[depth - 1]}" if depth else ""

    def _plenty(self, unit: Unit, nodes: Sequence[int]) -> float:
        return min(_free(self._room, nodes, name) / total for name, total in unit.totals.items())

    def _scarcity(self, unit: Unit, nodes: Sequence[int], resource: str) -> tuple[float, bool]:
        """By the pods that it alone would let in, since a sum hides that it is scattered."""
        free, least = (
            self._room.free(resource),
            _free(self._room, nodes, resource) / unit.totals[resource],
        )
        for shape, wanted in unit.needs.items():
            if need := dict(shape.requests).get(resource):
                least = min(least, sum(max(0, free[node] // need) for node in nodes) / wanted)
        return least, not is_device(resource)


def _free(room: Room, nodes: Sequence[int], resource: str) -> int:
    free = room.free(resource)
    return sum(max(0, free[node]) for node in nodes)


def _show(resource: str, amount: int) -> str:
    if resource.startswith(_BYTES):
        return f"{round(amount / UNIT / 2**30, 2):g}Gi"
    return f"{amount / UNIT:.10g}"
