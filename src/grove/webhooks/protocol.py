"""AdmissionReview v1: the API server's request, and the webhook's response."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import orjson
from pydantic import Field, ValidationError

from grove.api.base import Manifest, Model
from grove.api.config_file import describe_errors
from grove.api.kinds import Kind
from grove.api.scalars import printable
from grove.plan.core.fields import FieldError
from grove.runtime import codec

_ENVELOPE = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
_MAX_WARNINGS = 20
_LARGEST_SALVAGED = 256 * 1024


class GroupVersionKind(Model):
    group: str = ""
    version: str
    kind: str


class UserInfo(Model):
    username: str = ""
    uid: str = ""
    groups: list[str] | None = None
    extra: dict[str, list[str] | None] | None = None


class AdmissionRequest(Model):
    uid: str
    kind: GroupVersionKind
    operation: Literal["CREATE", "UPDATE", "DELETE", "CONNECT"]
    name: str = ""
    # The namespace is checked because it ends up in the paths of our own requests.
    namespace: Annotated[str, Field(pattern=r"^[-a-z0-9]{0,63}$")] = ""
    user_info: UserInfo = UserInfo()
    object: Manifest | None = None
    old_object: Manifest | None = None
    dry_run: bool = False

    def expect(self, kind: Kind) -> None:
        if (self.kind.group, self.kind.kind) != (kind.group, kind.kind):
            wanted = f"{'an' if kind.kind[0] in 'AEIOU' else 'a'} {kind.kind}"
            raise MalformedRequest(f"this path admits {wanted}, not a {self.kind.kind[:100]}")


class MalformedRequest(Exception):
    """The request cannot be understood."""

    def __init__(self, message: str, uid: str = "") -> None:
        super().__init__(message)
        self.uid = uid


@dataclass(frozen=True)
class AdmissionResponse:
    """A handler's result. The request is allowed unless `refusal` holds a Status."""

    refusal: Manifest | None = None
    warnings: Sequence[str] = ()
    patch: Sequence[Manifest] = ()

    def encode(self, uid: str) -> bytes:
        response: Manifest = {"uid": uid, "allowed": self.refusal is None}
        if self.refusal is not None:
            response["status"] = {"status": "Failure", **self.refusal}
        if self.warnings:
            response["warnings"] = _header_safe(self.warnings)
        if self.patch:
            patch = base64.b64encode(orjson.dumps(self.patch)).decode()
            response |= {"patchType": "JSONPatch", "patch": patch}
        return orjson.dumps(_ENVELOPE | {"response": response})


def parse(body: bytes) -> AdmissionRequest:
    if not body.strip():
        raise MalformedRequest("the body is empty; send an AdmissionReview")
    try:
        review: Any = codec.decode(body, salvage=len(body) <= _LARGEST_SALVAGED)
    except ValueError as error:
        raise MalformedRequest(f"the body cannot be read as JSON: {error}") from None
    request = review.get("request") if isinstance(review, dict) else None
    if not isinstance(request, dict):
        raise MalformedRequest("the body is not an AdmissionReview with a request")
    uid = request["uid"] if isinstance(request.get("uid"), str) else ""
    if any(review.get(key) != value for key, value in _ENVELOPE.items()):
        raise MalformedRequest(
            f"only an AdmissionReview of {_ENVELOPE['apiVersion']} is understood", uid
        )
    try:
        return AdmissionRequest.model_validate(request)
    except ValidationError as error:
        raise MalformedRequest(f"the request is malformed: {describe_errors(error)}", uid) from None


def refused(code: int, reason: str, message: str) -> AdmissionResponse:
    return AdmissionResponse({"code": code, "reason": reason, "message": message})


def invalid(
    request: AdmissionRequest, name: str, errors: Sequence[FieldError], warnings: list[str]
) -> AdmissionResponse:
    """Denies a request as the API server does an invalid object, so kubectl lists the causes."""
    kind = request.kind
    causes = [
        {"reason": "FieldValueInvalid", "field": error.path, "message": error.message}
        for error in errors
    ]
    status = {
        "code": 422,
        "reason": "Invalid",
        "message": f'{kind.kind} "{name}" is invalid: {"; ".join(map(str, errors))}',
        "details": {"group": kind.group, "kind": kind.kind, "name": name, "causes": causes},
    }
    return AdmissionResponse(status, warnings)


def _header_safe(warnings: Sequence[str]) -> list[str]:
    """Limits and cleans warnings, because they travel as HTTP headers."""
    kept = [printable(warning) for warning in warnings[:_MAX_WARNINGS]]
    more = len(warnings) - len(kept)
    return [*kept, f"and {more} more; `grove validate` lists them"] if more else kept
