"""Shared ResourceClaims: one for a whole set, group or clique, or one for each of its replicas."""

from collections.abc import Iterator
from functools import partial

from grove.api import kinds, labels, names
from grove.api.base import Manifest, entries_of
from grove.api.core import PodClaim, Stateful
from grove.api.kinds import Kind
from grove.api.podcliqueset import GroupTemplate, SetTemplate
from grove.api.sharing import ChildFilter, CliqueFilter, GroupSharing, SetSharing, Sharing
from grove.plan.core import fields
from grove.plan.core.canonical import canonical
from grove.plan.core.fields import FieldError, TemplateLevel, repeats
from grove.plan.core.limits import MAX_SHARING
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.model.feature import Action, Feature, PodResource, Scope, Source, Submission
from grove.plan.validation.naming import DNS_RULE, SUBDOMAIN_RULE, is_label, is_subdomain
from grove.plan.workload.pod_manifest import part_of, with_claims

_LEVELS = {kinds.SET: "PCS", kinds.GROUP: "PCSG", kinds.CLIQUE: "PCLQ"}

_TEMPLATES = f"{fields.TEMPLATE}.resourceClaimTemplates"
_FIXED = "cannot be changed, since claims are never edited; restore it, or create a new set"


class ClaimSharing(Feature):
    kind = kinds.CLAIM

    def is_used_by(self, accepted: AcceptedTemplate) -> bool:
        return any(level.resource_sharing for _, level in fields.levels(accepted.template))

    def validate(self, submission: Submission) -> Iterator[FieldError]:
        template = submission.accepted.template
        yield from _templates(template)
        for path, level in fields.levels(template):
            field, count = f"{path}.resourceSharing", len(level.resource_sharing)
            yield from _entries(field, level, template)
            # A set that an earlier release accepted cannot change its entries.
            if count > MAX_SHARING and not submission.previous:
                message = f"has {count} entries, and the limit is {MAX_SHARING}"
                yield FieldError(field, f"{message}; put more devices in one claim")
        if submission.previous:
            yield from _changes(submission.previous.template, template)

    def sources(self, accepted: AcceptedTemplate) -> Iterator[tuple[str, Source]]:
        for path, level in fields.levels(accepted.template):
            for position, entry in enumerate(level.resource_sharing):
                if isinstance(source := _template(accepted, entry), Source):
                    yield f"{path}.resourceSharing[{position}]", source

    def resources(self, scope: Scope) -> Iterator[PodResource]:
        for name, entry in _claims_at(scope):
            own = scope.labels | {labels.COMPONENT: "resource-claim"}
            yield PodResource(name, own, _template(scope.accepted, entry))

    def needs(self, pod: Scope, pod_spec: Manifest) -> list[str]:
        claims = (claim for scope in pod.and_enclosing() for claim in _claims_at(scope))
        return [name for name, entry in claims if _reaches(entry, pod)]

    def pod_spec(self, scope: Scope, pod_spec: Manifest, cluster_info: ClusterInfo) -> Manifest:
        newest = partial(cluster_info.newest_resource, self.kind, scope.accepted.metadata.namespace)
        claims = [
            {"name": n if is_label(n) else names.hashed(n, n), "resourceClaimName": newest(n)}
            for n in self.needs(scope, pod_spec)
        ]
        return with_claims(pod_spec, claims)

    def reference(self, claim: PodClaim) -> str:
        return claim.resource_claim_name

    def ties_to_nodes(self, resource: Stateful) -> bool:
        return bool(part_of(resource.status, "allocation", "nodeSelector"))

    def failure_code(self, scope_kind: Kind, action: Action) -> str:
        return f"ERR_SYNC_{_LEVELS[scope_kind]}_RESOURCE_CLAIM"


def _claims_at(scope: Scope) -> Iterator[tuple[str, Sharing]]:
    wanted, infix = ("AllReplicas", "all") if scope.index is None else ("PerReplica", scope.index)
    entries = (entry for entry in scope.level.resource_sharing if entry.scope == wanted)
    return ((f"{scope.name}-{infix}-{entry.name}", entry) for entry in entries)


def _template(accepted: AcceptedTemplate, entry: Sharing) -> Manifest | Source:
    for inline in () if entry.namespace else accepted.template.resource_claim_templates:
        if inline.name == entry.name:
            return inline.template_spec
    return Source(kinds.CLAIM_TEMPLATE, entry.namespace or accepted.metadata.namespace, entry.name)


def _reaches(entry: Sharing, pod: Scope) -> bool:
    """Whether an entry's filter selects a pod, by the name of its clique or of its group."""
    only = entry.filter if isinstance(entry, SetSharing | GroupSharing) else None
    if only is None or (pod.clique and pod.clique.name in only.child_clique_names):
        return True
    groups = only.child_scaling_group_names if isinstance(only, ChildFilter) else ()
    return pod.group is not None and pod.group.name in groups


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
        if isinstance(entry, SetSharing | GroupSharing) and entry.filter is not None:
            yield from _filter(f"{path}.filter", entry.filter, level, template)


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


def _changes(old: SetTemplate, new: SetTemplate) -> Iterator[FieldError]:
    if _specs(old) != _specs(new):
        yield FieldError(_TEMPLATES, _FIXED)
    for path, before, after in fields.counterparts(old, new):
        if before.resource_sharing != after.resource_sharing:
            yield FieldError(f"{path}.resourceSharing", _FIXED)


def _specs(template: SetTemplate) -> list[object]:
    """The inline templates without their metadata, which Go Grove's CRD drops from stored sets."""
    inline = template.resource_claim_templates
    return [(claim.name, canonical(claim.template_spec.get("spec"))) for claim in inline]
