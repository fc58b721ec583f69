"""Multi-node NVLink: a ComputeDomain for the pods that share GPU memory, and a claim on it in each.

NVIDIA's DRA driver does the rest. It also makes the claim template, under the domain's name.
"""

from collections.abc import Iterator
from dataclasses import replace

from grove.api import labels
from grove.api.base import Manifest
from grove.api.capacity import PodClaim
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
from grove.features.pod_claims import with_claims
from grove.plan.core.conditions import DOMAINS_UNAVAILABLE, Finding
from grove.plan.core.fields import Problem
from grove.plan.model.accepted import Intent
from grove.plan.model.cluster_info import Facts
from grove.plan.model.feature import Action, Companion, Feature, Submission
from grove.plan.model.scope import Site

COMPUTE_DOMAIN = Kind("resource.nvidia.com/v1beta1", "ComputeDomain", "computedomains")

_OFF = f"{SWITCH} is off in the operator's configuration"


class Mnnvl(Feature):
    kind = COMPUTE_DOMAIN
    finalizer = "grove.io/computedomain-finalizer"
    outdates_pods = True  # Their claims are bound to the UID of the old domain.

    def __init__(self, *, enabled: bool) -> None:
        self._enabled = enabled

    def is_used_by(self, intent: Intent) -> bool:
        return any(each.get(labels.MNNVL_GROUP, NONE) != NONE for _, each in annotated(intent))

    def validate(self, submission: Submission) -> Iterator[Problem]:
        return check_enrolment(submission, enabled=self._enabled)

    def why_unavailable(self, facts: Facts) -> str | None:
        return super().why_unavailable(facts) if self._enabled else _OFF

    def findings(self, intent: Intent, facts: Facts) -> Iterator[Finding]:
        if cause := self.why_unavailable(facts):
            reason = "ComputeDomainsNotServed" if self._enabled else "MNNVLDisabled"
            yield Finding(DOMAINS_UNAVAILABLE, True, reason, f"no new one can be created: {cause}")

    def companions(self, site: Site) -> Iterator[Companion]:
        domains = {
            enrolment.domain(member): enrolment.name
            for member, enrolment in _members(site)
            if (home := enrolment.home(member)).kind == site.kind and home.index == site.index
        }
        place = {labels.COMPONENT: "pcs-computedomain", labels.SET_REPLICA: str(site.replica)}
        for name, group in domains.items():
            # Older drivers require `numNodes`. With 0, a pod waits only for its own node's daemon.
            spec = {"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": name}}}
            own = {labels.NAME: name, labels.MNNVL_GROUP: group}
            yield Companion(name, site.labels | place | own, {"spec": spec})

    def clique_spec(self, site: Site, pod_spec: Manifest) -> Manifest:
        domain = _domain_of(site)
        if domain is None or not uses_gpus(pod_spec) or channel_claim(pod_spec):
            return pod_spec
        claim = {"name": labels.MNNVL_CLAIM, "resourceClaimTemplateName": domain}
        return with_claims(pod_spec, [claim], has_gpu)

    def needs(self, pod: Site, pod_spec: Manifest) -> Iterator[str]:
        domain, claim = _domain_of(pod), channel_claim(pod_spec)
        if domain and claim and claim.get("resourceClaimTemplateName") == domain:
            yield domain

    def reference(self, claim: PodClaim) -> str:
        return claim.resource_claim_template_name

    def failure_code(self, site_kind: Kind, action: Action) -> str:
        return f"ERR_{action}_COMPUTEDOMAIN"


def _domain_of(site: Site) -> str | None:
    enrolment = site.clique and enrolment_of(site.intent, site.group, site.clique)
    return enrolment.domain(site) if enrolment else None


def _members(site: Site) -> Iterator[tuple[Site, Enrolment]]:
    """The enrolled cliques within a site that have GPUs, in any template that is in use."""
    if site.idle or (site.index is None) != (site.clique is not None):
        return
    group_of = site.intent.template.groups_by_member()
    for clique in (c for each in (site.intent.template, *site.earlier) for c in each.cliques):
        group = group_of.get(clique.name)
        if site.clique:
            within = clique.name == site.clique.name
        else:
            within = site.group is None or (group is not None and group.name == site.group.name)
        enrolment = enrolment_of(site.intent, group, clique) if within else None
        if enrolment and uses_gpus(clique.spec.pod_spec):
            yield replace(site, group=group, clique=clique), enrolment
