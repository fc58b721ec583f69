"""Computes a set's effective template, with defaults and the annotation for `spec.restartedAt`.

Only the webhook writes defaults into the set. Users do not write the restart annotation themselves:
`kubectl apply` replaces the list of cliques whole, so the next apply would remove the annotation
and restart the pods a second time."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from grove.api import labels
from grove.api.autoscaling import AutoScaling
from grove.api.base import Compact
from grove.api.podclique import PodCliqueSpec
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
S = TypeVar("S", PodCliqueSpec, GroupTemplate)

TERMINATION_DELAY = "4h0m0s"
POD_SPEC_DEFAULTS = {"restartPolicy": "Always", "terminationGracePeriodSeconds": 30}


def with_defaults(
    template: SetTemplate, previous: SetTemplate | None = None, version: str = "v1alpha1"
) -> SetTemplate:
    """Fills in defaults. Omitted sizes and minimums are kept from `previous`, the last accepted.

    Minimums follow `replicas` in v1alpha1. In v1beta1 they are the least that is allowed.
    """
    before = {c.name: c.spec for c in previous.cliques} if previous else {}
    delay, least = template.termination_delay, version != "v1alpha1"
    members = template.groups_by_member()
    # A minimum means something else in a group, so it does not follow a clique into or out of one.
    for name in before.keys() & (members.keys() ^ previous.groups_by_member()) if previous else ():
        before[name] = before[name].model_copy(update={"min_available": None})
    return _without_pack_domain(template).model_copy(
        update={
            "cliques": [
                _clique(c, before.get(c.name), least=least, is_member=c.name in members)
                for c in template.cliques
            ],
            "pod_clique_scaling_groups": [
                _group(g, previous, least=least) for g in template.pod_clique_scaling_groups
            ],
            "termination_delay": TERMINATION_DELAY if delay is None else delay,
            "headless_service_config": template.headless_service_config or HeadlessServiceConfig(),
        }
    )


def _clique(
    clique: CliqueTemplate, before: PodCliqueSpec | None, *, least: bool, is_member: bool
) -> CliqueTemplate:
    spec = clique.spec
    replicas, min_available = _replicas(spec, before), spec.min_available
    default_minimum = 1 if least else max(replicas, 1)
    if min_available is None and is_member:
        # A member without a minimum needs all its pods. A stored one lasts until it is resized.
        min_available = before.min_available if before and before.replicas == replicas else None
    elif min_available is None:
        min_available = (before.min_available if before else None) or default_minimum
    may_have_nulls = spec.compact_pod_spec.mentions(b"null")  # Far quicker than a walk.
    pod_spec = without_nulls(spec.pod_spec) if may_have_nulls else dict(spec.pod_spec)
    for key, default in POD_SPEC_DEFAULTS.items():
        if pod_spec.get(key, "") == "":
            pod_spec[key] = default
    scaling = _scaling(spec.auto_scaling_config, max(default_minimum, min_available or 0))
    spec = spec.model_copy(
        update={
            "replicas": replicas,
            "min_available": min_available,
            "auto_scaling_config": scaling,
            "compact_pod_spec": Compact(pod_spec),
            "volume_claim_templates": without_nulls(spec.volume_claim_templates),
        }
    )
    return _without_pack_domain(clique).model_copy(update={"spec": spec})


def _group(group: GroupTemplate, previous: SetTemplate | None, *, least: bool) -> GroupTemplate:
    earlier = previous.pod_clique_scaling_groups if previous else ()
    before = next((g for g in earlier if g.name == group.name), None)
    members, replicas = group.clique_names, _replicas(group, before)
    if before and sorted(before.clique_names) == sorted(members):
        members = before.clique_names  # Running pods took their ranks from this order.
    scaling = _scaling(group.scale_config, max(1 if least else replicas, group.min_available))
    update = {"replicas": replicas, "clique_names": members, "scale_config": scaling}
    return _without_pack_domain(group).model_copy(update=update)


def _replicas(sized: S, before: S | None) -> int:
    """Removing `replicas`, as one does to hand it to an autoscaler, changes nothing."""
    return (
        before.replicas if before and "replicas" not in sized.model_fields_set else sized.replicas
    )


def _without_pack_domain(part: T) -> T:
    """Rewrites `packDomain` as `pack.required`. Validation refuses the two together."""
    old = part.topology_constraint
    if old is None or not old.pack_domain or (old.pack and old.pack.required):
        return part
    new = old.model_copy(update={"pack": old.domains, "pack_domain": None})
    return part.model_copy(update={"topology_constraint": new})


def _scaling(scaling: AutoScaling | None, default_minimum: int) -> AutoScaling | None:
    if scaling is None:
        return None
    fewest = default_minimum if scaling.min_replicas is None else scaling.min_replicas
    metrics = without_nulls(scaling.metrics)
    return scaling.model_copy(update={"min_replicas": fewest, "metrics": metrics})


def without_nulls(value: Any, depth: int = 0) -> Any:
    """Drops null fields. Kubernetes takes them for absent, and no merge patch can write one."""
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
    """Applies defaults and restarts. A client that drops `restartedAt` restarts nothing."""
    template = with_defaults(spec.template, previous, version)
    stamps = restart_stamps(previous) if previous else {}
    return _with_stamps(template, stamps | spec.restarted_at)


def restart_stamps(template: SetTemplate) -> dict[str, str]:
    """The restart annotation of each clique that has one, by the clique's name."""
    found = ((c.name, c.annotations.get(labels.RESTARTED_AT)) for c in template.cliques)
    return {name: stamp for name, stamp in found if stamp}


def without_restart_stamps(template: SetTemplate) -> SetTemplate:
    return _with_stamps(template, dict.fromkeys(restart_stamps(template), ""))


def _with_stamps(template: SetTemplate, stamps: Mapping[str, str]) -> SetTemplate:
    cliques = [_stamped(c, stamps[c.name]) if c.name in stamps else c for c in template.cliques]
    return template.model_copy(update={"cliques": cliques})


def stray_restart_stamps(spec: PodCliqueSetSpec) -> Iterator[FieldError]:
    for name in sorted(spec.restarted_at.keys() - {c.name for c in spec.template.cliques}):
        yield FieldError(f"spec.restartedAt[{name}]", "is ignored: no clique has this name", False)


def _stamped(clique: CliqueTemplate, stamp: str) -> CliqueTemplate:
    annotations = without(clique.annotations, [labels.RESTARTED_AT])
    annotations |= {labels.RESTARTED_AT: stamp} if stamp else {}
    return clique.model_copy(update={"annotations": annotations})
