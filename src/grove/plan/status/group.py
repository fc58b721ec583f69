"""The status of a PodCliqueScalingGroup, from the total of its replicas."""

from collections.abc import Sequence
from datetime import datetime

from grove.api import labels
from grove.api.scalinggroup import PodCliqueScalingGroup, ScalingGroupStatus
from grove.plan.blueprint import Blueprint
from grove.plan.sizes import excess, held_group
from grove.plan.status import conditions
from grove.plan.status.conditions import Failure, Finding, count
from grove.plan.status.progress import progressing
from grove.plan.status.tally import Mark, Total


def group_status(
    blueprint: Blueprint,
    group: PodCliqueScalingGroup,
    total: Total,
    failures: Sequence[Failure],
    now: datetime,
) -> ScalingGroupStatus:
    past_limit, group = excess(blueprint, group), held_group(blueprint, group)
    metadata, old, counts = group.metadata, group.status, total.counts
    failures = [*failures, *total.failures]
    breached = counts[Mark.UNBREACHED] < group.spec.quorum
    findings = [
        Finding(
            conditions.BREACHED,
            breached,
            f"{'Insufficient' if breached else 'Sufficient'}AvailablePodCliqueScalingGroupReplicas",
            f"{count(counts[Mark.UNBREACHED], 'replica')} healthy, {group.spec.quorum} needed",
        ),
        progressing([past_limit, total.wait], failures),
    ]
    status = {
        "observed_generation": metadata.generation,
        "conditions": conditions.revise(old, metadata, now, findings),
        "last_errors": conditions.last_errors(old.last_errors, failures, now),
        "replicas": group.spec.replicas,
        "scheduled_replicas": counts[Mark.SCHEDULED],
        "available_replicas": counts[Mark.AVAILABLE],
        "updated_replicas": counts[Mark.UPDATED],
        "selector": labels.selector(labels.of_set(blueprint.name) | {labels.GROUP: metadata.name}),
    }
    if counts[Mark.CONVERGED] == group.spec.replicas:
        status["current_pod_clique_set_generation_hash"] = blueprint.revision.generation_hash
    return old.model_copy(update=status)
