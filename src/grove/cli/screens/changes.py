"""Fields that differ."""

import difflib
import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from grove.cli.screens import lines
from grove.cli.screens.lines import BAD, GOOD, Line
from grove.insight.edits import Change
from grove.insight.snapshot import grouped
from grove.plan.paths import CLIQUES, GROUPS

_RESTARTS = "spec.restartedAt"
_MOST_NAMED = 3


def draw(changes: Sequence[Change], width: int | None) -> Iterator[Line]:
    """Components with the same change are named together."""
    alike = grouped(changes, lambda c: (_where(c).noun, _where(c).field, _shown([c.old, c.new])))
    for (noun, field, _), same in alike.items():
        names = ", ".join(_where(each).name for each in same)
        owners = f"{noun}{'s' * (len(same) > 1)} {names}" if noun else ""
        yield from lines.prose(": ".join(filter(None, (owners, field))), width, lead="  ")
        for sign, value in _sides(same[0]):
            style, text = GOOD if sign == "+" else BAD, _shown(value)
            yield from lines.prose(f"{sign} {text}", width, style, "    ", "      ")


class _Where(NamedTuple):
    field: str
    noun: str = ""
    name: str = ""


def _where(change: Change) -> _Where:
    for whole, noun in ((CLIQUES, "clique"), (GROUPS, "group")):
        if change.path.startswith(f"{whole}["):
            name, _, rest = change.path.removeprefix(f"{whole}[").partition("]")
            field = rest.removeprefix(".").removeprefix("spec.").removeprefix("podSpec.")
            return _Where(field, noun, name)
    if change.path.startswith(_RESTARTS):
        return _Where(_RESTARTS, "clique", change.path.removeprefix(_RESTARTS).strip(".[]"))
    return _Where(change.path)


def _sides(change: Change) -> Iterator[tuple[str, object]]:
    """Of a list, such as a container's arguments, only the items that differ."""
    old, new = change.old, change.new
    if isinstance(old, list) and isinstance(new, list):
        matcher = difflib.SequenceMatcher(None, list(map(_shown, old)), list(map(_shown, new)))
        for tag, start, end, new_start, new_end in matcher.get_opcodes():
            yield from (("-", item) for item in old[start:end] if tag != "equal")
            yield from (("+", item) for item in new[new_start:new_end] if tag != "equal")
        if list(map(_shown, old)) != list(map(_shown, new)):
            return
    yield from ((sign, value) for sign, value in (("-", old), ("+", new)) if value is not None)


def _shown(value: object) -> str:
    """Text is quoted where it could be taken for something else."""
    if isinstance(value, str) and value.isprintable() and value == " ".join(value.split()):
        try:
            json.loads(value or "0")
        except (ValueError, RecursionError):
            return value
    return json.dumps(value, ensure_ascii=False)


def in_brief(changes: Sequence[Change]) -> str:
    """The cliques that got the same new value are named together."""
    subjects: dict[str, list[str]] = {}
    for change in changes:
        field, _, subject = _where(change)
        what = field.rpartition("].")[2]
        if field == _RESTARTS:
            what = "restart" if change.new else "restart withdrawn"
        elif what == "image":
            what = f"image {change.new}"
        subjects.setdefault(what, []).append(subject)
    told = [
        f"{what} ({', '.join(dict.fromkeys(names))})" if all(names) else what
        for what, names in subjects.items()
    ]
    more = len(told) - _MOST_NAMED
    return "; ".join(told[:_MOST_NAMED]) + (f"; {more} more" if more > 0 else "")


def as_json(changes: Sequence[Change]) -> list[dict[str, object]]:
    return [change._asdict() for change in changes]
