"""Finds the pods that run without a resource, because it was deleted and has been created again."""

from grove.api.core import Pod
from grove.plan.core.keys import set_key_of
from grove.plan.model.view import View
from grove.runtime.objects import Key


def lost_resource(view: View, pod: Pod) -> str | None:
    """The kind and name of a resource that is newer than the pod's claim on it.

    A claim is allocated when its pod is scheduled. The pod itself may well be older than its
    resource, as after a restore from a backup.
    """
    if not (pod.spec.resource_claims and pod.scheduled):
        return None
    binding = pod.condition("PodScheduled")
    allocated = (binding and binding.last_transition_time) or pod.metadata.creation_timestamp
    for feature in (f for f in view.given_environment.features if f.outdates_pods):
        for name in map(feature.reference, pod.spec.resource_claims):
            found = view.stores[feature.kind].get(Key(pod.metadata.namespace, name))
            if found is None or found.metadata.terminating:
                continue  # A successor could not start either.
            if (
                set_key_of(found) == set_key_of(pod)
                and allocated < found.metadata.creation_timestamp
            ):
                return f"{feature.kind.kind} {name}"
    return None
