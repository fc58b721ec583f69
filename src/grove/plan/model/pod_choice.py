"""Which pod has each index of a clique, and which pods a scale-in removes."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

from grove.api import kinds, labels
from grove.api.core import Pod
from grove.api.podclique import PodClique
from grove.plan.core import incarnations
from grove.plan.core.indices import Indices, parse_indices
from grove.plan.core.surge import surge_of
from grove.plan.core.writes import Update, Write, annotating
from grove.plan.model.health import is_in_trouble
from grove.plan.model.resolved import ResolvedSet

_COST = re.compile(r"[+-]?[0-9]{1,10}")


class Worth(NamedTuple):
    """Orders units for a scale-in, which removes the lowest, and among equals the highest index."""

    serves: bool = False
    will_serve: bool = False
    """The unit has its nodes, and is not known to be broken."""
    scheduled: bool = False
    held: bool = False
    """The unit is one of those that `rollingUpdate.partition` keeps on the old template."""
    updated: bool = False
    deletion_cost: int = 0

    @classmethod
    def of(cls, pods: Collection[Pod], *, serves: bool, scheduled: bool, updated: bool) -> Self:
        will_serve = serves or (scheduled and not any(map(is_in_trouble, pods)))
        costs = (pod.metadata.annotations.get(labels.DELETION_COST, "") for pod in pods)
        cost = sum(int(text) for text in costs if _COST.fullmatch(text))
        return cls(serves, will_serve, serves or scheduled, False, updated, cost)


def in_order_of_removal(worth: Mapping[int, Worth], partition: int = 0) -> list[int]:
    """A scale-in must not leave a canary with a greater share than `partition` gives it."""
    order = sorted(worth, key=lambda index: (worth[index], -index))
    held = [index for index in reversed(order) if not worth[index].updated][:partition]
    marked = {index: worth[index]._replace(held=True) for index in held}
    return in_order_of_removal({**worth, **marked}) if marked else order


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


class PodChoice(NamedTuple):
    kept: dict[int, Pod]
    """By index, the pods that count towards the clique's size."""
    extras: dict[int, Pod]
    surplus: list[Pod]
    """In the order of removal."""
    duplicates: list[Pod]


def choose_pods(resolved: ResolvedSet, clique: PodClique, present: Sequence[Pod]) -> PodChoice:
    """Says which of a clique's pods are to stay. `clique` has its capped size."""
    surge = surge_of(clique)
    retired = set(surge.retired)
    kept, duplicates = assign_indices(p for p in present if p.metadata.uid not in retired)
    extras = {index: kept.pop(index) for index in surge.indices if index in kept}
    surplus = [pod for pod in present if pod.metadata.uid in retired]
    surplus += [kept.pop(index) for index in _surplus_indices(resolved, clique, kept)]
    return PodChoice(kept, extras, surplus, duplicates)


def pod_indices(resolved: ResolvedSet, clique: PodClique, pods: Sequence[Pod]) -> Indices:
    """The indices of the pods that a clique keeps or is to create, extra ones included."""
    extras = set(surge_of(clique).indices)
    kept = choose_pods(resolved, clique, incarnations.current(pods, incarnations.of(clique))).kept
    taken, size = {*kept, *extras}, clique.spec.replicas + len(extras)
    vacated = (index for index in remembered_indices(clique) if index not in taken)
    return Indices.of([*taken, *itertools.islice(vacated, max(0, size - len(taken)))]).resized(size)


def indices_to_fill(clique: PodClique, taken: Collection[int]) -> Iterator[int]:
    """The indices for new pods: those of the pods that they replace, and then the lowest free."""
    remembered = remembered_indices(clique)
    others = (index for index in itertools.count() if index not in remembered)
    return (index for index in itertools.chain(remembered, others) if index not in taken)


def remembered_indices(clique: PodClique) -> Indices:
    return parse_indices(clique.metadata.annotations.get(labels.INDICES, "")) or Indices()


def record_pod_indices(
    resolved: ResolvedSet, clique: PodClique, pods: Sequence[Pod]
) -> list[Write]:
    if not (clique.spec.volume_claim_templates or labels.INDICES in clique.metadata.annotations):
        return []
    counted = pod_indices(resolved, clique, pods).without(set(surge_of(clique).indices))
    record = pod_indices_record(clique, counted)
    if clique.metadata.annotations.get(labels.INDICES) == record[labels.INDICES]:
        return []
    return [Update(kinds.CLIQUE, clique.metadata, annotating(record))]


def pod_indices_record(clique: PodClique, counted: Indices) -> dict[str, str | None]:
    """The annotation of a standalone clique that has volume claims, while its indices have holes.

    Otherwise a pod's replacement would fill a hole, and so get other claims.
    """
    is_kept = clique.spec.volume_claim_templates and labels.GROUP not in clique.metadata.labels
    has_holes = counted != Indices.below(len(counted))
    return {labels.INDICES: str(counted) if is_kept and has_holes else None}


def _surplus_indices(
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
    partition = resolved.rolling_update_params(template, clique).partition if template else 0
    return in_order_of_removal(worth, partition)[: len(by_index) - size]
