"""Fills the `View` from informers, and finds out which optional kinds the cluster serves."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, cast

from grove.api import kinds, labels, volumes
from grove.api.base import Manifest, View
from grove.api.core import Builtin, ForeignPod, Node, Pod
from grove.api.devices import DeviceClass, ResourceSlice
from grove.api.kinds import Kind
from grove.api.meta import ObjectMeta
from grove.api.pod_budget import PodDisruptionBudget
from grove.plan.model import view
from grove.plan.model.environment import Environment
from grove.runtime import errors
from grove.runtime.api import Api, Selector, named
from grove.runtime.client import Client
from grove.runtime.informer import Informer
from grove.runtime.objects import Key
from grove.runtime.optional import Availability, OptionalInformer

MANAGED = Selector(labels.MANAGED)
_UNMANAGED = Selector().not_equal(labels.MANAGED_BY, labels.OPERATOR)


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


def pod_api(client: Client) -> Api[Pod]:
    """A pod that the cache left out would not hold its index, so any field of it may be dropped."""
    return Api(client, kinds.POD, Pod, optional_fields=("spec", "status"))


class Informers:
    def __init__(
        self, client: Client, environment: Environment, of_kinds: Iterable[Informer[Any]]
    ) -> None:
        """`of_kinds` come from the module of each kind. This adds the cluster-wide ones."""
        self._given = environment
        self.by_kind = {cast(Kind, informer.api.resource): informer for informer in of_kinds}
        self._optional = {k: i for k, i in self.by_kind.items() if isinstance(i, OptionalInformer)}
        # One watch for each name: the CRDs of a whole cluster can take hundreds of megabytes.
        self._definitions = {
            kind: OptionalInformer(Api(client, kinds.CRD, _Definition), fields=named(kind.resource))
            for kind in self._optional
            if not kind.built_in
        }
        nodes = OptionalInformer(Api(client, kinds.NODE, Node))
        running = Selector().not_equal("spec.nodeName", "").not_equal("status.phase", "Succeeded")
        foreign_pods = OptionalInformer(Api(client, kinds.POD, ForeignPod), _UNMANAGED, running)
        about_nodes: dict[Kind, OptionalInformer[Any]] = {
            kinds.DEVICE_CLASS: OptionalInformer(Api(client, kinds.DEVICE_CLASS, DeviceClass)),
            kinds.RESOURCE_SLICE: OptionalInformer(
                Api(client, kinds.RESOURCE_SLICE, ResourceSlice)
            ),
            kinds.POD_BUDGET: OptionalInformer(Api(client, kinds.POD_BUDGET, PodDisruptionBudget)),
        }
        self._for_placement: dict[Kind, OptionalInformer[Any]] = {
            **about_nodes,
            kinds.NODE: nodes,
            kinds.POD: foreign_pods,
        }
        mislabelled = Selector().exists(labels.CLIQUE).not_equal(labels.MANAGED_BY, labels.OPERATOR)
        self._mislabelled_pods = Informer(pod_api(client), mislabelled)
        self.by_kind |= {
            kinds.PRIORITY_CLASS: Informer(Api(client, kinds.PRIORITY_CLASS, Builtin)),
            kinds.LIMIT_RANGE: OptionalInformer(Api(client, kinds.LIMIT_RANGE, Builtin)),
            kinds.NAMESPACE: OptionalInformer(Api(client, kinds.NAMESPACE, Builtin)),
            kinds.NODE: nodes,
            **about_nodes,
        }

        # A resource with a finalizer must be released even if no set uses its feature any more.
        unprotected = [self._optional[f.kind] for f in environment.features if not f.finalizer]
        storage = (self._optional[kind] for kind in volumes.MODELS)
        for informer in (*unprotected, *storage, *self._for_placement.values()):
            informer.await_demand()
        self.all: list[Informer[Any]] = [
            *self.by_kind.values(),
            foreign_pods,
            *self._definitions.values(),
            self._mislabelled_pods,
        ]

        self.view = view.View(environment, self.by_kind, self._mislabelled_pods, foreign_pods)
        for informer in (*self._optional.values(), *self._definitions.values()):
            informer.observe(self._discover)
        for kind, definitions in self._definitions.items():
            definitions.subscribe(self._discover)
            definitions.subscribe(self._optional[kind].expect)
        for informer in self._for_placement.values():
            informer.observe(self._report_node_access)
        self._discover()

    async def start(self, kind: Kind, *, wait: bool) -> None:
        informer = (self._optional | self._for_placement)[kind]
        informer.demand()
        if wait:
            await informer.synced.wait()

    async def get_live(
        self, kind: Kind, key: Key, client: Client | None = None
    ) -> ObjectMeta | None:
        """Reads an object into the store that watches it, and returns its metadata."""
        try:
            obj = await self.by_kind[kind].get_live(key, client)
        except errors.NotFound:
            return None
        except errors.Unreadable:
            return ObjectMeta(key.name, key.namespace)
        if kind == kinds.POD and self._mislabelled_pods.labels.matches(obj.metadata.labels):
            self._mislabelled_pods.remember(obj)
        metadata: ObjectMeta = obj.metadata
        return metadata

    def _discover(self, _: object = None) -> None:
        states = {kind: self._availability(kind) for kind in self._optional}
        fields = {kind: self._spec_fields(kind) for kind in self._definitions}
        cluster_info = replace(
            self._given.cluster_info,
            served=frozenset(k for k, s in states.items() if s is Availability.SERVED),
            forbidden=frozenset(k for k, s in states.items() if s is Availability.FORBIDDEN),
            unanswered=frozenset(k for k, s in states.items() if s is Availability.UNANSWERED),
            unlisted=frozenset(
                k for k, i in self._optional.items() if i.availability is Availability.FORBIDDEN
            ),
            spec_fields={kind: names for kind, names in fields.items() if names},
        )
        self.view.set_environment(replace(self._given, cluster_info=cluster_info))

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
        """The fields that a kind's CRD declares. Empty if it is missing, or takes any field."""
        definition = self._definitions[kind].get(Key("", kind.resource))
        for version in definition.spec.versions if definition else ():
            if version.name == kind.version:
                spec = version.schema["openAPIV3Schema"].get("properties", {}).get("spec", {})
                if not spec.get("x-kubernetes-preserve-unknown-fields"):
                    return frozenset(spec.get("properties", ()))
        return frozenset()

    def _report_node_access(self) -> None:
        informers = self._for_placement.values()
        refusals = Availability.FORBIDDEN, Availability.ABSENT
        needed = (self._for_placement[kind] for kind in (kinds.NODE, kinds.POD))
        denied = next((i.api.resource.plural for i in needed if i.availability in refusals), None)
        self.view.set_node_access(
            answered=all(i.availability is not Availability.UNANSWERED for i in informers),
            obstacle=f"the operator may not list {denied}; allow it to" if denied else None,
        )
