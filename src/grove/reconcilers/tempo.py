"""How long to let changes gather. While writes queue up, each one saved brings pods sooner."""

from datetime import UTC, datetime, timedelta

from grove.api.meta import ObjectMeta, Status
from grove.reconcilers.changes import GATHER
from grove.runtime.client import Client

RECONSIDER = timedelta(seconds=3)
"""When a write that was put off is looked at again, if nothing happens sooner."""

_LONGEST_GATHER = 1.0
_BUSY_AFTER = 1.0
"""Seconds of backlog. A small set causes one too, but is done before that."""
_NEW_FOR = timedelta(seconds=10)


class Tempo:
    def __init__(self, client: Client) -> None:
        self._client = client

    def gather(self) -> float:
        """`GATHER`, or more the longer a backlog has lasted."""
        return min(_LONGEST_GATHER, max(GATHER, self._client.backlog_age / 4))

    def may_stay_silent(self, metadata: ObjectMeta, status: Status) -> bool:
        """Whether an object's first status may wait, if it would only say that it is on its way."""
        return not status.conditions and self.is_new_in_a_rush(metadata)

    def is_new_in_a_rush(self, metadata: ObjectMeta) -> bool:
        if self._client.backlog_age < _BUSY_AFTER:
            return False
        return abs(datetime.now(UTC) - metadata.creation_timestamp) < _NEW_FOR
