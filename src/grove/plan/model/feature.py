"""The interface of an optional feature, and the scopes for which a feature creates resources."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple

from grove.api import kinds, labels, names
from grove.api.base import Manifest
from grove.api.core import PodClaim, Stateful
from grove.api.kinds import Kind
from grove.api.meta import ObjectMeta
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, SetTemplate
from grove.plan.core.conditions import ConditionUpdate
from grove.plan.core.fields import FieldError, TemplateLevel
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.cluster_info import ClusterInfo

Action = Literal["SYNC", "DELETE", "LIST"]


@dataclass(frozen=True)
class Scope:
    """A set, a group or a clique, or one replica of it. A clique's replicas are its pods."""

    accepted: AcceptedTemplate
    earlier: tuple[SetTemplate, ...] = ()
    """Other templates of the set that pods may still be built from."""
    replica: int | None = None
    group: GroupTemplate | None = None
    group_replica: int | None = None
    clique: CliqueTemplate | None = None
    pod: int | None = None
    idle: bool = False
    """Whether the scope is a clique that is scaled to zero."""

    @property
    def kind(self) -> Kind:
        return kinds.CLIQUE if self.clique else kinds.GROUP if self.group else kinds.SET

    @property
    def level(self) -> TemplateLevel:
        return self.clique or self.group or self.accepted.template

    @property
    def index(self) -> int | None:
        """The replica's index, or None for the whole set, group or clique."""
        return self.pod if self.clique else self.group_replica if self.group else self.replica

    @property
    def name(self) -> str:
        """The name of the PodCliqueSet, PodCliqueScalingGroup or PodClique."""
        name = self.accepted.metadata.name
        if self.group:
            name = names.child(name, self.replica or 0, self.group.name)
        if self.clique:
            index = self.group_replica if self.group else self.replica
            name = names.child(name, index or 0, self.clique.name)
        return name

    @property
    def labels(self) -> dict[str, str]:
        """The smallest set of labels that identifies this scope."""
        name_key, index_key = _LABELS[self.kind]
        numbered = {} if self.index is None else {index_key: str(self.index)}
        return labels.of_set(self.accepted.metadata.name) | {name_key: self.name} | numbered

    def at(self, index: int | None) -> "Scope":
        """The scope of one replica of the same object, or with None of the whole object."""
        if self.clique:
            return replace(self, pod=index)
        return replace(self, group_replica=index) if self.group else replace(self, replica=index)

    def and_enclosing(self) -> Iterator["Scope"]:
        """Yields the enclosing scopes, outermost first, and then this one."""
        if self.index is not None:
            yield from self.at(None).and_enclosing()
        elif self.clique:
            yield from replace(self, clique=None, idle=False).and_enclosing()
        elif self.group:
            yield from replace(self, group=None).and_enclosing()
        yield self


_LABELS = {
    kinds.SET: (labels.PART_OF, labels.SET_REPLICA),
    kinds.GROUP: (labels.GROUP, labels.GROUP_REPLICA),
    kinds.CLIQUE: (labels.CLIQUE, labels.POD_INDEX),
}


class Submission(NamedTuple):
    """A set that is being validated."""

    accepted: AcceptedTemplate
    previous: AcceptedTemplate | None
    """The last accepted template."""
    replicas: int
    is_new: bool
    """Whether the set has never run, not even under another operator."""


class Source(NamedTuple):
    """Refers to an object whose `spec` is a template. It is read only to create a resource."""

    kind: Kind
    namespace: str
    name: str


class PodResource(NamedTuple):
    """An object that pods refer to. Grove creates it before them, and never edits its spec."""

    name: str
    labels: Mapping[str, str]
    """They must include the labels of the resource's scope."""
    template: Manifest | Source
    """Has a `spec`, and perhaps labels and annotations under `metadata`."""


_REPLACEMENT = ".replacement-"


class Origin(NamedTuple):
    name: str
    """The name that the feature gives to a pod resource."""
    number: int
    """How often the resource has been replaced."""


def replacement_name(original: str, number: int) -> str:
    return f"{original}{_REPLACEMENT}{number}"


def original_of(name: str) -> Origin:
    original, found, suffix = name.rpartition(_REPLACEMENT)
    number = labels.parse_index(suffix) if found else None
    return Origin(original, number) if number else Origin(name, 0)


class Feature(ABC):
    """Provides pod resources of one kind. Its methods are pure, like all of this package."""

    kind: ClassVar[Kind]
    finalizer: ClassVar[str | None] = None
    """With a finalizer, the set owns the resources, and its deletion waits for them. Without, the
    object of each scope owns them, and Kubernetes must keep a resource while it is in use."""
    outdates_pods: ClassVar[bool] = False
    """Whether a pod must be replaced when its resource is recreated."""

    @abstractmethod
    def is_used_by(self, accepted: AcceptedTemplate) -> bool:
        """Whether a set uses the feature. If not, any resources that are left are deleted."""

    @abstractmethod
    def validate(self, submission: Submission) -> Iterable[FieldError]:
        """Checks a set. Its template may be malformed wherever it embeds a Kubernetes type."""

    @abstractmethod
    def resources(self, scope: Scope) -> Iterable[PodResource]:
        """The resources of this scope itself, without those of the scopes within it."""

    @abstractmethod
    def needs(self, pod: Scope, pod_spec: Manifest) -> Iterable[str]:
        """The names of the resources that a pod refers to. `pod_spec` is its PodClique's."""

    @abstractmethod
    def reference(self, claim: PodClaim) -> str:
        """The name of the pod resource that a pod's claim may refer to."""

    @abstractmethod
    def failure_code(self, scope_kind: Kind, action: Action) -> str:
        """The code under which `lastErrors` reports a failed request."""

    def why_unavailable(self, cluster_info: ClusterInfo) -> str | None:
        """Why no resource can be created, if none can."""
        return cluster_info.why_not_served(self.kind)

    def ties_to_nodes(self, resource: Stateful) -> bool:
        """Whether a resource, as long as a pod holds it, can be used on some nodes only."""
        return False

    def sources(self, accepted: AcceptedTemplate) -> Iterable[tuple[str, Source]]:
        """The objects that Grove reads for a set, each with the path that names it."""
        return ()

    def condition_updates(
        self, accepted: AcceptedTemplate, cluster_info: ClusterInfo
    ) -> Iterable[ConditionUpdate]:
        """The conditions that the feature adds to a set's status."""
        return ()

    def clique_spec(self, scope: Scope, pod_spec: Manifest) -> Manifest:
        return pod_spec

    def pod_spec(self, scope: Scope, pod_spec: Manifest, cluster_info: ClusterInfo) -> Manifest:
        """Edits a pod's spec. Unlike those of `clique_spec`, the edits are not in the PodClique."""
        return pod_spec

    def reads_claims(self, clique: Scope, pod_spec: Manifest) -> bool:
        """Whether a new pod must pass through `with_claims_read`."""
        return False

    def with_claims_read(
        self,
        clique: Scope,
        pod_spec: Manifest,
        specs: Mapping[str, Manifest],
        find: Callable[[str], ObjectMeta | None],
    ) -> Manifest | None:
        """Edits a finished pod spec by the `specs` of its claims, which are keyed as in the pod.

        `find` returns a pod resource that is usable. The result is None if the pod must wait.
        """
        return pod_spec

    def claim_spec(self, resource: ObjectMeta) -> Manifest | None:
        """The spec of the ResourceClaims by which pods share a resource, if they can."""
        return None

    def claim_beside(self, resource: ObjectMeta, claim: str) -> str | None:
        """The name of the ResourceClaim by which the pods of `claim` would share a resource."""
        return None
