"""Which pod holds each index of a clique, and which indices a scale-in gives up."""

from collections.abc import Iterable

from grove.api import labels
from grove.api.core import Pod
from grove.api.podclique import PodClique
from grove.plan.model.resolved import ResolvedSet


def staying_pods(resolved: ResolvedSet, clique: PodClique, present: Iterable[Pod]) -> list[Pod]:
    """The pods that are neither duplicates nor about to be scaled away, by rising index."""
    holders, _ = assign_indices(present)
    leaving = set(scale_in(resolved, clique, holders))
    return [holders[index] for index in sorted(holders.keys() - leaving)]


def assign_indices(pods: Iterable[Pod]) -> tuple[dict[int, Pod], list[Pod]]:
    """The pod that holds each index, and the pods that hold none."""
    holders: dict[int, Pod] = {}
    duplicates = []
    for pod in sorted(pods, key=_claim):
        if (index := pod.index) is None or index in holders:
            duplicates.append(pod)
        else:
            holders[index] = pod
    return holders, duplicates


def _claim(pod: Pod) -> tuple[object, ...]:
    """Sorts the pod with the best claim to an index first: furthest along, then oldest."""
    progress = (pod.finished, not pod.ready, not pod.scheduled, pod.gated)
    return *progress, pod.metadata.creation_timestamp, pod.metadata.name


def scale_in(resolved: ResolvedSet, clique: PodClique, holders: dict[int, Pod]) -> list[int]:
    """The indices to give up, in order: the highest, so that ranks have no holes.

    Under OnDelete a standalone clique gives up outdated pods first, and may so spare pods beyond
    its size. A group's members never do: a spared pod would share its rank with another member's.
    """
    size, candidates, beyond = clique.spec.replicas, sorted(holders, reverse=True), []
    free_choice = not resolved.rolls and labels.GROUP not in clique.metadata.labels
    template = resolved.template_of(clique) if free_choice else None
    outdated = {
        i for i, p in holders.items() if template and not resolved.is_newest(template.name, p)
    }
    if outdated:
        candidates.sort(key=lambda index: index not in outdated)
    else:
        # Not by count: a low index that is vacant just now would stay so for good.
        staying = {i for i, pod in holders.items() if i < size or is_spared(pod, clique)}
        beyond = [index for index in candidates if index not in staying]
        candidates = [index for index in candidates if index in staying]
    return beyond + candidates[: max(0, len(candidates) - size)]


def is_spared(pod: Pod, clique: PodClique) -> bool:
    """So is one that Go Grove, whose scale-in leaves holes, left beyond the clique's size."""
    annotations = pod.metadata.annotations
    adopted = labels.INCARNATION not in annotations
    beyond = (pod.index or 0) >= (clique.status.accepted_replicas or 0)
    return labels.SPARED in annotations or (adopted and beyond)
