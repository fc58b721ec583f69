"""Turns a model into the structural OpenAPI schema that a CRD requires."""

from collections.abc import Iterator

from grove.api.base import Manifest, Model


def structural_schema(model: type[Model]) -> Manifest:
    root = model.model_json_schema()
    root["properties"] = {
        "apiVersion": {"type": "string", "description": "The group and version of this schema."},
        "kind": {"type": "string", "description": "The kind of this object."},
        # The API server allows a CRD to say nothing more about metadata.
        **(root["properties"] | {"metadata": {"type": "object"}}),
    }
    root["required"] = ["spec"]
    return inlined_schema(root)


def inlined_schema(root: Manifest) -> Manifest:
    """Of a JSON schema that pydantic made."""
    return _inline({key: root[key] for key in root if key != "$defs"}, root["$defs"])


def _inline(node: Manifest, definitions: Manifest) -> Manifest:
    """Resolve references and optional types. What a field says wins over what its type says."""
    node = dict(node)
    if "anyOf" in node:
        (present,) = (option for option in node.pop("anyOf") if option.get("type") != "null")
        return _inline(present | node, definitions)
    if "$ref" in node:
        return _inline(definitions[node.pop("$ref").rpartition("/")[2]] | node, definitions)

    node.pop("title", None)
    if not isinstance(node.get("default"), str | int):
        node.pop("default", None)
    if "description" in node:
        node["description"] = " ".join(node["description"].split())
    if "properties" in node:
        node["properties"] = {
            name: _inline(child, definitions) for name, child in node["properties"].items()
        }
    if "items" in node:
        node["items"] = _inline(node["items"], definitions)
    return node


def field_paths(schema: Manifest, prefix: str = "") -> Iterator[str]:
    """Every field that a schema declares, such as `.spec.template.cliques[].name`."""
    for name, child in schema.get("properties", {}).items():
        yield f"{prefix}.{name}"
        yield from field_paths(child, f"{prefix}.{name}")
    if "items" in schema:
        yield from field_paths(schema["items"], f"{prefix}[]")
