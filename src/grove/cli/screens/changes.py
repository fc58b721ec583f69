"""Draws the fields that differ between two templates."""

import difflib
import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from grove.cli.screens import lines
from grove.cli.screens.lines import BAD, GOOD, Line
from grove.insight.history import FieldChange
from grove.plan.core.fields import CLIQUES, GROUPS
from grove.plan.core.grouping import grouped

_RESTARTS = "spec.restartedAt"
_MOST_NAMED = 3


def draw(changes: Sequence[FieldChange], width: int | None) -> Iterator[Line]:
    """Draws each change once, naming together the components that share it."""
    alike = grouped(
        changes, lambda c: (_location(c).noun, _location(c).field, _format([c.old, c.new]))
    )
    for (noun, field, _), same in alike.items():
        names = ", ".join(_location(change).name for change in same)
        owners = f"{noun}{'s' * (len(same) > 1)} {names}" if noun else ""
        yield from lines.prose(": ".join(filter(None, (owners, field))), width, lead="  ")
        for sign, value in _sides(same[0]):
            style, text = GOOD if sign == "+" else BAD, _format(value)
            yield from lines.prose(f"{sign} {text}", width, style, "    ", "      ")


class _Location(NamedTuple):
    field: str
    noun: str = ""
    name: str = ""


def _location(change: FieldChange) -> _Location:
    for prefix, noun in ((CLIQUES, "clique"), (GROUPS, "group")):
        if change.path.startswith(f"{prefix}["):
            name, _, rest = change.path.removeprefix(f"{prefix}[").partition("]")
            field = rest.removeprefix(".").removeprefix("spec.").removeprefix("podSpec.")
            return _Location(field, noun, name)
    if change.path.startswith(_RESTARTS):
        return _Location(_RESTARTS, "clique", change.path.removeprefix(_RESTARTS).strip(".[]"))
    return _Location(change.path)


def _sides(change: FieldChange) -> Iterator[tuple[str, object]]:
    """Yields the old and new values with their signs. Of a list, only the differing items."""
    old, new = change.old, change.new
    if isinstance(old, list) and isinstance(new, list):
        matcher = difflib.SequenceMatcher(None, list(map(_format, old)), list(map(_format, new)))
        for tag, start, end, new_start, new_end in matcher.get_opcodes():
            yield from (("-", item) for item in old[start:end] if tag != "equal")
            yield from (("+", item) for item in new[new_start:new_end] if tag != "equal")
        if list(map(_format, old)) != list(map(_format, new)):
            return
    yield from ((sign, value) for sign, value in (("-", old), ("+", new)) if value is not None)


def _format(value: object) -> str:
    """Formats a value as JSON, but leaves the quotes off text that is unambiguous."""
    if isinstance(value, str) and value.isprintable() and value == " ".join(value.split()):
        try:
            json.loads(value or "0")
        except (ValueError, RecursionError):
            return value
    return json.dumps(value, ensure_ascii=False)


def summarize(changes: Sequence[FieldChange]) -> str:
    """Sums up the changes in one line, naming together the cliques that got the same value."""
    subjects: dict[str, list[str]] = {}
    for change in changes:
        field, _, subject = _location(change)
        what = field.rpartition("].")[2]
        if field == _RESTARTS:
            what = "restart" if change.new else "restart withdrawn"
        elif what == "image":
            what = f"image {change.new}"
        subjects.setdefault(what, []).append(subject)
    phrases = [
        f"{what} ({', '.join(dict.fromkeys(names))})" if all(names) else what
        for what, names in subjects.items()
    ]
    more = len(phrases) - _MOST_NAMED
    return "; ".join(phrases[:_MOST_NAMED]) + (f"; {more} more" if more > 0 else "")


def as_json(changes: Sequence[FieldChange]) -> list[dict[str, object]]:
    return [change._asdict() for change in changes]
