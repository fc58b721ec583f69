"""The status of a PodCliqueScalingGroup, from the total of its replicas."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from grove.api import kinds, labels
from grove.api.meta import is_open
from grove.api.scalinggroup import GroupUpdateProgress, PodCliqueScalingGroup, ScalingGroupStatus
from grove.plan.core import conditions, incarnations
from grove.plan.core.conditions import Failure, Finding, count, progressing
from grove.plan.model.location import place_in
from grove.plan.model.replicas import excess, held_group
from grove.plan.model.resolved import Blueprint
from grove.plan.status.aggregate import Mark, Note, Total
from grove.plan.status.update import Course, course_of, stall


def group_status(
    blueprint: Blueprint,
    group: PodCliqueScalingGroup,
    total: Total,
    failures: Sequence[Failure],
    now: datetime,
) -> tuple[ScalingGroupStatus, datetime | None]:
    """The status, and when it may change with no event."""
    past_limit, group = excess(blueprint, group), held_group(blueprint, group)
    metadata, old, counts, size = group.metadata, group.status, total.counts, group.spec.replicas
    failures, course = [*failures, *total.failures], _course(blueprint, group, total, now)
    wait = (
        stall(f"{kinds.GROUP.kind} {metadata.name}", total.wait) if course.stalled else total.wait
    )
    breach = _breach(group, total)
    findings = [
        breach,
        progressing([past_limit, wait], failures),
        course.finding,
        *_termination(group, breach),
    ]
    status: dict[str, object] = {
        "observed_generation": metadata.generation,
        "conditions": conditions.revise(old, metadata, now, findings),
        "last_errors": conditions.last_errors(old.last_errors, failures, now),
        "replicas": size,
        "scheduled_replicas": counts[Mark.SCHEDULED],
        "available_replicas": counts[Mark.AVAILABLE],
        "updated_replicas": counts[Mark.UPDATED],
        "most_scheduled_replicas": _most_scheduled(group, total),
        "outdated_replicas": size - counts[Mark.NOT_OUTDATED],
        "incarnation": incarnations.of(group),
        "selector": labels.selector(
            labels.of_set(blueprint.name)
            | {labels.GROUP: metadata.name, labels.REPRESENTS_GROUP_REPLICA: "true"}
        ),
    }
    progress = GroupUpdateProgress.model_validate(course.fields) if course.fields else None
    if progress := progress or old.update_progress:
        cliques = {
            "updated_pod_cliques_count": counts[Note("updated", kinds.CLIQUE)],
            "total_pod_cliques_count": size * len(group.spec.clique_names),
        }
        status["update_progress"] = progress.model_copy(update=cliques)
    if not (_is_behind(group, total) or course.open):
        status["current_pod_clique_set_generation_hash"] = blueprint.revision.generation_hash
    return old.model_copy(update=status), course.deadline


def _course(
    blueprint: Blueprint, group: PodCliqueScalingGroup, total: Total, now: datetime
) -> Course:
    place, old, size = place_in(blueprint, group, 0), group.status, group.spec.replicas
    if place is None or place.group is None:
        return Course(None)
    outdated = total.counts[Mark.NOT_OUTDATED] < size
    short = total.counts[Mark.AVAILABLE] < _most_scheduled(group, total)
    settling = is_open(old.update_progress) and (short or _is_behind(group, total))
    soaking = total.counts[Mark.CURRENT] < total.counts[Mark.NOT_OUTDATED]
    return course_of(
        blueprint,
        old.update_progress,
        blueprint.pace_of(place.group),
        now,
        running=(outdated or settling) and blueprint.is_updating(place.replica),
        advanced=size - total.counts[Mark.NOT_OUTDATED] < old.outdated_replicas,
        all_available=total.counts[Mark.AVAILABLE] == size and not soaking,
        outdated=outdated,
    )


def _most_scheduled(group: PodCliqueScalingGroup, total: Total) -> int:
    before = group.status.most_scheduled_replicas
    return min(group.spec.replicas, max(total.counts[Mark.SCHEDULED], before))


def _is_behind(group: PodCliqueScalingGroup, total: Total) -> bool:
    """Not for updated replicas that lack nodes, if the group has as many placed as it ever had."""
    full = total.counts[Mark.SCHEDULED] >= _most_scheduled(group, total)
    return any(
        Mark.SCHEDULED in each.marks or not (full and Mark.NOT_OUTDATED in each.marks)
        for each in total.behind.values()
    )


def _breach(group: PodCliqueScalingGroup, total: Total) -> Finding:
    healthy, quorum = total.counts[Mark.UNBREACHED], group.spec.quorum
    if healthy < quorum <= total.counts[Mark.EXCUSED]:
        message = "the replicas it lacks are being updated"
        return Finding(conditions.BREACHED, None, "UpdateInProgress", message)
    amount = "Insufficient" if healthy < quorum else "Sufficient"
    return Finding(
        conditions.BREACHED,
        healthy < quorum,
        f"{amount}AvailablePodCliqueScalingGroupReplicas",
        f"{count(healthy, 'replica')} healthy, {quorum} needed",
    )


def _termination(group: PodCliqueScalingGroup, breach: Finding) -> Iterator[Finding]:
    """From when its set replica is recreated until it has recovered."""
    old = group.status
    begun = old.observed_generation is not None and old.incarnation < incarnations.of(group)
    if (begun or old.says(conditions.TERMINATING)) and breach.holds is not False:
        message = "all pods of the set replica are being recreated"
        yield Finding(conditions.TERMINATING, True, "GangTerminationActive", message)
