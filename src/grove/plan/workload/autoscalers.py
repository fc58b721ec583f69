"""Builds the HorizontalPodAutoscalers of a set replica, and compares them with stored ones."""

from collections.abc import Iterator

from grove.api import kinds, labels, names
from grove.api.autoscaling import ScalingBehavior
from grove.api.base import Manifest, part_of
from grove.api.core import Builtin
from grove.plan.core.canonical import as_text, canonical
from grove.plan.core.children import Child, without
from grove.plan.model.resolved import ResolvedSet

# The API server's defaults. Writing them keeps desired and live specs comparable.
_DEFAULT_METRIC = {
    "type": "Resource",
    "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}},
}
_ALL_AT_ONCE = {"type": "Percent", "value": 100, "periodSeconds": 15}
_DEFAULT_RULES: dict[str, Manifest] = {
    "scaleUp": {
        "stabilizationWindowSeconds": 0,
        "selectPolicy": "Max",
        "policies": [{"type": "Pods", "value": 4, "periodSeconds": 15}, _ALL_AT_ONCE],
    },
    "scaleDown": {"selectPolicy": "Max", "policies": [_ALL_AT_ONCE]},
}


def autoscalers_of(resolved: ResolvedSet, replica: int) -> Iterator[Child]:
    targets = [
        *((kinds.CLIQUE, c.name, c.spec.auto_scaling_config) for c in resolved.standalone),
        *((kinds.GROUP, group.name, group.scale_config) for group in resolved.groups),
    ]
    for kind, template_name, scaling in targets:
        if scaling is not None:
            name = names.child(resolved.name, replica, template_name)
            spec: Manifest = {
                "scaleTargetRef": {"apiVersion": kind.api_version, "kind": kind.kind, "name": name},
                "minReplicas": scaling.min_replicas,
                "maxReplicas": scaling.max_replicas,
                "metrics": scaling.metrics or [_DEFAULT_METRIC],
            }
            record = {}
            if scaling.behavior is not None:
                spec["behavior"] = _with_defaults(scaling.behavior)
                record[labels.BEHAVIOR] = as_text(scaling.behavior.manifest())
            own_labels = resolved.child_labels(replica, "pcs-hpa") | {labels.NAME: name}
            yield Child(name, spec, own_labels, record)


def _with_defaults(behavior: ScalingBehavior) -> Manifest:
    given = behavior.manifest()
    return {way: defaults | given.get(way, {}) for way, defaults in _DEFAULT_RULES.items()}


def autoscaler_spec(live: Builtin, desired: Child) -> Manifest:
    """The fields that Grove owns. A quantity that is spelt differently is no change.

    Grove owns `behavior` while the set has one, and until it has removed the one that it wrote.
    """
    stored = {key: live.spec.get(key) for key in desired.spec}
    if written := live.metadata.annotations.get(labels.BEHAVIOR):
        stored["behavior"] = behavior = part_of(live.spec, "behavior")
        if written == desired.annotations.get(labels.BEHAVIOR):
            stored["behavior"] = _with_dropped_tolerances(behavior, desired.spec["behavior"])
    return stored | {k: v for k, v in desired.spec.items() if canonical(v) == canonical(stored[k])}


def _with_dropped_tolerances(stored: Manifest, wanted: Manifest) -> Manifest:
    """A server whose feature gate is off drops `tolerance`, so writing it again would not help."""
    is_rest_stored = all(part_of(stored, w) == without(wanted[w], ["tolerance"]) for w in wanted)
    return wanted if is_rest_stored else stored
