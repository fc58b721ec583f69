"""Reads a set as a user sends it, and checks its shape without an API server."""

from collections.abc import Iterator
from functools import cache

from pydantic import ValidationError

from grove.api.base import Manifest, Model
from grove.api.crds import structural_schema
from grove.api.podcliqueset import PodCliqueSet, SetTemplate
from grove.plan.core import fields
from grove.plan.core.defaults import without_nulls
from grove.plan.core.fields import FieldError
from grove.plan.validation import size
from grove.webhooks.admission import schemas

_RANDOM_SUFFIX = "xxxxx"


def excesses(raw: Manifest) -> list[FieldError]:
    """Reports the size limits that the set exceeds. Call it first, as other checks are slower."""
    spec = raw.get("spec")
    problems = list(size.of_spec(spec)) if isinstance(spec, dict) else []
    if excess := size.bulk(_metadata(raw)):
        problems.append(FieldError("metadata", excess))
    return problems


def read(raw: Manifest) -> PodCliqueSet | None:
    """Parses a set, or returns None if it is malformed. Nulls and the status are ignored."""
    given = without_nulls({"metadata": _metadata(raw), "spec": raw.get("spec")})
    metadata = given["metadata"]
    if isinstance(metadata, dict) and not metadata.get("name") and metadata.get("generateName"):
        metadata["name"] = f"{metadata['generateName']}{_RANDOM_SUFFIX}"
    try:
        return PodCliqueSet.model_validate(given, by_name=False)
    except ValidationError:
        return None


def shape_problems(raw: Manifest, model: type[Model] = PodCliqueSet) -> Iterator[FieldError]:
    """Reports what the CRD's schema would refuse."""
    return schemas.check(raw | {"status": None}, _schema(model))


def embedded_problems(template: SetTemplate) -> Iterator[FieldError]:
    """Checks metrics and claim templates against their own schemas, since the CRD takes any."""
    for position, claim in enumerate(template.resource_claim_templates):
        path = f"{fields.TEMPLATE}.resourceClaimTemplates[{position}].templateSpec"
        yield from schemas.check(
            claim.template_spec, schemas.builtin("ResourceClaimTemplateSpec"), path
        )
    blocks = [
        (f"{p}.spec.autoScalingConfig", c.spec.auto_scaling_config)
        for p, c in fields.cliques(template)
    ]
    blocks += [(f"{p}.scaleConfig", group.scale_config) for p, group in fields.groups(template)]
    for path, scaling in blocks:
        for position, metric in enumerate(scaling.metrics if scaling else ()):
            yield from schemas.check(
                metric, schemas.builtin("MetricSpec"), f"{path}.metrics[{position}]"
            )


def _metadata(raw: Manifest) -> object:
    metadata = raw.get("metadata") or {}
    return metadata | {"managedFields": None} if isinstance(metadata, dict) else metadata


@cache
def _schema(model: type[Model]) -> Manifest:
    schema = structural_schema(model)
    schema["properties"]["metadata"] = schemas.builtin("ObjectMeta")
    return schema
