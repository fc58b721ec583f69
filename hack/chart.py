"""The parts of the chart that come from the code, and the plain manifest that comes from it."""

import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import tools
import yaml

from grove import __version__
from grove.api.config import OperatorConfiguration
from grove.api.crds import inlined_schema
from grove.webhooks import configurations
from grove.webhooks.admission.authorizer import ALWAYS_EXEMPT

FOLDER = Path(__file__).resolve().parent.parent / "manifests" / "chart"

_HOOKS = {
    "podCliqueSetDefaultingWebhook": configurations.DEFAULTING,
    "podCliqueSetValidationWebhook": configurations.VALIDATION,
    "clusterTopologyValidationWebhook": configurations.BINDINGS,
    "authorizerWebhook": configurations.AUTHORIZER,
    "evictionWebhook": configurations.EVICTIONS,
}
_TYPES = {bool: "boolean", int: "integer", str: "string", list: "array", dict: "object"}
_TEXT_MAPS = ("labels", "annotations", "podAnnotations", "nodeSelector")
_OF_KUBERNETES = ("resources", "podSecurityContext", "securityContext")
_RULES: dict[str, dict[str, Any]] = {
    "replicaCount": {"minimum": 0},
    "image.tag": {"type": ["string", "integer"]},
    "image.pullPolicy": {"enum": ["Always", "IfNotPresent", "Never"]},
    "service.name": {"pattern": "^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$"},
    "service.type": {"enum": ["ClusterIP", "NodePort", "LoadBalancer"]},
    "webhooks.caBundle": {"pattern": "^[A-Za-z0-9+/=\\s]*$"},
}
_NEVER_BLANK = ("name", "port", "repository", "resourceName", "secretName", "serverCertDir")
_ADDED_LATER = ("disruption", "evictionWebhook")
"""`helm upgrade --reuse-values` from an earlier release lacks these, so no template needs them."""
_DURATION = "^(0|([0-9]*\\.?[0-9]+(ns|us|µs|ms|s|m|h))*)$"
_NAMESPACE = "grove-system"


def description() -> str:
    """Chart.yaml, with the version of the code."""
    versions = re.compile(r"^(version|appVersion): .*$", re.MULTILINE)
    return versions.sub(rf"\1: {__version__}", (FOLDER / "Chart.yaml").read_text())


def webhooks() -> str:
    """By their keys in the values. The template fills in the Service and the exempt users."""
    manifests = {
        key: configurations.configuration(
            hook, hook.configuration, lambda h: {"service": {"path": h.path}}, ["EXEMPT_USERS"]
        )
        for key, hook in _HOOKS.items()
    }
    content = {"alwaysExempt": ALWAYS_EXEMPT, "configurations": manifests}
    return yaml.safe_dump(json.loads(json.dumps(content)), sort_keys=False, width=100)


def values_schema() -> str:
    """Unknown keys are allowed: values files of other releases, and of Go Grove, have some."""
    values = yaml.safe_load((FOLDER / "values.yaml").read_text())
    schema = _like(values, "")
    config = _lenient(inlined_schema(OperatorConfiguration.model_json_schema()))
    probes = config["properties"]["server"]["properties"]["healthProbes"]
    probes["properties"]["enable"] = {"type": "boolean"}
    schema["properties"]["config"] = config
    _demand(schema, values)
    return (
        json.dumps({"$schema": "http://json-schema.org/draft-07/schema#"} | schema, indent=1) + "\n"
    )


def plain_manifest() -> str:
    """Without the CRDs, so that deleting it deletes no workload."""
    helm = asyncio.run(tools.locate("helm"))
    command = helm, "template", "grove", FOLDER, f"--namespace={_NAMESPACE}"
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(result.stderr)
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    metadata = {"name": _NAMESPACE, "labels": restricted}
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
    manifests = [namespace, *filter(None, yaml.safe_load_all(result.stdout))]
    return yaml.dump_all(manifests, Dumper=_Dumper, sort_keys=False, explicit_start=True, width=100)


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def _like(default: object, path: str) -> dict[str, Any]:
    """The schema of a value that has the type of its default."""
    name, schema = path.rpartition(".")[2], {"type": _TYPES[type(default)]}
    if name in _TEXT_MAPS:
        return {"type": ["object", "null"], "additionalProperties": {"type": "string"}}
    if isinstance(default, dict) and default and name not in _OF_KUBERNETES:
        children = {key: _like(default[key], f"{path}.{key}".lstrip(".")) for key in default}
        return schema | {"properties": children}
    return schema | _RULES.get(path, {})


def _demand(schema: dict[str, Any], defaults: dict[str, Any]) -> None:
    """The templates need these, and a null in a user's values would remove them."""
    for key, default in defaults.items():
        if key in _ADDED_LATER:
            continue
        child = schema["properties"][key]
        if key in _NEVER_BLANK or "properties" in child:
            schema.setdefault("required", []).append(key)
            child["type"] = _TYPES[type(default)]
        if key in _NEVER_BLANK and isinstance(default, str):
            child["minLength"] = 1
        if "properties" in child:
            _demand(child, default)


def _lenient(schema: dict[str, Any], *, required: bool = False) -> dict[str, Any]:
    """As the operator reads it: Go's durations, and a blank selects the default."""
    result = {key: value for key, value in schema.items() if key not in ("default", "description")}
    if result.pop("format", None) == "duration":
        result["pattern"] = _DURATION
    if result.pop("x-kubernetes-int-or-string", None):
        return result | {"type": ["integer", "string"]}
    if not required:
        result["type"] = [schema["type"], "null"]
        result |= {"enum": [*schema["enum"], "", None]} if "enum" in schema else {}
    if "items" in schema:
        result["items"] = _lenient(schema["items"], required=True)
    for name, child in schema.get("properties", {}).items():
        result["properties"][name] = _lenient(child, required=name in schema.get("required", ()))
    return result
