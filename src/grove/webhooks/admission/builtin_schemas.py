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


def pod_spec() -> Manifest:
    schema = _of_type("V1PodSpec")
    # It exists in Kubernetes 1.35 only.
    return schema | {"properties": schema["properties"] | {"workloadRef": {"type": "object"}}}


def container() -> Manifest:
    return _of_type("V1Container")


def claim_template() -> Manifest:
    return _of_type("V1ResourceClaimTemplateSpec")


def metric() -> Manifest:
    return _of_type("V2MetricSpec")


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
    """The models say so only by refusing None."""
    blank = SimpleNamespace(local_vars_configuration=SimpleNamespace(client_side_validation=True))
    try:
        getattr(model, attribute).fset(blank, None)
    except ValueError:
        return True
    return False
