"""Normalises embedded Kubernetes values, so that two that mean the same compare equal.

The result is only compared and hashed; no pod is built from it. Two spellings that might differ in
meaning stay different: `runAsUser: 0` is not an absent `runAsUser`, nor `emptyDir: {}` an absent
`emptyDir`."""

import json
from contextlib import suppress
from typing import Any

from grove.api.scalars import parse_quantity
from grove.plan.core.defaults import POD_SPEC_DEFAULTS

# Maps whose keys users choose, so that no rule about a field name applies inside them.
_USER_MAPS = {
    "annotations",
    "labels",
    "matchLabels",
    "nodeSelector",
    "options",
    "userAnnotations",
    "volumeAttributes",
}
_QUANTITY_MAPS = {"limits", "overhead", "requests"}
_QUANTITY_FIELDS = {
    ("emptyDir", "sizeLimit"),
    ("resourceFieldRef", "divisor"),
    ("scaleDown", "tolerance"),
    ("scaleUp", "tolerance"),
    ("target", "averageValue"),
    ("target", "value"),
}

# Fields that Go holds by value, so that their zero is the same as their absence.
_ZERO_IS_ABSENT = {
    "chapAuthDiscovery",
    "chapAuthSession",
    "failureThreshold",
    "hostIPC",
    "hostNetwork",
    "hostPID",
    "hostPort",
    "initialDelaySeconds",
    "partition",
    "periodSeconds",
    "readOnly",
    "sslEnabled",
    "stdin",
    "stdinOnce",
    "successThreshold",
    "timeoutSeconds",
    "tty",
}
_EMPTY_MAP_IS_ABSENT = {"metadata", "resources", *_USER_MAPS, *_QUANTITY_MAPS}
_EMPTY_STRING_MATTERS = {"storageClassName"}

# What Go Grove's CRDs and webhook write into stored templates, by parent and field.
_DEFAULTS: dict[tuple[str, str], object] = {
    **{("", name): value for name, value in POD_SPEC_DEFAULTS.items()},
    ("azureDisk", "fsType"): "ext4",
    ("fileKeyRef", "optional"): False,
    ("iscsi", "iscsiInterface"): "default",
    ("ports", "protocol"): "TCP",
    ("rbd", "keyring"): "/etc/ceph/keyring",
    ("rbd", "pool"): "rbd",
    ("rbd", "user"): "admin",
    ("resourceFieldRef", "divisor"): "0",
    ("scaleIO", "fsType"): "xfs",
    ("scaleIO", "storageMode"): "ThinProvisioned",
    ("tolerations", "operator"): "Equal",
}

# Order matters in `initContainers`, and in `env`, whose entries can refer to earlier ones.
_UNORDERED_LISTS = {
    "claims",
    "containers",
    "imagePullSecrets",
    "ports",
    "resourceClaims",
    "schedulingGates",
    "tolerations",
    "volumeDevices",
    "volumeMounts",
    "volumes",
}


def canonical(value: Any, field: str = "") -> Any:
    """Returns the normal form of `value`, the content of `field`. It may be malformed."""
    if isinstance(value, list):
        # A claim's `requests` are a list of devices, not a map of quantities.
        items = [canonical(item, "" if field in _QUANTITY_MAPS else field) for item in value]
        return sorted(items, key=as_text) if field in _UNORDERED_LISTS else items
    if not isinstance(value, dict) or field in _USER_MAPS:
        return value
    if field in _QUANTITY_MAPS:
        return {name: _quantity(amount) for name, amount in value.items()}

    fields = {}
    for name, content in value.items():
        is_quantity = (field, name) in _QUANTITY_FIELDS
        normal = _quantity(content) if is_quantity else canonical(content, name)
        if not _is_absent(field, name, normal):
            fields[name] = normal
    return fields


def as_text(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def _quantity(amount: Any) -> Any:
    with suppress(ValueError):
        return None if amount is None else str(parse_quantity(amount))
    return amount


def _is_absent(parent: str, name: str, value: object) -> bool:
    if value is None or value == []:
        return True
    if value == "":
        return name not in _EMPTY_STRING_MATTERS
    if value == {}:
        return name in _EMPTY_MAP_IS_ABSENT
    return (value == 0 and name in _ZERO_IS_ABSENT) or value == _DEFAULTS.get((parent, name))
