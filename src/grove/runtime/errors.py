"""How a request can fail."""

from collections.abc import Sequence
from typing import TypeVar

import orjson

from grove.runtime.objects import Json

T = TypeVar("T")


class ClientError(Exception):
    """A request did not succeed. The message is fit to show to users."""

    @property
    def may_have_committed(self) -> bool:
        """Whether a write that failed this way could have taken effect, or still could."""
        return False


class CredentialsError(ClientError):
    """There is no usable description of how to reach the cluster."""


class NotLeading(ClientError):
    """The write was not sent, because this process is not the leader."""


class TransportError(ClientError):
    """No complete answer arrived."""

    @property
    def may_have_committed(self) -> bool:
        return True


class Unreadable(TransportError):
    """The answer is an object, but one that does not fit its model."""


class ApiError(ClientError):
    """The server answered with a failure."""

    def __init__(self, code: int, message: str, causes: Sequence[Json] = ()) -> None:
        super().__init__(message)
        self.code = code
        self.causes = causes
        """Each has a `reason` and a `message`, and may have a `field`."""

    @property
    def may_have_committed(self) -> bool:
        return self.code >= 500


class Invalid(ApiError):
    """The request itself is at fault."""


class NotFound(ApiError):
    pass


class AlreadyExists(ApiError):
    pass


class Conflict(ApiError):
    """The object changed, or was replaced, since it was read."""


class Expired(ApiError):
    """The server cannot serve from that resource version or continue token: list again."""


class NotProcessed(ApiError):
    """The server did not process the request: it is stopping, or the CRD has just changed."""

    @property
    def may_have_committed(self) -> bool:
        return False


def from_status(status: Json) -> ApiError:
    """Build the error for a Status. A field of the wrong type counts as absent."""
    code, message = _field(status, "code", 500), _field(status, "message", "")
    causes = [
        {key: value for key, value in cause.items() if isinstance(value, str)}
        for cause in _field(_field(status, "details", Json()), "causes", list[object]())
        if isinstance(cause, dict)
    ]
    error = ApiError
    if code in (400, 422):
        error = Invalid
    elif code == 404:
        error = NotFound
    elif code == 409:
        error = AlreadyExists if status.get("reason") == "AlreadyExists" else Conflict
    elif code == 410 or any(cause.get("reason") == "ResourceVersionTooLarge" for cause in causes):
        error = Expired
    elif code == 503 and message == "apiserver is shutting down":
        # Only the text tells it from a 503 of a proxy that has passed the request on.
        error = NotProcessed
    return error(code, message or f"HTTP {code}", causes)


def _field(holder: Json, name: str, default: T) -> T:
    value = holder.get(name)
    return value if isinstance(value, type(default)) else default


def from_response(code: int, body: bytes) -> ApiError:
    """Build the error for a response. A proxy or a loaded server may send no Status."""
    try:
        status = orjson.loads(body)
    except orjson.JSONDecodeError:
        status = None
    if not isinstance(status, dict) or status.get("kind") != "Status":
        text = " ".join(body[:200].decode(errors="replace").split())
        status = {"message": f"HTTP {code}: {text}" if text else f"HTTP {code}"}
        if code == 404:  # Only the API server itself can say that an object is gone.
            return ApiError(code, status["message"])
    return from_status(status | {"code": code})
