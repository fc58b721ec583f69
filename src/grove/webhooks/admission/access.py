"""Asks the API server whether a set's author may read what the set refers to elsewhere."""

import asyncio
from collections.abc import Iterable, Iterator

from grove.api.podcliqueset import SetTemplate
from grove.features.sharing_validation import unchanged_entries
from grove.plan.core.fields import FieldError
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.feature import Feature, Source
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.objects import ApiResource, Json
from grove.webhooks.protocol import AdmissionRequest

_REVIEW = ApiResource("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews")


def added_references(
    features: Iterable[Feature], accepted: AcceptedTemplate, previous: SetTemplate | None
) -> Iterator[tuple[str, Source]]:
    """The references that `previous` lacks, even those to a source that it uses elsewhere."""
    known = set(unchanged_entries(previous, accepted.template)) if previous else set()
    references = (reference for feature in features for reference in feature.sources(accepted))
    return ((path, source) for path, source in references if path not in known)


async def check_access(
    client: Client, request: AdmissionRequest, sources: Iterable[tuple[str, Source]]
) -> list[FieldError]:
    """Reports the sources in other namespaces that the request's user may not get.

    Sources in the set's own namespace pass, because any pod there could use them anyway.
    """
    paths = {source: path for path, source in sources if source.namespace != request.namespace}
    results = await asyncio.gather(*(_may_read(client, request, source) for source in paths))
    return [
        FieldError(
            f"{path}.namespace",
            f"{request.user_info.username} may not get {source.kind.resource} {source.name} in "
            f"namespace {source.namespace}; allow it, or copy the template into the set",
        )
        for (source, path), allowed in zip(paths.items(), results, strict=True)
        if not allowed
    ]


async def _may_read(client: Client, request: AdmissionRequest, source: Source) -> bool:
    user = request.user_info
    target = {"verb": "get", "group": source.kind.group, "resource": source.kind.plural}
    spec = {
        "user": user.username,
        "uid": user.uid,
        "groups": user.groups,
        "extra": user.extra,
        "resourceAttributes": target | {"namespace": source.namespace, "name": source.name},
    }
    review = await Api[Json](client, _REVIEW, dict).create({"metadata": {}, "spec": spec})
    return bool(review["status"]["allowed"])
