"""What the cluster has at the moment, beyond Grove's own objects."""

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
    """Of the kinds that backends and features name, those that can be used."""
    forbidden: frozenset[Kind] = frozenset()
    """Those that the operator may not list, or whose CRD it may not."""
    unlisted: frozenset[Kind] = frozenset()
    """Those whose objects are not watched, so that a missing one is assumed to exist."""
    unanswered: frozenset[Kind] = frozenset()
    """Those of which the server has not yet said whether it serves them."""
    spec_fields: Mapping[Kind, frozenset[str]] = field(default_factory=dict)
    """For served kinds whose CRD declares its fields."""
    objects: Mapping[Kind, Mapping[str, Stateful]] = field(default_factory=dict)
    """By name, the objects of the kinds that backends read."""
    bindings: Mapping[str, BindingSpec] = field(default_factory=dict)
    namespaces_with: Callable[[Kind, str], Collection[str]] = lambda kind, name: ()
    """Where Grove has made a scheduler's object of this kind and name."""
    has_resource: Callable[[Kind, str, str, Collection[str]], bool] = lambda *_: True
    """Whether a feature's object of this kind, namespace and name is ready for use, and belongs to
    one of these UIDs."""
    limit_ranges: Callable[[str], Iterable[Manifest]] = lambda namespace: ()
    """Their specs."""
    namespace_annotations: Callable[[str], Mapping[str, str]] = lambda namespace: {}
    offline: bool = False
    """There is no cluster, and all of the above is assumed."""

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
