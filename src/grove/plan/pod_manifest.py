"""Builds one pod of a clique."""

from grove.api import kinds, labels, names
from grove.api.base import Manifest
from grove.api.meta import Owner
from grove.api.podclique import PodClique
from grove.plan import variables
from grove.plan.blueprint import Blueprint, set_replica_of
from grove.plan.children import new_manifest, without
from grove.plan.environment import Environment


def build_pod(
    blueprint: Blueprint,
    clique: PodClique,
    index: int,
    environment: Environment,
    *,
    failure_streak: int = 0,
) -> Manifest | None:
    """None if the clique's scheduler is not enabled, or it has lost its place in the set."""
    backend = environment.schedulers.backend_for(clique.spec.pod_spec)
    replica = set_replica_of(clique)
    if backend is None or replica is None:
        return None

    name = clique.metadata.name
    annotations = without(clique.metadata.annotations, labels.BOOKKEEPING)
    if failure_streak:
        annotations[labels.FAILURE_STREAK] = str(failure_streak)
    metadata = {
        "generateName": f"{name}-",
        "labels": clique.metadata.labels | index_labels(clique, index),
        "annotations": annotations,
    }

    member = labels.GROUP in clique.metadata.labels
    grove_variables = variables.of_pod(replica, name, environment.cluster_domain, member=member)
    spec = variables.inject(clique.spec.pod_spec, grove_variables)
    gates = [gate for gate in spec.get("schedulingGates", ()) if gate.get("name") != labels.GATE]
    spec |= {
        "hostname": names.hostname(name, index),
        "subdomain": names.replica(replica.parent, replica.number),
        "schedulingGates": [*gates, {"name": labels.GATE}],
    }
    if _inherits_priority(blueprint, spec, environment):
        spec["priorityClassName"] = blueprint.template.priority_class_name

    owner = Owner(kinds.CLIQUE, clique.metadata)
    return backend.prepare_pod(new_manifest(owner, kinds.POD, metadata, spec=spec))


def index_labels(clique: PodClique, index: int) -> dict[str, str]:
    """The labels that number a pod within its clique and, for a member, its group replica."""
    numbered = {labels.CLIQUE: clique.metadata.name, labels.POD_INDEX: str(index)}
    offset = labels.parse_index(clique.metadata.annotations.get(labels.POD_INDEX_OFFSET))
    if offset is not None:
        numbered[labels.GROUP_POD_INDEX] = str(offset + index)
    return numbered


def _inherits_priority(blueprint: Blueprint, spec: Manifest, environment: Environment) -> bool:
    """Not where the server would then refuse the pod: a gang may name a class that is missing."""
    has_own = any(spec.get(key) for key in ("priorityClassName", "preemptionPolicy"))
    exists = blueprint.template.priority_class_name in environment.facts.priority_classes
    return exists and not has_own and "priority" not in spec
