"""Keeps the pods of a set replica in the domain that their set requires.

KAI looks for that domain only among the bound pods of the cliques that it is placing, and it places
each scaled gang on its own. So every pod but those of the base gang's first placement gets a pod
affinity to its set replica, which holds in whichever PodGroup the pod waits.
"""

from collections.abc import Iterator

from grove.api import labels
from grove.api.base import Manifest, entries_of
from grove.api.core import Pod
from grove.backends.pod_groups import is_past_first_placement
from grove.plan.core.canonical import as_text
from grove.plan.core.fields import FieldError
from grove.plan.model.accepted import SchedulerSubset
from grove.plan.model.backend import SyncInput
from grove.plan.workload.pod_manifest import REQUIRED, part_of

_NO_AFFINITY = (
    "keeps Grove from adding its own, so KAI may place a scaled gang or a replaced pod outside the "
    "domain that the set requires; make it preferred"
)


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


def warnings(subset: SchedulerSubset, previous: SchedulerSubset | None) -> Iterator[FieldError]:
    known = set(_with_own_affinity(previous)) if previous else ()
    for path in (path for path in _with_own_affinity(subset) if path not in known):
        yield FieldError(f"{path}.spec.podSpec.affinity.podAffinity", _NO_AFFINITY, fatal=False)


def _with_own_affinity(subset: SchedulerSubset) -> Iterator[str]:
    constraint = subset.template.topology_constraint
    for path, clique in subset.cliques if constraint and constraint.domains.required else ():
        if part_of(clique.spec.pod_spec, "affinity", "podAffinity").get(REQUIRED):
            yield path


def is_kept(sync_input: SyncInput) -> bool:
    """Whether each unbound pod is tied to the domain, by its affinity or by its clique's pods."""
    if not sync_input.packing.of_set.required:
        return True
    members = (member for member in sync_input.subgang.members if not member.bound_pods)
    return all(_key_of(pod) for member in members for pod in member.pods)


def outdated(sync_input: SyncInput) -> list[Pod]:
    """The unbound pods whose affinity no longer applies, and a scaled gang's gated ones without.

    Terminating pods may satisfy it too, and would tie a gang to a domain that has failed.
    """
    subgang, wanted = sync_input.subgang, (affinity(sync_input) or {}).get("topologyKey")

    def lacks_it(pod: Pod) -> bool:
        """It was created while the binding lacked the level."""
        is_due = bool(wanted) and subgang.members[0].location.scaled and pod.gated
        return is_due and labels.SCHEDULING_FIELDS not in pod.metadata.annotations

    unbound = (pod for pod in subgang.pods if not pod.scheduled)
    return [pod for pod in unbound if _key_of(pod) not in (None, wanted) or lacks_it(pod)]


def _key_of(pod: Pod) -> str | None:
    """The node label of the term that Grove gave the pod. An annotation tells it from a user's."""
    requested = pod.metadata.annotations.get(labels.SCHEDULING_FIELDS)
    terms = entries_of(part_of(pod.spec.affinity, "podAffinity"), REQUIRED)
    return next((str(term["topologyKey"]) for term in terms if as_text(term) == requested), None)
