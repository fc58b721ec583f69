"""Incarnations: the counter by which one write makes cliques replace all their pods.

Groups, cliques and pods carry the counter in an annotation, and a pod with a lower value than its
clique is deleted. The highest value among the groups and standalone cliques of a set replica
spreads to all its cliques, and the highest in a group replica to all its members. So raising the
counter on one object commits the whole recreation, even if the operator then dies."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import TypeVar

from pydantic import NonNegativeInt, ValidationError

from grove.api import labels
from grove.api.base import Model
from grove.api.core import Pod
from grove.api.meta import Object
from grove.api.scalars import StrictTime
from grove.plan.core.keys import kind_of
from grove.plan.core.writes import Notice, Update, Write, annotating

M = TypeVar("M", bound=Model)

BACKOFF_RESETS_AFTER = timedelta(hours=1)
"""When the backoff between recoveries resets. It lets a model load and fail again."""


def of(obj: Object) -> int:
    return labels.parse_index(obj.metadata.annotations.get(labels.INCARNATION)) or 0


def of_last_update(objects: Iterable[Object]) -> int:
    """The incarnation at which members take the newest template. A recovery keeps theirs."""
    values = (obj.metadata.annotations.get(labels.UPDATE_INCARNATION) for obj in objects)
    return max(filter(None, map(labels.parse_index, values)), default=0)


def highest(objects: Iterable[Object]) -> int:
    objects = list(objects)
    return max([of_last_update(objects), *map(of, objects)])


def current(pods: Iterable[Pod], incarnation: int) -> list[Pod]:
    """The pods that are not terminating, and not from an earlier incarnation."""
    present = (pod for pod in pods if not pod.metadata.terminating)
    return [pod for pod in present if not incarnation or of(pod) >= incarnation]


def annotation(incarnation: int, key: str = labels.INCARNATION) -> dict[str, str]:
    return {key: str(incarnation)} if incarnation else {}


class Recovery(Model):
    """The record of a recreation, stored in the annotation `labels.LAST_RECOVERY`."""

    incarnation: int
    at: StrictTime
    suspends: str | None = None
    """The generation hash whose update must wait until the set replica is available again."""
    repeats: NonNegativeInt = 0
    """How many recoveries in a row came before this one."""
    first_scheduler: str | None = None
    """The scheduler that had not placed its subgang, and so gets its pods first this time."""
    failures: NonNegativeInt | None = None
    """Under RecreateOnPodRestart, how often the replica has failed since it was last available."""
    cause: str | None = None
    """The last of those failures."""


def stored(model: type[M], obj: Object, key: str) -> M | None:
    """Parses a JSON annotation. Returns None if it is absent or malformed."""
    if text := obj.metadata.annotations.get(key):
        with suppress(ValidationError):
            return model.model_validate_json(text)
    return None


def last_recovery(objects: Iterable[Object]) -> Recovery | None:
    records = filter(None, (stored(Recovery, obj, labels.LAST_RECOVERY) for obj in objects))
    return max(records, key=lambda record: record.incarnation, default=None)


def failures_since_available(members: Collection[Object]) -> int:
    last = last_recovery(members)
    return (last.failures or 0) if last and last.incarnation == highest(members) else 0


def describe_crash_loop(members: Collection[Object]) -> str | None:
    """Describes a group replica's crash loop, of which its new pods show nothing."""
    if (failures := failures_since_available(members)) < 2 or not (last := last_recovery(members)):
        return None
    return f"has been recreated {failures} times without serving, last because {last.cause}"


def repeats_after(last: Recovery | None, failed_at: datetime, window: timedelta) -> int:
    return last.repeats + 1 if last and failed_at - last.at < window else 0


def backoff_after(repeats: int) -> timedelta:
    """How long after a recreation or a move the next may follow."""
    return min(timedelta(seconds=10 << min(repeats, 8)), timedelta(minutes=5))


def recreation(obj: Object, recovery: Recovery, notice: Notice) -> Update:
    return _record(obj, recovery, {labels.INCARNATION: str(recovery.incarnation)}, notice)


def is_recreation(write: Write) -> bool:
    metadata = write.patch.get("metadata", {}) if isinstance(write, Update) else {}
    return {labels.INCARNATION, labels.LAST_RECOVERY} <= set(metadata.get("annotations") or ())


def completion(objects: Iterable[Object], recovery: Recovery) -> list[Update]:
    """Returns the writes that end a recovery, and so resume the update that it has suspended."""
    ended = recovery.model_copy(update=dict.fromkeys(("suspends", "failures", "cause")))
    return [_record(obj, ended, {}) for obj in objects if last_recovery([obj]) == recovery]


def _record(
    obj: Object, recovery: Recovery, annotations: dict[str, str], notice: Notice | None = None
) -> Update:
    record = {labels.LAST_RECOVERY: recovery.model_dump_json(exclude_none=True)}
    return Update(kind_of(obj), obj.metadata, annotating(annotations | record), notice=notice)
