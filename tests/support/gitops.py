"""What GitOps tools make of a set."""

import yaml
from lupa.lua51 import LuaRuntime

from tests.support.manifests import ROOT

(_SCRIPT,) = yaml.safe_load((ROOT / "manifests/argocd-health.yaml").read_text())["data"].values()
# Argo CD opens only the base, package and table libraries, and a part of os.
_CLOSE_LIBRARIES = "debug.setmetatable('', nil); string, math, io, os, debug, python = nil"


def argo_health(manifest):
    """Runs the shipped health check. Returns its status and message."""
    lua = LuaRuntime()
    lua.execute(_CLOSE_LIBRARIES)
    lua.globals().obj = lua.table_from(manifest, recursive=True)
    return dict(lua.execute(_SCRIPT))


def kstatus(manifest):
    """The verdict of kstatus, which Flux and Helm use, on a custom resource."""
    generation, status = manifest["metadata"]["generation"], manifest.get("status", {})
    if status.get("observedGeneration", generation) != generation:
        return "InProgress"
    conditions = {each["type"]: each["status"] for each in status.get("conditions", ())}
    verdicts = {"Reconciling": "InProgress", "Stalled": "Failed"}
    for type_, holds in conditions.items():
        if type_ in verdicts and holds == "True":
            return verdicts[type_]
    return "Current" if conditions.get("Ready", "True") == "True" else "InProgress"
