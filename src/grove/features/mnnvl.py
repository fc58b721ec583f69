"""Multi-node NVLink: a ComputeDomain for the pods that share GPU memory, and a claim on it in each.

Annotations say which cliques share a domain. NVIDIA's DRA driver does the rest. It also makes the
claim template, under the domain's name.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from grove.api import kinds, labels, names
from grove.api.base import Manifest, entries_of
from grove.api.core import PodClaim
from grove.api.kinds import Kind
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, SetTemplate
from grove.api.scalars import parse_quantity
from grove.plan.core import fields
from grove.plan.core.conditions import DOMAINS_UNAVAILABLE, ConditionUpdate
from grove.plan.core.fields import FieldError, unchanged
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.model.feature import Action, Feature, PodResource, Scope, Submission
from grove.plan.validation.naming import DNS_RULE, is_label, last_index
from grove.plan.workload.pod_manifest import containers_of, part_of, with_claims

GPU = "nvidia.com/gpu"
NONE = "none"
SWITCH = "network.autoMNNVLEnabled"

_LEGACY = "grove.io/auto-mnnvl"

COMPUTE_DOMAIN = Kind("resource.nvidia.com/v1beta1", "ComputeDomain", "computedomains")

_OFF = f"{SWITCH} is off in the operator's configuration"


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


def has_gpu(container: Manifest) -> bool:
    for bound in ("limits", "requests"):
        with suppress(ValueError):
            if parse_quantity(part_of(container, "resources", bound).get(GPU, 0)):
                return True
    return False


def uses_gpus(pod_spec: Manifest) -> bool:
    return any(map(has_gpu, containers_of(pod_spec)))


def channel_claim(pod_spec: Manifest) -> Manifest | None:
    claims = entries_of(pod_spec, "resourceClaims")
    return next((claim for claim in claims if claim.get("name") == labels.MNNVL_CLAIM), None)


def _values(accepted: AcceptedTemplate, enabled: bool) -> Iterator[FieldError]:
    for path, annotations in annotated(accepted):
        name, field = annotations.get(labels.MNNVL_GROUP, NONE), f"{path}[{labels.MNNVL_GROUP}]"
        if not is_label(name):
            yield FieldError(field, f"{name!r} cannot name a group; {DNS_RULE}")
        elif name != NONE and not enabled:
            message = f"needs {SWITCH} in the operator's configuration"
            yield FieldError(field, message, external=True)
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


def _members(accepted: AcceptedTemplate, replicas: int, *, is_new: bool) -> Iterator[FieldError]:
    group_of = accepted.template.groups_by_member()
    enrolled = [
        (path, clique, group, enrolment)
        for path, clique in fields.cliques(accepted.template)
        if (enrolment := enrolment_of(accepted, group := group_of.get(clique.name), clique))
    ]
    with_gpus = [entry for entry in enrolled if uses_gpus(entry[1].spec.pod_spec)]
    for name in sorted({e.name for *_, e in enrolled} - {e.name for *_, e in with_gpus}):
        message = f"MNNVL group {name!r} gets no NVLink, since no container of it requests {GPU}"
        yield FieldError(fields.CLIQUES, message, fatal=False)
    for path, clique, group, enrolment in with_gpus:
        if channel_claim(clique.spec.pod_spec):
            message = f"has its own {labels.MNNVL_CLAIM}, so it joins no ComputeDomain of Grove's"
            yield FieldError(f"{path}.spec.podSpec.resourceClaims", message, fatal=False)
        index = last_index(group.replicas, group.scale_config) if group else None
        last = Scope(accepted, (), last_index(replicas, None), group, index, clique)
        name = enrolment.domain(last)
        if (excess := len(name) - names.MAX_LABEL) > 0:
            message = f"ComputeDomain {name} has too long a name; shorten it by {excess}"
            yield FieldError(f"{path}.name", message, fatal=is_new)
    for enrolment in sorted({entry[3] for entry in with_gpus}) if is_new else ():
        peers = [(path, clique, group) for path, clique, group, e in with_gpus if e == enrolment]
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
        found = _changes(previous, accepted) if previous else _values(accepted, self._enabled)
        yield from list(found) or _members(accepted, submission.replicas, is_new=submission.is_new)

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


def _enrolled_within(scope: Scope) -> Iterator[tuple[Scope, Enrolment]]:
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
