"""Keeps each scheduler's topology object in step with a binding, and reports on it."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from grove.api import kinds
from grove.api.meta import Owner
from grove.api.topology import (
    DEFAULT_BINDING,
    BindingSpec,
    BindingStatus,
    ClusterTopologyBinding,
    SchedulerTopologyStatus,
)
from grove.plan.core import conditions
from grove.plan.core.children import new_manifest
from grove.plan.core.conditions import ConditionUpdate, Failure
from grove.plan.core.writes import Create, Delete, Write
from grove.plan.model.backend import TopologyFormat
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.model.environment import Environment
from grove.plan.validation.topology import level_problems


class Comparison(NamedTuple):
    """The result of comparing a binding with one scheduler's topology object."""

    entry: SchedulerTopologyStatus
    writes: Sequence[Write] = ()
    blocked: bool = False
    """Whether Grove should write the object, but cannot."""


def missing_default(environment: Environment) -> Iterator[Write]:
    """Creates the binding for the configuration's `levels`. An existing binding is never edited."""
    spec = environment.topology.implied_binding
    if spec is not None and DEFAULT_BINDING not in environment.cluster_info.bindings:
        kind = kinds.BINDING
        manifest = {"apiVersion": kind.api_version, "kind": kind.kind, "spec": spec.manifest()}
        yield Create(kind, manifest | {"metadata": {"name": DEFAULT_BINDING}})


def compare(binding: ClusterTopologyBinding, environment: Environment) -> list[Comparison]:
    formats, cluster_info = _formats(binding, environment), environment.cluster_info
    references = binding.spec.references
    found = [
        _external(scheduler, references[scheduler], binding.spec, format_, cluster_info)
        if scheduler in references
        else _managed(scheduler, binding, format_, cluster_info)
        for scheduler, format_ in formats.items()
    ]
    unknown = "this scheduler is not enabled, or has no topology object"
    return found + [
        Comparison(_entry(scheduler, name, unknown))
        for scheduler, name in references.items()
        if scheduler not in formats
    ]


def binding_status(
    binding: ClusterTopologyBinding,
    comparisons: Sequence[Comparison],
    failures: Mapping[str, Sequence[Failure]],
    environment: Environment,
    now: datetime,
) -> BindingStatus:
    """`failures` are those of each scheduler's writes."""
    entries = [
        _entry(entry.scheduler_name, entry.topology_reference, failed[0].description)
        if (failed := failures.get(entry.scheduler_name))
        else entry
        for entry, _, _ in comparisons
    ]
    updates = list(_drift(entries, _formats(binding, environment)))
    if problems := "; ".join(map(str, level_problems(binding.spec))):
        updates.append(ConditionUpdate(conditions.BINDING_INVALID, True, "InvalidSpec", problems))
    done = not any(failures.values()) and not any(c.blocked for c in comparisons)
    old = binding.status
    return BindingStatus(
        conditions=conditions.revise(old, binding.metadata, now, updates),
        observed_generation=binding.metadata.generation if done else old.observed_generation,
        domains=",".join(level.domain for level in binding.spec.levels),
        scheduler_topology_statuses=entries,
    )


def _formats(
    binding: ClusterTopologyBinding, environment: Environment
) -> dict[str, TopologyFormat]:
    """A scheduler that has left the profiles keeps its object, since its sets may still run."""

    def has_object(format_: TopologyFormat) -> bool:
        live = environment.cluster_info.objects.get(format_.kind, {}).get(binding.metadata.name)
        return live is not None and live.metadata.controlled_by(binding.metadata)

    formats, enabled = environment.schedulers.topology_formats, environment.schedulers.enabled
    return {name: f for name, f in formats.items() if name in enabled or has_object(f)}


def _managed(
    scheduler: str,
    binding: ClusterTopologyBinding,
    format_: TopologyFormat,
    cluster_info: ClusterInfo,
) -> Comparison:
    kind, name, keys = format_.kind, binding.metadata.name, binding.spec.keys
    live = cluster_info.objects.get(kind, {}).get(name)
    # The levels are checked first, so that an edit which the scheduler refuses keeps the object.
    obstacle = cluster_info.why_not_served(kind) or format_.flaw_of(keys)
    if live and not live.metadata.controlled_by(binding.metadata):
        obstacle = (
            f"{kind.kind} {name} exists and is not this binding's; delete it, or name it in "
            "schedulerTopologyBindings"
        )
    elif live and live.metadata.terminating:
        obstacle = obstacle or f"{kind.kind} {name} is being deleted"
    if obstacle:
        return Comparison(_entry(scheduler, name, obstacle), blocked=True)
    if live and format_.keys_of(live.spec) == keys:
        return Comparison(_entry(scheduler, name))
    owner = Owner(kinds.BINDING, binding.metadata)
    manifest = new_manifest(owner, kind, {"name": name}, spec=format_.spec_of(keys))
    # The object's levels are immutable, so it is replaced.
    writes: list[Write] = [Delete(kind, live.metadata)] if live else []
    return Comparison(_entry(scheduler, name), [*writes, Create(kind, manifest)])


def _external(
    scheduler: str, name: str, spec: BindingSpec, format_: TopologyFormat, cluster_info: ClusterInfo
) -> Comparison:
    kind = format_.kind
    live = cluster_info.objects.get(kind, {}).get(name)
    if live is None:
        cause = cluster_info.why_not_served(kind) or f"there is no {kind.kind} {name}"
        return Comparison(_entry(scheduler, name, cause))
    found, difference = format_.keys_of(live.spec), None
    if found != spec.keys:
        difference = f"{kind.kind} {name} has [{', '.join(found)}], not [{', '.join(spec.keys)}]"
    return Comparison(_entry(scheduler, name, difference, live.metadata.generation))


def _entry(
    scheduler: str, reference: str, trouble: str | None = None, generation: int | None = None
) -> SchedulerTopologyStatus:
    return SchedulerTopologyStatus(
        scheduler_name=scheduler,
        topology_reference=reference,
        in_sync=trouble is None,
        message=trouble,
        scheduler_backend_topology_observed_generation=generation,
    )


def _drift(
    entries: Sequence[SchedulerTopologyStatus], formats: Mapping[str, TopologyFormat]
) -> Iterator[ConditionUpdate]:
    troubles = "; ".join(f"{e.scheduler_name}: {e.message}" for e in entries if not e.in_sync)
    if any(e.scheduler_name not in formats for e in entries):
        yield ConditionUpdate(conditions.DRIFT, None, "TopologyNotFound", troubles)
    elif troubles:
        yield ConditionUpdate(conditions.DRIFT, True, "Drift", troubles)
    elif entries:
        yield ConditionUpdate(conditions.DRIFT, False, "InSync", "every scheduler has these levels")
