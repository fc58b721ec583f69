"""Words for what happens in a trial."""

import json

_LONGEST_PATCH = 300


def described(patch):
    """What a patch changes. Of a status, that is only its conditions."""
    metadata = patch.get("metadata", {}).items()
    parts = {key: value for key, value in metadata if key not in ("uid", "resourceVersion")}
    parts |= {key: value for key, value in patch.items() if key != "metadata"}
    if status := parts.get("status"):
        conditions = status.get("conditions") or ()
        parts["status"] = " ".join(f"{c['type']}={c['status']}({c['reason']})" for c in conditions)
    return json.dumps(parts, sort_keys=True)[:_LONGEST_PATCH]


def step_name(name, key):
    return f"{name} {str(key).rpartition('/')[2]}"


def phase_of(pod):
    if pod is None:
        return "gone"
    phases = {
        "terminating": pod.metadata.terminating,
        "gated": pod.gated,
        "released": not pod.scheduled,
        "ready": pod.ready,
    }
    return next((name for name, holds in phases.items() if holds), f"on {pod.spec.node_name}")
