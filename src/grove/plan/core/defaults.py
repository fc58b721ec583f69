"""The effective template: its defaults, and the annotation that `spec.restartedAt` adds.

Only the webhook writes defaults into the set. Users do not write the restart annotation themselves:
`kubectl apply` replaces the list of cliques whole, so the next one would take it out, and restart
the pods a second time."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from grove.api import labels
from grove.api.base import Compact
from grove.api.podclique import AutoScaling
from grove.api.podcliqueset import (
    CliqueTemplate,
    GroupTemplate,
    HeadlessServiceConfig,
    PodCliqueSetSpec,
    SetTemplate,
)
from grove.plan.core.children import without
from grove.plan.core.fields import FieldError
from grove.plan.core.limits import MAX_NESTING

T = TypeVar("T", SetTemplate, GroupTemplate, CliqueTemplate)

TERMINATION_DELAY = "4h0m0s"
POD_SPEC_DEFAULTS = {"restartPolicy": "Always", "terminationGracePeriodSeconds": 30}


def with_defaults(
    template: SetTemplate, previous: SetTemplate | None = None, version: str = "v1alpha1"
) -> SetTemplate:
    """From `previous`, the last accepted template, an omitted `minAvailable` is kept.

    Minimums follow `replicas` in v1alpha1. In v1beta1 they are the least that is allowed.
    """
    kept = {each.name: each.spec.min_available for each in previous.cliques} if previous else {}
    delay, least = template.termination_delay, version != "v1alpha1"
    return _respelt(template).model_copy(
        update={
            "cliques": [_clique(c, kept.get(c.name), least=least) for c in template.cliques],
            "pod_clique_scaling_groups": [
                _group(g, previous, least=least) for g in template.pod_clique_scaling_groups
            ],
            "termination_delay": TERMINATION_DELAY if delay is None else delay,
            "headless_service_config": template.headless_service_config or HeadlessServiceConfig(),
        }
    )


def _clique(clique: CliqueTemplate, kept_minimum: int | None, *, least: bool) -> CliqueTemplate:
    spec = clique.spec
    usual = 1 if least else max(spec.replicas, 1)
    min_available = (kept_minimum or usual) if spec.min_available is None else spec.min_available
    may_have_nulls = spec.compact_pod_spec.mentions(b"null")  # Far quicker than a walk.
    pod_spec = without_nulls(spec.pod_spec) if may_have_nulls else dict(spec.pod_spec)
    for key, default in POD_SPEC_DEFAULTS.items():
        if pod_spec.get(key, "") == "":
            pod_spec[key] = default
    spec = spec.model_copy(
        update={
            "min_available": min_available,
            "auto_scaling_config": _scaling(spec.auto_scaling_config, max(usual, min_available)),
            "compact_pod_spec": Compact(pod_spec),
        }
    )
    return _respelt(clique).model_copy(update={"spec": spec})


def _group(group: GroupTemplate, previous: SetTemplate | None, *, least: bool) -> GroupTemplate:
    members = group.clique_names
    for before in previous.pod_clique_scaling_groups if previous else ():
        if before.name == group.name and sorted(before.clique_names) == sorted(members):
            members = before.clique_names  # Running pods took their ranks from this order.
    scaling = _scaling(group.scale_config, max(1 if least else group.replicas, group.min_available))
    return _respelt(group).model_copy(update={"clique_names": members, "scale_config": scaling})


def _respelt(part: T) -> T:
    """With `packDomain` as `pack.required`. Validation refuses the two together."""
    old = part.topology_constraint
    if old is None or not old.pack_domain or (old.pack and old.pack.required):
        return part
    new = old.model_copy(update={"pack": old.domains, "pack_domain": None})
    return part.model_copy(update={"topology_constraint": new})


def _scaling(scaling: AutoScaling | None, usual_fewest: int) -> AutoScaling | None:
    if scaling is None:
        return None
    fewest = usual_fewest if scaling.min_replicas is None else scaling.min_replicas
    return scaling.model_copy(
        update={"min_replicas": fewest, "metrics": without_nulls(scaling.metrics)}
    )


def without_nulls(value: Any, depth: int = 0) -> Any:
    """To Kubernetes a null field is an absent one, and no merge patch could reproduce it."""
    if depth > MAX_NESTING:
        return value  # Validation refuses it.
    if isinstance(value, dict):
        return {k: without_nulls(v, depth + 1) for k, v in value.items() if v is not None}
    if isinstance(value, list):
        return [without_nulls(item, depth + 1) for item in value]
    return value


def effective_template(
    spec: PodCliqueSetSpec, previous: SetTemplate | None, version: str = "v1alpha1"
) -> SetTemplate:
    """With defaults and restarts. A client that drops the field unawares restarts nothing."""
    template = with_defaults(spec.template, previous, version)
    return _with_stamps(
        template, (restart_stamps(previous) if previous else {}) | spec.restarted_at
    )


def restart_stamps(template: SetTemplate) -> dict[str, str]:
    """By clique."""
    found = ((each.name, each.annotations.get(labels.RESTARTED_AT)) for each in template.cliques)
    return {name: stamp for name, stamp in found if stamp}


def without_restart_stamps(template: SetTemplate) -> SetTemplate:
    return _with_stamps(template, dict.fromkeys(restart_stamps(template), ""))


def _with_stamps(template: SetTemplate, stamps: Mapping[str, str]) -> SetTemplate:
    cliques = [_stamped(c, stamps[c.name]) if c.name in stamps else c for c in template.cliques]
    return template.model_copy(update={"cliques": cliques})


def stray_restart_stamps(spec: PodCliqueSetSpec) -> Iterator[FieldError]:
    for name in sorted(spec.restarted_at.keys() - {each.name for each in spec.template.cliques}):
        yield FieldError(f"spec.restartedAt[{name}]", "is ignored: no clique has this name", False)


def _stamped(clique: CliqueTemplate, stamp: str) -> CliqueTemplate:
    annotations = without(clique.annotations, [labels.RESTARTED_AT])
    annotations |= {labels.RESTARTED_AT: stamp} if stamp else {}
    return clique.model_copy(update={"annotations": annotations})
