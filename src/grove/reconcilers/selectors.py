"""When a set or group may change the selector of its scale subresource."""

from collections.abc import Iterable

from grove.api import labels
from grove.api.core import Pod
from grove.plan.core.keys import group_replica_of, set_replica_of

_REPLICA_OF = {
    labels.REPRESENTS_SET_REPLICA: set_replica_of,
    labels.REPRESENTS_GROUP_REPLICA: group_replica_of,
}


def would_miss_replicas(
    old: str | None, new: str | None, label: str, pods: Iterable[Pod], available: int
) -> bool:
    """Whether adopted pods have yet to get the label that the new selector asks for.

    An autoscaler multiplies by the number of pods that it finds, and would scale in.
    """
    if old in (None, new):
        return False
    live = [pod for pod in pods if pod.live]
    # A replica that is scaled to zero is available, and has no pod to label.
    with_pods = len(set(map(_REPLICA_OF[label], live)))
    return sum(label in pod.metadata.labels for pod in live) < min(available, with_pods)
