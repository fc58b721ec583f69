"""What a pod gets when its Workload is admitted: its flavors' nodes, and what checks add."""

from collections.abc import Collection, Iterable, Mapping

from grove.api import kinds, kueue, labels
from grove.api.base import Manifest, entries_of, part_of
from grove.api.core import Builtin, Pod
from grove.api.kueue import Workload
from grove.plan.core.writes import Delete, Update, Write, annotating
from grove.plan.queueing.pod_sets import tolerations_of


def flavors_of(workload: Workload) -> set[str]:
    return {name for each in _assignments(workload) for name in part_of(each, "flavors").values()}


def node_labels(workload: Workload, pod_set: str, flavors: Mapping[str, Builtin]) -> Manifest:
    """The node labels of the flavors that Kueue has assigned to a pod set."""
    own = (each for each in _assignments(workload) if each["name"] == pod_set)
    return _joined([spec for each in own for spec in _flavor_specs(each, flavors)], "nodeLabels")


def _assignments(workload: Workload) -> list[Manifest]:
    return list(entries_of(part_of(workload.status, "admission"), "podSetAssignments"))


def _flavor_specs(assignment: Manifest, flavors: Mapping[str, Builtin]) -> list[Manifest]:
    names = flavors.keys() & part_of(assignment, "flavors").values()
    return [flavors[name].spec for name in sorted(names)]


def admit(
    pod: Pod, workload: Workload, pod_set: str, flavors: Mapping[str, Builtin], *, constrained: bool
) -> Update:
    """Ties a pod to its quota and its flavors' nodes, and removes Kueue's gates.

    Where Kueue has assigned nodes, it removes the topology gate itself. A `constrained` pod is
    placed by its set's topology constraints instead.
    """
    assignment = next(each for each in _assignments(workload) if each["name"] == pod_set)
    specs = _flavor_specs(assignment, flavors)
    additions = [
        {"nodeSelector": s.get("nodeLabels"), "tolerations": s.get("tolerations")} for s in specs
    ]
    for check in entries_of(workload.status, "admissionChecks"):
        additions += (u for u in entries_of(check, "podSetUpdates") if u["name"] == pod_set)

    annotations = _joined(additions, "annotations") | {kueue.WORKLOAD_KEY: workload.metadata.name}
    gates = [gate.name for gate in pod.spec.scheduling_gates if gate.name not in kueue.GATES]
    if assignment.get("topologyAssignment") and not (constrained or _is_unpinned(workload)):
        annotations[kueue.UNCONSTRAINED_KEY] = "true"
        gates.append(kueue.TOPOLOGY_GATE)
    spec: Manifest = {"schedulingGates": [{"name": name} for name in gates]}
    if selector := _joined(additions, "nodeSelector"):
        spec["nodeSelector"] = selector
    if added := [t for each in additions for t in entries_of(each, "tolerations")]:
        own = tolerations_of(pod)
        spec["tolerations"] = [*own, *(t for t in added if t not in own)]
    own_labels = _joined(additions, "labels") | {kueue.POD_SET_KEY: pod_set}
    patch = {"metadata": {"labels": own_labels, "annotations": annotations}, "spec": spec}
    return Update(kinds.POD, pod.metadata, patch)


def unpin(workload: Workload, pods: Iterable[Pod]) -> list[Write]:
    """Recreates the pods for which the node that Kueue assigned has no room, to run on any other.

    Kueue keeps its assignment when a node is drained. So a Workload records that its later pods do
    not follow the assignment, until it is admitted anew.
    """
    pinned = (pod for pod in pods if kueue.UNCONSTRAINED_KEY in pod.metadata.annotations)
    stuck = [pod for pod in pinned if pod.lacks_a_node and not pod.status.nominated_node_name]
    if stuck and not _is_unpinned(workload):
        record = annotating({labels.UNPINNED: _admitted_at(workload)})
        return [Update(kueue.WORKLOAD, workload.metadata, record)]
    return [Delete(kinds.POD, pod.metadata, if_unchanged=True) for pod in stuck]


def _is_unpinned(workload: Workload) -> bool:
    return workload.metadata.annotations.get(labels.UNPINNED) == _admitted_at(workload)


def _admitted_at(workload: Workload) -> str:
    return str(workload.condition("Admitted").get("lastTransitionTime", ""))


def _joined(additions: Collection[Manifest], part: str) -> Manifest:
    return {key: value for each in additions for key, value in part_of(each, part).items()}
