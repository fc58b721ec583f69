"""Multi-node NVLink: a ComputeDomain for the pods that share GPU memory, and a claim on it in each.

Annotations say which cliques share a domain. NVIDIA's DRA driver does the rest. It also makes the
claim template, under the domain's name.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from grove.api import kinds, labels, names
from grove.api.base import Manifest, entries_of
from grove.api.core import PodClaim
from grove.api.kinds import Kind
from grove.api.meta import ObjectMeta
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, SetTemplate
from grove.features import gpu_claims
from grove.plan.core import fields
from grove.plan.core.conditions import DOMAINS_UNAVAILABLE, ConditionUpdate
from grove.plan.core.fields import FieldError, unchanged
from grove.plan.core.pod_specs import containers_of, requests_any, with_claims
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.model.feature import Action, Feature, PodResource, Scope, Submission
from grove.plan.validation.naming import DNS_RULE, has_surge, highest_index, is_label

GPU = "nvidia.com/gpu"
_GPU_CLASS = "deviceclass.resource.kubernetes.io/gpu.nvidia.com"
"""Kubernetes offers each device class as an extended resource of such a name."""
NONE = "none"
SWITCH = "network.autoMNNVLEnabled"

_LEGACY = "grove.io/auto-mnnvl"

COMPUTE_DOMAIN = Kind("resource.nvidia.com/v1beta1", "ComputeDomain", "computedomains")

_OFF = f"{SWITCH} is off in the operator's configuration"
_NEEDS_SWITCH = f"needs {SWITCH} in the operator's configuration"


class DomainScope(StrEnum):
    SET_REPLICA = "set-replica"
    GROUP_REPLICA = "group-replica"
    CLIQUE = "clique"


class Enrolment(NamedTuple):
    name: str
    """The value of grove.io/mnnvl-group."""
    scope: str

    def owning_scope(self, clique: Scope) -> Scope:
        """The scope that has a clique's domain. Standalone cliques count as one group replica."""
        if self.scope == DomainScope.CLIQUE:
            return clique.at(None)
        if self.scope == DomainScope.GROUP_REPLICA and clique.group:
            return replace(clique, clique=None, pod=None)
        return Scope(clique.accepted, clique.earlier, clique.replica)

    def domain(self, clique: Scope) -> str:
        owner = self.owning_scope(clique)
        index = "" if owner.kind == kinds.CLIQUE else f"-{owner.index}"
        return f"{owner.name}{index}-{self.name}"


def enrolment_of(
    accepted: AcceptedTemplate, group: GroupTemplate | None, clique: CliqueTemplate
) -> Enrolment | None:
    """A clique's MNNVL group, if any. The clique's annotations win, then its group's."""
    of_group = group.annotations if group else {}
    found = {**accepted.fixed_annotations, **of_group, **clique.annotations}
    name = found.get(labels.MNNVL_GROUP, NONE)
    scope = found.get(labels.MNNVL_SCOPE, DomainScope.SET_REPLICA)
    return None if name == NONE else Enrolment(name, scope)


def annotated(accepted: AcceptedTemplate) -> Iterator[tuple[str, Mapping[str, str]]]:
    """The annotations of the set and of each group and clique, with their path."""
    yield "metadata.annotations", accepted.fixed_annotations
    for path, component in fields.components(accepted.template):
        yield f"{path}.annotations", component.annotations


def has_gpu(accepted: AcceptedTemplate, container: Manifest) -> bool:
    return requests_any(container, [GPU, _GPU_CLASS] if accepted.enrols_dra_gpus else [GPU])


def uses_gpus(accepted: AcceptedTemplate, pod_spec: Manifest) -> bool:
    return any(has_gpu(accepted, container) for container in containers_of(pod_spec))


def _may_use_gpus(clique: Scope, pod_spec: Manifest) -> bool:
    accepted = clique.accepted
    if uses_gpus(accepted, pod_spec):
        return True
    return accepted.enrols_dra_gpus and gpu_claims.may_claim_gpus(clique, pod_spec)


def channel_claim(pod_spec: Manifest) -> Manifest | None:
    claims = entries_of(pod_spec, "resourceClaims")
    return next((claim for claim in claims if claim.get("name") == labels.MNNVL_CLAIM), None)


def _values(
    accepted: AcceptedTemplate, previous: AcceptedTemplate | None, enabled: bool
) -> Iterator[FieldError]:
    """Checks the annotations of a new set, or of what an edit adds."""
    added = fields.added(previous.template, accepted.template) if previous else None
    for path, annotations in annotated(accepted):
        if added is not None and path.removesuffix(".annotations") not in added:
            continue
        name, field = annotations.get(labels.MNNVL_GROUP, NONE), f"{path}[{labels.MNNVL_GROUP}]"
        if not is_label(name):
            yield FieldError(field, f"{name!r} cannot name a group; {DNS_RULE}")
        elif name != NONE and not enabled:
            yield FieldError(field, _NEEDS_SWITCH, external=True)
        scope = annotations.get(labels.MNNVL_SCOPE, DomainScope.CLIQUE)
        if scope not in list(DomainScope):
            message = f"{scope!r} is not a scope; use one of: {', '.join(DomainScope)}"
            yield FieldError(f"{path}[{labels.MNNVL_SCOPE}]", message)


def _changes(previous: AcceptedTemplate, accepted: AcceptedTemplate) -> Iterator[FieldError]:
    for path, before, after in fields.counterparts(previous.template, accepted.template):
        old, new = previous.fixed_annotations, accepted.fixed_annotations
        parent = "metadata"
        if not (isinstance(before, SetTemplate) or isinstance(after, SetTemplate)):
            old, new, parent = before.annotations, after.annotations, path
        for key in labels.FIXED:
            field = f"{parent}.annotations[{key}]"
            yield from unchanged(field, old.get(key, "absent"), new.get(key, "absent"))


class _Enrolled(NamedTuple):
    path: str
    clique: CliqueTemplate
    group: GroupTemplate | None
    enrolment: Enrolment

    def domain(self, accepted: AcceptedTemplate, replica: int = 0, *, last: bool = False) -> str:
        """The name of its first domain in a set replica, or of its last."""
        index = highest_index(self.group) if last and self.group else 0
        return self.enrolment.domain(Scope(accepted, (), replica, self.group, index, self.clique))

    def has_gpus(self, accepted: AcceptedTemplate) -> bool:
        scope, spec = Scope(accepted, (), 0, self.group, 0, self.clique), self.clique.spec.pod_spec
        return _may_use_gpus(scope, spec)


def _enrolled(accepted: AcceptedTemplate) -> list[_Enrolled]:
    group_of = accepted.template.groups_by_member()
    return [
        _Enrolled(path, clique, group, enrolment)
        for path, clique in fields.cliques(accepted.template)
        if (enrolment := enrolment_of(accepted, group := group_of.get(clique.name), clique))
    ]


def _members(submission: Submission, enabled: bool) -> Iterator[FieldError]:
    accepted, previous = submission.accepted, submission.previous
    enrolled = _enrolled(accepted)
    with_gpus = [entry for entry in enrolled if entry.has_gpus(accepted)]
    anew = replace(accepted, enrols_dra_gpus=True)
    left_out = [entry for entry in enrolled if entry not in with_gpus and entry.has_gpus(anew)]
    for entry in left_out:
        message = (
            "gets no NVLink for GPUs that come by DRA, since the set began without it; "
            "create the set again to change that"
        )
        yield FieldError(entry.path, message, fatal=False)
    covered = {e.name for *_, e in (*with_gpus, *left_out)}
    for name in sorted({e.name for *_, e in enrolled} - covered):
        message = (
            f"MNNVL group {name!r} gets no NVLink, since it has no {GPU} and no claim for GPUs"
        )
        yield FieldError(fields.CLIQUES, message, fatal=False)
    for path, clique, *_ in with_gpus:
        if channel_claim(clique.spec.pod_spec):
            message = f"has its own {labels.MNNVL_CLAIM}, so it joins no ComputeDomain of Grove's"
            yield FieldError(f"{path}.spec.podSpec.resourceClaims", message, fatal=False)
    fresh = set[str]()
    if with_gpus and (previous or submission.is_new):
        fresh = fields.added_or_moved(previous.template if previous else None, accepted.template)
    yield from _domains(submission, with_gpus, fresh, enabled)
    yield from _scattered(accepted, with_gpus, fresh)


def _domains(
    submission: Submission, entries: list[_Enrolled], fresh: set[str], enabled: bool
) -> Iterator[FieldError]:
    """A name that has only grown by scaling gets a warning, as `/scale` would allow that too."""
    accepted, previous = submission.accepted, submission.previous
    replica, before = max(1, submission.replicas) - 1, dict[str, str]()
    if previous and entries:
        earlier = (e for e in _enrolled(previous) if e.has_gpus(previous))
        before = {e.domain(previous): e.domain(previous, replica, last=True) for e in earlier}
    for entry in entries:
        name, was = entry.domain(accepted, replica, last=True), before.get(entry.domain(accepted))
        is_added, field = entry.path in fresh and was is None, f"{entry.path}.name"
        if (excess := len(name) - names.MAX_LABEL) > 0:
            surges = previous and entry.group and has_surge(entry.group)
            fatal = is_added or bool(surges and len(name) > len(was or ""))
            message = f"ComputeDomain {name} has too long a name; shorten it by {excess}"
            yield FieldError(field, message, fatal=fatal)
        if is_added and not enabled:
            yield FieldError(entry.path, f"its ComputeDomain {_NEEDS_SWITCH}", external=True)


def _scattered(
    accepted: AcceptedTemplate, entries: list[_Enrolled], fresh: set[str]
) -> Iterator[FieldError]:
    for enrolment in sorted({entry.enrolment for entry in entries if entry.path in fresh}):
        peers = [(path, clique, group) for path, clique, group, e in entries if e == enrolment]
        loose = [p for p, c, g in peers if _may_scatter(accepted.template, g, c, enrolment, peers)]
        message = (
            "pods in different NVLink domains have no NVLink between them; require a level on "
            "the node label nvidia.com/gpu.clique in a topologyConstraint around them"
        )
        yield from (FieldError(path, message, fatal=False) for path in loose[:1])


def _may_scatter(
    template: SetTemplate,
    group: GroupTemplate | None,
    clique: CliqueTemplate,
    enrolment: Enrolment,
    peers: list[tuple[str, CliqueTemplate, GroupTemplate | None]],
) -> bool:
    """Whether a clique shares its domain with other pods, and no constraint keeps them together."""
    if enrolment.scope == DomainScope.SET_REPLICA:
        pods = sum(c.spec.replicas * (g.replicas if g else 1) for _, c, g in peers)
    elif enrolment.scope == DomainScope.GROUP_REPLICA:
        pods = sum(c.spec.replicas for _, c, g in peers if g is group)
    else:
        pods = clique.spec.replicas
    constraints = (level.topology_constraint for level in (template, group, clique) if level)
    return pods > 1 and not any(c.domains.required for c in constraints if c)


class Mnnvl(Feature):
    kind = COMPUTE_DOMAIN
    finalizer = "grove.io/computedomain-finalizer"
    outdates_pods = True  # A pod's claim is bound to the UID of the old domain.

    def __init__(self, *, enabled: bool) -> None:
        self._enabled = enabled

    def is_used_by(self, accepted: AcceptedTemplate) -> bool:
        return any(found.get(labels.MNNVL_GROUP, NONE) != NONE for _, found in annotated(accepted))

    def validate(self, submission: Submission) -> Iterator[FieldError]:
        accepted, previous = submission.accepted, submission.previous
        if accepted.metadata.annotations.get(_LEGACY) == "enabled":
            problem = "has no effect, so new pods get no NVLink"
            message = f"{problem}; create a set with {labels.MNNVL_GROUP}"
            yield FieldError(f"metadata.annotations[{_LEGACY}]", message, fatal=False)
        found = list(_changes(previous, accepted)) if previous else []
        found += _values(accepted, previous, self._enabled)
        yield from found or _members(submission, self._enabled)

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
            for member, enrolment in _enrolled_within(scope)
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
        if domain is None or not uses_gpus(scope.accepted, pod_spec) or channel_claim(pod_spec):
            return pod_spec
        claim = {"name": labels.MNNVL_CLAIM, "resourceClaimTemplateName": domain}
        return with_claims(pod_spec, [claim], partial(has_gpu, scope.accepted))

    def needs(self, pod: Scope, pod_spec: Manifest) -> Iterator[str]:
        domain, claim = _domain_of(pod), channel_claim(pod_spec)
        if domain and claim and claim.get("resourceClaimTemplateName") == domain:
            yield domain

    def reference(self, claim: PodClaim) -> str:
        shared = gpu_claims.domain_of_shared_channel(claim.resource_claim_name)
        return claim.resource_claim_template_name or shared

    def reads_claims(self, clique: Scope, pod_spec: Manifest) -> bool:
        enrolment = clique.clique and enrolment_of(clique.accepted, clique.group, clique.clique)
        if not enrolment or uses_gpus(clique.accepted, pod_spec) or channel_claim(pod_spec):
            return False
        return _may_use_gpus(clique, pod_spec)

    def with_claims_read(
        self,
        clique: Scope,
        pod_spec: Manifest,
        specs: Mapping[str, Manifest],
        find: Callable[[str], ObjectMeta | None],
    ) -> Manifest | None:
        if not (gpus := gpu_claims.used_in(pod_spec, specs)):
            return pod_spec
        domain = find(_domain_of(clique) or "")
        return gpu_claims.with_channel(pod_spec, gpus, domain) if domain else None

    def claim_spec(self, resource: ObjectMeta) -> Manifest:
        return gpu_claims.channel_spec(resource)

    def claim_beside(self, resource: ObjectMeta, claim: str) -> str | None:
        return gpu_claims.shared_channel(resource, claim)

    def failure_code(self, scope_kind: Kind, action: Action) -> str:
        return f"ERR_{action}_COMPUTEDOMAIN"


def _domain_of(scope: Scope) -> str | None:
    enrolment = scope.clique and enrolment_of(scope.accepted, scope.group, scope.clique)
    return enrolment.domain(scope) if enrolment else None


def _enrolled_within(scope: Scope) -> Iterator[tuple[Scope, Enrolment]]:
    """The enrolled cliques within a scope that may have GPUs, in any template that is in use."""
    if scope.idle or (scope.index is None) != (scope.clique is not None):
        return
    for template in (scope.accepted.template, *scope.earlier):
        group_of = template.groups_by_member()
        for clique in template.cliques:
            group = group_of.get(clique.name)
            if _is_within(scope, group, clique):
                member = replace(scope, group=group, clique=clique)
                enrolment = enrolment_of(scope.accepted, group, clique)
                if enrolment and _may_use_gpus(member, clique.spec.pod_spec):
                    yield member, enrolment


def _is_within(scope: Scope, group: GroupTemplate | None, clique: CliqueTemplate) -> bool:
    """A clique that has moved to another group has other PodCliques, despite its name."""
    same_group = (group and group.name) == (scope.group and scope.group.name)
    if scope.clique:
        return same_group and clique.name == scope.clique.name
    return same_group or scope.group is None
