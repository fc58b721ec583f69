import json
from datetime import datetime

_WRITES = ("create", "update", "patch", "delete", "deletecollection")
_STAGED = ("exceeded quota", "error looking up service account")


class Audit:
    """The API server's own record of what operators asked of it, from now on."""

    def __init__(self, sandbox):
        self._log = sandbox.control_plane.audit_log
        self._position = self._log.stat().st_size

    def news(self, containing=""):
        """The entries since the last call."""
        assert self._log.stat().st_size >= self._position, "the log was rotated"
        with self._log.open("rb") as log:
            log.seek(self._position)
            *lines, _unfinished = log.read().split(b"\n")
        self._position += sum(len(line) + 1 for line in lines)
        return [json.loads(line) for line in lines if containing.encode() in line]

    def new_writes(self, containing=""):
        return [entry for entry in self.news(containing) if entry["verb"] in _WRITES]

    def new_writes_in(self, namespace):
        return self.new_writes(f'"namespace":"{namespace}"')

    def new_denials(self):
        """Every 403 but those that tests bring about, and that no right would lift."""
        denied = self.news('"code":403')
        messages = (e["responseStatus"]["message"] for e in denied if not _is_a_user(e))
        return [message for message in messages if not any(cause in message for cause in _STAGED)]


def times_of(entry):
    """When the request arrived and when it was answered, as `time.time` counts."""
    stamps = entry["requestReceivedTimestamp"], entry["stageTimestamp"]
    return tuple(datetime.fromisoformat(stamp).timestamp() for stamp in stamps)


def _is_a_user(entry):
    """Tests let a namespace's default account stand for one."""
    return entry["user"]["username"].endswith(":default")
