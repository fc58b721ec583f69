"""The status of a PodCliqueSet, from the total of its replicas."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial

from grove.api import kinds, labels
from grove.api.core import Pod
from grove.api.kinds import Kind
from grove.api.meta import Condition, is_open
from grove.api.podclique import PodClique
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
from grove.plan.core.conditions import Blocker, ConditionUpdate, Failure, Reason
from grove.plan.core.fields import FieldError
from grove.plan.model.environment import Environment
from grove.plan.model.lost_levels import describe_levels, lost_levels
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.topology import binding_of, lost_domains, named_binding
from grove.plan.status.aggregate import AggregateStatus, ChildFlag, ReplicaFlag, ReplicaSummary
from grove.plan.status.gang import REPORTED_HOLDS, hold_of
from grove.plan.status.readiness import with_readiness
from grove.plan.status.update import failed_at, is_withheld, trial_failed, update_condition
from grove.plan.validation import size

_MAX_PROBLEMS = 20
_TROUBLES = (
    conditions.GANG_DEGRADED,
    conditions.LEVELS_UNAVAILABLE,
    conditions.DOMAINS_UNAVAILABLE,
)
_TRANSIENT = (*conditions.ONLY_WHILE_FOUND, conditions.MOVING)
_MOVE_RANKS = {reason.value: rank for rank, reason in enumerate(conditions.MoveReason)}

_ANYWHERE = "so new pods may land anywhere"


def set_status(
    pcs: PodCliqueSet,
    built: tuple[ResolvedSet, AggregateStatus] | None,
    errors: Sequence[FieldError],
    failures: Sequence[Failure],
    troubled: Sequence[PodGang],
    moving: Sequence[Condition],
    environment: Environment,
    now: datetime,
    *,
    observed: bool = True,
    failing: Iterable[Pod | PodClique] = (),
) -> PodCliqueSetStatus:
    """`built` is None while no template of the set has been accepted and stored.

    `troubled` are the PodGangs with conditions to repeat, and `moving` the components' conditions
    of that type. The generation is not `observed` before the template is recorded as a revision,
    nor while clients would take the old pods for its outcome.
    """
    resolved, total = built or (None, AggregateStatus())
    metadata, old = pcs.metadata, pcs.status
    replicas = resolved.replicas if resolved else pcs.spec.replicas
    blockers = [_invalid(errors, running=resolved is not None), total.blocker]
    if room := _first(troubled, conditions.WAITING_FOR_ROOM):
        blockers.append(Blocker(Reason.WAITING_FOR_ROOM, room.message))
    for hold_reason, reported in REPORTED_HOLDS.items():
        holds = (hold_of(pod_gang, hold_reason) for pod_gang in troubled)
        if message := min((hold.message for hold in holds if hold), default=""):
            blockers.append(Blocker(reported, message))
    blockers += _unavailable_schedulers(resolved, environment) if resolved else ()
    blockers.append(_missing_level(resolved) if resolved and resolved.lost_levels else None)
    if resolved and resolved.is_past_gang_limits and total.blocker:
        cause = size.gang_excess(limits.base_gang(resolved.template))
        message = f"no pod is added to its base gangs: {cause}"
        blockers.append(Blocker(Reason.LIMIT_EXCEEDED, message))
    failures = [*failures, *total.failures]
    available = total.counts[ReplicaFlag.AVAILABLE]
    serving = resolved is not None and available == replicas
    update = update_progress(resolved, old, total, now) if resolved else old.update_progress
    newest = resolved.revision.generation_hash if resolved else None
    reason = "AllReplicasAvailable" if serving else "ReplicasUnavailable"
    message = f"{available} of {conditions.count(replicas, 'replica')} available"
    paused = resolved is not None and resolved.paused
    stalled = total.counts[ChildFlag("stalled")] > 0
    if is_withheld(update, replicas) and not (paused or (update and update.currently_updating)):
        blockers.append(trial_failed("the set"))
    withheld = any(blocker and blocker.reason is Reason.TRIAL_FAILED for blocker in blockers)
    progress = conditions.progressing(blockers, failures)
    updates = [
        ConditionUpdate(conditions.AVAILABLE, serving, reason, message),
        progress,
        update_condition(
            is_open=is_open(update), paused=paused, stalled=stalled, withheld=withheld
        ),
    ]
    if degraded := _first(troubled, conditions.GANG_DEGRADED):
        updates.append(ConditionUpdate(degraded.type, True, degraded.reason, degraded.message))
    if move := min(moving, key=lambda c: (_MOVE_RANKS.get(c.reason, 0), c.message), default=None):
        updates.append(ConditionUpdate(move.type, True, move.reason, move.message))
    if resolved:
        updates += levels_condition(resolved.template, environment)
        for feature in resolved.features:
            updates += feature.condition_updates(resolved.accepted, environment.cluster_info)
    selected = labels.of_set(metadata.name) | {labels.REPRESENTS_SET_REPLICA: "true"}
    status: dict[str, object] = {
        "observed_generation": metadata.generation if observed else old.observed_generation,
        "conditions": conditions.revise(old, metadata, now, updates, _TRANSIENT),
        "last_errors": conditions.last_errors(old.last_errors, failures, now),
        "replicas": replicas,
        "available_replicas": available,
        "updated_replicas": total.counts[ReplicaFlag.UPDATED],
        "units": total.units.wanted,
        "serving_units": total.units.serving,
        "serving": f"{total.units.serving}/{total.units.wanted}",
        "hpa_pod_selector": labels.selector(selected),
        "current_generation_hash": newest,
        "settled_generation_hash": _settled_hash(resolved, total) if resolved else None,
        "update_progress": update,
    }
    new = old.model_copy(update=status)
    return with_readiness(old, new, progress, total, failing, metadata, now)


def _settled_hash(resolved: ResolvedSet, total: AggregateStatus) -> str:
    """Children that are yet to be adopted, or to report, may still be on an earlier template."""
    unreported = total.blocker is not None and total.blocker.reason is Reason.RECONCILING
    done = {ReplicaFlag.NOT_DUE, ReplicaFlag.LAID_OUT}
    is_due = any(not done <= summary.flags for summary in total.behind.values())
    unsettled = is_due or unreported or resolved.keeps_an_old_template
    return (resolved.settled_hash if unsettled else None) or resolved.revision.generation_hash


def only_advances(old: PodCliqueSetStatus, new: PodCliqueSetStatus, *, in_backlog: bool) -> bool:
    """Whether the one news is that more units serve, which no decision waits for.

    In a backlog, the same goes for how far the replicas have got while they come up as usual.
    """
    counts, texts = ["serving_units"], ["serving"]
    before, after = ([(c.type, c.status) for c in status.conditions] for status in (old, new))
    if in_backlog and before == after and all(map(conditions.is_on_its_way, (old, new))):
        counts += "available_replicas", "updated_replicas"
        texts.append("conditions")
    progress = {name: getattr(old, name) for name in (*counts, *texts)}
    has_lost = any(getattr(new, name) < progress[name] for name in counts)
    return new != old and not has_lost and new.model_copy(update=progress) == old


def new_troubles(old: PodCliqueSetStatus, new: PodCliqueSetStatus) -> Iterator[Condition]:
    """Yields the changed conditions that deserve an Event. A failed write has its own Event."""
    for condition in new.conditions:
        if condition.type == conditions.PROGRESSING:
            troubling = condition.status == "False" and condition.reason != Reason.WRITE_FAILED
        else:
            troubling = condition.type in _TROUBLES and condition.status != "False"
        if troubling and condition != old.condition(condition.type):
            yield condition


def _unavailable_schedulers(resolved: ResolvedSet, environment: Environment) -> Iterator[Blocker]:
    for scheduler in resolved.accepted.by_scheduler:
        backend = environment.schedulers.backends.get(scheduler)
        if backend and (cause := backend.why_unavailable(environment.cluster_info)):
            message = f"no pod is released to {scheduler}: {cause}"
            yield Blocker(Reason.SCHEDULER_UNAVAILABLE, message)


def _missing_level(resolved: ResolvedSet) -> Blocker:
    levels = describe_levels(resolved.template, resolved.lost_levels)
    problem = f"the required {levels} does not exist, so pods that need it cannot be replaced"
    cure = "restore it, or change or remove the constraints that require it"
    return Blocker(Reason.TOPOLOGY_LEVEL_MISSING, f"{problem} or added; {cure}")


def _first(pod_gangs: Sequence[PodGang], type_: str) -> Condition | None:
    saying = (pod_gang for pod_gang in pod_gangs if pod_gang.status.says(type_))
    first = min(saying, key=lambda pod_gang: pod_gang.metadata.name, default=None)
    return first.status.condition(type_) if first else None


def _invalid(errors: Sequence[FieldError], *, running: bool) -> Blocker | None:
    if not errors:
        return None
    listed = [str(error) for error in errors[:_MAX_PROBLEMS]]
    if len(errors) > _MAX_PROBLEMS:
        listed.append(f"and {len(errors) - _MAX_PROBLEMS} more")
    effect = "the last valid template stays in effect" if running else "nothing was created"
    return Blocker(Reason.INVALID_SPEC, f"the spec is invalid, so {effect}: {'; '.join(listed)}")


def update_progress(
    resolved: ResolvedSet, old: PodCliqueSetStatus, total: AggregateStatus, now: datetime
) -> SetUpdateProgress | None:
    """An edit starts an update. So does any change of strategy that makes outdated pods due."""
    done = ReplicaFlag.NOT_DUE if resolved.rolls else ReplicaFlag.LAID_OUT
    due = {i: s for i, s in total.behind.items() if i >= resolved.partition and done not in s.flags}
    before = old.update_progress
    edited = old.current_generation_hash not in (None, resolved.revision.generation_hash)
    if edited or (due and not is_open(before)):
        started, ended = now, None
    elif before is not None:
        started, ended = before.update_started_at or now, before.update_ended_at
    else:
        return None

    coherent = due and resolved.strategy is UpdateType.COHERENT
    cliques = before.in_scope_standalone_pod_cliques if before and not edited else []
    groups = before.in_scope_pod_clique_scaling_groups if before and not edited else []
    # Only the replica that is being updated can show that the new template no longer fails.
    judged = resolved.updating_replica is not None and resolved.updating_replica in resolved.indices
    failing = total.counts[ChildFlag("failing")] > 0 or (False if judged else None)
    earlier = before.failed_at_replicas if before and not edited else None
    failed = failed_at(earlier, resolved.replicas, failing=failing) if due else None
    may_move_on = not resolved.paused and resolved.replicas >= (failed or 0)

    def order(index: int) -> list[bool]:
        return update_order(resolved, index, due[index])

    return SetUpdateProgress(
        failed_at_replicas=failed,
        update_started_at=started,
        update_ended_at=None if due else ended or now,
        updated_pod_cliques_count=total.counts[ChildFlag("updated", kinds.CLIQUE)],
        total_pod_cliques_count=resolved.replicas * len(resolved.standalone),
        updated_pod_clique_scaling_groups_count=total.counts[ChildFlag("updated", kinds.GROUP)],
        total_pod_clique_scaling_groups_count=resolved.replicas * len(resolved.groups),
        in_scope_standalone_pod_cliques=_scope(kinds.CLIQUE, cliques, total) if coherent else [],
        in_scope_pod_clique_scaling_groups=_scope(kinds.GROUP, groups, total) if coherent else [],
        currently_updating=_updating_replica(before, due, order, now, may_move_on=may_move_on),
    )


def update_order(resolved: ResolvedSet, index: int, replica: ReplicaSummary) -> list[bool]:
    """A replica that has begun to change its layout goes first, then those with least to lose."""
    health = (flag in replica.flags for flag in (ReplicaFlag.SCHEDULED, ReplicaFlag.UNBREACHED))
    return [resolved.at(index).layout.is_behind, *health]


def _updating_replica(
    before: SetUpdateProgress | None,
    due: Mapping[int, ReplicaSummary],
    order: Callable[[int], list[bool]],
    now: datetime,
    *,
    may_move_on: bool,
) -> list[ReplicaUpdateProgress]:
    """A replica stays the updating one through further edits, so bad edits break only that one."""
    current = before.currently_updating[0] if before and before.currently_updating else None
    if current is not None and current.replica_index in due:
        index, started = current.replica_index, current.update_started_at
    elif due and may_move_on:
        index, started = min(due, key=order), now
    else:
        return []
    message = blocker.message if (blocker := due[index].blocker) else None
    return [ReplicaUpdateProgress(replica_index=index, update_started_at=started, message=message)]


def _scope(kind: Kind, so_far: list[str], total: AggregateStatus) -> list[str]:
    flags = (flag for flag in total.counts if isinstance(flag, ChildFlag) and flag.kind == kind)
    return sorted({*so_far, *(flag.template for flag in flags if flag.fact == "outdated")})


def levels_condition(template: SetTemplate, environment: Environment) -> Iterator[ConditionUpdate]:
    name = binding_of(template)
    binding = environment.bindings.get(name or "")
    condition = partial(ConditionUpdate, conditions.LEVELS_UNAVAILABLE)
    effect = "so new pods that require it stay gated" if lost_levels(template, environment) else ""
    if not environment.topology.enabled:
        if name:
            message = f"topologyAwareScheduling is off in the operator's configuration, {_ANYWHERE}"
            yield condition(None, "TopologyAwareSchedulingDisabled", message)
    elif name and binding is None:
        reason = "ClusterTopologyNotFound" if named_binding(template) else "TopologyNameMissing"
        message = f"there is no ClusterTopologyBinding {name}, {effect or _ANYWHERE}"
        yield condition(None, reason, message)
    elif binding and (lost := lost_domains(template, binding)):
        effect = effect or "so new pods are not packed by it"
        message = f"binding {name} has no level {', '.join(lost)}, {effect}"
        yield condition(True, "ClusterTopologyLevelsUnavailable", message)
    else:
        message = "every level that the set names exists"
        yield condition(False, "AllClusterTopologyLevelsAvailable", message)
