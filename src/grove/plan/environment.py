"""What decisions need to know beyond the objects that they are about."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from grove.api.base import Manifest
from grove.api.podcliqueset import SetTemplate


class Problem(NamedTuple):
    """Something wrong with a field, and where possible what to do about it."""

    path: str
    message: str
    fatal: bool = True
    """If not, it is only a warning."""

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


class Backend(Protocol):
    """Adapts Grove's gangs to one scheduler. Its methods are pure, like all of this package."""

    @property
    def name(self) -> str:
        """The profile, and the `schedulerName` that selects it."""

    def validate(self, template: SetTemplate) -> Iterable[Problem]:
        """What this scheduler cannot do of what the template asks."""

    def prepare_pod(self, pod: Manifest) -> Manifest:
        """The pod as this scheduler needs it. The argument has its gang's labels and its gate,
        and must not be changed."""


@dataclass(frozen=True)
class Schedulers:
    """The enabled profiles."""

    backends: Mapping[str, Backend]
    default: str

    def name_for(self, pod_spec: Manifest) -> str:
        return str(pod_spec.get("schedulerName") or self.default)

    def backend_for(self, pod_spec: Manifest) -> Backend | None:
        return self.backends.get(self.name_for(pod_spec))


@dataclass(frozen=True)
class Facts:
    """What the cluster has at the moment."""

    priority_classes: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Environment:
    schedulers: Schedulers
    cluster_domain: str
    facts: Facts = Facts()
