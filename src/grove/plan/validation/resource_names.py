"""Finds the resources of a feature whose names are too long, or the same as another's."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from grove.api.kinds import Kind
from grove.plan.core import fields
from grove.plan.core.fields import Component, FieldError
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.feature import Feature, Scope
from grove.plan.validation.naming import has_surge, highest_index, is_subdomain

_ANY_INDEX = 918_273_645
"""Stands for every index. No set is that large."""
_MOST_COMPARED = 500


class _Resource(NamedTuple):
    """Identifies a resource across templates."""

    name: str
    scope_kind: Kind
    scope_name: str
    scope_index: int | None


def adds_resources(
    feature: Feature, accepted: AcceptedTemplate, previous: AcceptedTemplate
) -> bool:
    before = {resource for _, resource in _resources(feature, previous)}
    return any(resource not in before for _, resource in _resources(feature, accepted))


def check_resource_names(
    feature: Feature, accepted: AcceptedTemplate, previous: AcceptedTemplate | None
) -> Iterator[FieldError]:
    """Reports nothing that `previous` had already."""
    known = {name for _, name in _too_long(feature, previous)} if previous else set()
    for path, name in _too_long(feature, accepted):
        if name not in known:
            message = f"the name of its {feature.kind.kind} {name} is too long; shorten it"
            yield FieldError(path, message)
    yield from _clashes(feature, accepted, previous)


def _too_long(feature: Feature, accepted: AcceptedTemplate) -> Iterator[tuple[str, str]]:
    def index_of(component: Component | None) -> int:
        return highest_index(component) if component and has_surge(component) else 0

    found = _resources(feature, accepted, index_of)
    return ((path, resource.name) for path, resource in found if not is_subdomain(resource.name))


def _clashes(
    feature: Feature, accepted: AcceptedTemplate, previous: AcceptedTemplate | None
) -> Iterator[FieldError]:
    """A resource that an edit removes stays beside the added ones until its pods are gone."""
    present = list(_resources(feature, accepted))
    paths = {resource: path for path, resource in present}
    before = dict.fromkeys(r for _, r in _resources(feature, previous)) if previous else {}
    seen: dict[tuple[str, ...], list[tuple[str | None, list[str]]]] = {}
    for resource in before:
        words = resource.name.split("-")
        seen.setdefault(_shape(words), []).append((paths.get(resource), words))
    for path, resource in (entry for entry in present if entry[1] not in before):
        words = resource.name.split("-")
        alike = seen.setdefault(_shape(words), [])
        for other_path, other in alike[:_MOST_COMPARED]:
            if common := _common_name(words, other):
                # A clash that needs an index above 0 may never happen, so is only a warning.
                firsts = {"-".join(w).replace(str(_ANY_INDEX), "0") for w in (words, other)}
                clash = f"is also one of {other_path}; rename either"
                if other_path is None:
                    clash = "is also one that this edit removes; rename it, or add it later"
                message = f"its {feature.kind.kind} {common} {clash}"
                yield FieldError(path, message, fatal=len(firsts) == 1)
                break
        alike.append((path, words))


def _shape(words: list[str]) -> tuple[str, ...]:
    return tuple("" if word.isdigit() else word for word in words)


def _common_name(one: list[str], other: list[str]) -> str | None:
    words = []
    for pair in zip(one, other, strict=True):
        fixed = set(pair) - {str(_ANY_INDEX)}
        if len(fixed) > 1:
            return None
        words.append(fixed.pop() if fixed else "0")
    return "-".join(words)


def _resources(
    feature: Feature,
    accepted: AcceptedTemplate,
    index_of: Callable[[Component | None], int] = lambda _: _ANY_INDEX,
) -> Iterator[tuple[str, _Resource]]:
    """The resources of each level, and of one replica of it. `index_of(None)` is the set's."""
    replica = Scope(accepted, replica=index_of(None))
    group_of = accepted.template.groups_by_member()
    wholes = [(fields.TEMPLATE, Scope(accepted))]
    wholes += ((path, replace(replica, group=g)) for path, g in fields.groups(accepted.template))
    for path, clique in fields.cliques(accepted.template):
        group = group_of.get(clique.name)
        index = index_of(group) if group else None
        wholes.append((path, replace(replica, group=group, group_replica=index, clique=clique)))
    for path, whole in wholes:
        for scope in (whole, whole.at(index_of(whole.clique or whole.group))):
            for resource in feature.resources(scope):
                yield path, _Resource(resource.name, scope.kind, scope.name, scope.index)
