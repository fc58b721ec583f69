"""Builds the manifest of one pod from its PodClique.

To the clique's pod spec Grove adds the scheduling gate that `gang.release` later removes, a stable
hostname, the GROVE_* variables by which pods find each other, its volume claims, the features'
resource claims, the init container for startup order, and what the scheduler's backend asks for.
"""

from collections.abc import Iterator, Sequence

from grove.api import kinds, kueue, labels, names
from grove.api.base import Manifest, part_of
from grove.api.config import NodeSignal
from grove.api.meta import Owner
from grove.api.podclique import PodClique, claim_template_name
from grove.api.podcliqueset import SetTemplate
from grove.plan.core import incarnations
from grove.plan.core.children import new_manifest, without
from grove.plan.core.keys import Replica, set_replica_of
from grove.plan.core.pod_specs import REQUIRED, narrowed_selector, with_each_container, with_volumes
from grove.plan.core.surge import AvoidedNodes, surge_of
from grove.plan.model.backend import PodMutation
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.model.environment import Environment
from grove.plan.model.location import scope_of
from grove.plan.model.resolved import ResolvedSet
from grove.plan.workload.startup import RELEASED, WAITING, add_init_container


def build_pod(
    resolved: ResolvedSet,
    clique: PodClique,
    index: int,
    mutation: PodMutation,
    environment: Environment,
    *,
    failure_streak: int = 0,
    lowest_index: int = 0,
) -> Manifest:
    """Returns the gated pod for one index of a clique."""
    replica = set_replica_of(clique)
    assert replica is not None, "only a clique in a gang gets a PodMutation"
    name, parents = clique.metadata.name, clique.spec.starts_after
    from_backend = mutation if mutation.apply_to(index) else PodMutation()

    annotations = _annotations(clique, failure_streak, parents_ready=mutation.parents_ready)
    own_labels, own_gates = index_labels(clique, index, lowest_index), [labels.GATE]
    if mutation.queue:
        own_labels |= mutation.queue.pod_labels
        annotations |= mutation.queue.pod_annotations
        own_gates.append(kueue.ADMISSION_GATE)
    metadata = {
        "generateName": f"{name}-",
        "labels": clique.metadata.labels | own_labels | dict(from_backend.labels),
        "annotations": annotations | dict(from_backend.annotations),
    }

    member = labels.GROUP in clique.metadata.labels
    variables = pod_variables(replica, name, environment.cluster_domain, member=member)
    spec = inject_variables(clique.spec.pod_spec, variables)
    spec = with_volumes(spec, list(_claimed_volumes(clique, index)))
    if resolved.features and (scope := scope_of(resolved, clique)):
        for feature in resolved.features:
            spec = feature.pod_spec(scope.at(index), spec, environment.cluster_info)
    if parents:
        spec = add_init_container(spec, replica.namespace, parents, environment)
    gates = [gate for gate in spec.get("schedulingGates", ()) if gate.get("name") not in own_gates]
    spec |= {
        "schedulerName": mutation.scheduler,
        "hostname": names.hostname(name, index),
        "subdomain": names.replica(replica.parent, replica.number),
        "schedulingGates": [*gates, *({"name": name} for name in own_gates)],
    }
    template = _set_template(resolved, clique)
    if priority := priority_class_of(template, spec, environment.cluster_info):
        spec["priorityClassName"] = priority
    if from_backend.pod_affinity and not part_of(spec, "affinity", "podAffinity").get(REQUIRED):
        terms = part_of(spec, "affinity", "podAffinity") | {REQUIRED: [from_backend.pod_affinity]}
        spec["affinity"] = part_of(spec, "affinity") | {"podAffinity": terms}
    if avoided := _avoided_nodes(clique, index):
        spec = _avoiding(spec, avoided, environment.disruption.node_signals)
    errors = [error.description for error in clique.status.last_errors]
    spec = from_backend.edit_spec(spec | from_backend.spec, errors)
    spec = {key: value for key, value in spec.items() if value is not None}
    return new_manifest(Owner(kinds.CLIQUE, clique.metadata), kinds.POD, metadata, spec=spec)


def _claimed_volumes(clique: PodClique, index: int) -> Iterator[Manifest]:
    hostname = names.hostname(clique.metadata.name, index)
    for name in map(claim_template_name, clique.spec.volume_claim_templates):
        source = {"claimName": names.volume_claim(name, hostname)}
        yield {"name": name, "persistentVolumeClaim": source}


def _annotations(clique: PodClique, failure_streak: int, *, parents_ready: bool) -> dict[str, str]:
    annotations = without(clique.metadata.annotations, labels.BOOKKEEPING)
    annotations[labels.INCARNATION] = str(incarnations.of(clique))
    if offset := clique.metadata.annotations.get(labels.POD_INDEX_OFFSET):
        annotations[labels.POD_INDEX_OFFSET] = offset
    if clique.spec.starts_after:
        annotations[labels.STARTUP] = RELEASED if parents_ready else WAITING
    if failure_streak:
        annotations[labels.FAILURE_STREAK] = str(failure_streak)
    return annotations


def _avoided_nodes(clique: PodClique, index: int) -> AvoidedNodes | None:
    """The nodes that a substitute avoids. It is a whole member, or a standalone clique's pod."""
    move = surge_of(clique).substitutes.get(index)
    return move.avoids if move else incarnations.stored(AvoidedNodes, clique, labels.AVOIDED_NODES)


def _avoiding(spec: Manifest, avoided: AvoidedNodes, signals: Sequence[NodeSignal]) -> Manifest:
    """Adds required node affinity. Kubernetes takes only one name in each requirement."""
    added = {
        "matchFields": [_not_in("metadata.name", [name]) for name in avoided.names],
        "matchExpressions": [
            _not_in(s.label, s.values) for s in signals if s.label and avoided.labelled
        ],
    }
    if not any(added.values()):
        return spec
    own = part_of(spec, "affinity", "nodeAffinity")
    node_affinity = own | {REQUIRED: narrowed_selector(part_of(own, REQUIRED), added)}
    return spec | {"affinity": part_of(spec, "affinity") | {"nodeAffinity": node_affinity}}


def _not_in(key: str, values: list[str]) -> Manifest:
    return {"key": key} | (
        {"operator": "NotIn", "values": values} if values else {"operator": "DoesNotExist"}
    )


def has_its_resources(
    resolved: ResolvedSet, clique: PodClique, index: int, cluster_info: ClusterInfo
) -> bool:
    """Whether a pod's resources exist. A pod created before them could only hold up its gang."""
    scope = scope_of(resolved, clique) if resolved.features else None
    metadata = clique.metadata
    # A resource of an earlier owner with the same name is about to be garbage-collected.
    owners = {resolved.metadata.uid, metadata.uid, *(o.uid for o in metadata.owner_references)}
    return scope is None or all(
        cluster_info.has_resource(feature.kind, metadata.namespace, name, owners)
        for feature in resolved.features
        for name in feature.needs(scope.at(index), clique.spec.pod_spec)
    )


def _set_template(resolved: ResolvedSet, clique: PodClique) -> SetTemplate:
    """The set template of the revision that a clique's pod template comes from."""
    template, hash_ = resolved.template_of(clique), clique.metadata.labels.get(labels.TEMPLATE_HASH)
    revision = resolved.revision_with(template.name, hash_) if template else None
    return (revision or resolved.revision).template


def index_labels(clique: PodClique, index: int, lowest_index: int) -> dict[str, str]:
    """The labels that publish a pod, and number it within its clique and its group replica.

    The first pod of a replica also represents it to autoscalers. That is the one with the clique's
    `lowest_index`, which is not 0 where a scale-in has left a hole. No extra pod represents one.
    """
    annotations = clique.metadata.annotations
    numbered = {labels.CLIQUE: clique.metadata.name, labels.POD_INDEX: str(index)}
    numbered[labels.PUBLISHED] = "true"
    offset = labels.parse_index(annotations.get(labels.POD_INDEX_OFFSET))
    if offset is not None:
        numbered[labels.GROUP_POD_INDEX] = str(offset + index)
    if labels.SURGE in clique.metadata.labels or index in surge_of(clique).indices:
        return numbered | {labels.SURGE: "true"}
    if index == lowest_index and offset == 0:
        numbered[labels.REPRESENTS_GROUP_REPLICA] = "true"
    if index == lowest_index and labels.FIRST_COMPONENT in annotations:
        numbered[labels.REPRESENTS_SET_REPLICA] = "true"
    return numbered


def priority_class_of(
    template: SetTemplate, pod_spec: Manifest, cluster_info: ClusterInfo
) -> str | None:
    """Returns the pod's own priority class, or else the set's.

    The set's class is left out where the API server would refuse the pod for it: if the class does
    not exist, or the pod has its own `priority` or `preemptionPolicy`.
    """
    if own := pod_spec.get("priorityClassName"):
        return str(own)
    exists = cluster_info.offline or template.priority_class_name in cluster_info.priority_classes
    conflicts = pod_spec.get("preemptionPolicy") or "priority" in pod_spec
    return template.priority_class_name if exists and not conflicts else None


def pod_variables(
    replica: Replica, clique: str, cluster_domain: str, *, member: bool
) -> list[Manifest]:
    service = names.replica(replica.parent, replica.number)
    return [
        _value("GROVE_PCS_NAME", replica.parent),
        _value("GROVE_PCS_INDEX", replica.number),
        _value("GROVE_PCLQ_NAME", clique),
        _value("GROVE_HEADLESS_SERVICE", f"{service}.{replica.namespace}.svc.{cluster_domain}"),
        _label("GROVE_PCLQ_POD_INDEX", labels.POD_INDEX),
        *([_label("GROVE_PCSG_POD_INDEX", labels.GROUP_POD_INDEX)] if member else []),
    ]


def group_variables(template_pods: int) -> list[Manifest]:
    return [
        _label("GROVE_PCSG_NAME", labels.GROUP),
        _value("GROVE_PCSG_TEMPLATE_NUM_PODS", template_pods),
        _label("GROVE_PCSG_INDEX", labels.GROUP_REPLICA),
    ]


def inject_variables(pod_spec: Manifest, variables: list[Manifest]) -> Manifest:
    """Puts variables first in every container, so that the user's own can refer to them."""
    injected = [variable["name"] for variable in variables]

    def with_variables(container: Manifest) -> Manifest:
        own = [v for v in container.get("env", ()) if v.get("name") not in injected]
        return container | {"env": [*variables, *own]}

    return with_each_container(pod_spec, with_variables)


def _value(name: str, value: object) -> Manifest:
    return {"name": name, "value": str(value)}


def _label(name: str, label: str) -> Manifest:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": f"metadata.labels['{label}']"}}}
