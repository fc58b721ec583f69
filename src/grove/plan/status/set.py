"""The status of a PodCliqueSet, from the total of its replicas."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from grove.api import labels
from grove.api.podcliqueset import PodCliqueSet, PodCliqueSetStatus
from grove.plan.blueprint import Blueprint
from grove.plan.environment import Problem
from grove.plan.status import conditions
from grove.plan.status.conditions import Failure, Finding, count
from grove.plan.status.progress import Reason, Wait, progressing
from grove.plan.status.tally import Mark, Total

_MAX_PROBLEMS = 20


def set_status(
    pcs: PodCliqueSet,
    built: tuple[Blueprint, Total] | None,
    errors: Sequence[Problem],
    failures: Sequence[Failure],
    now: datetime,
) -> PodCliqueSetStatus:
    """`built` is None while no template of the set has been accepted and stored."""
    blueprint, total = built or (None, Total(Counter(), None, ()))
    metadata, old, replicas = pcs.metadata, pcs.status, pcs.spec.replicas
    failures = [*failures, *total.failures]
    available = total.counts[Mark.AVAILABLE]
    serving = blueprint is not None and available == replicas
    findings = [
        Finding(
            conditions.AVAILABLE,
            serving,
            "AllReplicasAvailable" if serving else "ReplicasUnavailable",
            f"{available} of {count(replicas, 'replica')} available",
        ),
        progressing([_invalid(errors, running=blueprint is not None), total.wait], failures),
    ]
    return old.model_copy(
        update={
            "observed_generation": metadata.generation,
            "conditions": conditions.revise(old, metadata, now, findings),
            "last_errors": conditions.last_errors(old.last_errors, failures, now),
            "replicas": replicas,
            "available_replicas": available,
            "updated_replicas": total.counts[Mark.UPDATED],
            "hpa_pod_selector": labels.selector(labels.of_set(metadata.name)),
            "current_generation_hash": blueprint and blueprint.revision.generation_hash,
        }
    )


def _invalid(errors: Sequence[Problem], *, running: bool) -> Wait | None:
    if not errors:
        return None
    listed = [str(error) for error in errors[:_MAX_PROBLEMS]]
    if len(errors) > _MAX_PROBLEMS:
        listed.append(f"and {len(errors) - _MAX_PROBLEMS} more")
    effect = "the last valid template stays in effect" if running else "nothing was created"
    return Wait(Reason.INVALID_SPEC, f"the spec is invalid, so {effect}: {'; '.join(listed)}")
