"""Draws zones, racks and nodes, with their GPUs and gangs."""

from collections.abc import Iterator
from dataclasses import replace

from grove.cli.screens import lines
from grove.cli.screens.lines import BOLD, CODE, DIM, WARNING, Line, Span
from grove.insight.topology import NODE, GpuUsage
from grove.plan.core.conditions import count

_OWN, _OTHERS = Span("█", CODE), Span("▒", WARNING)
_BAR_WIDTH = 8
_MOST_GANGS = 4
_MOST_SIBLINGS = (10**9, 18, 8, 4, 2, 0)


def draw(cluster: GpuUsage, namespace: str, width: int | None, most_rows: int | None) -> list[Line]:
    """Draws the topology as a tree. A gang outside `namespace` is shown with its namespace."""
    for siblings in _MOST_SIBLINGS:
        rows = list(_rows(cluster, "", "", siblings))
        if most_rows is None or len(rows) + 2 <= most_rows:
            break
    names = max(len(prefix + _title(area)) for prefix, _, area, _ in rows)
    figures = max(len(_gpu_usage(area)) for _, _, area, _ in rows)
    drawn: list[Line] = []
    for prefix, hanging, area, is_leaf in rows:
        title = Span(_title(area).ljust(names - len(prefix) + 2), "" if is_leaf else BOLD)
        bar = lines.bar([(area.own, _OWN), (area.others, _OTHERS)], area.gpus, _BAR_WIDTH)
        head = [Span(prefix, DIM), title, *bar, Span(_gpu_usage(area).rjust(figures + 2) + "  ")]
        indent = sum(len(span.text) for span in head)
        gangs = _gang_names(area, namespace) if is_leaf else ""
        first, *rest = lines.prose(gangs, width, "", " " * indent, hanging.ljust(indent))
        drawn += [*head, first[1]], *rest
    legend = [_OWN, Span(" these sets  "), _OTHERS, Span(" other pods  "), Span("·", DIM)]
    return [*drawn, [], [*legend, Span(" free GPUs")]]


def _rows(
    area: GpuUsage, prefix: str, hanging: str, most: int
) -> Iterator[tuple[str, str, GpuUsage, bool]]:
    """Yields an area's rows. Children with gangs are kept first, and the rest share one row."""
    kept = {id(child) for child in sorted(area.parts, key=lambda part: not part.gangs)[:most]}
    parts, rest = area.parts, [child for child in area.parts if id(child) not in kept]
    if len(rest) > 1:
        levels = {child.level for child in rest}
        more = f"… {len(rest)} more {levels.pop()}s" if len(levels) == 1 else f"… {len(rest)} more"
        parts = [
            *(p for p in parts if id(p) in kept),
            replace(GpuUsage.of("", more, rest), parts=()),
        ]
    yield prefix, hanging, area, not parts
    for part, guides in zip(parts, lines.branches(len(parts), hanging), strict=True):
        yield from _rows(part, *guides, most)


def _title(area: GpuUsage) -> str:
    return area.name if area.level in (NODE, "") else f"{area.level} {area.name}".strip()


def _gpu_usage(area: GpuUsage) -> str:
    return f"{area.own + area.others}/{area.gpus}"


def _gang_names(area: GpuUsage, namespace: str) -> str:
    names = [name if ns == namespace else f"{ns}/{name}" for ns, name in sorted(area.gangs)]
    if len(names) > _MOST_GANGS:
        names = [count(len(names), "gang")]
    return ", ".join([*["cordoned"] * area.cordoned, *names])


def as_json(area: GpuUsage) -> dict[str, object]:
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
        "children": list(map(as_json, area.parts)),
    }
