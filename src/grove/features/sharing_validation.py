"""Validates `resourceSharing` and the inline claim templates, and what an edit does to them."""

from collections.abc import Iterator

from grove.api import kinds
from grove.api.base import entries_of, part_of
from grove.api.kinds import Kind
from grove.api.podcliqueset import GroupTemplate, SetTemplate
from grove.api.sharing import ChildFilter, CliqueFilter, GroupSharing, SetSharing, Sharing
from grove.plan.core import fields
from grove.plan.core.canonical import canonical
from grove.plan.core.fields import FieldError, TemplateLevel, repeats
from grove.plan.core.limits import MAX_SHARING
from grove.plan.model.feature import Submission
from grove.plan.validation.naming import DNS_RULE, SUBDOMAIN_RULE, is_label, is_subdomain

_TEMPLATES = f"{fields.TEMPLATE}.resourceClaimTemplates"
_FIXED = "cannot be changed, since claims are never edited; restore it, or create a new set"


def check_sharing(submission: Submission) -> Iterator[FieldError]:
    template, previous = submission.accepted.template, submission.previous
    added = fields.added(previous.template if previous else None, template)
    yield from _templates(template)
    for path, level in fields.levels(template):
        field, count = f"{path}.resourceSharing", len(level.resource_sharing)
        yield from _entries(field, level, template)
        # A set that an earlier release accepted cannot change its entries.
        if count > MAX_SHARING and path in added:
            message = f"has {count} entries, and the limit is {MAX_SHARING}"
            yield FieldError(field, f"{message}; put more devices in one claim")
    if previous:
        yield from _template_changes(previous.template, template)
        yield from _entry_changes(previous.template, template)


def _templates(template: SetTemplate) -> Iterator[FieldError]:
    inline = [(f"{_TEMPLATES}[{i}]", e) for i, e in enumerate(template.resource_claim_templates)]
    yield from repeats((f"{path}.name", claim.name) for path, claim in inline)
    for path, claim in inline:
        if not claim.name:
            yield FieldError(f"{path}.name", "is required; add it")
        if not entries_of(part_of(claim.template_spec, "spec", "devices"), "requests"):
            field = f"{path}.templateSpec.spec.devices.requests"
            yield FieldError(field, "request at least one device")
        metadata = claim.template_spec.get("metadata") or {}
        if not (isinstance(metadata, dict) and isinstance(metadata.get("labels") or {}, dict)):
            field = f"{path}.templateSpec.metadata"
            yield FieldError(field, "must be a mapping, as must its labels")


def _entries(field: str, level: TemplateLevel, template: SetTemplate) -> Iterator[FieldError]:
    entries = [(f"{field}[{i}]", entry) for i, entry in enumerate(level.resource_sharing)]
    inline = {claim.name for claim in template.resource_claim_templates}
    yield from repeats((f"{path}.name", entry.name) for path, entry in entries)
    for path, entry in entries:
        if not is_subdomain(entry.name):
            message = f"{entry.name!r} cannot be part of a claim's name; {SUBDOMAIN_RULE}"
            yield FieldError(f"{path}.name", message)
        if entry.namespace and entry.name in inline:
            message = f"{entry.name!r} is also an inline template; remove this, or rename that"
            yield FieldError(f"{path}.namespace", message)
        elif entry.namespace and not is_label(entry.namespace):
            message = f"{entry.namespace!r} is no namespace; {DNS_RULE}"
            yield FieldError(f"{path}.namespace", message)
        if (only := filter_of(entry)) is not None:
            yield from _filter(f"{path}.filter", only, level, template)


def _filter(
    path: str, only: CliqueFilter, level: TemplateLevel, template: SetTemplate
) -> Iterator[FieldError]:
    cliques = [clique.name for clique in template.cliques]
    known = level.clique_names if isinstance(level, GroupTemplate) else cliques
    lists = [("childCliqueNames", only.child_clique_names, known)]
    if isinstance(only, ChildFilter):
        groups = [group.name for group in template.pod_clique_scaling_groups]
        lists.append(("childScalingGroupNames", only.child_scaling_group_names, groups))
    if not any(listed for _, listed, _ in lists):
        yield FieldError(path, "lists nothing; name some children, or remove it")
    for field, listed, choices in lists:
        for position, name in enumerate(listed):
            if name not in choices:
                message = f"there is no {name!r} here; there are: {', '.join(choices) or 'none'}"
                yield FieldError(f"{path}.{field}[{position}]", message)


def _template_changes(old: SetTemplate, new: SetTemplate) -> Iterator[FieldError]:
    before, after, used = _specs(old), _specs(new), _names_in_use(old)
    for position, claim in enumerate(new.resource_claim_templates):
        path = f"{_TEMPLATES}[{position}]"
        if before.get(claim.name, after[claim.name]) != after[claim.name]:
            yield FieldError(path, _FIXED)
        elif claim.name in used and claim.name not in before:
            message = f"would take the place of the ResourceClaimTemplate {claim.name!r} in use"
            yield FieldError(f"{path}.name", f"{message}; rename it")
    for name in sorted((before.keys() - after.keys()) & (used | _names_in_use(new))):
        advice = "restore it, and remove it in a later edit than the last entry that names it"
        yield FieldError(_TEMPLATES, f"{name!r} is still in use; {advice}")


def _specs(template: SetTemplate) -> dict[str, object]:
    """The inline templates without their metadata, which Go Grove's CRD drops from stored sets."""
    inline = template.resource_claim_templates
    return {claim.name: canonical(claim.template_spec.get("spec")) for claim in inline}


def _names_in_use(template: SetTemplate) -> set[str]:
    entries = (entry for _, level in fields.levels(template) for entry in level.resource_sharing)
    return {entry.name for entry in entries if not entry.namespace}


def _entry_changes(old: SetTemplate, new: SetTemplate) -> Iterator[FieldError]:
    """A filter may change for a child that comes, goes or moves, since that gets other pods."""
    moved = _named([place.clique for place in fields.places(old) ^ fields.places(new)], [])
    for path, before, after in fields.counterparts(old, new):
        was, now, field = before.resource_sharing, after.resource_sharing, f"{path}.resourceSharing"
        if list(map(_fixed_part, was)) != list(map(_fixed_part, now)):
            yield FieldError(field, _FIXED)
            continue
        for position, (one, other) in enumerate(zip(was, now, strict=True)):
            differing = (_selected(one) ^ _selected(other)) - moved
            for _, name in sorted(differing & _children(before) & _children(after))[:1]:
                message = f"cannot be changed for {name!r}, whose pods keep their claims"
                advice = "add or remove only the names of what this edit adds or removes"
                yield FieldError(f"{field}[{position}].filter", f"{message}; {advice}")


def unchanged_entries(old: SetTemplate, new: SetTemplate) -> Iterator[str]:
    """The paths of the entries that `old` has at the same level, with no narrower filter."""
    for path, before, after in fields.counterparts(old, new):
        pairs = zip(before.resource_sharing, after.resource_sharing, strict=False)
        for position, (was, now) in enumerate(pairs):
            if _fixed_part(was) == _fixed_part(now) and _selected(now) <= _selected(was):
                yield f"{path}.resourceSharing[{position}]"


def filter_of(entry: Sharing) -> CliqueFilter | None:
    return entry.filter if isinstance(entry, SetSharing | GroupSharing) else None


def _fixed_part(entry: Sharing) -> object:
    return entry.name, entry.namespace, entry.scope, filter_of(entry) is None


def _selected(entry: Sharing) -> set[tuple[Kind, str]]:
    only = filter_of(entry) or CliqueFilter()
    groups = only.child_scaling_group_names if isinstance(only, ChildFilter) else []
    return _named(only.child_clique_names, groups)


def _children(level: TemplateLevel) -> set[tuple[Kind, str]]:
    if isinstance(level, SetTemplate):
        groups = [group.name for group in level.pod_clique_scaling_groups]
        return _named([clique.name for clique in level.cliques], groups)
    return _named(level.clique_names if isinstance(level, GroupTemplate) else [], [])


def _named(cliques: list[str], groups: list[str]) -> set[tuple[Kind, str]]:
    return {(kinds.CLIQUE, name) for name in cliques} | {(kinds.GROUP, name) for name in groups}
