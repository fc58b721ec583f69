"""Lets only the operator and exempt users change the objects generated from a set."""

from collections.abc import Iterable

from pydantic import TypeAdapter, ValidationError

from grove.api import kinds, labels
from grove.api.base import Manifest
from grove.api.core import Builtin
from grove.api.meta import ObjectMeta
from grove.plan.validation.naming import is_subdomain
from grove.runtime import errors
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.objects import ApiResource, Json, Key
from grove.webhooks.protocol import AdmissionRequest, AdmissionResponse, MalformedRequest, refused

# Garbage collection and the deletion of namespaces need these users.
ALWAYS_EXEMPT = (
    "system:kube-controller-manager",
    "system:serviceaccount:kube-system:generic-garbage-collector",
    "system:serviceaccount:kube-system:namespace-controller",
)
_SELF_REVIEW = ApiResource("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews")
_METADATA = TypeAdapter(ObjectMeta)


async def own_user_name(client: Client) -> str:
    review = await Api[Json](client, _SELF_REVIEW, dict).create({"metadata": {}})
    return str(review["status"]["userInfo"]["username"])


class Authorizer:
    def __init__(self, client: Client, exempt_users: Iterable[str]) -> None:
        self._sets = Api(client, kinds.SET, Builtin)
        self._exempt = set(exempt_users)

    async def authorize(self, request: AdmissionRequest) -> AdmissionResponse:
        user, kind = request.user_info.username, request.kind.kind
        deletes_pod = request.operation == "DELETE" and kind == kinds.POD.kind
        if request.operation == "CONNECT" or user in self._exempt or deletes_pod:
            return AdmissionResponse()
        # Use the stored labels, because otherwise removing a label would lift the protection.
        metadata = _metadata(
            request.object if request.operation == "CREATE" else request.old_object
        )
        if _only_removes_finalizers(request):
            return AdmissionResponse()

        subject, set_name = f"{kind} {metadata.name}", metadata.labels.get(labels.PART_OF)
        if not set_name:
            return AdmissionResponse(
                warnings=[f"{subject} is Grove's, but has no label {labels.PART_OF}"]
            )
        owner = await self._get_set(Key(request.namespace, set_name))
        if owner is None:
            return AdmissionResponse(
                warnings=[f"{subject} is Grove's, but its set {set_name} does not exist"]
            )
        if owner.annotations.get(labels.UNPROTECTED) == "true":
            return AdmissionResponse()
        return refused(
            403,
            "Forbidden",
            f"{user} may not {request.operation.lower()} {subject}, which PodCliqueSet {set_name} "
            f"manages; change the set instead, or annotate it with {labels.UNPROTECTED}=true",
        )

    async def _get_set(self, key: Key) -> ObjectMeta | None:
        """Gets the set uncached, so that lifting its protection holds for the very next request."""
        try:
            return (await self._sets.get(key)).metadata if all(map(is_subdomain, key)) else None
        except errors.NotFound:
            return None


def _metadata(obj: Manifest | None) -> ObjectMeta:
    try:
        return _METADATA.validate_python((obj or {}).get("metadata"))
    except ValidationError:
        raise MalformedRequest("the request has no object with readable metadata") from None


def _only_removes_finalizers(request: AdmissionRequest) -> bool:
    new, old = request.object, request.old_object
    if new is None or old is None:
        return False
    removed = set(_metadata(new).finalizers) <= set(_metadata(old).finalizers)
    return removed and _apart_from_finalizers(new) == _apart_from_finalizers(old)


def _apart_from_finalizers(obj: Manifest) -> Manifest:
    return obj | {"metadata": obj["metadata"] | {"finalizers": None, "managedFields": None}}
