"""Schemas of built-in types, derived from the models of kubernetes-asyncio.

They know the fields of one recent Kubernetes release, and none of the rules about their values.
"""

import re
from functools import cache
from types import SimpleNamespace

from kubernetes_asyncio.client import models

from grove.api.base import Manifest

_SCALARS: dict[str, Manifest] = {
    "str": {"type": "string"},
    "datetime": {"type": "string"},
    "bool": {"type": "boolean"},
    "int": {"type": "integer"},
    "float": {"type": "number"},
}
_QUANTITY = {"format": "quantity"}
_QUANTITIES = {"type": "object", "additionalProperties": _QUANTITY}

# Where the models are vaguer than the API.
_BY_FIELD: dict[str, Manifest] = {
    "limits": _QUANTITIES,
    "overhead": _QUANTITIES,
    "requests": _QUANTITIES,
    "divisor": _QUANTITY,
    "sizeLimit": _QUANTITY,
    "fieldsV1": {},
}


def pod_spec() -> Manifest:
    schema = _of_type("V1PodSpec")
    # It exists in Kubernetes 1.35 only.
    return schema | {"properties": schema["properties"] | {"workloadRef": {"type": "object"}}}


def object_meta() -> Manifest:
    return _of_type("V1ObjectMeta")


@cache
def _of_type(name: str) -> Manifest:
    if name in _SCALARS:
        return _SCALARS[name]
    if name == "object":
        return {"x-kubernetes-int-or-string": True}
    if items := re.fullmatch(r"list\[(.+)\]", name):
        return {"type": "array", "items": _of_type(items[1])}
    if values := re.fullmatch(r"dict[\[(]str, (.+)[\])]", name):
        return {"type": "object", "additionalProperties": _of_type(values[1])}
    model = getattr(models, name)
    fields = {model.attribute_map[attribute]: attribute for attribute in model.openapi_types}
    return {
        "type": "object",
        "properties": {
            field: _BY_FIELD[field] if field in _BY_FIELD else _of_type(model.openapi_types[attr])
            for field, attr in fields.items()
        },
        "required": [field for field, attr in fields.items() if _is_required(model, attr)],
    }


def _is_required(model: type, attribute: str) -> bool:
    """The models say so only by refusing None."""
    blank = SimpleNamespace(local_vars_configuration=SimpleNamespace(client_side_validation=True))
    try:
        getattr(model, attribute).fset(blank, None)
    except ValueError:
        return True
    return False
