"""Finds the pods that run without a resource, because it was deleted and has been created again."""

from collections.abc import Iterator

from grove.api import kinds
from grove.api.core import Pod, PodClaim
from grove.api.meta import ObjectMeta
from grove.plan.core.keys import set_key_of
from grove.plan.model.feature import Feature
from grove.plan.model.view import View
from grove.runtime.objects import Key


def lost_resource(view: View, pod: Pod) -> str | None:
    """The kind and name of a resource that the pod has lost."""
    return next((f"{f.kind.kind} {found.name}" for f, found, _ in _lost(view, pod)), None)


def lost_shared_claims(view: View, pod: Pod) -> list[str]:
    """The names of the pod's claims on what it has lost, if other pods may have them too."""
    return [name for *_, claim in _lost(view, pod) if (name := claim.resource_claim_name)]


def holds_up_a_peer(view: View, pod: Pod) -> bool:
    """Whether a new pod that shares the pod's devices has a claim on what the pod has lost.

    That claim cannot be allocated on their node while the old one is.
    """
    shared = [c.resource_claim_name for c in pod.spec.resource_claims if c.resource_claim_name]
    names = (f.claim_beside(found, claim) for f, found, _ in _lost(view, pod) for claim in shared)
    claims = view.stores[kinds.CLAIM]
    return any(claims.get(Key(pod.metadata.namespace, name)) for name in names if name)


def _lost(view: View, pod: Pod) -> Iterator[tuple[Feature, ObjectMeta, PodClaim]]:
    """Yields the resources that are newer than the pod's claims on them.

    A claim is allocated when its pod is scheduled. The pod itself may well be older than its
    resource, as after a restore from a backup.
    """
    if not (pod.spec.resource_claims and pod.scheduled):
        return
    binding = pod.condition("PodScheduled")
    allocated = (binding and binding.last_transition_time) or pod.metadata.creation_timestamp
    for feature in (f for f in view.given_environment.features if f.outdates_pods):
        for claim in pod.spec.resource_claims:
            key = Key(pod.metadata.namespace, feature.reference(claim))
            found = view.stores[feature.kind].get(key)
            if found is None or found.metadata.terminating:
                continue  # A successor could not start either.
            if (
                set_key_of(found) == set_key_of(pod)
                and allocated < found.metadata.creation_timestamp
            ):
                yield feature, found.metadata, claim
