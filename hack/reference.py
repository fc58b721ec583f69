"""The reference pages of the docs, from the models and their docstrings."""

import json
import re
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import get_args, get_origin

from pydantic.fields import FieldInfo

from grove.api.base import Manifest
from grove.api.config import OperatorConfiguration, Section
from grove.api.crds import DEFINITIONS
from grove.backends import BACKENDS


def api() -> str:
    lines = ["# API reference", "", "`kubectl explain pcs.spec` shows the same text.", ""]
    lines += _table(
        ("Kind", "Short name", "Group", "Versions", "Scope"),
        (
            (_link(d.kind.kind), f"`{d.short_name}`", d.kind.group, ", ".join(d.versions), d.scope)
            for d in DEFINITIONS
        ),
    )
    described = {"ObjectMeta"}
    for definition in DEFINITIONS:
        schema = definition.model.model_json_schema()
        lines += _types(definition.kind.kind, schema, schema["$defs"], described, "##")
    return "\n".join(lines)


def configuration() -> str:
    lines = [
        "# Configuration reference",
        "",
        "The file of [`grove operator --config`](operator.md#configuration).",
        "",
        *_table(("Setting", "Default", "Meaning"), _settings(OperatorConfiguration)),
    ]
    for name, backend in BACKENDS.items():
        if backend.Settings.model_fields:
            lines += [f"## `config` of profile `{name}`", ""]
            lines += _table(("Setting", "Default", "Meaning"), _settings(backend.Settings))
    return "\n".join(lines)


def _types(
    name: str, schema: Manifest, types: Manifest, described: set[str], heading: str = "###"
) -> Iterator[str]:
    """A type, then those that it uses and that have no section yet."""
    described.add(name)
    fields = {k: v for k, v in schema["properties"].items() if k != "metadata"}
    yield from (f"{heading} {name}", "", _prose(schema.get("description")), "")
    yield from _table(
        ("Field", "Type", "Default", "Meaning"),
        (
            (
                f"`{field}`",
                _type(content, types),
                "required"
                if field in schema.get("required", ())
                else _value(content.get("default")),
                _prose(content.get("description")),
            )
            for field, content in fields.items()
        ),
    )
    for used in re.findall(r'"#/\$defs/(\w+)"', json.dumps(fields)):
        if used not in described and "properties" in types[used]:
            yield from _types(used, types[used], types, described)


def _type(schema: Manifest, types: Manifest) -> str:
    if "anyOf" in schema:
        return _type(schema["anyOf"][0], types)
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return _link(name) if "properties" in types[name] else _type(types[name], types)
    if "enum" in schema:
        return ", ".join(f"`{each}`" for each in schema["enum"])
    if "items" in schema:
        return f"list of {_type(schema['items'], types)}"
    if isinstance(schema.get("additionalProperties"), dict):
        return f"map of {_type(schema['additionalProperties'], types)}"
    if schema.get("x-kubernetes-int-or-string"):
        return "integer or percentage"
    return "time" if schema.get("format") == "date-time" else str(schema.get("type", "any"))


def _settings(section: type[Section], prefix: str = "") -> Iterator[tuple[str, str, str]]:
    for field in section.model_fields.values():
        path, listed = f"{prefix}{field.alias}", get_origin(field.annotation) is list
        inner = get_args(field.annotation)[0] if listed else field.annotation
        nested = isinstance(inner, type) and issubclass(inner, Section)
        if listed or not nested:
            default = "required" if field.is_required() else _value(field.default)
            yield f"`{path}`", default, _meaning(field, field.description or "")
        if nested:
            yield from _settings(inner, path + ("[]." if listed else "."))


def _meaning(field: FieldInfo, docstring: str) -> str:
    choices = [each for each in get_args(field.annotation) if isinstance(each, str)]
    one_of = f"One of {', '.join(f'`{each}`' for each in choices)}." if choices[1:] else ""
    return _prose(f"{docstring} {one_of}")


def _value(value: object) -> str:
    if isinstance(value, timedelta):
        return f"`{value.total_seconds():g}s`"
    if isinstance(value, str):
        return value and f"`{value}`"
    return f"`{json.dumps(value)}`" if isinstance(value, int | float) else ""


def _link(name: str) -> str:
    return f"[{name}](#{name.lower()})"


def _prose(text: str | None) -> str:
    return " ".join((text or "").split()).replace("|", r"\|")


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> list[str]:
    head, *body = (f"| {' | '.join(row)} |" for row in (header, *rows))
    return [head, "|---" * len(header) + "|", *body, ""]
