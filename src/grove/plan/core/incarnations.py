"""How cliques are made to replace all their pods, in one write.

Groups, cliques and pods carry a number, and a pod with a lower one than its clique is deleted. The
highest number among the groups and standalone cliques of a set replica spreads to all its cliques,
and the highest in a group replica to all its members. So raising it on any one of them commits the
rest, whenever the operator dies."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import TypeVar

from pydantic import NonNegativeInt, ValidationError

from grove.api import kinds, labels
from grove.api.base import Model
from grove.api.core import Pod
from grove.api.meta import Object
from grove.api.podclique import PodClique
from grove.api.podcliqueset import RevisionData
from grove.api.scalars import StrictTime
from grove.plan.core.writes import Notice, Update, Write, annotating

M = TypeVar("M", bound=Model)

FORGIVEN_AFTER = timedelta(hours=1)
"""Long enough for a model to load and fail again."""


def of(obj: Object) -> int:
    return labels.parse_index(obj.metadata.annotations.get(labels.INCARNATION)) or 0


def of_last_update(objects: Iterable[Object]) -> int:
    """Members take the newest template on reaching this one. Recovery keeps their template."""
    values = (each.metadata.annotations.get(labels.UPDATE_INCARNATION) for each in objects)
    return max(filter(None, map(labels.parse_index, values)), default=0)


def highest(objects: Iterable[Object]) -> int:
    objects = list(objects)
    return max([of_last_update(objects), *map(of, objects)])


def current(pods: Iterable[Pod], incarnation: int) -> list[Pod]:
    """Without those that are terminating, or are about to."""
    present = (pod for pod in pods if not pod.metadata.terminating)
    return [pod for pod in present if not incarnation or of(pod) >= incarnation]


def annotation(incarnation: int, key: str = labels.INCARNATION) -> dict[str, str]:
    return {key: str(incarnation)} if incarnation else {}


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
