"""Stands in for what a cluster's admission adds to new pods, such as a toleration for GPU nodes."""

from collections.abc import Hashable, Iterable
from dataclasses import replace

from grove.api import kinds, labels
from grove.api.core import Pod
from grove.api.meta import ObjectMeta
from grove.offline.cluster import Cluster
from grove.plan.core.writes import Create, Write

_OF_TEMPLATE = ("containers", "initContainers", "resources", "overhead", "nodeSelector")
_OF_CLIQUE = ("tolerations", "priority")
"""Another template of the same clique most likely gets these too."""


class PodAdmission:
    """A new pod gets the requests and tolerations that a stored pod of its template has."""

    def __init__(self, cluster: Cluster, pods: Iterable[Pod]) -> None:
        self._cluster = cluster
        self._examples = {
            key: pod
            for pod in pods
            for key, _ in _keys(pod.metadata.namespace, pod.metadata.labels)
        }

    def __call__(self, write: Write) -> Write:
        if not (isinstance(write, Create) and write.kind == kinds.POD):
            return write
        metadata = write.manifest["metadata"]
        # Another controller, such as Kueue, is assumed to remove its gate at once.
        spec = write.manifest["spec"] | {"schedulingGates": [{"name": labels.GATE}]}
        for key, fields in _keys(metadata["namespace"], metadata["labels"]):
            if example := self._examples.get(key):
                stored = self._cluster.manifest(kinds.POD, Pod(ObjectMeta(), example.spec))["spec"]
                spec |= {field: stored[field] for field in fields if stored.get(field)}
                break
        return replace(write, manifest=write.manifest | {"spec": spec})


def _keys(namespace: str, found: dict[str, str]) -> list[tuple[Hashable, tuple[str, ...]]]:
    """How to find an example for a pod, the best first, and which fields it has to give."""
    template = namespace, found.get(labels.PART_OF), found.get(labels.TEMPLATE_HASH)
    clique = namespace, found.get(labels.CLIQUE)
    return [(template, (*_OF_TEMPLATE, *_OF_CLIQUE)), (clique, _OF_CLIQUE)]
