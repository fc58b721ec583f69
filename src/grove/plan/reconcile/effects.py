"""What a reconcile can ask of its driver, and what it is sent back."""

import itertools
import re
from collections.abc import Callable, Generator, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypeVar

from grove.api.base import Model
from grove.api.kinds import Kind
from grove.api.meta import ObjectMeta, Owner
from grove.plan.core.conditions import TEMPLATE_NOT_FOUND, Failure
from grove.plan.core.writes import Create, Write
from grove.plan.model.feature import Source
from grove.runtime.objects import Key

R = TypeVar("R")

MAX_WRITES = 64
"""The most that one `Apply` makes. A reconcile that planned more goes to the back of its queue."""
_MAX_DESCRIPTION = 2000


class Apply(NamedTuple):
    """Make writes on behalf of `owner`, in order. Answered with their `Outcome`."""

    owner: Owner
    writes: Iterable[Write]
    error_code: str | None = None
    """Replaces the usual code of their failures."""


class SetStatus(NamedTuple):
    """Replace the status of `owner`. Answered with whether it was written."""

    owner: Owner
    old: Model
    new: Model


class Event(NamedTuple):
    """Record a Kubernetes Event."""

    about: Owner
    reason: str
    message: str
    type: Literal["Normal", "Warning"] = "Warning"


class Get(NamedTuple):
    """Read an object from the API server into the view. Answered with its metadata, or None."""

    kind: Kind
    key: Key


class List(NamedTuple):
    """Read objects from the API server into the view, after a write that went unanswered."""

    kind: Kind
    namespace: str
    labels: Mapping[str, str]


class GetTemplate(NamedTuple):
    """Read a template that is not watched. Answered with its spec, or a `template_failure`."""

    source: Source


class StartWatch(NamedTuple):
    """Begin to watch a kind that many clusters never need. For pods, those of others."""

    kind: Kind
    wait: bool = True
    """Whether to wait until the API server has answered the first list."""


class IsRetryDue:
    """Answered with whether the backoff after a refusal has ended since this was last asked."""


class Compute(NamedTuple):
    """Run a slow function without holding the event loop. Answered with its result."""

    function: Callable[[], Any]


class Pause:
    """Let other work run. The view may change meanwhile."""


Effect = (
    Apply | SetStatus | Event | Get | List | GetTemplate | StartWatch | IsRetryDue | Compute | Pause
)
Steps = Generator[Effect, Any, R]
"""A reconcile or a part of one, which returns an `R`."""

When = datetime | float
"""A deadline, or a delay in seconds whose only purpose is to let related changes gather."""


@dataclass
class Outcome:
    """What became of writes. The driver retries a reconcile whose outcome is not `complete`."""

    applied: list[Write] = field(default_factory=list)
    """The writes that succeeded."""
    failures: list[Failure] = field(default_factory=list)
    refusals: set[Hashable] = field(default_factory=set)
    """Why the API server, a quota or a policy refused writes. Each cause has one backoff."""
    retriable: bool = False
    """Something failed other than by a refusal."""
    stale: bool = False
    """A write rested on state that has changed. Nothing is wrong, but it must be planned again."""
    unfinished: bool = False
    """There were more than `MAX_WRITES` writes."""
    uncertain: bool = False
    """A write that failed may have taken effect."""

    @property
    def complete(self) -> bool:
        return not (self.failures or self.stale or self.unfinished)

    def take(self, writes: Iterable[Write]) -> list[Write]:
        """Returns as many writes as one `Apply` may make, and notes whether there are more."""
        planned = list(itertools.islice(writes, MAX_WRITES + 1))
        self.unfinished |= len(planned) > MAX_WRITES
        return planned[:MAX_WRITES]

    def add_failure(self, namespace: str, failure: Failure, *, refused: bool) -> None:
        self.failures.append(failure)
        if refused:
            self.refusals.add(cause_of(namespace, failure))
        else:
            self.retriable = True

    def merge(self, other: "Outcome", error_code: str | None = None) -> None:
        self.applied += other.applied
        self.failures += (f._replace(code=error_code or f.code) for f in other.failures)
        self.refusals |= other.refusals
        self.retriable |= other.retriable
        self.stale |= other.stale
        self.unfinished |= other.unfinished
        self.uncertain |= other.uncertain


def cause_of(namespace: str, failure: Failure) -> Hashable:
    """Identifies a failure across replicas, whose descriptions differ only in their numbers."""
    return namespace, re.sub(r"[0-9]+", "", failure.description)


def write_failure(write: Write, reason: str, action: str | None = None) -> Failure:
    """Describes a failed write for `status.lastErrors`."""
    if isinstance(write, Create):
        metadata = write.manifest["metadata"]
        name = metadata.get("name") or f"{metadata['generateName']}*"
        if prefix := metadata.get("generateName"):
            # The API server names the pod that it would have made. That name differs with each
            # attempt, and would make each attempt a new status.
            reason = re.sub(rf"{re.escape(prefix[:58])}[a-z0-9]{{5}}\b", name, reason)
    else:
        name = write.target.name
    verb, kind = type(write).__name__, write.kind.kind
    description = f"cannot {verb.lower()} {kind} {name}: {reason}"
    return Failure(f"ERR_{action or verb}_{kind}".upper(), description[:_MAX_DESCRIPTION])


def template_failure(source: Source, reason: str, *, not_found: bool) -> Failure:
    """Describes a template that cannot be read. The reconcile fills in the code."""
    description = f"cannot read {source.kind.kind} {Key(source.namespace, source.name)}: {reason}"
    return Failure("", description, TEMPLATE_NOT_FOUND if not_found else None)


def name_is_taken(live: ObjectMeta) -> str:
    """Tells the user that an object which Grove does not control is in the way."""
    holder = live.controller
    whose = f"belongs to {holder.kind} {holder.name}" if holder else "is not Grove's"
    return f"one of that name exists and {whose}; delete it, or rename the set"
