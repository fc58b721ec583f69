"""Watches what decisions need to know of the cluster, and sums it up as facts."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from grove.api import kinds, labels
from grove.api.base import Manifest, View
from grove.api.core import Builtin, Stateful
from grove.api.kinds import Kind
from grove.api.meta import Object, ObjectMeta
from grove.api.topology import ClusterTopologyBinding
from grove.plan.model.backend import Backend, SchedulerObjects
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.model.feature import Feature
from grove.plan.model.gang import SubGang
from grove.reconcilers.cache import set_key_of
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.informer import Informer
from grove.runtime.objects import Key
from grove.runtime.optional import Availability, OptionalInformer
from grove.runtime.selector import Selector, named
from grove.runtime.store import Change


@dataclass(frozen=True, slots=True)
class _Version(View):
    name: str
    schema: Manifest = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class _DefinitionSpec(View):
    versions: tuple[_Version, ...] = ()


@dataclass(frozen=True, slots=True)
class _Definition(View):
    metadata: ObjectMeta
    spec: _DefinitionSpec


def gang_of(obj: Object) -> Key:
    """The PodGang that a scheduler's object was made for, even if it is an orphan."""
    metadata, controller = obj.metadata, obj.metadata.controller
    name = controller.name if controller else metadata.labels.get(labels.GANG, metadata.name)
    return Key(metadata.namespace, name)


class Surroundings:
    def __init__(
        self, client: Client, backends: Collection[Backend], features: Collection[Feature]
    ) -> None:
        self._writes = {backend.name: backend.writes for backend in backends}
        self.written = {
            kind: OptionalInformer(Api(client, kind, Builtin), Selector(labels.MANAGED))
            for backend in backends
            for kind in backend.writes
        }
        self.read = {
            kind: OptionalInformer(Api(client, kind, Stateful))
            for backend in backends
            for kind in backend.reads
        }
        self.companions = {
            feature.kind: OptionalInformer(
                Api(client, feature.kind, Builtin), Selector(labels.MANAGED)
            )
            for feature in features
        }
        self._optional: dict[Kind, OptionalInformer[Any]] = {
            **self.written,
            **self.read,
            **self.companions,
        }
        # One watch for each name: the CRDs of a whole cluster can take hundreds of megabytes.
        self._definitions = {
            kind: OptionalInformer(Api(client, kinds.CRD, _Definition), fields=named(kind.resource))
            for kind in self._optional
            if not kind.built_in
        }
        self._priority_classes = Informer(Api(client, kinds.PRIORITY_CLASS, Builtin))
        limit_ranges = OptionalInformer(Api(client, kinds.LIMIT_RANGE, Builtin))
        self._limit_ranges = limit_ranges.index(lambda each: each.metadata.namespace)
        self._namespaces = OptionalInformer(Api(client, kinds.NAMESPACE, Builtin))
        self.bindings = Informer(Api(client, kinds.BINDING, ClusterTopologyBinding))
        self.writable: dict[Kind, Informer[Any]] = {**self._optional, kinds.BINDING: self.bindings}
        # Those with a finalizer must be released even if no set uses them any more.
        self.on_demand = [self.companions[each.kind] for each in features if not each.finalizer]
        self.informers: list[Informer[Any]] = [
            self.bindings,
            self._priority_classes,
            limit_ranges,
            self._namespaces,
            *(each for each in self._optional.values() if each not in self.on_demand),
            *self._definitions.values(),
        ]
        self._of_gang = {kind: each.index(gang_of) for kind, each in self.written.items()}
        self._named = {
            kind: each.index(lambda obj: obj.metadata.name) for kind, each in self.written.items()
        }
        self._of_set = {kind: each.index(set_key_of) for kind, each in self.companions.items()}
        self._cluster_info: ClusterInfo | None = None
        self._observers: list[Callable[[], None]] = []
        self._connect()

    def observe(self, observer: Callable[[], None]) -> None:
        """`observer` is called when a kind, a field of one, or a level may have come or gone."""
        self._observers.append(observer)

    def objects_of(self, subgang: SubGang) -> SchedulerObjects:
        key = Key(subgang.subset.metadata.namespace, subgang.name)
        return {k: self._of_gang[k][key] for k in self._writes.get(subgang.subset.scheduler, ())}

    def companions_of(self, set_key: Key, kind: Kind) -> list[Builtin]:
        return self._of_set[kind][set_key]

    def cluster_info(self) -> ClusterInfo:
        if self._cluster_info is None:
            fields = {kind: self._spec_fields(kind) for kind in self._definitions}
            self._cluster_info = ClusterInfo(
                priority_classes=frozenset(c.metadata.name for c in self._priority_classes),
                served=self._kinds_that_are(Availability.SERVED),
                forbidden=self._kinds_that_are(Availability.FORBIDDEN),
                unanswered=self._kinds_that_are(Availability.UNANSWERED),
                spec_fields={kind: names for kind, names in fields.items() if names},
                objects={
                    kind: {obj.metadata.name: obj for obj in informer}
                    for kind, informer in self.read.items()
                },
                bindings={each.metadata.name: each.spec for each in self.bindings},
                namespaces_with=self._namespaces_with,
                has_resource=self._has_resource,
                namespace_annotations=self._annotations_of,
                limit_ranges=lambda namespace: (r.spec for r in self._limit_ranges[namespace]),
            )
        return self._cluster_info

    def _connect(self) -> None:
        self._priority_classes.subscribe(self._forget_facts)
        self.bindings.subscribe(self._on_binding)
        for informer in self.read.values():
            informer.subscribe(self._forget_facts)
        for optional in (*self._optional.values(), *self._definitions.values()):
            optional.observe(self._announce)
        for kind, definitions in self._definitions.items():
            definitions.subscribe(self._announce)
            definitions.subscribe(self._optional[kind].expect)

    def _on_binding(self, change: Change[ClusterTopologyBinding]) -> None:
        if not (change.old and change.new and change.old.spec == change.new.spec):
            self._announce()

    def _forget_facts(self, *_: object) -> None:
        self._cluster_info = None

    def _announce(self, *_: object) -> None:
        self._forget_facts()
        for observer in self._observers:
            observer()

    def _kinds_that_are(self, wanted: Availability) -> frozenset[Kind]:
        return frozenset(kind for kind in self._optional if self._availability(kind) is wanted)

    def _availability(self, kind: Kind) -> Availability:
        """A custom kind is of no use before its fields are known, nor while its CRD is deleted."""
        informer, definitions = self._optional[kind], self._definitions.get(kind)
        if definitions is None or not informer.served:
            return informer.availability
        if not definitions.served:
            return definitions.availability
        definition = definitions.get(Key("", kind.resource))
        gone = definition is None or definition.metadata.terminating
        return Availability.ABSENT if gone else Availability.SERVED

    def _spec_fields(self, kind: Kind) -> frozenset[str]:
        """Empty if the CRD is missing, or takes any field."""
        definition = self._definitions[kind].get(Key("", kind.resource))
        for version in definition.spec.versions if definition else ():
            if version.name == kind.version:
                spec = version.schema["openAPIV3Schema"].get("properties", {}).get("spec", {})
                if not spec.get("x-kubernetes-preserve-unknown-fields"):
                    return frozenset(spec.get("properties", ()))
        return frozenset()

    def _namespaces_with(self, kind: Kind, name: str) -> list[str]:
        return [obj.metadata.namespace for obj in self._named[kind][name]]

    def _annotations_of(self, namespace: str) -> dict[str, str]:
        found = self._namespaces.get(Key("", namespace))
        return found.metadata.annotations if found else {}

    def _has_resource(self, kind: Kind, namespace: str, name: str, owners: Collection[str]) -> bool:
        """Where we may not look, it is taken to be there, or no lost pod would be replaced."""
        found = self.companions[kind].get(Key(namespace, name))
        if found is None or found.metadata.terminating:
            return self.companions[kind].availability is Availability.FORBIDDEN
        controller = found.metadata.controller
        return controller is not None and controller.uid in owners
