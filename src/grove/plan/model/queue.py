"""Which of Kueue's queues a clique's new pods get their quota from, if any."""

from typing import NamedTuple

from grove.api import kueue, labels
from grove.api.podcliqueset import CliqueTemplate
from grove.plan.model.accepted import SchedulerSubset
from grove.plan.model.cluster_info import ClusterInfo


class Queue(NamedTuple):
    name: str
    """The LocalQueue."""
    priority_class: str = ""
    """The WorkloadPriorityClass. Without one, the pods' own priority counts."""

    @property
    def record(self) -> str:
        """The value of the annotation `labels.QUEUE`."""
        return "/".join(filter(None, self))

    @property
    def pod_labels(self) -> dict[str, str]:
        found = {kueue.QUEUE_KEY: self.name, kueue.PRIORITY_KEY: self.priority_class}
        return {key: value for key, value in found.items() if value}

    @property
    def pod_annotations(self) -> dict[str, str]:
        """Kueue makes no Workload for a pod whose parent suspends it, and adds no finalizer."""
        return {labels.QUEUE: self.record, kueue.PARENT_KEY: labels.OPERATOR}


def queue_of(
    subset: SchedulerSubset, clique: CliqueTemplate, cluster_info: ClusterInfo
) -> Queue | None:
    """Grove queues a clique that chooses `kueue` or a queue, or that Kueue would queue pod by pod.

    A clique that names one of Kueue's own pod groups is left to Kueue.
    """
    given, chosen = subset.metadata.labels | clique.labels, subset.scheduler == kueue.PROFILE
    if cluster_info.offline or kueue.POD_GROUP_KEY in {*clique.labels, *clique.annotations}:
        return None
    if not chosen:
        has_default = cluster_info.has_local_queue(subset.metadata.namespace, kueue.DEFAULT_QUEUE)
        if not (
            kueue.WORKLOAD in cluster_info.served and (given.get(kueue.QUEUE_KEY) or has_default)
        ):
            return None
    return Queue(
        given.get(kueue.QUEUE_KEY) or kueue.DEFAULT_QUEUE, given.get(kueue.PRIORITY_KEY, "")
    )
