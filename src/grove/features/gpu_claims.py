"""NVLink for GPUs that come by DRA: which claims are for GPUs, and which channel goes with them.

A node offers one channel, to one claim. Pods that share a claim for GPUs run on one node, so they
must share a claim for the channel too. Any other pod gets its own from the driver's template."""

import hashlib
from collections.abc import Iterator, Mapping

from grove.api import labels
from grove.api.base import Manifest, entries_of, part_of
from grove.api.meta import ObjectMeta
from grove.features.sharing import templates_for
from grove.plan.core.pod_specs import containers_of, with_claims
from grove.plan.model.feature import Scope, Source

_DRIVER = "compute-domain.nvidia.com"
_CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"
_SHARED = ".channel-"


def may_claim_gpus(clique: Scope, pod_spec: Manifest) -> bool:
    """A claim or template outside the set may be for anything, and is read only for a new pod."""
    if any(map(_claims_used_by, containers_of(pod_spec))):
        return True
    shared = templates_for(clique)
    return any(isinstance(each, Source) or _is_for_gpus(part_of(each, "spec")) for each in shared)


def used_in(pod_spec: Manifest, specs: Mapping[str, Manifest]) -> list[Manifest]:
    """The claims for GPUs that a pod's containers use, unless the pod has a channel already.

    `specs` are those of the ResourceClaims, by the names that they have in the pod.
    """
    if any(_CHANNEL_CLASS in _device_classes(spec) for spec in specs.values()):
        return []
    used = {name for container in containers_of(pod_spec) for name in _claims_used_by(container)}
    claims = (
        claim for claim in entries_of(pod_spec, "resourceClaims") if claim.get("name") in used
    )
    return [claim for claim in claims if _is_for_gpus(specs.get(claim["name"], {}))]


def with_channel(pod_spec: Manifest, gpus: list[Manifest], domain: ObjectMeta) -> Manifest | None:
    """Gives a channel to the containers that use one of the claims `gpus`.

    Returns None if the pod must share one, and the domain's UID is not known.
    """
    source = {"resourceClaimTemplateName": domain.name}
    if shared := next(filter(None, (claim.get("resourceClaimName") for claim in gpus)), None):
        if not domain.uid:
            return None
        source = {"resourceClaimName": shared_channel(domain, shared)}
    wanted = {claim["name"] for claim in gpus}
    channel = {"name": labels.MNNVL_CLAIM, **source}
    return with_claims(pod_spec, [channel], lambda c: not wanted.isdisjoint(_claims_used_by(c)))


def shared_channel(domain: ObjectMeta, gpus: str) -> str:
    """A claim is bound to its domain's UID, so a domain that is created again gets new names."""
    digest = hashlib.sha256(f"{gpus} {domain.uid}".encode()).hexdigest()[:12]
    return f"{domain.name}{_SHARED}{digest}"


def domain_of_shared_channel(claim_name: str) -> str:
    """Empty for any other claim."""
    return claim_name.rpartition(_SHARED)[0]


def channel_spec(domain: ObjectMeta) -> Manifest:
    """The spec of a claim for a domain's channel, as in the template that the driver creates."""
    parameters = {
        "apiVersion": "resource.nvidia.com/v1beta1",
        "kind": "ComputeDomainChannelConfig",
        "domainID": domain.uid,
    }
    config = {"requests": ["channel"], "opaque": {"driver": _DRIVER, "parameters": parameters}}
    request = {"name": "channel", "exactly": {"deviceClassName": _CHANNEL_CLASS}}
    return {"devices": {"requests": [request], "config": [config]}}


def _claims_used_by(container: Manifest) -> list[str]:
    return [str(use.get("name")) for use in entries_of(part_of(container, "resources"), "claims")]


def _is_for_gpus(spec: Manifest) -> bool:
    """Administrators make classes of their own, so a class counts by its name, as in KAI."""
    return any("gpu" in name for name in _device_classes(spec))


def _device_classes(spec: Manifest) -> Iterator[str]:
    for request in entries_of(part_of(spec, "devices"), "requests"):
        choices = part_of(request, "exactly"), *entries_of(request, "firstAvailable")
        yield from (str(choice.get("deviceClassName", "")) for choice in choices)
