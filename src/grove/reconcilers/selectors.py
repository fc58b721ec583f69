"""When a set or group may change the selector of its scale subresource."""

from collections.abc import Iterable

from grove.api.core import Pod


def would_miss_replicas(
    old: str | None, new: str | None, label: str, pods: Iterable[Pod], available: int
) -> bool:
    """Whether adopted pods have yet to get the label that the new selector asks for.

    An autoscaler multiplies by the number of pods that it finds, and would scale in.
    """
    return old not in (None, new) and sum(label in p.metadata.labels for p in pods) < available
