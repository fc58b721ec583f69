"""The interface of an optional feature, and the scopes for which a feature creates resources."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple

from grove.api import kinds, labels, names
from grove.api.base import Manifest
from grove.api.core import PodClaim
from grove.api.kinds import Kind
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, SetTemplate
from grove.plan.core.conditions import ConditionUpdate
from grove.plan.core.fields import FieldError, Level
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.cluster_info import ClusterInfo

Action = Literal["SYNC", "DELETE", "LIST"]


@dataclass(frozen=True)
class Scope:
    """A set, a group or a clique, or one of its replicas. Those of a clique are its pods."""

    accepted: AcceptedTemplate
    earlier: tuple[SetTemplate, ...] = ()
    """Other templates of the set that pods may still be built from."""
    replica: int | None = None
    group: GroupTemplate | None = None
    group_replica: int | None = None
    clique: CliqueTemplate | None = None
    pod: int | None = None
    idle: bool = False
    """It is a clique that is scaled to zero."""

    @property
    def kind(self) -> Kind:
        return kinds.CLIQUE if self.clique else kinds.GROUP if self.group else kinds.SET

    @property
    def level(self) -> Level:
        return self.clique or self.group or self.accepted.template

    @property
    def index(self) -> int | None:
        """None for the object as a whole."""
        return self.pod if self.clique else self.group_replica if self.group else self.replica

    @property
    def name(self) -> str:
        """Of the set, the group or the clique."""
        name = self.accepted.metadata.name
        if self.group:
            name = names.child(name, self.replica or 0, self.group.name)
        if self.clique:
            index = self.group_replica if self.group else self.replica
            name = names.child(name, index or 0, self.clique.name)
        return name

    @property
    def labels(self) -> dict[str, str]:
        """The fewest that lead back here."""
        holder, index = _LABELS[self.kind]
        numbered = {} if self.index is None else {index: str(self.index)}
        return labels.of_set(self.accepted.metadata.name) | {holder: self.name} | numbered

    def at(self, index: int | None) -> "Scope":
        """One replica of the same object, or with None the whole of it."""
        if self.clique:
            return replace(self, pod=index)
        return replace(self, group_replica=index) if self.group else replace(self, replica=index)

    def and_enclosing(self) -> Iterator["Scope"]:
        """From the outside in."""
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
    """A set that is being judged."""

    accepted: AcceptedTemplate
    previous: AcceptedTemplate | None
    """What was last accepted."""
    replicas: int
    is_new: bool
    """It has never run, not even under another operator."""


class Source(NamedTuple):
    """An object whose `spec` is a template. It is read only when something is made from it."""

    kind: Kind
    namespace: str
    name: str


class PodResource(NamedTuple):
    """An object that pods refer to. Grove makes it before them and never edits its spec."""

    name: str
    labels: Mapping[str, str]
    """Among them those of its site."""
    template: Manifest | Source
    """With a `spec`, and perhaps labels and annotations under `metadata`."""


class Feature(ABC):
    """Gives pods pod resources of one kind. Its methods are pure, like all of this package."""

    kind: ClassVar[Kind]
    finalizer: ClassVar[str | None] = None
    """With one, pod resources belong to the set, which waits for them when it is deleted. Without,
    each belongs to the object at its site, and Kubernetes must keep it while it is in use."""
    outdates_pods: ClassVar[bool] = False
    """Whether a pod that has not started is of no use once its pod resource has been recreated."""

    @abstractmethod
    def is_used_by(self, accepted: AcceptedTemplate) -> bool:
        """If not, it wants no pod resources, and those that are left are cleaned up."""

    @abstractmethod
    def validate(self, submission: Submission) -> Iterable[FieldError]:
        """The template may be malformed wherever it embeds a type of Kubernetes."""

    @abstractmethod
    def resources(self, scope: Scope) -> Iterable[PodResource]:
        """Those of this very site, not of the ones within it."""

    @abstractmethod
    def needs(self, pod: Scope, pod_spec: Manifest) -> Iterable[str]:
        """The pod resources that a pod refers to. `pod_spec` is its PodClique's."""

    @abstractmethod
    def reference(self, claim: PodClaim) -> str:
        """The name of the pod resource that a pod's claim may refer to."""

    @abstractmethod
    def failure_code(self, scope_kind: Kind, action: Action) -> str:
        """For `lastErrors`."""

    def why_unavailable(self, cluster_info: ClusterInfo) -> str | None:
        """While there is a reason, no pod resource is created."""
        return cluster_info.why_not_served(self.kind)

    def sources(self, accepted: AcceptedTemplate) -> Iterable[tuple[str, Source]]:
        """What the set has Grove read on its behalf, each with the path that names it."""
        return ()

    def condition_updates(
        self, accepted: AcceptedTemplate, cluster_info: ClusterInfo
    ) -> Iterable[ConditionUpdate]:
        """Conditions of the set."""
        return ()

    def clique_spec(self, scope: Scope, pod_spec: Manifest) -> Manifest:
        return pod_spec

    def pod_spec(self, scope: Scope, pod_spec: Manifest) -> Manifest:
        """Changes that only the pod gets, not its PodClique."""
        return pod_spec
