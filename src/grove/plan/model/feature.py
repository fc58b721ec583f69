"""What an optional feature is given, and what it answers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import ClassVar, Literal, NamedTuple

from grove.api.base import Manifest
from grove.api.capacity import PodClaim
from grove.api.kinds import Kind
from grove.plan.core.conditions import Finding
from grove.plan.core.fields import Problem
from grove.plan.model.accepted import Intent
from grove.plan.model.cluster_info import Facts
from grove.plan.model.scope import Site

Action = Literal["SYNC", "DELETE", "LIST"]


class Submission(NamedTuple):
    """A set that is being judged."""

    intent: Intent
    previous: Intent | None
    """What was last accepted."""
    replicas: int
    is_new: bool
    """It has never run, not even under another operator."""


class Source(NamedTuple):
    """An object whose `spec` is a template. It is read only when something is made from it."""

    kind: Kind
    namespace: str
    name: str


class Companion(NamedTuple):
    """An object that pods refer to. Grove makes it before them and never edits its spec."""

    name: str
    labels: Mapping[str, str]
    """Among them those of its site."""
    template: Manifest | Source
    """With a `spec`, and perhaps labels and annotations under `metadata`."""


class Feature(ABC):
    """Gives pods companions of one kind. Its methods are pure, like all of this package."""

    kind: ClassVar[Kind]
    finalizer: ClassVar[str | None] = None
    """With one, companions belong to the set, which waits for them when it is deleted. Without,
    each belongs to the object at its site, and Kubernetes must keep it while it is in use."""
    outdates_pods: ClassVar[bool] = False
    """Whether a pod that has not started is of no use once its companion has been recreated."""

    @abstractmethod
    def is_used_by(self, intent: Intent) -> bool:
        """If not, it wants no companions, and those that are left are cleaned up."""

    @abstractmethod
    def validate(self, submission: Submission) -> Iterable[Problem]:
        """The template may be malformed wherever it embeds a type of Kubernetes."""

    @abstractmethod
    def companions(self, site: Site) -> Iterable[Companion]:
        """Those of this very site, not of the ones within it."""

    @abstractmethod
    def needs(self, pod: Site, pod_spec: Manifest) -> Iterable[str]:
        """The companions that a pod refers to. `pod_spec` is its PodClique's."""

    @abstractmethod
    def reference(self, claim: PodClaim) -> str:
        """The name of the companion that a pod's claim may refer to."""

    @abstractmethod
    def failure_code(self, site_kind: Kind, action: Action) -> str:
        """For `lastErrors`."""

    def why_unavailable(self, facts: Facts) -> str | None:
        """While there is a reason, no companion is created."""
        return facts.why_not_served(self.kind)

    def sources(self, intent: Intent) -> Iterable[tuple[str, Source]]:
        """What the set has Grove read on its behalf, each with the path that names it."""
        return ()

    def findings(self, intent: Intent, facts: Facts) -> Iterable[Finding]:
        """Conditions of the set."""
        return ()

    def clique_spec(self, site: Site, pod_spec: Manifest) -> Manifest:
        return pod_spec

    def pod_spec(self, site: Site, pod_spec: Manifest) -> Manifest:
        """Changes that only the pod gets, not its PodClique."""
        return pod_spec
