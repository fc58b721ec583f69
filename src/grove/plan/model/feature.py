"""What an optional feature is given, and what it answers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import ClassVar, Literal, NamedTuple

from grove.api.base import Manifest
from grove.api.core import PodClaim
from grove.api.kinds import Kind
from grove.plan.core.conditions import ConditionUpdate
from grove.plan.core.fields import FieldError
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.model.scope import Scope

Action = Literal["SYNC", "DELETE", "LIST"]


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
