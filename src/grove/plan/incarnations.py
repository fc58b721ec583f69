"""How cliques are made to replace all their pods, in one write.

Groups, cliques and pods carry a number, and a pod with a lower one than its clique is deleted. The
highest number among the groups and standalone cliques of a set replica spreads to all its cliques,
and the highest in a group replica to all its members. So raising it on any one of them commits the
rest, whenever the operator dies.
"""

from collections.abc import Iterable

from grove.api import labels
from grove.api.core import Pod
from grove.api.meta import Object


def of(obj: Object) -> int:
    return labels.parse_index(obj.metadata.annotations.get(labels.INCARNATION)) or 0


def of_last_update(objects: Iterable[Object]) -> int:
    """Members take the newest template on reaching this one. Recovery keeps their template."""
    values = (each.metadata.annotations.get(labels.UPDATE_INCARNATION) for each in objects)
    return max(filter(None, map(labels.parse_index, values)), default=0)


def highest(objects: Iterable[Object]) -> int:
    objects = list(objects)
    return max([of_last_update(objects), *map(of, objects)])


def current(pods: Iterable[Pod], incarnation: int) -> list[Pod]:
    """Without those that are terminating, or are about to."""
    present = (pod for pod in pods if not pod.metadata.terminating)
    return [pod for pod in present if not incarnation or of(pod) >= incarnation]


def annotation(incarnation: int, key: str = labels.INCARNATION) -> dict[str, str]:
    return {key: str(incarnation)} if incarnation else {}
