"""Schemas of built-in types, derived from the models of kubernetes-asyncio.

They know the fields of one recent Kubernetes release, and none of the rules about their values.
"""

import json
import re
from types import SimpleNamespace

from kubernetes_asyncio.client import models

from grove.api.base import Manifest

_MODELS = {
    "MetricSpec": "V2MetricSpec",
    "ObjectMeta": "V1ObjectMeta",
    "PersistentVolumeClaim": "V1PersistentVolumeClaim",
    "PodSpec": "V1PodSpec",
    "ResourceClaimTemplateSpec": "V1ResourceClaimTemplateSpec",
}
_SCALARS: dict[str, Manifest] = {
    "str": {"type": "string"},
    "datetime": {"type": "string"},
    "bool": {"type": "boolean"},
    "int": {"type": "integer"},
    "float": {"type": "number"},
}
_QUANTITY = {"format": "quantity"}
_INT32 = {"type": "integer", "format": "int32"}
_QUANTITIES = {"type": "object", "additionalProperties": _QUANTITY}

# Where the models are vaguer than the API.
_BY_FIELD: dict[str, Manifest] = {
    "limits": _QUANTITIES,
    "overhead": _QUANTITIES,
    "requests": _QUANTITIES,
    "divisor": _QUANTITY,
    "sizeLimit": _QUANTITY,
    "fieldsV1": {},
    "V1OpaqueDeviceConfiguration.parameters": {},
    "containerPort": _INT32,
    "hostPort": _INT32,
    "V2MetricTarget.value": _QUANTITY,
    "V2MetricTarget.averageValue": _QUANTITY,
}
_MAY_BE_EMPTY = ("V1HTTPHeader.value", "V1Sysctl.value")


def as_json() -> str:
    """Returns the schemas by type, one on each line."""
    schemas = {name: _of_type(model) for name, model in _MODELS.items()}
    # This field exists in Kubernetes 1.35 only.
    schemas["PodSpec"]["properties"]["workloadRef"] = {"type": "object"}
    lines = (f'"{name}":{json.dumps(s, separators=(",", ":"))}' for name, s in schemas.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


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
    properties, required = {}, []
    for field, attribute in fields.items():
        type_ = model.openapi_types[attribute]
        known = _BY_FIELD.get(f"{name}.{field}", _BY_FIELD.get(field))
        # A claim's `requests` are a list, unlike a container's.
        derived = known is None or type_.startswith("list")
        properties[field] = _of_type(type_) if derived else known
        if _is_required(model, attribute) and f"{name}.{field}" not in _MAY_BE_EMPTY:
            required.append(field)
    return {"type": "object", "properties": properties, "required": required}


def _is_required(model: type, attribute: str) -> bool:
    """Whether the field is required, which a model shows only by refusing None."""
    blank = SimpleNamespace(local_vars_configuration=SimpleNamespace(client_side_validation=True))
    try:
        getattr(model, attribute).fset(blank, None)
    except ValueError:
        return True
    return False
