"""Admission rules for claim templates and for the entries that share them."""

from collections.abc import Iterator

from grove.api.base import entries_of
from grove.api.podcliqueset import GroupTemplate, SetTemplate
from grove.api.sharing import ChildFilter, CliqueFilter, GroupSharing, SetSharing
from grove.features.pod_claims import part_of
from grove.plan import paths
from grove.plan.canonical import canonical
from grove.plan.feature import Submission
from grove.plan.limits import MAX_SHARING
from grove.plan.paths import Level
from grove.plan.problems import Problem, repeats
from grove.plan.validation.naming import DNS_RULE, SUBDOMAIN_RULE, is_label, is_subdomain

_TEMPLATES = f"{paths.TEMPLATE}.resourceClaimTemplates"
_FIXED = "cannot be changed, since claims are never edited; restore it, or create a new set"


def check(submission: Submission) -> Iterator[Problem]:
    template = submission.intent.template
    yield from _templates(template)
    for path, level in paths.levels(template):
        yield from _entries(f"{path}.resourceSharing", level, template)
        # A set that an earlier release accepted cannot change its entries.
        if len(level.resource_sharing) > MAX_SHARING and not submission.previous:
            message = f"has {len(level.resource_sharing)} entries, and the limit is {MAX_SHARING}"
            yield Problem(f"{path}.resourceSharing", f"{message}; put more devices in one claim")
    if submission.previous:
        yield from _changes(submission.previous.template, template)


def _templates(template: SetTemplate) -> Iterator[Problem]:
    inline = [(f"{_TEMPLATES}[{i}]", e) for i, e in enumerate(template.resource_claim_templates)]
    yield from repeats((f"{path}.name", each.name) for path, each in inline)
    for path, each in inline:
        if not each.name:
            yield Problem(f"{path}.name", "is required; add it")
        if not entries_of(part_of(each.template_spec, "spec", "devices"), "requests"):
            yield Problem(
                f"{path}.templateSpec.spec.devices.requests", "request at least one device"
            )
        metadata = each.template_spec.get("metadata") or {}
        if not (isinstance(metadata, dict) and isinstance(metadata.get("labels") or {}, dict)):
            yield Problem(f"{path}.templateSpec.metadata", "must be a mapping, as must its labels")


def _entries(field: str, level: Level, template: SetTemplate) -> Iterator[Problem]:
    entries = [(f"{field}[{i}]", entry) for i, entry in enumerate(level.resource_sharing)]
    inline = {each.name for each in template.resource_claim_templates}
    yield from repeats((f"{path}.name", entry.name) for path, entry in entries)
    for path, entry in entries:
        if not is_subdomain(entry.name):
            message = f"{entry.name!r} cannot be part of a claim's name; {SUBDOMAIN_RULE}"
            yield Problem(f"{path}.name", message)
        if entry.namespace and entry.name in inline:
            message = f"{entry.name!r} is also an inline template; remove this, or rename that"
            yield Problem(f"{path}.namespace", message)
        elif entry.namespace and not is_label(entry.namespace):
            yield Problem(f"{path}.namespace", f"{entry.namespace!r} is no namespace; {DNS_RULE}")
        if isinstance(entry, SetSharing | GroupSharing) and entry.filter is not None:
            yield from _filter(f"{path}.filter", entry.filter, level, template)


def _filter(
    path: str, only: CliqueFilter, level: Level, template: SetTemplate
) -> Iterator[Problem]:
    cliques = [each.name for each in template.cliques]
    known = level.clique_names if isinstance(level, GroupTemplate) else cliques
    lists = [("childCliqueNames", only.child_clique_names, known)]
    if isinstance(only, ChildFilter):
        groups = [each.name for each in template.pod_clique_scaling_groups]
        lists.append(("childScalingGroupNames", only.child_scaling_group_names, groups))
    if not any(listed for _, listed, _ in lists):
        yield Problem(path, "lists nothing; name some children, or remove it")
    for field, listed, choices in lists:
        for position, name in enumerate(listed):
            if name not in choices:
                message = f"there is no {name!r} here; there are: {', '.join(choices) or 'none'}"
                yield Problem(f"{path}.{field}[{position}]", message)


def _changes(old: SetTemplate, new: SetTemplate) -> Iterator[Problem]:
    if _specs(old) != _specs(new):
        yield Problem(_TEMPLATES, _FIXED)
    for path, before, after in paths.counterparts(old, new):
        if before.resource_sharing != after.resource_sharing:
            yield Problem(f"{path}.resourceSharing", _FIXED)


def _specs(template: SetTemplate) -> list[object]:
    """Without their metadata, which Go Grove's CRD has dropped from sets that it stored."""
    inline = template.resource_claim_templates
    return [(each.name, canonical(each.template_spec.get("spec"))) for each in inline]
