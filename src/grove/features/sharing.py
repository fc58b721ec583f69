"""Shared ResourceClaims: one for a whole set, group or clique, or one for each of its replicas."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from grove.api import kinds, labels, names
from grove.api.base import Manifest, part_of
from grove.api.core import PodClaim, Stateful
from grove.api.kinds import Kind
from grove.api.sharing import ChildFilter, Sharing
from grove.features.sharing_validation import check_sharing, filter_of
from grove.plan.core import fields
from grove.plan.core.fields import FieldError, TemplateLevel
from grove.plan.core.pod_specs import with_claims
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.model.feature import Action, Feature, PodResource, Scope, Source, Submission
from grove.plan.validation.naming import is_label

_LEVELS = {kinds.SET: "PCS", kinds.GROUP: "PCSG", kinds.CLIQUE: "PCLQ"}


class ClaimSharing(Feature):
    kind = kinds.CLAIM

    def is_used_by(self, accepted: AcceptedTemplate) -> bool:
        return any(level.resource_sharing for _, level in fields.levels(accepted.template))

    def validate(self, submission: Submission) -> Iterator[FieldError]:
        return check_sharing(submission)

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
        pod = _in_its_template(pod)
        claims = (claim for scope in pod.and_enclosing() for claim in _claims_at(scope))
        return [name for name, entry in claims if _reaches(entry, pod)]

    def pod_spec(self, scope: Scope, pod_spec: Manifest, cluster_info: ClusterInfo) -> Manifest:
        newest = partial(cluster_info.newest_resource, self.kind, scope.accepted.metadata.namespace)
        claims = [
            {"name": n if is_label(n) else names.hashed(n, n), "resourceClaimName": newest(n)}
            for n in self.needs(scope, pod_spec)
        ]
        return with_claims(_with_newest_claims(pod_spec, newest), claims)

    def reference(self, claim: PodClaim) -> str:
        return claim.resource_claim_name

    def ties_to_nodes(self, resource: Stateful) -> bool:
        return bool(part_of(resource.status, "allocation", "nodeSelector"))

    def failure_code(self, scope_kind: Kind, action: Action) -> str:
        return f"ERR_SYNC_{_LEVELS[scope_kind]}_RESOURCE_CLAIM"


def templates_for(clique: Scope) -> Iterator[Manifest | Source]:
    """The templates of the shared claims that a clique's pods get."""
    clique = _in_its_template(clique)
    levels: list[TemplateLevel | None] = [clique.accepted.template, clique.group, clique.clique]
    for level in filter(None, levels):
        entries = (entry for entry in level.resource_sharing if _reaches(entry, clique))
        yield from (_template(clique.accepted, entry) for entry in entries)


def _with_newest_claims(pod_spec: Manifest, newest: Callable[[str], str]) -> Manifest:
    """A pod spec may name a shared claim itself, and must then follow that claim's replacement."""

    def followed(claim: object) -> object:
        if isinstance(claim, dict) and isinstance(name := claim.get("resourceClaimName"), str):
            return claim | {"resourceClaimName": newest(name)}
        return claim

    own = pod_spec.get("resourceClaims")
    if not isinstance(own, list):
        return pod_spec
    return pod_spec | {"resourceClaims": [followed(claim) for claim in own]}


def _claims_at(scope: Scope) -> Iterator[tuple[str, Sharing]]:
    wanted, infix = ("AllReplicas", "all") if scope.index is None else ("PerReplica", scope.index)
    entries = (entry for entry in scope.level.resource_sharing if entry.scope == wanted)
    return ((f"{scope.name}-{infix}-{entry.name}", entry) for entry in entries)


def _template(accepted: AcceptedTemplate, entry: Sharing) -> Manifest | Source:
    for inline in () if entry.namespace else accepted.template.resource_claim_templates:
        if inline.name == entry.name:
            return inline.template_spec
    return Source(kinds.CLAIM_TEMPLATE, entry.namespace or accepted.metadata.namespace, entry.name)


def _in_its_template(pod: Scope) -> Scope:
    """Filters lose the name of a removed clique, but its pods keep their claims while they run."""
    if not (pod.earlier and pod.clique):
        return pod
    place = fields.Place(pod.group.name if pod.group else None, pod.clique.name)
    for template in (pod.accepted.template, *pod.earlier):
        if place in fields.places(template):
            group = template.groups_by_member().get(place.clique)
            return replace(pod, accepted=replace(pod.accepted, template=template), group=group)
    return pod


def _reaches(entry: Sharing, pod: Scope) -> bool:
    """Whether an entry's filter selects a pod, by the name of its clique or of its group."""
    only = filter_of(entry)
    if only is None or (pod.clique and pod.clique.name in only.child_clique_names):
        return True
    groups = only.child_scaling_group_names if isinstance(only, ChildFilter) else ()
    return pod.group is not None and pod.group.name in groups
