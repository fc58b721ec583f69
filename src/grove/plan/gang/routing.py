"""Keeps the pod labels that Services select by, where they depend on other pods of the gang."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from grove.api import kinds, labels
from grove.api.core import Pod
from grove.plan.core.keys import controlling_clique, is_leader
from grove.plan.core.writes import Update
from grove.plan.gang.holds import is_published, replaced_pods
from grove.plan.model.gang import Gang, by_location


def label_writes(gang: Gang | None, pods: Iterable[Pod], now: datetime) -> Iterator[Update]:
    """Labels rank 0 of each serving instance, and takes replaced pods out of DNS.

    `pods` are all that are labelled for the gang. A terminating pod keeps its DNS name until a
    successor needs it, since its peers may use that name while they drain.
    """
    serving = set(_serving_leaders(gang)) if gang else set()
    replaced = {p.metadata.uid for p in replaced_pods(gang, now) if is_published(p)} if gang else ()
    for pod in filter(controlling_clique, pods):
        uid, changes = pod.metadata.uid, dict[str, str | None]()
        if (value := "true" if uid in serving else None) != pod.metadata.labels.get(labels.SERVING):
            changes[labels.SERVING] = value
        if uid in replaced:
            changes[labels.PUBLISHED] = None
        if changes:
            patch = {"metadata": {"labels": changes}}
            yield Update(kinds.POD, pod.metadata, patch, if_unchanged=False)


def _serving_leaders(gang: Gang) -> Iterator[str]:
    """The UID of rank 0 of each group replica in which every member has its minimum ready."""
    for members in by_location(m for m in gang.members.values() if m.location.group):
        if all(member.ready_pods >= member.quorum for member in members):
            yield from (pod.metadata.uid for m in members for pod in m.pods if is_leader(pod))
