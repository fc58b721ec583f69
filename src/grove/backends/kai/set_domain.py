"""Keeps the pods of a set replica in the domain that their set requires.

KAI looks for that domain only among the bound pods of the cliques that it is placing, and it places
each scaled gang on its own. So every pod but those of the base gang's first placement gets a pod
affinity to its set replica, which holds in whichever PodGroup the pod waits. A pod with a
required pod affinity of its own gets a node affinity instead, when it is released.
"""

from grove.api import labels
from grove.api.base import Manifest, entries_of, part_of
from grove.api.core import Pod
from grove.backends.pod_groups import is_past_first_placement
from grove.plan.core.canonical import as_text
from grove.plan.core.pod_specs import REQUIRED
from grove.plan.model.backend import SyncInput
from grove.plan.placement.pod_tree import record_of


def affinity(sync_input: SyncInput) -> Manifest | None:
    """The term for a pod that is created now."""
    subgang, key = sync_input.subgang, sync_input.packing.of_set.required
    location = subgang.members[0].location
    # A base gang that has lost all its nodes must return to where its scaled gangs are.
    may_have_peers = location.scaled or (subgang.placed and subgang.subset.groups)
    if not (key and (may_have_peers or is_past_first_placement(sync_input))):
        return None
    # A replaced pod that cannot terminate is not published, and ties no pod to a failed domain.
    peers = {labels.SET_REPLICA: str(location.replica), labels.PUBLISHED: "true"}
    selector = {"matchLabels": labels.of_set(location.resolved.name) | peers}
    return {"labelSelector": selector, "topologyKey": key}


def to_pin(sync_input: SyncInput) -> list[Pod]:
    """The unbound pods that cannot get the term, since they have a pod affinity of their own."""
    pods = sync_input.subgang.pods if sync_input.packing.of_set.required else ()
    return [pod for pod in pods if not pod.scheduled and _has_own_terms(pod)]


def is_kept(sync_input: SyncInput) -> bool:
    """Whether each unbound pod is tied to the domain, by its affinity or by its clique's pods."""
    if not sync_input.packing.of_set.required:
        return True
    members = (member for member in sync_input.subgang.members if not member.bound_pods)
    return all(
        _key_of(pod) or record_of(pod).required or (pod.gated and _has_own_terms(pod))
        for member in members
        for pod in member.pods
    )


def outdated(sync_input: SyncInput) -> list[Pod]:
    """The unbound pods whose affinity no longer applies, and a scaled gang's gated ones without.

    Terminating pods may satisfy it too, and would tie a gang to a domain that has failed.
    """
    subgang, wanted = sync_input.subgang, (affinity(sync_input) or {}).get("topologyKey")

    def lacks_it(pod: Pod) -> bool:
        """It was created while the binding lacked the level."""
        is_due = bool(wanted) and subgang.members[0].location.scaled and pod.gated
        return is_due and labels.SCHEDULING_FIELDS not in pod.metadata.annotations

    def has_another(pod: Pod) -> bool:
        pinned_by = record_of(pod).required.keys() - {sync_input.packing.of_set.required}
        return bool(pinned_by) or _key_of(pod) not in (None, wanted)

    unbound = (pod for pod in subgang.pods if not pod.scheduled)
    return [pod for pod in unbound if has_another(pod) or lacks_it(pod)]


def _has_own_terms(pod: Pod) -> bool:
    return bool(part_of(pod.spec.affinity, "podAffinity").get(REQUIRED)) and not _key_of(pod)


def _key_of(pod: Pod) -> str | None:
    """The node label of the term that Grove gave the pod. An annotation tells it from a user's."""
    requested = pod.metadata.annotations.get(labels.SCHEDULING_FIELDS)
    terms = entries_of(part_of(pod.spec.affinity, "podAffinity"), REQUIRED)
    return next((str(term["topologyKey"]) for term in terms if as_text(term) == requested), None)
