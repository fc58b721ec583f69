"""Adds resource claims to a pod spec. What is malformed there is left for the server to refuse."""

from collections.abc import Callable, Iterator, Sequence

from grove.api.base import Manifest, entries_of
from grove.plan.workload.pod_manifest import CONTAINER_LISTS, with_each_container


def part_of(holder: object, *path: str) -> Manifest:
    """The mapping at a path. Empty if there is none."""
    for key in path:
        holder = holder.get(key) if isinstance(holder, dict) else None
    return holder if isinstance(holder, dict) else {}


def containers_of(pod_spec: Manifest) -> Iterator[Manifest]:
    return (each for key in CONTAINER_LISTS for each in entries_of(pod_spec, key))


def with_claims(
    pod_spec: Manifest,
    claims: Sequence[Manifest],
    wants: Callable[[Manifest], bool] = lambda container: True,
) -> Manifest:
    uses = [{"name": claim["name"]} for claim in claims]

    def using(container: Manifest) -> Manifest:
        resources = container.get("resources", {})
        if not (isinstance(resources, dict) and wants(container)):
            return container
        return container | {"resources": _extended(resources, "claims", uses)}

    if not claims:
        return pod_spec
    return _extended(with_each_container(pod_spec, using), "resourceClaims", claims)


def _extended(holder: Manifest, key: str, entries: Sequence[Manifest]) -> Manifest:
    own = holder.get(key, [])
    return holder | {key: [*own, *entries]} if isinstance(own, list) else holder
