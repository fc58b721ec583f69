"""What decisions know about the cluster, apart from Grove's own objects."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from grove.api.base import Manifest
from grove.api.core import Stateful
from grove.api.kinds import Kind
from grove.api.topology import BindingSpec


@dataclass(frozen=True)
class ClusterInfo:
    priority_classes: frozenset[str] = frozenset()
    served: frozenset[Kind] = frozenset()
    """The usable kinds, among those that backends and features name."""
    forbidden: frozenset[Kind] = frozenset()
    """Kinds whose objects or CRD the operator may not list."""
    unlisted: frozenset[Kind] = frozenset()
    """Kinds whose objects are not watched, so that a missing object is assumed to exist."""
    unanswered: frozenset[Kind] = frozenset()
    """Kinds for which the API server has not yet said whether it serves them."""
    spec_fields: Mapping[Kind, frozenset[str]] = field(default_factory=dict)
    """The fields of the spec, for each served kind whose CRD declares them."""
    objects: Mapping[Kind, Mapping[str, Stateful]] = field(default_factory=dict)
    """By name, the objects of the kinds that backends read."""
    bindings: Mapping[str, BindingSpec] = field(default_factory=dict)
    namespaces_with: Callable[[Kind, str], Collection[str]] = lambda kind, name: ()
    """The namespaces in which Grove has created a scheduler object of this kind and name."""
    has_resource: Callable[[Kind, str, str, Collection[str]], bool] = lambda *_: True
    """Whether the pod resource of this kind, namespace and name is usable, and owned by one of
    these UIDs."""
    newest_resource: Callable[[Kind, str, str], str] = lambda kind, namespace, name: name
    """The name of a pod resource's newest replacement, or its own if it has none."""
    limit_ranges: Callable[[str], Iterable[Manifest]] = lambda namespace: ()
    """The specs of a namespace's LimitRanges."""
    namespace_annotations: Callable[[str], Mapping[str, str]] = lambda namespace: {}
    has_local_queue: Callable[[str, str], bool] = lambda namespace, name: False
    offline: bool = False
    """There is no cluster, and all of the above is assumed."""
    has_every_binding: bool = False
    """Although `offline`, the bindings were listed in a cluster, so no other exists."""

    def has_field(self, kind: Kind, name: str) -> bool:
        return kind not in self.spec_fields or name in self.spec_fields[kind]

    def why_not_served(self, kind: Kind) -> str | None:
        if kind in self.served:
            return None
        if kind in self.forbidden:
            return f"the operator may not list {kind.resource} or its CRD; allow it to"
        if kind in self.unanswered:
            return f"the API server fails to list {kind.resource}; see the operator's log"
        return f"the cluster does not serve {kind.resource} {kind.version}; install it"
