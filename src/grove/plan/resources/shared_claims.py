"""Keeps the ResourceClaims by which pods on one node share a pod resource, such as its channel.

The pods name these claims, so each exists for as long as a pod does that names it."""

from collections.abc import Iterable, Iterator

from grove.api import kinds, labels
from grove.api.core import Pod
from grove.api.meta import Object, ObjectMeta, Owner
from grove.plan.core.children import new_manifest
from grove.plan.core.writes import Create, Delete, Write
from grove.plan.model.feature import Feature


def claims_on(feature: Feature, resource: str, pod: Pod) -> Iterator[str]:
    """The names of the claims by which a pod shares a resource."""
    for claim in pod.spec.resource_claims:
        if claim.resource_claim_name and feature.reference(claim) == resource:
            yield claim.resource_claim_name


def shared_claim_writes(
    feature: Feature, resource: ObjectMeta, users: Iterable[Pod], existing: Iterable[Object]
) -> Iterator[Write]:
    """`existing` are the claims that the resource controls. An older pod names an earlier one's."""
    present = {claim.metadata.name: claim.metadata for claim in existing}
    named = [(name, pod) for pod in users for name in claims_on(feature, resource.name, pod)]
    awaited = {
        name
        for name, pod in named
        if pod.live and resource.creation_timestamp <= pod.metadata.creation_timestamp
    }
    for name in sorted(awaited - present.keys()):
        # Without the label of a set, the claim is in no scope that would take it for a leftover.
        metadata = {"name": name, "labels": labels.MANAGED}
        owner, spec = Owner(feature.kind, resource), feature.claim_spec(resource)
        manifest = new_manifest(owner, kinds.CLAIM, metadata, spec=spec)
        # OpenShift would want a right to the owner's finalizers for this.
        del manifest["metadata"]["ownerReferences"][0]["blockOwnerDeletion"]
        yield Create(kinds.CLAIM, manifest)
    for name in sorted(present.keys() - {name for name, _ in named}):
        if not present[name].terminating:
            yield Delete(kinds.CLAIM, present[name])
