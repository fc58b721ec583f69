"""Checks that a set's author may read the templates that the set has Grove read."""

import asyncio
from collections.abc import Iterable

from grove.plan.core.fields import FieldError
from grove.plan.model.feature import Source
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.objects import ApiResource, Json
from grove.webhooks.protocol import Request

_REVIEW = ApiResource("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews")


class AccessChecker:
    def __init__(self, client: Client) -> None:
        self._reviews: Api[Json] = Api(client, _REVIEW, dict)

    async def check(
        self, request: Request, sources: Iterable[tuple[str, Source]]
    ) -> list[FieldError]:
        """Reports the sources in other namespaces that the request's user may not get.

        Sources in the set's own namespace pass, because any pod there could use them anyway.
        """
        paths = {source: path for path, source in sources if source.namespace != request.namespace}
        results = await asyncio.gather(*(self._may_read(request, source) for source in paths))
        return [
            FieldError(
                f"{path}.namespace",
                f"{request.user_info.username} may not get {source.kind.resource} {source.name} in "
                f"namespace {source.namespace}; allow it, or copy the template into the set",
            )
            for (source, path), allowed in zip(paths.items(), results, strict=True)
            if not allowed
        ]

    async def _may_read(self, request: Request, source: Source) -> bool:
        user = request.user_info
        target = {"verb": "get", "group": source.kind.group, "resource": source.kind.plural}
        spec = {
            "user": user.username,
            "uid": user.uid,
            "groups": user.groups,
            "extra": user.extra,
            "resourceAttributes": target | {"namespace": source.namespace, "name": source.name},
        }
        review = await self._reviews.create({"metadata": {}, "spec": spec})
        return bool(review["status"]["allowed"])
