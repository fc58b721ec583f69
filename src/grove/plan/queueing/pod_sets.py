"""Describes pods to Kueue, as a Workload and its pod sets."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pydantic import TypeAdapter

from grove.api import kueue, labels
from grove.api.base import Manifest, entries_of, part_of
from grove.api.core import Container, Pod, Toleration
from grove.api.meta import Owner
from grove.plan.core.canonical import as_text
from grove.plan.core.children import new_manifest
from grove.plan.core.pod_specs import REQUIRED

_MAX_POD_SETS = 18
_MAX_COMPONENT = 50
_SHAPE_DIGITS, _QUEUE_DIGITS = 8, 4
_LOCATING = (labels.SET_REPLICA, labels.GANG)
_LOCATING_SCALED = (*_LOCATING, labels.BASE_GANG, labels.GROUP, labels.GROUP_REPLICA)
_TOLERATIONS = TypeAdapter(tuple[Toleration, ...])


class Role(NamedTuple):
    """Pods with the same role can use each other's quota."""

    component: str
    shape: str
    """A hash of what the pod asks for, followed by a hash of its queue and priority class."""

    @property
    def pod_set(self) -> str:
        return f"{self.component[:_MAX_COMPONENT]}-{self.shape}"

    @property
    def pod_sets(self) -> tuple[str, str]:
        """Where a Workload would have too many pod sets, components share one for each shape."""
        return self.pod_set, self.shape


def role_of(component: str, pod: Pod, signal_labels: Collection[str]) -> Role:
    """The nodes that a substitute avoids do not count, as the pod that replaces it avoids none."""
    template = pod_spec(pod)
    terms = entries_of(
        part_of(template.pop("affinity", None), "nodeAffinity", REQUIRED), "nodeSelectorTerms"
    )
    expressions = (entries_of(term, "matchExpressions") for term in terms)
    own = ([e for e in each if e.get("key") not in signal_labels] for each in expressions)
    shape = _hash([template, list(filter(None, own))], _SHAPE_DIGITS)
    return Role(component, shape + _hash(queue_labels(pod), _QUEUE_DIGITS))


def _hash(value: object, digits: int) -> str:
    return hashlib.sha256(as_text(value).encode()).hexdigest()[:digits]


def without_queue(pod_set: str) -> str:
    """A key that is equal for pod sets that differ only in their queue or priority class."""
    return pod_set[:-_QUEUE_DIGITS]


def queue_labels(pod: Pod) -> tuple[str, str]:
    """The pod's LocalQueue and WorkloadPriorityClass. A policy may have changed Grove's choice."""
    found, (chosen, *_) = pod.metadata.labels, pod.metadata.annotations[labels.QUEUE].split("/")
    return found.get(kueue.QUEUE_KEY) or chosen, found.get(kueue.PRIORITY_KEY, "")


def named_for_roles(pods: Sequence[tuple[Role, Pod]]) -> list[tuple[str, Pod]]:
    """Gives each pod the name of its pod set in a new Workload."""
    is_shared = len({role for role, _ in pods}) > _MAX_POD_SETS
    return [(role.shape if is_shared else role.pod_set, pod) for role, pod in pods]


def new_workload(
    owner: Owner, name: str, pods: Sequence[tuple[str, Pod]], priorities: Mapping[str, int]
) -> Manifest:
    """`pods` come with the names of their pod sets. The labels lead to their gang."""
    first = pods[0][1]
    queue, priority_class = queue_labels(first)
    spec: Manifest = {"queueName": queue, "podSets": list(_pod_sets(pods))}
    spec["priority"] = max(pod.spec.priority for _, pod in pods)
    if priority_class:
        kind = kueue.PRIORITY_CLASS
        spec["priority"] = priorities[priority_class]
        spec["priorityClassRef"] = {"group": kind.group, "kind": kind.kind, "name": priority_class}
    found, given = first.metadata.labels, owner.metadata.annotations | first.metadata.annotations
    keys = _LOCATING_SCALED if labels.BASE_GANG in found else _LOCATING
    metadata = {
        "name": name,
        "labels": labels.of_set(owner.metadata.name) | {k: found[k] for k in keys if k in found},
        "annotations": {k: v for k, v in given.items() if k.startswith(kueue.PROVISIONING_PREFIX)},
    }
    return new_manifest(owner, kueue.WORKLOAD, metadata, spec=spec)


def _pod_sets(pods: Sequence[tuple[str, Pod]]) -> Iterator[Manifest]:
    """A template selects what all its pods do, since admitted ones may each name their node."""
    by_name: dict[str, list[Pod]] = {}
    for name, pod in pods:
        by_name.setdefault(name, []).append(pod)
    for name, own in by_name.items():
        shared = set.intersection(*(set((p.spec.node_selector or {}).items()) for p in own))
        template = {"spec": pod_spec(selecting(own[0], dict(sorted(shared))))}
        yield {"name": name, "count": len(own), "template": template}


def selecting(pod: Pod, node_selector: dict[str, str]) -> Pod:
    return replace(pod, spec=replace(pod.spec, node_selector=node_selector))


def pod_spec(pod: Pod) -> Manifest:
    """What Kueue reads of a pod. A pod tells more than its template, since admission adds to it.

    Kueue admits no Workload with a shared claim, or with a device class that it has no quota for,
    such as that of the NVLink channel. So those claims are left out.
    """
    spec = pod.spec
    required = part_of(spec.affinity, "nodeAffinity", REQUIRED)
    return _given(
        initContainers=list(_containers("init", spec.init_containers)),
        containers=list(_containers("container", spec.containers)),
        resources=_given(requests=spec.resources.requests, limits=spec.resources.limits),
        overhead=spec.overhead,
        nodeSelector=spec.node_selector,
        affinity=required and {"nodeAffinity": {REQUIRED: required}},
        tolerations=tolerations_of(pod),
        priority=spec.priority,
        resourceClaims=[
            {"name": claim.name, "resourceClaimTemplateName": claim.resource_claim_template_name}
            for claim in spec.resource_claims
            if claim.resource_claim_template_name and claim.name != labels.MNNVL_CLAIM
        ],
    )


def tolerations_of(pod: Pod) -> list[Manifest]:
    """Exactly as the pod has them, since the API server allows no change to one."""
    dumped = _TOLERATIONS.dump_python(pod.spec.tolerations, by_alias=True, exclude_none=True)
    return [{key: value for key, value in each.items() if value != ""} for each in dumped]


def _containers(prefix: str, containers: Iterable[Container]) -> Iterator[Manifest]:
    """The PodTemplate of a ProvisioningRequest needs names and images, although it never runs."""
    for number, container in enumerate(containers):
        resources = _given(requests=container.resources.requests, limits=container.resources.limits)
        own = _given(resources=resources, restartPolicy=container.restart_policy)
        yield {"name": f"{prefix}-{number}", "image": "none", **own}


def _given(**fields: object) -> Manifest:
    return {name: value for name, value in fields.items() if value}
