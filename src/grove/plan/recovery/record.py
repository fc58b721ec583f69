"""The write that recreates a replica, and what it leaves behind for the next one."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import TypeVar

from pydantic import NonNegativeInt, ValidationError

from grove.api import kinds, labels
from grove.api.base import Model
from grove.api.meta import Object
from grove.api.podclique import PodClique
from grove.api.revision import RevisionData
from grove.api.scalars import StrictTime
from grove.plan.writes import Notice, Update, Write, annotating

M = TypeVar("M", bound=Model)

FORGIVEN_AFTER = timedelta(hours=1)
"""Long enough for a model to load and fail again."""


class Recovery(Model):
    incarnation: int
    at: StrictTime
    suspends: str | None = None
    """The generation whose update is to wait until the set replica is back."""
    repeats: NonNegativeInt = 0
    """How many recoveries in a row came before this one."""
    first_scheduler: str | None = None
    """The one that had not placed its part, and so gets its pods first this time."""

    def holds_back(self, revision: RevisionData) -> bool:
        return self.suspends == revision.generation_hash


def stored(model: type[M], obj: Object, key: str) -> M | None:
    """None also for an annotation that someone has garbled."""
    if text := obj.metadata.annotations.get(key):
        with suppress(ValidationError):
            return model.model_validate_json(text)
    return None


def last_recovery(objects: Iterable[Object]) -> Recovery | None:
    records = filter(None, (stored(Recovery, each, labels.LAST_RECOVERY) for each in objects))
    return max(records, key=lambda each: each.incarnation, default=None)


def repeats_after(last: Recovery | None, failed_at: datetime, patience: timedelta) -> int:
    return last.repeats + 1 if last and failed_at - last.at < patience else 0


def recreation(leader: Object, recovery: Recovery, notice: Notice) -> Update:
    return _recording(leader, recovery, {labels.INCARNATION: str(recovery.incarnation)}, notice)


def is_recreation(write: Write) -> bool:
    annotations = (
        write.patch.get("metadata", {}).get("annotations") if isinstance(write, Update) else None
    )
    return {labels.INCARNATION, labels.LAST_RECOVERY} <= set(annotations or ())


def resumption(leaders: Iterable[Object], recovery: Recovery) -> list[Update]:
    """Lets the update that a recovery has suspended go on."""
    holders = (each for each in leaders if last_recovery([each]) == recovery)
    return [
        _recording(each, recovery.model_copy(update={"suspends": None}), {}) for each in holders
    ]


def _recording(
    leader: Object, recovery: Recovery, annotations: dict[str, str], notice: Notice | None = None
) -> Update:
    record = {labels.LAST_RECOVERY: recovery.model_dump_json(exclude_none=True)}
    kind = kinds.CLIQUE if isinstance(leader, PodClique) else kinds.GROUP
    return Update(kind, leader.metadata, annotating(annotations | record), notice=notice)
