"""Fills in what a v1alpha1 template leaves out. The set itself is never rewritten."""

from typing import Any

from grove.api.podclique import AutoScaling
from grove.api.podcliqueset import (
    CliqueTemplate,
    GroupTemplate,
    HeadlessServiceConfig,
    SetTemplate,
)

TERMINATION_DELAY = "4h0m0s"
POD_SPEC_DEFAULTS = {"restartPolicy": "Always", "terminationGracePeriodSeconds": 30}
MAX_NESTING = 32
"""About three times the depth of the deepest field of a pod spec."""


def with_defaults(template: SetTemplate, previous: SetTemplate | None = None) -> SetTemplate:
    """From `previous`, the last accepted template, an omitted `minAvailable` is kept."""
    kept = {each.name: each.spec.min_available for each in previous.cliques} if previous else {}
    delay = template.termination_delay
    return template.model_copy(
        update={
            "cliques": [_clique(each, kept.get(each.name)) for each in template.cliques],
            "pod_clique_scaling_groups": [
                _group(g, previous) for g in template.pod_clique_scaling_groups
            ],
            "termination_delay": TERMINATION_DELAY if delay is None else delay,
            "headless_service_config": template.headless_service_config or HeadlessServiceConfig(),
        }
    )


def _clique(clique: CliqueTemplate, kept_min_available: int | None) -> CliqueTemplate:
    spec = clique.spec
    min_available = spec.min_available
    if min_available is None:
        min_available = kept_min_available or max(spec.replicas, 1)
    pod_spec = _without_nulls(spec.pod_spec)
    for key, default in POD_SPEC_DEFAULTS.items():
        if pod_spec.get(key, "") == "":
            pod_spec[key] = default
    spec = spec.model_copy(
        update={
            "min_available": min_available,
            "auto_scaling_config": _scaling(spec.auto_scaling_config, spec.replicas, min_available),
            "pod_spec": pod_spec,
        }
    )
    return clique.model_copy(update={"spec": spec})


def _group(group: GroupTemplate, previous: SetTemplate | None) -> GroupTemplate:
    members = group.clique_names
    for before in previous.pod_clique_scaling_groups if previous else ():
        if before.name == group.name and sorted(before.clique_names) == sorted(members):
            members = before.clique_names  # Running pods took their ranks from this order.
    scaling = _scaling(group.scale_config, group.replicas, group.min_available)
    return group.model_copy(update={"clique_names": members, "scale_config": scaling})


def _scaling(scaling: AutoScaling | None, replicas: int, min_available: int) -> AutoScaling | None:
    if scaling is None:
        return None
    fewest = max(replicas, min_available) if scaling.min_replicas is None else scaling.min_replicas
    return scaling.model_copy(
        update={"min_replicas": fewest, "metrics": _without_nulls(scaling.metrics)}
    )


def _without_nulls(value: Any, depth: int = 0) -> Any:
    """To Kubernetes a null field is an absent one, and no merge patch could reproduce it."""
    if depth > MAX_NESTING:
        return value  # Validation refuses it.
    if isinstance(value, dict):
        return {k: _without_nulls(v, depth + 1) for k, v in value.items() if v is not None}
    if isinstance(value, list):
        return [_without_nulls(item, depth + 1) for item in value]
    return value
