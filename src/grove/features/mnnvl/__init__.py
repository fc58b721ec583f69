"""Multi-node NVLink: a ComputeDomain for the pods that share GPU memory, and a claim on it in each.

NVIDIA's DRA driver does the rest. It also makes the claim template, under the domain's name.
"""

from collections.abc import Iterator
from dataclasses import replace

from grove.api import labels
from grove.api.base import Manifest
from grove.api.core import PodClaim
from grove.api.kinds import Kind
from grove.features.mnnvl.enrolment import (
    NONE,
    SWITCH,
    Enrolment,
    annotated,
    channel_claim,
    check_enrolment,
    enrolment_of,
    has_gpu,
    uses_gpus,
)
from grove.plan.core.conditions import DOMAINS_UNAVAILABLE, ConditionUpdate
from grove.plan.core.fields import FieldError
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.model.feature import Action, Feature, PodResource, Scope, Submission
from grove.plan.workload.pod_manifest import with_claims

COMPUTE_DOMAIN = Kind("resource.nvidia.com/v1beta1", "ComputeDomain", "computedomains")

_OFF = f"{SWITCH} is off in the operator's configuration"


class Mnnvl(Feature):
    kind = COMPUTE_DOMAIN
    finalizer = "grove.io/computedomain-finalizer"
    outdates_pods = True  # A pod's claim is bound to the UID of the old domain.

    def __init__(self, *, enabled: bool) -> None:
        self._enabled = enabled

    def is_used_by(self, accepted: AcceptedTemplate) -> bool:
        return any(found.get(labels.MNNVL_GROUP, NONE) != NONE for _, found in annotated(accepted))

    def validate(self, submission: Submission) -> Iterator[FieldError]:
        return check_enrolment(submission, enabled=self._enabled)

    def why_unavailable(self, cluster_info: ClusterInfo) -> str | None:
        return super().why_unavailable(cluster_info) if self._enabled else _OFF

    def condition_updates(
        self, accepted: AcceptedTemplate, cluster_info: ClusterInfo
    ) -> Iterator[ConditionUpdate]:
        if cause := self.why_unavailable(cluster_info):
            reason = "ComputeDomainsNotServed" if self._enabled else "MNNVLDisabled"
            message = f"no new one can be created: {cause}"
            yield ConditionUpdate(DOMAINS_UNAVAILABLE, True, reason, message)

    def resources(self, scope: Scope) -> Iterator[PodResource]:
        domains = {
            enrolment.domain(member): enrolment.name
            for member, enrolment in _members(scope)
            if (owner := enrolment.owning_scope(member)).kind == scope.kind
            and owner.index == scope.index
        }
        common = {labels.COMPONENT: "pcs-computedomain", labels.SET_REPLICA: str(scope.replica)}
        for name, group in domains.items():
            # Older drivers require `numNodes`. With 0, a pod waits only for its own node's daemon.
            spec = {"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": name}}}
            own = {labels.NAME: name, labels.MNNVL_GROUP: group}
            yield PodResource(name, scope.labels | common | own, {"spec": spec})

    def clique_spec(self, scope: Scope, pod_spec: Manifest) -> Manifest:
        domain = _domain_of(scope)
        if domain is None or not uses_gpus(pod_spec) or channel_claim(pod_spec):
            return pod_spec
        claim = {"name": labels.MNNVL_CLAIM, "resourceClaimTemplateName": domain}
        return with_claims(pod_spec, [claim], has_gpu)

    def needs(self, pod: Scope, pod_spec: Manifest) -> Iterator[str]:
        domain, claim = _domain_of(pod), channel_claim(pod_spec)
        if domain and claim and claim.get("resourceClaimTemplateName") == domain:
            yield domain

    def reference(self, claim: PodClaim) -> str:
        return claim.resource_claim_template_name

    def failure_code(self, scope_kind: Kind, action: Action) -> str:
        return f"ERR_{action}_COMPUTEDOMAIN"


def _domain_of(scope: Scope) -> str | None:
    enrolment = scope.clique and enrolment_of(scope.accepted, scope.group, scope.clique)
    return enrolment.domain(scope) if enrolment else None


def _members(scope: Scope) -> Iterator[tuple[Scope, Enrolment]]:
    """The enrolled cliques within a scope that have GPUs, in any template that is in use."""
    if scope.idle or (scope.index is None) != (scope.clique is not None):
        return
    group_of = scope.accepted.template.groups_by_member()
    for clique in (c for t in (scope.accepted.template, *scope.earlier) for c in t.cliques):
        group = group_of.get(clique.name)
        if scope.clique:
            within = clique.name == scope.clique.name
        else:
            within = scope.group is None or (group is not None and group.name == scope.group.name)
        enrolment = enrolment_of(scope.accepted, group, clique) if within else None
        if enrolment and uses_gpus(clique.spec.pod_spec):
            yield replace(scope, group=group, clique=clique), enrolment
