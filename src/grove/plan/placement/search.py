"""Finds the tightest domains in which a unit fits.

Packing is NP-hard, so this is greedy: it never reports a placement that does not fit, but it may
miss one that needs pods of several sizes to interlock."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, compress, islice, pairwise

from grove.plan.core.conditions import count
from grove.plan.placement.pod_tree import UNPINNED, Pins, Spot, Unit
from grove.plan.placement.requirements import UNIT, Amounts, Shape, is_device
from grove.plan.placement.snapshot import Domain, Level, Room

Tried = Mapping[tuple[str, str | None], int]
"""By label and value, how often the scheduler has failed to bind the unit in a domain."""

_MOST_ORDERS = 3

_BYTES = ("memory", "ephemeral-storage", "hugepages-")
ANYWHERE, UNSUITABLE = "in the cluster", "suits their selectors and tolerations"
"""The words by which `grove explain` tells one kind of shortfall from another."""


def place(unit: Unit, room: Room, tried: Tried | None = None) -> dict[str, Spot] | None:
    """A spot for every pod, or None. The room is left as it was."""
    room = reachable(unit, room)
    search = Search(unit, room, tried or {})
    everywhere = Scope(range(len(room.hosts.all)))
    # Preferences first count as requirements, or a tight zone would cost a rack within it.
    for search.lenient in (False, True) if unit.has_preferences else (True,):
        if search.fit(unit, everywhere):
            spots = search.spots()
            search.undo()
            return spots
        everywhere.ruled_out.clear()
    return None


def reachable(unit: Unit, room: Room) -> Room:
    if unit.required and unit.anchor:
        return room.within(unit.required[-1], unit.anchor[len(unit.required) - 1])
    return room


@dataclass
class Scope:
    """The nodes of the domain that has been chosen so far."""

    nodes: Sequence[int]
    pins: Pins = UNPINNED
    rankings: dict[Hashable, list[tuple[Domain, list[int]]]] = field(default_factory=dict)
    ruled_out: Counter[Hashable] = field(default_factory=Counter)
    """How far down each ranking a like part has failed, with at least the room there is now."""
    orders: dict[Shape, list[int]] = field(default_factory=dict)


class Search:
    """Candidates are ranked once, by the room at the start. So the many like parts of a gang share
    one ranking, and fill a domain before they open the next."""

    def __init__(self, unit: Unit, room: Room, tried: Tried) -> None:
        self.room, self.lenient = room, True
        self._tried = tried
        self._slots = {shape: room.slots(shape) for shape in unit.needs}
        self._supply = {shape: max(1, sum(slots)) for shape, slots in self._slots.items()}
        self._free = {name: [n if n > 0 else 0 for n in room.free(name)] for name in unit.totals}
        self._taken: list[tuple[str, int, Amounts, Pins]] = []

    def spots(self) -> dict[str, Spot]:
        hosts = self.room.hosts.all
        return {pod: Spot(hosts[node].name, pins) for pod, node, _, pins in self._taken}

    def undo(self, keeping: int = 0) -> None:
        while len(self._taken) > keeping:
            _, node, requests, _ = self._taken.pop()
            self.room.take(node, requests, -1)

    def fit(self, unit: Unit, scope: Scope) -> bool:
        """Takes the room for all of its pods, or for none."""
        if not (unit.required or unit.preferred or unit.parts) and len(unit.needs) == 1:
            return self._fit_pods(unit, scope)
        return any(self._fill(unit, each) for each in self._candidates(unit, scope))

    def in_order(self, unit: Unit) -> list[Unit]:
        """Its contents, with the hardest to place first."""

        def ease(piece: Unit) -> tuple[bool, bool, float]:
            share = sum(count / self._supply[shape] for shape, count in piece.needs.items())
            return not piece.required, not piece.preferred, -share

        return sorted(unit.contents, key=ease)

    def _fill(self, unit: Unit, scope: Scope) -> bool:
        pieces, before = self.in_order(unit), len(self._taken)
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

    def _fit_pods(self, unit: Unit, scope: Scope) -> bool:
        """On the fullest nodes, so that empty ones stay whole."""
        (shape,), pods, before = unit.needs, iter(unit.pods), len(self._taken)
        if shape not in scope.orders:
            slots = self._slots[shape].__getitem__
            scope.orders[shape] = sorted(filter(slots, scope.nodes), key=slots)
        for node in scope.orders[shape]:
            for pod in islice(pods, min(len(unit.pods), self.room.fitting(node, shape.requests))):
                self.room.take(node, shape.requests)
                self._taken.append((pod, node, shape.requests, scope.pins))
            if len(self._taken) - before == len(unit.pods):
                return True
        self.undo(before)
        return False

    def _candidates(self, unit: Unit, scope: Scope) -> Iterator[Scope]:
        """A preference that cannot be met gives way to the next broader level."""
        depths = range(len(unit.preferred), len(unit.required), -1)
        levels = [*(unit.preferred[:depth] for depth in depths), unit.required]
        for level in levels if self.lenient else levels[:1]:
            if not level:
                yield scope
                continue
            key = level, unit.signature
            if key not in scope.rankings:
                scope.rankings[key] = self._ranking(unit, scope, level)
            for domain, nodes in islice(scope.rankings[key], scope.ruled_out[key], None):
                yield Scope(nodes, scope.pins.within(unit.required, level, domain))
                scope.ruled_out[key] += 1

    def _ranking(self, unit: Unit, scope: Scope, level: Level) -> list[tuple[Domain, list[int]]]:
        """The tightest first. But the roomiest, where we cannot tell all that it will need."""
        columns = (map(self._slots[shape].__getitem__, scope.nodes) for shape in unit.needs)
        useful = list(compress(scope.nodes, map(any, zip(*columns, strict=True))))
        domains = list(self.room.hosts.domains(useful, level).items())
        if unit.anchor or level != unit.required:
            domains = [entry for entry in domains if unit.may_use(entry[0])]
        copies = self.copies(unit, [nodes for _, nodes in domains])
        order = [i for i, count in enumerate(copies) if count >= 1]
        # Among equals, one in a tighter parent, so that empty racks stay empty.
        parents = [domains[i][0][:-1] for i in order]
        siblings = dict(zip(order, map(Counter(parents).__getitem__, parents), strict=True))
        roomy = unit.grows or any(shape.opaque for shape in unit.needs)
        for measure in (siblings.__getitem__, copies.__getitem__):
            order.sort(key=measure, reverse=roomy)
        if self._tried:
            order.sort(key=lambda i: self._tried.get((level[-1], domains[i][0][-1]), 0))
        return [domains[i] for i in order]

    def copies(self, unit: Unit, domains: Sequence[Sequence[int]]) -> list[float]:
        """For each domain, a bound on how many times the unit would have fitted at the start."""
        measures = [(self._slots[shape], count) for shape, count in unit.needs.items()]
        if len(measures) > 1:  # Shapes that each fit may still want the same GPUs.
            measures += [(self._free[name], total) for name, total in unit.totals.items()]
        nodes = list(chain.from_iterable(domains))
        bounds = list(pairwise(accumulate(map(len, domains), initial=0)))
        copies = [math.inf] * len(domains)
        for column, need in measures:
            sums = list(accumulate(map(column.__getitem__, nodes), initial=0))
            copies = list(map(min, copies, [(sums[b] - sums[a]) / need for a, b in bounds]))
        return copies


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
