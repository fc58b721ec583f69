"""Checks that Kubernetes will accept the names, labels and annotations of generated objects."""

import re
from collections.abc import Iterator, Mapping

from grove.api import names
from grove.api.disruption import DisruptionBudget
from grove.api.meta import ObjectMeta
from grove.api.podcliqueset import GroupTemplate, SetTemplate, UpdateType
from grove.plan.core import fields
from grove.plan.core.fields import Component, FieldError, Place
from grove.plan.core.layouts import Role, components_of
from grove.plan.core.pace import most_substitutes, rolling_update_params

_MAX_ANNOTATION_BYTES = 256 * 1024

_DNS_LABEL = re.compile(r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?")
_INDEX = re.compile(r"0|[1-9][0-9]*")
_DNS_PART = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_DNS_SUBDOMAIN = re.compile(rf"{_DNS_PART}(?:\.{_DNS_PART})*")
_LABEL_VALUE = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_KEY = re.compile(rf"(?:(?=[^/]{{1,253}}/){_DNS_SUBDOMAIN.pattern}/)?{_LABEL_VALUE.pattern}")

DNS_RULE = "use at most 63 lower-case letters, digits and '-', with no '-' at either end"
SUBDOMAIN_RULE = "use lower-case letters, digits, '-' and '.'"
_LABEL_RULE = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at both ends"


def is_label(name: str) -> bool:
    return _DNS_LABEL.fullmatch(name) is not None


def is_subdomain(name: str) -> bool:
    return len(name) <= 253 and _DNS_SUBDOMAIN.fullmatch(name) is not None


def check_names(
    metadata: ObjectMeta, set_replicas: int, template: SetTemplate
) -> Iterator[FieldError]:
    set_name = metadata.name
    yield from check_labels("metadata.labels", metadata.labels)
    yield from check_annotations("metadata.annotations", metadata.annotations)
    if metadata.namespace and not is_label(metadata.namespace):
        message = f"{metadata.namespace!r} is no namespace; {DNS_RULE}"
        yield FieldError("metadata.namespace", message)
    if not set_name:
        yield FieldError("metadata.name", "is required; add it")
    elif not is_label(set_name) or not set_name[0].isalpha():
        message = f"{set_name!r} cannot name a Service; start with a letter, and {DNS_RULE}"
        yield FieldError("metadata.name", message)
    for path, component in fields.components(template):
        if not is_label(component.name):
            message = f"{component.name!r} cannot be part of a hostname; {DNS_RULE}"
            yield FieldError(f"{path}.name", message)
        yield from check_annotations(f"{path}.annotations", component.annotations)
    for path, clique in fields.cliques(template):
        yield from check_labels(f"{path}.labels", clique.labels)
    yield from _collisions(template)
    yield from _hostnames(set_name, set_replicas, template)


def _collisions(template: SetTemplate) -> Iterator[FieldError]:
    for parts in (fields.cliques(template), fields.groups(template)):
        seen = set()
        for path, part in parts:
            if part.name in seen:
                yield FieldError(f"{path}.name", f"{part.name!r} is used twice; rename one")
            seen.add(part.name)

    groups = template.pod_clique_scaling_groups
    group_of = template.groups_by_member()
    for path, clique in fields.cliques(template):
        own_group = group_of.get(clique.name)
        for group in (other for other in groups if other is not own_group):
            autoscaled = clique.spec.auto_scaling_config and group.scale_config
            if own_group is None and clique.name == group.name and autoscaled:
                message = f"its autoscaler and that of group {group.name!r} would share a name"
                yield FieldError(f"{path}.name", f"{message}; rename one")
            own = Place(own_group.name if own_group else None, clique.name)
            if name := _name_shared_with_a_member(own, group.name, group.clique_names):
                message = f"{name!r} is also the name of a member of group {group.name!r}"
                yield FieldError(f"{path}.name", f"{message}; rename it")


def clashes_with_removed(old: SetTemplate, new: SetTemplate) -> Iterator[FieldError]:
    """What an edit removes exists beside what it adds, until the rollout has ended."""
    advice = "which this edit removes; rename it, or add it once the other is gone"
    before, after = fields.places(old), fields.places(new)
    removed = [place for _, place in fields.cliques_by_place(old) if place not in after]
    for path, place in fields.cliques_by_place(new):
        for other in removed if place not in before else ():
            if name := _shared_name(place, other) or _shared_name(other, place):
                message = f"{name!r} would also name a PodClique of clique {other.clique!r}"
                yield FieldError(f"{path}.name", f"{message}, {advice}")
                break

    kept = components_of(new)
    autoscaled = (c for _, c in fields.top_level(old) if fields.scaling_of(c))
    gone = {c.name: c for c in autoscaled if Role.of(c) not in kept}
    for path, component in fields.top_level(new):
        if fields.scaling_of(component) and component.name in gone:
            kind = "group" if isinstance(gone[component.name], GroupTemplate) else "clique"
            message = f"its autoscaler would share a name with that of {kind} {component.name!r}"
            yield FieldError(f"{path}.name", f"{message}, {advice}")


def _shared_name(place: Place, member: Place) -> str | None:
    if member.group is None:
        return None
    return _name_shared_with_a_member(place, member.group, [member.clique])


def _name_shared_with_a_member(place: Place, group: str, members: list[str]) -> str | None:
    """Finds a clash with a member, which in a set replica is named `<group>-<index>-<clique>`."""
    name = place.clique
    if place.group is not None:
        index, _ = _after(place.group, f"{group}-")
        name = f"{place.group}-{index}-{place.clique}" if index else ""
    index, member = _after(group, name)
    return name if index and member in members else None


def _after(group: str, name: str) -> tuple[str, str]:
    """Splits a name that begins like one of a group's members into the index and the rest."""
    index, _, rest = name.removeprefix(f"{group}-").partition("-")
    return (index, rest) if name.startswith(f"{group}-") and _INDEX.fullmatch(index) else ("", "")


def check_default_budget(
    set_name: str, set_replicas: int, template: SetTemplate, default: DisruptionBudget | None
) -> Iterator[FieldError]:
    """Only warns, since the set may be older than the operator's default."""
    if default is None or any(_hostnames(set_name, set_replicas, template)):
        return

    def protected(component: Component) -> Component:
        return component.model_copy(
            update={"disruption_budget": component.disruption_budget or default}
        )

    members = template.groups_by_member()
    cliques = [c if c.name in members else protected(c) for c in template.cliques]
    groups = list(map(protected, template.pod_clique_scaling_groups))
    whole = template.model_copy(update={"cliques": cliques, "pod_clique_scaling_groups": groups})
    for error in _hostnames(set_name, set_replicas, whole):
        yield FieldError(
            error.path, f"a drain may need a substitute, but {error.message}", fatal=False
        )


def _hostnames(set_name: str, set_replicas: int, template: SetTemplate) -> Iterator[FieldError]:
    group_of = template.groups_by_member()
    for path, clique in fields.cliques(template):
        parent, index = set_name, max(1, set_replicas) - 1
        if group := group_of.get(clique.name):
            parent = names.child(parent, index, group.name)
            index = highest_index(group)
        hostname = names.hostname(names.child(parent, index, clique.name), highest_index(clique))
        if (excess := len(hostname) - names.MAX_LABEL) > 0:
            message = f"the hostname {hostname} is longer than {names.MAX_LABEL} characters"
            yield FieldError(f"{path}.name", f"{message}; shorten the names in it by {excess}")


def highest_index(component: Component) -> int:
    """The highest index of a group's replicas or a clique's pods, with autoscaling and extras.

    Extra instances take no index below `minAvailable`, and they stay. So after one rollout, all
    of a group's replicas may lie above that.
    """
    surge = _most_extras(component)
    skipped = component.min_available if surge and isinstance(component, GroupTemplate) else 0
    return skipped + _largest_size(component) + surge - 1


def has_surge(component: Component) -> bool:
    return _most_extras(component) > 0


def _largest_size(component: Component) -> int:
    scaling = fields.scaling_of(component)
    return max(1, component.sizes.replicas, scaling.max_replicas if scaling else 0)


def _most_extras(component: Component) -> int:
    size = _largest_size(component)
    budget = component.disruption_budget
    try:
        surge = rolling_update_params(component, UpdateType.ROLLING_RECREATE, size).max_surge
        return max(0, surge) + (most_substitutes(budget, size) if budget else 0)
    except (ValueError, OverflowError):  # The checks of the budgets report it.
        return 0


def check_labels(path: str, labels: Mapping[str, str]) -> Iterator[FieldError]:
    for key, value in labels.items():
        if not _KEY.fullmatch(key):
            yield _bad_key(path, key)
        if value and not _LABEL_VALUE.fullmatch(value):
            yield FieldError(f"{path}[{key}]", f"{value!r} is not a label value; use {_LABEL_RULE}")


def check_annotations(path: str, annotations: Mapping[str, str]) -> Iterator[FieldError]:
    yield from (_bad_key(path, key) for key in annotations if not _KEY.fullmatch(key.lower()))
    size = sum(len(f"{key}{value}".encode()) for key, value in annotations.items())
    if size > _MAX_ANNOTATION_BYTES:
        yield FieldError(path, f"{size} bytes is more than {_MAX_ANNOTATION_BYTES}; shorten them")


def _bad_key(path: str, key: str) -> FieldError:
    return FieldError(path, f"{key!r} is not a key; use an optional 'domain/', then {_LABEL_RULE}")
