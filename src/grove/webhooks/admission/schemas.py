"""Reads a set as a user sends it, and checks it against OpenAPI schemas without an API server."""

import difflib
import re
from collections.abc import Iterator
from functools import cache
from importlib import resources
from typing import Any, Literal

import orjson
from pydantic import ValidationError

from grove.api.base import Manifest, Model
from grove.api.crds import structural_schema
from grove.api.podcliqueset import PodCliqueSet, SetTemplate
from grove.api.scalars import parse_quantity
from grove.plan.core import fields
from grove.plan.core.defaults import without_nulls
from grove.plan.core.fields import FieldError
from grove.plan.validation import size

_INTEGER_BITS = {"int32": 31, "int64": 63}
_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "object": ((dict,), "a mapping"),
    "array": ((list,), "a list"),
    "string": ((str,), "text"),
    "boolean": ((bool,), "true or false"),
    "integer": ((int,), "a whole number"),
    "number": ((int, float), "a number"),
}
_QUOTING: dict[type, str] = {
    bool: "; put it in quotes (kubectl also reads y, n, yes, no, on and off as true or false)",
    int: "; put it in quotes",
    float: "; put it in quotes",
}

_RANDOM_SUFFIX = "xxxxx"


@cache
def builtin(
    name: Literal[
        "MetricSpec", "ObjectMeta", "PersistentVolumeClaim", "PodSpec", "ResourceClaimTemplateSpec"
    ],
) -> Manifest:
    """Returns the fields and types of a built-in type, from a file that `make generate` writes."""
    file = resources.files(__package__) / "builtin_schemas.json"
    return dict(orjson.loads(file.read_bytes())[name])


def check(value: Any, schema: Manifest, path: str = "") -> Iterator[FieldError]:
    """Reports where `value` breaks `schema`. A null field counts as absent, as in Kubernetes."""
    if schema.get("format") == "quantity":
        yield from _quantity(value, path)
    elif schema.get("x-kubernetes-int-or-string"):
        if type(value) not in (int, str):
            is_share = ".rollingUpdate." in path or ".disruptionBudget." in path
            text = "a percentage such as 25%" if is_share else "text"
            yield FieldError(path, f"must be a whole number or {text}, not {_describe(value)}")
    elif "type" in schema and type(value) not in _TYPES[schema["type"]][0]:
        advice = _QUOTING.get(type(value), "") if schema["type"] == "string" else ""
        yield FieldError(
            path, f"must be {_TYPES[schema['type']][1]}, not {_describe(value)}{advice}"
        )
    elif isinstance(value, dict):
        yield from _mapping(value, schema, path)
    elif isinstance(value, list):
        if len(value) < schema.get("minItems", 0):
            yield FieldError(path, "is empty; add an entry")
        for position, item in enumerate(value):
            yield from check(item, schema.get("items", {}), f"{path}[{position}]")
    else:
        yield from (FieldError(path, message) for message in _scalar(value, schema))


def unknown_field(path: str, name: str, parent: Manifest) -> FieldError:
    known = list(parent.get("properties", ()))
    guesses = [field for field in known if field.lower() == name.lower()]
    guesses += difflib.get_close_matches(name[:100], known, n=1, cutoff=0.75)
    advice = f"did you mean {guesses[0]!r}?" if guesses else "remove it, or check its indentation"
    return FieldError(path, f"unknown field {name!r}; {advice}")


def schema_at(schema: Manifest, path: str) -> Manifest:
    """Returns the schema of the field at `path`, or an empty one if there is no such field."""
    for name, position in re.findall(r"([^.\[\]]+)|(\[\d+\])", path):
        schema = schema.get("items", {}) if position else schema.get("properties", {}).get(name, {})
    return schema


def _mapping(value: Manifest, schema: Manifest, path: str) -> Iterator[FieldError]:
    properties, prefix = schema.get("properties"), f"{path}." if path else ""
    for name in schema.get("required", ()):
        if value.get(name) is None:
            yield FieldError(prefix + name, "is required; add it")
    for name, content in value.items():
        if properties is not None and name not in properties:
            yield unknown_field(prefix + name, name, schema)
        elif properties is not None and content is not None:
            yield from check(content, properties[name], prefix + name)
        elif content is not None and "additionalProperties" in schema:
            yield from check(content, schema["additionalProperties"], f"{path}[{name}]")


def _scalar(value: Any, schema: Manifest) -> Iterator[str]:
    if "enum" in schema and value not in schema["enum"]:
        yield f"{_describe(value)} is not allowed; use one of: {', '.join(schema['enum'])}"
    if "minimum" in schema and value < schema["minimum"]:
        yield f"must be at least {schema['minimum']}, not {value}"
    if "maximum" in schema and value > schema["maximum"]:
        yield f"must be at most {schema['maximum']}, not {value}"
    elif (bits := _INTEGER_BITS.get(schema.get("format", ""))) and value >= 2**bits:
        yield f"must be at most {2**bits - 1}"
    if "maxLength" in schema and len(value) > schema["maxLength"]:
        yield f"must have at most {schema['maxLength']} characters"
    elif "pattern" in schema and not re.search(schema["pattern"], value):
        yield f"{_describe(value)} must match {schema['pattern']}"


def _quantity(value: Any, path: str) -> Iterator[FieldError]:
    try:
        parse_quantity(value if type(value) in (str, int, float) else _describe(value))
    except ValueError as error:
        yield FieldError(path, str(error))


def _describe(value: object) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    words = {"True": "true", "False": "false", "None": "null"}
    text = repr(value)[:80]
    return words.get(text, text)


def size_problems(raw: Manifest) -> list[FieldError]:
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
    return check(raw | {"status": None}, _schema(model))


def embedded_problems(template: SetTemplate) -> Iterator[FieldError]:
    """Checks metrics and claim templates against their own schemas, since the CRD takes any."""
    for position, claim in enumerate(template.resource_claim_templates):
        path = f"{fields.TEMPLATE}.resourceClaimTemplates[{position}].templateSpec"
        yield from check(claim.template_spec, builtin("ResourceClaimTemplateSpec"), path)
    for path, clique in fields.cliques(template):
        for position, volume_claim in enumerate(clique.spec.volume_claim_templates):
            entry = f"{path}.spec.volumeClaimTemplates[{position}]"
            yield from check(volume_claim, builtin("PersistentVolumeClaim"), entry)
    blocks = [
        (f"{p}.spec.autoScalingConfig", c.spec.auto_scaling_config)
        for p, c in fields.cliques(template)
    ]
    blocks += [(f"{p}.scaleConfig", group.scale_config) for p, group in fields.groups(template)]
    for path, scaling in blocks:
        for position, metric in enumerate(scaling.metrics if scaling else ()):
            yield from check(metric, builtin("MetricSpec"), f"{path}.metrics[{position}]")


def _metadata(raw: Manifest) -> object:
    metadata = raw.get("metadata") or {}
    return metadata | {"managedFields": None} if isinstance(metadata, dict) else metadata


@cache
def _schema(model: type[Model]) -> Manifest:
    schema = structural_schema(model)
    schema["properties"]["metadata"] = builtin("ObjectMeta")
    return schema
