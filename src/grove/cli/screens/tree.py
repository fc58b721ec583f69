"""Draws sets as trees, folded as far as it takes to fit."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from grove.api.podcliqueset import PodCliqueSet
from grove.cli.screens import lines
from grove.cli.screens.lines import BAD, BOLD, DIM, GOOD, WARNING, Line, Row, Span
from grove.insight.outline import AVAILABLE, Entry, EntryKind, Health
from grove.plan.core.conditions import PROGRESSING, Reason, count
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
    note = None if reason == Reason.COMPLETE else Span(f"{reason}: {message}", WARNING)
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
        name += f"[{entry.index}]"
    elif entry.scaled:
        name = f"scaled {name}"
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
    reason, message = _progress_reason(pcs)
    own = {
        "namespace": pcs.metadata.namespace,
        "replicas": pcs.spec.replicas,
        "availableReplicas": sum(replica.state == AVAILABLE for replica in root.children),
        "reason": reason,
        "message": message,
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
        "node": entry.node,
        "domains": dict(entry.address),
        "children": list(map(_entry_json, entry.children)),
    }
