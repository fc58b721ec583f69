"""The status of a PodCliqueScalingGroup, from the total of its replicas."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from grove.api import kinds, labels
from grove.api.meta import is_open
from grove.api.scalinggroup import GroupUpdateProgress, PodCliqueScalingGroup, ScalingGroupStatus
from grove.plan.core import conditions, incarnations
from grove.plan.core.conditions import Blocker, ConditionUpdate, Failure, Reason, count, progressing
from grove.plan.core.pace import RollingUpdateParams
from grove.plan.core.writes import earliest
from grove.plan.model.location import Location, location_in
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.sizes import capped_group, excess
from grove.plan.status.aggregate import AggregateStatus, ChildFlag, ReplicaFlag, ReplicaSummary
from grove.plan.status.units import most_serving
from grove.plan.status.update import (
    UpdateState,
    held_back,
    of_extra,
    retiring,
    served_hash,
    update_state_of,
)


class ExtraReplica(NamedTuple):
    """A replica beyond the group's size. No count in the status includes it."""

    summary: ReplicaSummary
    ready_since: datetime | None
    """None unless it is ready on the newest template."""


def group_status(
    resolved: ResolvedSet,
    group: PodCliqueScalingGroup,
    total: AggregateStatus,
    extras: Sequence[ExtraReplica],
    failures: Sequence[Failure],
    now: datetime,
) -> tuple[ScalingGroupStatus, datetime | None]:
    """Returns the status, and when it may change without an event."""
    past_limit, group = excess(resolved, group), capped_group(resolved, group)
    metadata, old, counts, size = group.metadata, group.status, total.counts, group.spec.replicas
    failures = [*failures, *total.failures, *(f for e in extras for f in e.summary.failures)]
    breach, location = _breach(group, total), location_in(resolved, group, 0)
    subject = f"{kinds.GROUP.kind} {metadata.name}"
    blocker = total.blocker
    update = UpdateState(None)
    available_at: list[datetime] = []
    held = 0
    if location and location.group:
        params = resolved.rolling_update_params(location.group, group)
        held = _held(params, total)
        available_at = [params.available_at(e.ready_since) for e in extras if e.ready_since]
        serving = [time <= now for time in available_at] + [False] * (
            len(extras) - len(available_at)
        )
        update = _update_state(location, params, group, total, serving, now)
        blocker = update.blocker(subject, _blocker(subject, params, size, total, extras))
        blocker = retiring(subject, blocker) if resolved.is_retiring(location.group) else blocker
    updates = [
        breach,
        progressing([past_limit, blocker], failures),
        update.condition_update,
        *_termination(group, breach),
    ]
    own = {labels.GROUP: metadata.name, labels.REPRESENTS_GROUP_REPLICA: "true"}
    status: dict[str, object] = {
        "observed_generation": metadata.generation,
        "conditions": conditions.revise(old, metadata, now, updates),
        "last_errors": conditions.last_errors(old.last_errors, failures, now),
        "replicas": size,
        "scheduled_replicas": counts[ReplicaFlag.SCHEDULED],
        "available_replicas": counts[ReplicaFlag.AVAILABLE],
        "updated_replicas": counts[ReplicaFlag.UPDATED],
        "most_scheduled_replicas": _most_scheduled(group, total),
        "most_serving_replicas": most_serving(
            resolved, group, counts[ReplicaFlag.AVAILABLE], counts[ReplicaFlag.WAS_AVAILABLE]
        ),
        "outdated_replicas": size - counts[ReplicaFlag.NOT_OUTDATED],
        "held_back_replicas": held,
        "served_generation_hash": served_hash(
            resolved,
            location.group.name if location and location.group else "",
            old,
            size,
            any_serves=counts[ReplicaFlag.AVAILABLE] > 0,
            updated_serves=counts[ReplicaFlag.UPDATED] > 0
            or any(time <= now for time in available_at),
        ),
        "incarnation": incarnations.of(group),
        "selector": labels.selector(labels.of_set(resolved.name) | own),
    }
    progress = GroupUpdateProgress.model_validate(update.fields) if update.fields else None
    if progress := progress or old.update_progress:
        cliques = {
            "updated_pod_cliques_count": counts[ChildFlag("updated", kinds.CLIQUE)],
            "total_pod_cliques_count": size * len(group.spec.clique_names),
        }
        status["update_progress"] = progress.model_copy(update=cliques)
    if not (_is_behind(group, total) or update.open):
        status["current_pod_clique_set_generation_hash"] = resolved.revision.generation_hash
    requeue_at = earliest((update.deadline, *(time for time in available_at if time > now)))
    return old.model_copy(update=status), requeue_at


def _blocker(
    subject: str,
    params: RollingUpdateParams,
    size: int,
    total: AggregateStatus,
    extras: Sequence[ExtraReplica],
) -> Blocker | None:
    own, outdated = total.blocker, size - total.counts[ReplicaFlag.NOT_OUTDATED]
    is_held = own is not None and own.reason in (Reason.UPDATING, Reason.OUTDATED_PODS)
    if is_held and 0 < outdated <= _held(params, total):
        own = held_back(subject, "replica", outdated)
    causes = filter(None, (extra.summary.blocker for extra in extras))
    of_extras = (of_extra(f"a replica of {subject}", params, cause) for cause in causes)
    return conditions.most_pressing([own, *of_extras])


def _update_state(
    location: Location,
    params: RollingUpdateParams,
    group: PodCliqueScalingGroup,
    total: AggregateStatus,
    extras_available: Sequence[bool],
    now: datetime,
) -> UpdateState:
    resolved, old, size = location.resolved, group.status, group.spec.replicas
    outdated = size - total.counts[ReplicaFlag.NOT_OUTDATED]
    held = _held(params, total)
    due = outdated > held or bool(extras_available)
    is_retiring = location.group is not None and resolved.is_retiring(location.group)
    short = total.counts[ReplicaFlag.AVAILABLE] < _most_scheduled(group, total)
    settling = is_open(old.update_progress) and (short or _is_behind(group, total, held))
    is_starting = total.counts[ReplicaFlag.CURRENT] < total.counts[ReplicaFlag.NOT_OUTDATED]
    return update_state_of(
        resolved,
        old.update_progress,
        params,
        now,
        size,
        failing=total.counts[ChildFlag("failing")] > 0 if is_starting else None,
        has_served=total.counts[ReplicaFlag.UPDATED] > 0
        or any(extras_available)
        or old.served_generation_hash == resolved.revision.generation_hash,
        running=(due or settling) and resolved.is_updating(location.replica) and not is_retiring,
        advanced=outdated < old.outdated_replicas,
        all_available=total.counts[ReplicaFlag.AVAILABLE] == size
        and not is_starting
        and all(extras_available),
        outdated=outdated > 0,
        is_held=outdated <= held,
    )


def _held(params: RollingUpdateParams, total: AggregateStatus) -> int:
    return min(params.partition, total.counts[ChildFlag("held")])


def _most_scheduled(group: PodCliqueScalingGroup, total: AggregateStatus) -> int:
    before = group.status.most_scheduled_replicas
    return min(group.spec.replicas, max(total.counts[ReplicaFlag.SCHEDULED], before))


def _is_behind(group: PodCliqueScalingGroup, total: AggregateStatus, held: int = 0) -> bool:
    """Updated replicas without nodes do not count, if as many are scheduled as ever were."""
    full = total.counts[ReplicaFlag.SCHEDULED] >= _most_scheduled(group, total)
    return any(
        ReplicaFlag.SCHEDULED in flags or not (full and ReplicaFlag.NOT_OUTDATED in flags)
        for flags in (summary.flags for summary in total.behind.values())
        if ReplicaFlag.NOT_OUTDATED in flags or not held
    )


def _breach(group: PodCliqueScalingGroup, total: AggregateStatus) -> ConditionUpdate:
    healthy, quorum = total.counts[ReplicaFlag.UNBREACHED], group.spec.quorum
    if healthy < quorum <= total.counts[ReplicaFlag.TOLERATED]:
        message = "the replicas it lacks are being updated"
        return ConditionUpdate(conditions.BREACHED, None, "UpdateInProgress", message)
    amount = "Insufficient" if healthy < quorum else "Sufficient"
    reason = f"{amount}AvailablePodCliqueScalingGroupReplicas"
    message = f"{count(healthy, 'replica')} healthy, {quorum} needed"
    return ConditionUpdate(conditions.BREACHED, healthy < quorum, reason, message)


def _termination(
    group: PodCliqueScalingGroup, breach: ConditionUpdate
) -> Iterator[ConditionUpdate]:
    """The condition holds from the recreation of the set replica until the group has recovered."""
    old = group.status
    begun = old.observed_generation is not None and old.incarnation < incarnations.of(group)
    if (begun or old.says(conditions.TERMINATING)) and breach.holds is not False:
        message = "all pods of the set replica are being recreated"
        yield ConditionUpdate(conditions.TERMINATING, True, "GangTerminationActive", message)
