"""Replaces the ranks of one of Dynamo's failover engines together.

An engine is the pods with Dynamo's label that have one index in one group replica. When one of them
ends, Dynamo force-deletes them all, but only if it finds that pod still there. So Grove leaves the
pod for a while, and deletes the others itself if Dynamo has not by then."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from grove.api import labels
from grove.api.core import Pod

_ENGINE_MEMBER = "nvidia.com/dynamo-failover-engine-group-member"
_LEFT_TO_DYNAMO = timedelta(seconds=30)


def is_in_engine(pod: Pod) -> bool:
    found = pod.metadata.labels
    return found.get(_ENGINE_MEMBER) == "true" and labels.GROUP_REPLICA in found


def left_to_dynamo_until(finished: Pod) -> datetime:
    """A pod that its kubelet has refused or evicted may have no container that says when."""
    endings = (container.state.terminated for container in finished.containers)
    times = [ending.finished_at for ending in endings if ending]
    times += [condition.last_transition_time for condition in finished.status.conditions]
    return max([finished.metadata.creation_timestamp, *filter(None, times)]) + _LEFT_TO_DYNAMO


def other_ranks(ended: Iterable[Pod], of_other_members: Iterable[Pod]) -> Iterator[Pod]:
    """The pods that must go before those that have `ended`, which are the only sign of a loss."""
    indices = {pod.index for pod in ended if is_in_engine(pod)}
    for pod in of_other_members if indices else ():
        if pod.index in indices and is_in_engine(pod) and not pod.metadata.terminating:
            yield pod
