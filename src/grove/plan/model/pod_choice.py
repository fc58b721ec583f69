"""Which pod has each index of a clique, and which pods a scale-in removes."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, Self

from grove.api import labels
from grove.api.core import Pod
from grove.api.podclique import PodClique
from grove.plan.model.health import is_in_trouble
from grove.plan.model.resolved import ResolvedSet

_COST = re.compile(r"[+-]?[0-9]{1,10}")


class Worth(NamedTuple):
    """Orders units for a scale-in, which removes the lowest, and among equals the highest index."""

    serves: bool = False
    will_serve: bool = False
    """The unit has its nodes, and is not known to be broken."""
    scheduled: bool = False
    updated: bool = False
    deletion_cost: int = 0

    @classmethod
    def of(cls, pods: Collection[Pod], *, serves: bool, scheduled: bool, updated: bool) -> Self:
        will_serve = serves or (scheduled and not any(map(is_in_trouble, pods)))
        costs = (pod.metadata.annotations.get(labels.DELETION_COST, "") for pod in pods)
        cost = sum(int(text) for text in costs if _COST.fullmatch(text))
        return cls(serves, will_serve, serves or scheduled, updated, cost)


def in_order_of_removal(worth: Mapping[int, Worth]) -> list[int]:
    return sorted(worth, key=lambda index: (worth[index], -index))


def assign_indices(pods: Iterable[Pod]) -> tuple[dict[int, Pod], list[Pod]]:
    """Returns the pod to keep for each index, and the pods that are duplicates or have no index."""
    by_index: dict[int, Pod] = {}
    duplicates = []
    for pod in sorted(pods, key=_keep_order):
        if (index := pod.index) is None or index in by_index:
            duplicates.append(pod)
        else:
            by_index[index] = pod
    return by_index, duplicates


def _keep_order(pod: Pod) -> tuple[object, ...]:
    """Sorts the pod to keep first: the one that is furthest along, then the oldest."""
    progress = (pod.finished, not pod.ready, not pod.scheduled, pod.gated)
    return *progress, pod.metadata.creation_timestamp, pod.metadata.name


def surplus_indices(
    resolved: ResolvedSet, clique: PodClique, by_index: Mapping[int, Pod]
) -> list[int]:
    """The indices that a clique has too many, in the order of removal.

    A member's index is a rank, so it loses the highest. A standalone clique may be left with holes.
    """
    size = clique.spec.replicas
    if labels.GROUP in clique.metadata.labels:
        return sorted((index for index in by_index if index >= size), reverse=True)
    if len(by_index) <= size:
        return []
    template = resolved.template_of(clique)
    worth = {
        index: Worth.of(
            [pod],
            serves=pod.live and pod.ready,
            scheduled=pod.live and pod.scheduled,
            updated=template is not None and resolved.is_newest(template.name, pod),
        )
        for index, pod in by_index.items()
    }
    return in_order_of_removal(worth)[: len(by_index) - size]
