"""Rewrites the label selectors that selected the old pods, so that they select the new ones."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from grove.api import labels
from grove.api.base import Manifest, entries_of
from grove.offline.convert.members import (
    GROUP_INDEX,
    HASHES,
    OVERWRITTEN,
    SET_NAME,
    Labels,
    Member,
)
from grove.offline.convert.remarks import Remark, field_path, mappings_in

_SELECTING_KINDS = (
    "Service",
    "PodDisruptionBudget",
    "InferencePool",
    "PodMonitor",
    "PodMonitoring",
)
"""Their `spec.selector` is about pods that they do not own."""
_POD_SELECTORS = ("labelSelector", "podSelector")
_OTHER_NAMESPACES = ("namespaces", "namespaceSelector")


def rewrite_selectors(
    part: Manifest, path: str, namespace: object, members: Sequence[Member]
) -> Iterator[Remark]:
    """Edits the selectors in an object or a pod spec."""
    local = [member for member in members if member.is_in(namespace)]
    selects_pods = part.get("kind") in _SELECTING_KINDS
    for at, holder in mappings_in(part, path):
        keys = ("selector",) if selects_pods and at == "spec" else _POD_SELECTORS
        reach = members if any(key in holder for key in _OTHER_NAMESPACES) else local
        for key in keys:
            if isinstance(selector := holder.get(key), dict):
                yield from _rewrite(selector, field_path(at, key), reach)


def _rewrite(selector: Manifest, path: str, members: Iterable[Member]) -> Iterator[Remark]:
    equalities, expressions = _parts(selector)
    renamed = dict[str, str]()
    for member in members:
        if any(_may_select(equalities, expressions, old) for old in member.old_labels()):
            renamed |= member.renamed
        elif _may_select(equalities, expressions, member.new_labels()):
            message = f"now selects the pods of {member.source.name} too, by Grove's own labels"
            yield Remark("warning", path, f"{message}; add a label that they lack")
    by_value = {key: new for key, new in renamed.items() if key not in HASHES}
    changes = {key: by_value[key] for key in equalities if key in by_value}
    entries = [(changes.get(key, key), value) for key, value in equalities.items()]
    is_named = SET_NAME in changes
    for expression in expressions:
        old = expression["key"]
        if new := (by_value if expression.get("values") else renamed).get(old):
            changes[old] = expression["key"] = new
            is_named |= old == SET_NAME and expression.get("operator") in ("In", "Exists")
    if is_named:  # Any workload may have the label that now holds the name.
        equalities = selector.setdefault("matchLabels", equalities) if expressions else equalities
        entries = [*labels.MANAGED.items(), *entries]
    equalities.clear()
    equalities.update(entries)
    yield from _remarks(path, changes)


def _parts(selector: Manifest) -> tuple[Manifest, list[Manifest]]:
    """Splits a LabelSelector, or the plain mapping that a Service has in its place."""
    if not selector.keys() & {"matchLabels", "matchExpressions"}:
        return selector, []
    equalities, expressions = selector.get("matchLabels"), entries_of(selector, "matchExpressions")
    return (
        equalities if isinstance(equalities, dict) else {},
        [expression for expression in expressions if isinstance(expression.get("key"), str)],
    )


def _may_select(equalities: Manifest, expressions: list[Manifest], pod: Labels) -> bool:
    """Whether a pod has the labels that a selector asks for. What it excludes is not checked."""
    wanted: list[tuple[str, object]] = [(key, [value]) for key, value in equalities.items()]
    for expression in expressions:
        if expression.get("operator") in ("In", "Exists"):
            wanted.append((expression["key"], expression.get("values")))
    return all(
        key in pod
        and (pod[key] is None or not (isinstance(values, list) and values) or pod[key] in values)
        for key, values in wanted
    )


def _remarks(path: str, changes: Mapping[str, str]) -> Iterator[Remark]:
    if changes:
        pairs = ", ".join(f"{new} for {old}" for old, new in changes.items())
        yield Remark("note", path, f"now selects the new pods and not the old, with {pairs}")
    for old in (key for key in changes if key in OVERWRITTEN):
        message = f"no longer selects other pods with {old}; give those {changes[old]} too"
        yield Remark("warning", path, message)
    if GROUP_INDEX in changes:
        message = "selects an instance by its index, which may be gone after a scale-in or a surge"
        yield Remark("warning", path, message)
