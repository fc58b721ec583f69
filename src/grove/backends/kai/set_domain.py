"""Keeps pods that are placed after the rest of their gang in the domain that their set requires.

KAI looks for that domain only among the bound pods of the cliques that it is placing. So a later
pod gets a pod affinity to its gang, which holds in whichever PodGroup the pod waits. Surge moves
instances out of the base gang, so those of a group with surge get an affinity to their set replica.
"""

from grove.api import labels
from grove.api.base import Manifest, entries_of
from grove.api.core import Pod
from grove.backends.pod_groups import is_past_first_placement
from grove.plan.core.canonical import as_text
from grove.plan.model.backend import SyncInput
from grove.plan.workload.pod_manifest import REQUIRED, part_of


def affinity(sync_input: SyncInput) -> Manifest | None:
    """The term for a pod that is created now."""
    subgang, key = sync_input.subgang, sync_input.packing.of_set.required
    location = subgang.members[0].location
    if key and location.stands_in_for_base:
        peers = labels.of_set(location.resolved.name) | {labels.SET_REPLICA: str(location.replica)}
        return {"labelSelector": {"matchLabels": peers}, "topologyKey": key}
    if key and not location.scaled and is_past_first_placement(sync_input):
        return {"labelSelector": {"matchLabels": {labels.GANG: subgang.name}}, "topologyKey": key}
    return None


def is_kept(sync_input: SyncInput) -> bool:
    """Whether each unbound pod is tied to the domain, by its affinity or by its clique's pods."""
    if not sync_input.packing.of_set.required:
        return True
    members = (member for member in sync_input.subgang.members if not member.bound_pods)
    return all(_key_of(pod) for member in members for pod in member.pods)


def outdated(sync_input: SyncInput) -> list[Pod]:
    """The unbound pods whose affinity no longer applies.

    Terminating pods satisfy it too, and would tie a gang to a domain that has failed.
    """
    wanted = (affinity(sync_input) or {}).get("topologyKey")
    unbound = (pod for pod in sync_input.subgang.pods if not pod.scheduled)
    return [pod for pod in unbound if _key_of(pod) not in (None, wanted)]


def _key_of(pod: Pod) -> str | None:
    """The node label of the term that Grove gave the pod. An annotation tells it from a user's."""
    requested = pod.metadata.annotations.get(labels.SCHEDULING_FIELDS)
    terms = entries_of(part_of(pod.spec.affinity, "podAffinity"), REQUIRED)
    return next((str(term["topologyKey"]) for term in terms if as_text(term) == requested), None)
