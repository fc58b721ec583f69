"""Metadata and status parts that every kind shares."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Annotated, Literal, Protocol

from pydantic import AfterValidator

from grove.api.base import Generation, Items, Model, View
from grove.api.kinds import Kind
from grove.api.scalars import EPOCH, Time

_LONG_TEXT = 1024


@dataclass(frozen=True, slots=True)
class OwnerReference(View):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool | None = None
    block_owner_deletion: bool | None = None


@lru_cache(maxsize=64)
def _shared_text(text: str) -> str:
    return text


def _share_long_values(annotations: dict[str, str]) -> dict[str, str]:
    """Store equal long values once: a template's annotations are on all its cliques and pods."""
    for key, value in annotations.items():
        if len(value) > _LONG_TEXT:
            annotations[key] = _shared_text(value)
    return annotations


@dataclass(frozen=True, slots=True)
class ObjectMeta(View):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: Time = EPOCH
    deletion_timestamp: Time | None = None
    labels: dict[str, str] = field(default_factory=dict)
    annotations: Annotated[dict[str, str], AfterValidator(_share_long_values)] = field(
        default_factory=dict
    )
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()

    @property
    def terminating(self) -> bool:
        return self.deletion_timestamp is not None

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None

    def controlled_by(self, owner: "ObjectMeta") -> bool:
        """Compare UIDs, since a new object with the owner's name does not control its children."""
        controller = self.controller
        return controller is not None and controller.uid == owner.uid


class Object(Protocol):
    @property
    def metadata(self) -> ObjectMeta: ...


@dataclass(frozen=True, slots=True)
class Owner:
    """An object in its role as the controller of others."""

    kind: Kind
    metadata: ObjectMeta


ConditionStatus = Literal["True", "False", "Unknown"]


class Condition(Model):
    """One aspect of an object's current state."""

    type: str
    """The aspect, in CamelCase."""
    status: ConditionStatus
    """Whether the aspect holds."""
    reason: str
    """Why, in one CamelCase word that programs can match."""
    message: str = ""
    """Why, for people."""
    last_transition_time: Time
    """When `status` last changed."""
    observed_generation: Generation | None = None
    """The `metadata.generation` that this condition describes."""


class LastError(Model):
    """A request of the operator that failed."""

    code: str
    """What was attempted, as ERR_<ACTION>_<KIND>."""
    description: str
    """The API server's reason."""
    reason: str | None = None
    """TemplateNotFound if a template that the set names does not exist. Otherwise absent."""
    observed_at: Time
    """When this error first occurred."""


@lru_cache(maxsize=1024)
def _shared(condition: Condition) -> Condition:
    """Store equal conditions once, since they would otherwise be a third of a cache."""
    return condition


class Status(Model):
    conditions: Items[Annotated[Condition, AfterValidator(_shared)]] = []
    """The current state, one entry for each aspect."""

    def condition(self, type_: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == type_), None)

    def says(self, type_: str, status: ConditionStatus = "True") -> bool:
        condition = self.condition(type_)
        return condition is not None and condition.status == status

    def since(self, type_: str, status: ConditionStatus = "True") -> datetime | None:
        """Return when a condition took on this status, or None if it has another."""
        condition = self.condition(type_)
        return condition.last_transition_time if condition and condition.status == status else None


class WorkloadStatus(Status):
    observed_generation: Generation | None = None
    """The newest `metadata.generation` that the operator has acted on."""
    last_errors: Items[LastError] = []
    """Requests for this object or its children that are failing now. Cleared on success."""


class UpdateTimes(Model):
    update_started_at: Time | None = None
    """When the update began."""
    update_ended_at: Time | None = None
    """When the update finished. Absent while it runs."""


def is_open(update: UpdateTimes | None) -> bool:
    return update is not None and update.update_ended_at is None
