"""Reads and edits a pod spec that is plain JSON, which no API server may have checked yet."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from grove.api.base import Manifest, entries_of, part_of
from grove.api.scalars import parse_quantity

CONTAINER_LISTS = ("initContainers", "containers")
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def containers_of(pod_spec: Manifest) -> Iterator[Manifest]:
    return (container for key in CONTAINER_LISTS for container in entries_of(pod_spec, key))


def with_each_container(pod_spec: Manifest, edit: Callable[[Manifest], Manifest]) -> Manifest:
    lists = (key for key in CONTAINER_LISTS if key in pod_spec)
    return pod_spec | {key: list(map(edit, pod_spec[key])) for key in lists}


def requests_any(container: Manifest, resources: Iterable[str]) -> bool:
    """Whether a container has a request or a limit above zero for one of the resources."""
    for resource, bound in itertools.product(resources, ("limits", "requests")):
        with suppress(ValueError):
            if parse_quantity(part_of(container, "resources", bound).get(resource, 0)):
                return True
    return False


def with_claims(
    pod_spec: Manifest,
    claims: Sequence[Manifest],
    wants: Callable[[Manifest], bool] = lambda container: True,
) -> Manifest:
    """Adds claims to a pod spec and its containers. A malformed part is left for the API server."""
    uses = [{"name": claim["name"]} for claim in claims]

    def using(container: Manifest) -> Manifest:
        resources = container.get("resources", {})
        if not (isinstance(resources, dict) and wants(container)):
            return container
        return container | {"resources": _extended(resources, "claims", uses)}

    if not claims:
        return pod_spec
    return _extended(with_each_container(pod_spec, using), "resourceClaims", claims)


def _extended(mapping: Manifest, key: str, entries: Sequence[Manifest]) -> Manifest:
    own = mapping.get(key, [])
    return mapping | {key: [*own, *entries]} if isinstance(own, list) else mapping


def with_volumes(pod_spec: Manifest, volumes: Sequence[Manifest]) -> Manifest:
    """Adds volumes to a pod spec. Each takes the place of any that has its name."""
    if not volumes:
        return pod_spec
    added = {volume["name"]: volume for volume in volumes}
    own = [added.pop(str(v.get("name")), v) for v in entries_of(pod_spec, "volumes")]
    return pod_spec | {"volumes": [*own, *added.values()]}


def narrowed_selector(selector: Manifest, added: dict[str, list[Manifest]]) -> Manifest:
    """Adds requirements to each term of a node selector. An empty term still matches no node."""
    added = {part: requirements for part, requirements in added.items() if requirements}
    narrowed = [
        term | {part: [*entries_of(term, part), *more] for part, more in added.items()}
        if any(term.values())
        else term
        for term in entries_of(selector, "nodeSelectorTerms")
    ]
    return {"nodeSelectorTerms": narrowed or [added]}
