"""The status of a PodCliqueSet, from the total of its replicas."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from grove.api import kinds, labels
from grove.api.kinds import Kind
from grove.api.meta import Condition, is_open
from grove.api.podcliqueset import (
    PodCliqueSet,
    PodCliqueSetStatus,
    ReplicaUpdateProgress,
    SetTemplate,
    SetUpdateProgress,
    UpdateType,
)
from grove.api.podgang import PodGang
from grove.plan.core import conditions, limits
from grove.plan.core.conditions import (
    LEVELS_UNAVAILABLE,
    Failure,
    Finding,
    Reason,
    Wait,
    count,
    progressing,
)
from grove.plan.core.fields import Problem
from grove.plan.model.environment import Environment
from grove.plan.model.resolved import Blueprint
from grove.plan.model.topology import binding_of, lost_domains, named_binding
from grove.plan.status.aggregate import Mark, Note, Summary, Total
from grove.plan.status.update import update_finding
from grove.plan.validation import size

_MAX_PROBLEMS = 20
_TROUBLES = (conditions.DEGRADED, conditions.LEVELS_UNAVAILABLE, conditions.DOMAINS_UNAVAILABLE)

_ANYWHERE = "so new pods may land anywhere"


def set_status(
    pcs: PodCliqueSet,
    built: tuple[Blueprint, Total] | None,
    errors: Sequence[Problem],
    failures: Sequence[Failure],
    troubled: Sequence[PodGang],
    environment: Environment,
    now: datetime,
    *,
    recorded: bool = True,
) -> PodCliqueSetStatus:
    """`built` is None while no template of the set has been accepted and stored.

    `troubled` are its gangs that are so. Unless its template is `recorded` as a revision, its
    generation is not observed: clients would take the old pods for its outcome.
    """
    blueprint, total = built or (None, Total())
    metadata, old = pcs.metadata, pcs.status
    replicas = blueprint.replicas if blueprint else pcs.spec.replicas
    waits = [_invalid(errors, running=blueprint is not None), total.wait]
    if room := _first(troubled, conditions.WAITING_FOR_ROOM):
        waits.append(Wait(Reason.WAITING_FOR_ROOM, room.message))
    waits += _unavailable_schedulers(blueprint, environment) if blueprint else ()
    if blueprint and blueprint.is_past_gang_limits and total.wait:
        cause = size.gang_excess(limits.base_gang(blueprint.template))
        waits.append(Wait(Reason.LIMIT_EXCEEDED, f"no pod is added to its base gangs: {cause}"))
    failures = [*failures, *total.failures]
    available = total.counts[Mark.AVAILABLE]
    serving = blueprint is not None and available == replicas
    update = update_progress(blueprint, old, total, now) if blueprint else old.update_progress
    newest = blueprint.revision.generation_hash if blueprint else None
    findings = [
        Finding(
            conditions.AVAILABLE,
            serving,
            "AllReplicasAvailable" if serving else "ReplicasUnavailable",
            f"{available} of {count(replicas, 'replica')} available",
        ),
        progressing(waits, failures),
        update_finding(
            is_open=is_open(update),
            paused=blueprint is not None and blueprint.paused,
            stalled=total.counts[Note("stalled")] > 0,
        ),
        *_degradation(troubled),
        *(_placement(blueprint, environment) if blueprint else ()),
    ]
    return old.model_copy(
        update={
            "observed_generation": metadata.generation if recorded else old.observed_generation,
            "conditions": conditions.revise(old, metadata, now, findings),
            "last_errors": conditions.last_errors(old.last_errors, failures, now),
            "replicas": replicas,
            "available_replicas": available,
            "updated_replicas": total.counts[Mark.UPDATED],
            "hpa_pod_selector": labels.selector(
                labels.of_set(metadata.name) | {labels.REPRESENTS_SET_REPLICA: "true"}
            ),
            "current_generation_hash": newest,
            "settled_generation_hash": _settled_hash(blueprint, total) if blueprint else None,
            "update_progress": update,
        }
    )


def _settled_hash(blueprint: Blueprint, total: Total) -> str:
    """Children that are yet to be adopted, or to report, may still be on an earlier template."""
    unreported = total.wait is not None and total.wait.reason is Reason.RECONCILING
    unsettled = total.behind or unreported or blueprint.withholds(0)
    return (blueprint.settled_hash if unsettled else None) or blueprint.revision.generation_hash


def new_troubles(old: PodCliqueSetStatus, new: PodCliqueSetStatus) -> Iterator[Condition]:
    """Conditions that deserve an Event. A failed write has had its own."""
    for condition in new.conditions:
        if condition.type == conditions.PROGRESSING:
            troubling = condition.status == "False" and condition.reason != Reason.WRITE_FAILED
        else:
            troubling = condition.type in _TROUBLES and condition.status != "False"
        if troubling and condition != old.condition(condition.type):
            yield condition


def _unavailable_schedulers(blueprint: Blueprint, environment: Environment) -> Iterator[Wait]:
    for scheduler in blueprint.intent.shares:
        backend = environment.schedulers.backends.get(scheduler)
        if backend and (cause := backend.why_unavailable(environment.facts)):
            message = f"no pod is released to {scheduler}: {cause}"
            yield Wait(Reason.SCHEDULER_UNAVAILABLE, message)


def _placement(blueprint: Blueprint, environment: Environment) -> Iterator[Finding]:
    yield from levels_finding(blueprint.template, environment)
    for feature in blueprint.features:
        yield from feature.findings(blueprint.intent, environment.facts)


def _first(gangs: Sequence[PodGang], type_: str) -> Condition | None:
    saying = (gang for gang in gangs if gang.status.says(type_))
    first = min(saying, key=lambda gang: gang.metadata.name, default=None)
    return first.status.condition(type_) if first else None


def _degradation(gangs: Sequence[PodGang]) -> Iterator[Finding]:
    if condition := _first(gangs, conditions.DEGRADED):
        yield Finding(conditions.DEGRADED, True, condition.reason, condition.message)


def _invalid(errors: Sequence[Problem], *, running: bool) -> Wait | None:
    if not errors:
        return None
    listed = [str(error) for error in errors[:_MAX_PROBLEMS]]
    if len(errors) > _MAX_PROBLEMS:
        listed.append(f"and {len(errors) - _MAX_PROBLEMS} more")
    effect = "the last valid template stays in effect" if running else "nothing was created"
    return Wait(Reason.INVALID_SPEC, f"the spec is invalid, so {effect}: {'; '.join(listed)}")


def update_progress(
    blueprint: Blueprint, old: PodCliqueSetStatus, total: Total, now: datetime
) -> SetUpdateProgress | None:
    """An edit starts an update. So does any change of strategy that makes outdated pods due."""
    behind = total.behind.items() if blueprint.rolls else ()
    due = {index: summary for index, summary in behind if index >= blueprint.partition}
    before = old.update_progress
    edited = old.current_generation_hash not in (None, blueprint.revision.generation_hash)
    if edited or (due and not is_open(before)):
        started, ended = now, None
    elif before is not None:
        started, ended = before.update_started_at or now, before.update_ended_at
    else:
        return None

    coherent = due and blueprint.strategy is UpdateType.COHERENT
    cliques = before.in_scope_standalone_pod_cliques if before and not edited else []
    groups = before.in_scope_pod_clique_scaling_groups if before and not edited else []
    return SetUpdateProgress(
        update_started_at=started,
        update_ended_at=None if due else ended or now,
        updated_pod_cliques_count=total.counts[Note("updated", kinds.CLIQUE)],
        total_pod_cliques_count=blueprint.replicas * len(blueprint.standalone),
        updated_pod_clique_scaling_groups_count=total.counts[Note("updated", kinds.GROUP)],
        total_pod_clique_scaling_groups_count=blueprint.replicas * len(blueprint.groups),
        in_scope_standalone_pod_cliques=_scope(kinds.CLIQUE, cliques, total) if coherent else [],
        in_scope_pod_clique_scaling_groups=_scope(kinds.GROUP, groups, total) if coherent else [],
        currently_updating=_turn(blueprint, before, due, now),
    )


def stake(replica: Summary) -> list[bool]:
    """Those that have least to lose go first."""
    return [mark in replica.marks for mark in (Mark.SCHEDULED, Mark.UNBREACHED)]


def _turn(
    blueprint: Blueprint,
    before: SetUpdateProgress | None,
    due: Mapping[int, Summary],
    now: datetime,
) -> list[ReplicaUpdateProgress]:
    """A replica keeps its turn through further edits, so that bad ones all fall on the same."""
    current = before.currently_updating[0] if before and before.currently_updating else None
    if current is not None and current.replica_index in due:
        index, started = current.replica_index, current.update_started_at
    elif due and not blueprint.paused:
        index, started = min(due, key=lambda each: stake(due[each])), now
    else:
        return []
    message = wait.message if (wait := due[index].wait) else None
    return [ReplicaUpdateProgress(replica_index=index, update_started_at=started, message=message)]


def _scope(kind: Kind, so_far: list[str], total: Total) -> list[str]:
    notes = (each for each in total.counts if isinstance(each, Note))
    return sorted(
        {*so_far, *(n.template for n in notes if n.fact == "outdated" and n.kind == kind)}
    )


def levels_finding(template: SetTemplate, environment: Environment) -> Iterator[Finding]:
    name = binding_of(template)
    binding = environment.bindings.get(name or "")
    if not environment.topology.enabled:
        if name:
            message = f"topologyAwareScheduling is off in the operator's configuration, {_ANYWHERE}"
            yield Finding(LEVELS_UNAVAILABLE, None, "TopologyAwareSchedulingDisabled", message)
    elif name and binding is None:
        message = f"there is no ClusterTopologyBinding {name}, {_ANYWHERE}"
        reason = "ClusterTopologyNotFound" if named_binding(template) else "TopologyNameMissing"
        yield Finding(LEVELS_UNAVAILABLE, None, reason, message)
    elif binding and (lost := lost_domains(template, binding)):
        message = f"binding {name} has no level {', '.join(lost)}, so new pods are not packed by it"
        yield Finding(LEVELS_UNAVAILABLE, True, "ClusterTopologyLevelsUnavailable", message)
    else:
        message = "every level that the set names exists"
        yield Finding(LEVELS_UNAVAILABLE, False, "AllClusterTopologyLevelsAvailable", message)
