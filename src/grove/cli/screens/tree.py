"""Draws the trees of `grove status`, folded as far as it takes to fit.

One tree shows sets. The other shows zones, racks and nodes, with their GPUs and gangs.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from grove.api.podcliqueset import PodCliqueSet
from grove.cli.screens import lines
from grove.cli.screens.lines import BAD, BOLD, CODE, DIM, GOOD, WARNING, Line, Row, Span
from grove.insight.outline import AVAILABLE, EXTRA_MARKS, Entry, EntryKind, Health, Mark
from grove.insight.topology import NODE, GpuUsage
from grove.insight.units import instance_name
from grove.plan.core.conditions import MOVING, PROGRESSING, Reason, count
from grove.runtime.objects import key_of

Outlined = tuple[PodCliqueSet, Entry]

DEFAULT_ROWS = 60
_NOUNS = {
    EntryKind.REPLICA: "replica",
    EntryKind.GANG: "gang",
    EntryKind.GROUP: "group",
    EntryKind.CLIQUE: "clique",
    EntryKind.POD: "pod",
}
_STYLES = {
    Health.HEALTHY: GOOD,
    Health.OUTDATED: GOOD,
    Health.WAITING: WARNING,
    Health.FAILING: BAD,
}

_OWN, _OTHERS = Span("█", CODE), Span("▒", WARNING)
_BAR_WIDTH = 8
_MOST_GANGS = 4
_MOST_SIBLINGS = (10**9, 18, 8, 4, 2, 0)


class Folding(NamedTuple):
    """How deep to draw, and how many siblings, for healthy and for unhealthy entries."""

    depth: int
    healthy: int
    unhealthy: int
    unhealthy_depth: int = 5


_UNFOLDED = Folding(5, 10**9, 10**9)
_FOLDINGS = (
    _UNFOLDED,
    Folding(3, 10**9, 10**9),
    Folding(2, 16, 16),
    Folding(2, 8, 8),
    Folding(1, 8, 4),
    Folding(1, 3, 3),
    Folding(1, 2, 2),
    Folding(1, 0, 1),
    Folding(0, 0, 1, unhealthy_depth=2),
    Folding(0, 0, 0, unhealthy_depth=0),
)


def draw(sets: Sequence[Outlined], width: int | None, most_rows: int | None) -> list[Line]:
    """Draws every set, folded to `most_rows` if possible. With None, nothing is folded."""
    return _fit(sets, width, most_rows)[1]


def replicas_in_view(sets: Sequence[Outlined], most_rows: int) -> set[int]:
    """Returns the replica indices that any width may show, since wrapping only folds more away."""
    folding, _ = _fit(sets, None, most_rows)
    return {replica.index or 0 for _, root in sets for replica in _fold(root.children, folding)[0]}


def _fit(
    sets: Sequence[Outlined], width: int | None, most_rows: int | None
) -> tuple[Folding, list[Line]]:
    for folding in _FOLDINGS:
        last = most_rows is None or folding is _FOLDINGS[-1]
        every = (row for pair in sets for row in _rows_of_set(*pair, folding))
        rows = list(itertools.islice(every, None if last else (most_rows or 0) + 1))
        drawn = list(lines.table(rows, width))
        if len(drawn) <= (most_rows or 0) or last:
            break
    return folding, drawn


def _rows_of_set(pcs: PodCliqueSet, root: Entry, folding: Folding) -> Iterator[Row]:
    available = sum(replica.state == AVAILABLE for replica in root.children)
    name, *cells = _cells(root, leaf=True)
    cells[3] = Span(f"{available}/{count(pcs.spec.replicas, 'replica')}")
    name = Span(f"{EntryKind.SET} {key_of(pcs)}", BOLD)
    reason, message = _progress_reason(pcs)
    notes = [] if reason == Reason.COMPLETE else [f"{reason}: {message}"]
    if moving := pcs.status.condition(MOVING):
        is_repeated = reason == moving.reason and root.ready == root.desired
        notes = [*(() if is_repeated else notes), f"{MOVING} ({moving.reason}): {moving.message}"]
    note = Span(". ".join(each.rstrip(".") for each in notes), WARNING) if notes else None
    unfolds, children = _peek(_rows_below(root, 1, "", folding))
    yield Row([name, *cells[:4]], hanging="│ " if unfolds else "  ", note=note)
    yield from children


def _peek(rows: Iterator[Row]) -> tuple[bool, Iterator[Row]]:
    """Returns whether there are rows, and the rows. They are lazy, since most are folded away."""
    first = list(itertools.islice(rows, 1))
    return bool(first), itertools.chain(first, rows)


def _progress_reason(pcs: PodCliqueSet) -> tuple[str, str]:
    condition = pcs.status.condition(PROGRESSING)
    if condition is None or condition.observed_generation != pcs.metadata.generation:
        return "Unobserved", "no operator has seen this spec yet"
    return condition.reason, condition.message


def _rows_below(parent: Entry, depth: int, hanging: str, folding: Folding) -> Iterator[Row]:
    if depth > (folding.depth if parent.health is Health.HEALTHY else folding.unhealthy_depth):
        return
    shown, hidden = _fold(parent.children, folding)
    guides = list(lines.branches(len(shown) + len(hidden), hanging))
    for entry, (prefix, below) in zip(shown, guides, strict=False):
        unfolds, children = _peek(_rows_below(entry, depth + 1, below, folding))
        yield Row(_cells(entry, leaf=not unfolds), prefix, below + ("│ " if unfolds else ""))
        yield from children
    for text, (prefix, below) in zip(hidden, guides[len(shown) :], strict=True):
        yield Row([text], prefix, below)


def _fold(siblings: Sequence[Entry], folding: Folding) -> tuple[list[Entry], list[Span]]:
    """Returns the siblings to draw, which include the least healthy, and summaries of the rest."""
    healthy = [entry for entry in siblings if entry.health is Health.HEALTHY]
    unhealthy = sorted(
        (e for e in siblings if e.health is not Health.HEALTHY), key=lambda e: -e.health
    )
    left_out, words = set[int](), []
    for entries, most in ((unhealthy, folding.unhealthy), (healthy, folding.healthy)):
        if len(rest := entries[most:]) > 1:
            left_out.update(map(id, rest))
            words.append(_summary(rest))
    return [entry for entry in siblings if id(entry) not in left_out], words


def _summary(entries: Sequence[Entry]) -> Span:
    nouns = {_NOUNS[entry.kind] for entry in entries}
    what = f"{len(entries)} more {nouns.pop()}s" if len(nouns) == 1 else f"{len(entries)} more"
    ready, desired = sum(e.ready for e in entries), sum(e.desired for e in entries)
    health = max(entry.health for entry in entries)
    style = DIM if health is Health.HEALTHY else WARNING
    return Span(f"… {what}, {ready}/{count(desired, 'pod')} ready", style)


def _cells(entry: Entry, *, leaf: bool) -> list[Span]:
    """Returns a row's cells, without what the rows of its children would repeat."""
    name = f"{_NOUNS.get(entry.kind)} {entry.name}"
    if entry.kind is EntryKind.REPLICA:
        name = f"replica {entry.index}"
    elif entry.kind is EntryKind.GROUP and entry.index is not None:
        name = instance_name(name, entry.index)
    elif entry.scaled:
        name = f"scaled {name}"
    name += f" ({entry.mark})" if entry.mark else ""
    name += f" (moving: {entry.moving.replace('_', ' ')})" if entry.moving else ""
    pods = "" if entry.kind is EntryKind.POD else f"{entry.ready}/{count(entry.desired, 'pod')}"
    revisions = ",".join(map(str, sorted(entry.revisions))) if leaf else ""
    located = leaf or entry.kind in (EntryKind.GANG, EntryKind.GROUP)
    return [
        Span(name),
        Span(entry.state, WARNING if _is_degraded(entry) else _STYLES[entry.health]),
        Span(pods),
        Span(revisions and f"rev {revisions}", WARNING if entry.health is Health.OUTDATED else DIM),
        Span(entry.scheduler or entry.node or "", DIM),
        Span("/".join(domain.name for domain in entry.address) if located else "", DIM),
    ]


def _is_degraded(entry: Entry) -> bool:
    """Whether the entry serves although something in it fails, which is not shown in red."""
    return entry.health is Health.FAILING and entry.state in (AVAILABLE, "Running")


def as_json(pcs: PodCliqueSet, root: Entry) -> dict[str, object]:
    (reason, message), moving = _progress_reason(pcs), pcs.status.condition(MOVING)
    own = {
        "namespace": pcs.metadata.namespace,
        "replicas": pcs.spec.replicas,
        "availableReplicas": sum(replica.state == AVAILABLE for replica in root.children),
        "reason": reason,
        "message": message,
        "move": {"reason": moving.reason, "message": moving.message} if moving else None,
    }
    return {"kind": root.kind, "name": root.name} | own | _entry_json(root)


def _entry_json(entry: Entry) -> dict[str, object]:
    return {
        "kind": entry.kind,
        "name": entry.name,
        "index": entry.index,
        "state": entry.state,
        "readyPods": entry.ready,
        "desiredPods": entry.desired,
        "revisions": sorted(entry.revisions),
        "scheduler": entry.scheduler,
        "scaled": entry.scaled,
        "extra": entry.mark in EXTRA_MARKS,
        "substitute": entry.mark is Mark.SUBSTITUTE,
        "moving": entry.moving,
        "retiring": entry.mark is Mark.RETIRING,
        "earlierLayout": entry.mark is Mark.EARLIER_LAYOUT,
        "node": entry.node,
        "domains": dict(entry.address),
        "children": list(map(_entry_json, entry.children)),
    }


def draw_topology(
    cluster: GpuUsage, namespace: str, width: int | None, most_rows: int | None
) -> list[Line]:
    """Draws the topology as a tree. A gang outside `namespace` is shown with its namespace."""
    for siblings in _MOST_SIBLINGS:
        rows = list(_rows_of_area(cluster, "", "", siblings))
        if most_rows is None or len(rows) + 2 <= most_rows:
            break
    names = max(len(prefix + _title(area)) for prefix, _, area, _ in rows)
    figures = max(len(_gpu_usage(area)) for _, _, area, _ in rows)
    drawn: list[Line] = []
    for prefix, hanging, area, is_leaf in rows:
        title = Span(_title(area).ljust(names - len(prefix) + 2), "" if is_leaf else BOLD)
        bar = lines.bar([(area.own, _OWN), (area.others, _OTHERS)], area.gpus, _BAR_WIDTH)
        head = [Span(prefix, DIM), title, *bar, Span(_gpu_usage(area).rjust(figures + 2) + "  ")]
        gangs = _gang_names(area, namespace) if is_leaf else ""
        drawn += lines.beside(head, gangs, width, hanging=hanging)
    legend = [_OWN, Span(" these sets  "), _OTHERS, Span(" other pods  "), Span("·", DIM)]
    return [*drawn, [], [*legend, Span(" free GPUs")]]


def _rows_of_area(
    area: GpuUsage, prefix: str, hanging: str, most: int
) -> Iterator[tuple[str, str, GpuUsage, bool]]:
    """Yields an area's rows. Children with gangs are kept first, and the rest share one row."""
    kept = {id(child) for child in sorted(area.parts, key=lambda part: not part.gangs)[:most]}
    parts, rest = area.parts, [child for child in area.parts if id(child) not in kept]
    if len(rest) > 1:
        levels = {child.level for child in rest}
        more = f"… {len(rest)} more {levels.pop()}s" if len(levels) == 1 else f"… {len(rest)} more"
        summary = replace(GpuUsage.of("", more, rest), parts=())
        parts = [*(part for part in parts if id(part) in kept), summary]
    yield prefix, hanging, area, not parts
    for part, guides in zip(parts, lines.branches(len(parts), hanging), strict=True):
        yield from _rows_of_area(part, *guides, most)


def _title(area: GpuUsage) -> str:
    return area.name if area.level in (NODE, "") else f"{area.level} {area.name}".strip()


def _gpu_usage(area: GpuUsage) -> str:
    return f"{area.own + area.others}/{area.gpus}"


def _gang_names(area: GpuUsage, namespace: str) -> str:
    names = [name if ns == namespace else f"{ns}/{name}" for ns, name in sorted(area.gangs)]
    if len(names) > _MOST_GANGS:
        names = [count(len(names), "gang")]
    return ", ".join([*["cordoned"] * area.cordoned, *names])


def topology_as_json(area: GpuUsage) -> dict[str, object]:
    return {
        "level": area.level,
        "name": area.name,
        "gpus": area.gpus,
        "usedBySets": area.own,
        "usedByOthers": area.others,
        "cordoned": area.cordoned,
        "gangs": [
            {"namespace": namespace, "name": name, "pods": pods}
            for (namespace, name), pods in sorted(area.gangs.items())
        ],
        "children": list(map(topology_as_json, area.parts)),
    }
