"""Rewrites the label selectors that selected the old pods, so that they select the new ones."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from grove.api import labels
from grove.api.base import Manifest, entries_of, part_of
from grove.offline.convert.members import (
    GROUP_INDEX,
    HASHES,
    ORDINALS,
    OVERWRITTEN,
    SET_NAME,
    Labels,
    Member,
)
from grove.offline.convert.remarks import Remark, field_path, mappings_in

POLICY_KINDS = ("NetworkPolicy", "CiliumNetworkPolicy", "AuthorizationPolicy", "PeerAuthentication")
_SELECTING_KINDS = (
    *("Service", "PodDisruptionBudget", "InferencePool", "PodMonitor", "PodMonitoring"),
    *POLICY_KINDS,
)
"""Their `spec.selector` is about pods that they do not own."""
_POD_SELECTORS = ("labelSelector", "podSelector", "endpointSelector")
_LABEL_SELECTOR = {"matchLabels", "matchExpressions"}


class _Requirement(NamedTuple):
    key: str
    operator: object
    values: list[object]

    @property
    def includes(self) -> bool:
        return self.operator in ("In", "Exists")

    def may_hold(self, pod: Labels) -> bool:
        """What a selector excludes is not checked."""
        is_open = pod.get(self.key) is None or not self.values
        return not self.includes or (self.key in pod and (is_open or pod[self.key] in self.values))


def rewrite_selectors(
    part: Manifest, path: str, namespace: object, members: Sequence[Member]
) -> Iterator[Remark]:
    """Edits the selectors in an object or a pod spec."""
    known = set[str]()
    for at, holder in mappings_in(part, path):
        is_selecting = at == "spec" and part.get("kind") in _SELECTING_KINDS
        reach = _in_reach(holder, namespace, members)
        for key in (*_POD_SELECTORS, *(["selector"] if is_selecting else ())):
            if isinstance(selector := holder.get(key), dict):
                known.add(field_path(at, key))
                yield from _rewrite(selector, field_path(at, key), reach)
        if at not in known and holder.keys() & _LABEL_SELECTOR and not _selects_no_pods(part, at):
            yield from _unknown(holder, at, reach)


def _selects_no_pods(part: Manifest, path: str) -> bool:
    """Whether a selector is about namespaces, Services or an object's own pods."""
    is_own = path == "spec.selector" and bool(part_of(part, "spec", "template"))
    return is_own or path.endswith("namespaceSelector") or part.get("kind") == "ServiceMonitor"


def _in_reach(holder: Manifest, own: object, members: Sequence[Member]) -> list[Member]:
    """The members in the namespaces that a selector's holder may mean."""
    selector = holder.get("namespaceSelector")
    named = [holder.get("namespaces"), part_of(selector).get("matchNames")]
    namespaces = [each for names in named if isinstance(names, list) for each in names]
    if name := part_of(selector, "matchLabels").get("kubernetes.io/metadata.name"):
        namespaces.append(name)
    elif selector is not None and not named[1]:
        return list(members)
    return [member for member in members if any(map(member.is_in, namespaces or [own]))]


def _requirements(selector: Manifest) -> list[_Requirement]:
    found = [_Requirement(key, "In", [value]) for key, value in _equalities(selector).items()]
    for each in entries_of(selector, "matchExpressions"):
        values = each["values"] if isinstance(each.get("values"), list) else []
        found.append(_Requirement(str(each.get("key")), each.get("operator"), values))
    return found


def _equalities(selector: Manifest) -> Manifest:
    """A Service has a plain mapping where others have a LabelSelector."""
    return part_of(selector, "matchLabels") if selector.keys() & _LABEL_SELECTOR else selector


def _selected(wanted: Sequence[_Requirement], members: Sequence[Member]) -> list[Member]:
    def is_selected(member: Member) -> bool:
        return any(all(each.may_hold(old) for each in wanted) for old in member.old_labels())

    return list(filter(is_selected, members))


def _unknown(selector: Manifest, path: str, members: Sequence[Member]) -> Iterator[Remark]:
    wanted = _requirements(selector)
    renamed = {key for member in _selected(wanted, members) for key in member.renamed}
    for key in (each.key for each in wanted if each.key in OVERWRITTEN and each.key in renamed):
        yield Remark("warning", path, f"if this selects pods, change {key} to {OVERWRITTEN[key]}")


def _rewrite(selector: Manifest, path: str, members: Sequence[Member]) -> Iterator[Remark]:
    wanted = _requirements(selector)
    selected = _selected(wanted, members)
    for member in members:
        if member not in selected and all(each.may_hold(member.new_labels()) for each in wanted):
            message = f"now selects the pods of {member.source.name} too, whose labels have changed"
            yield Remark("warning", path, f"{message}; add a label that they lack")
    renamed = {old: new for member in selected for old, new in member.renamed.items()}
    changes = {
        each.key: renamed[each.key]
        for each in wanted
        if each.key in renamed and not (each.key in HASHES and each.values)
    }
    if changes:
        is_named = any(each.key == SET_NAME and each.includes for each in wanted)
        _rename(selector, changes, labels.MANAGED if is_named else {})
        pairs = ", ".join(f"{new} for {old}" for old, new in changes.items())
        yield Remark("note", path, f"now selects the new pods and not the old, with {pairs}")
    for each in wanted if selected else ():
        if difference := _difference(each, changes, selected):
            yield Remark("warning", path, difference)


def _rename(selector: Manifest, changes: Mapping[str, str], added: Mapping[str, str]) -> None:
    equalities = _equalities(selector)
    renamed = {**added, **{changes.get(key, key): value for key, value in equalities.items()}}
    equalities.clear()
    equalities.update(renamed)
    if renamed and selector is not equalities:
        selector["matchLabels"] = equalities
    for expression in entries_of(selector, "matchExpressions"):
        if new := changes.get(old := str(expression.get("key"))):
            if old in OVERWRITTEN and expression.get("operator") == "NotIn":
                selector["matchExpressions"].append(dict(expression))  # Other pods keep that label.
            expression["key"] = new


def _difference(
    requirement: _Requirement, changes: Mapping[str, str], selected: Sequence[Member]
) -> str | None:
    """Says how a requirement has another meaning for the new pods, or once it is renamed."""
    key, new = requirement.key, changes.get(requirement.key)
    if key in ORDINALS:
        return f"the new pods lack {key}; for the leaders, select {labels.GROUP_POD_INDEX}: '0'"
    if key in OVERWRITTEN and not requirement.includes:
        is_exact = requirement.operator == "NotIn" and key != labels.PART_OF
        return None if is_exact else f"every new pod has {key}; check what this excludes now"
    if new is None:
        return None
    if key in OVERWRITTEN:
        return f"no longer selects other pods with {key}; give those {new} too"
    if key == GROUP_INDEX:
        return "selects an instance by its index, which may be gone after a scale-in or a surge"
    if key == SET_NAME and not requirement.includes:
        return f"now also excludes other workloads by their {new}"
    had = [old.get(key) for m in selected if key in m.renamed for old in m.old_labels()]
    if lost := [
        v for v in requirement.values if requirement.includes and not {None, str(v)} & {*had}
    ]:
        return f"no longer selects the pods with {key}={lost[0]}"
    return None
